//! A call's arguments as a table.

use maud::{Markup, html};
use serde_json::Value;

use super::background;
use super::editor::Editor;
use super::text::brief;
use super::values::{Excerpt, is_long, named};
use crate::contract::limits::SHOWN_ARGUMENTS;
use crate::ledger::Approval;

const NAME_CHARS: usize = 200;

/// Whether the table leaves anything out.
pub(super) fn is_cut(args: &Value) -> bool {
    let Some(all) = args.as_object() else { return is_long(args) };
    all.len() > SHOWN_ARGUMENTS
        || all.iter().any(|(name, value)| name.chars().count() > NAME_CHARS || is_long(value))
}

/// With `approval`, each value also shows its source or who changed it. With `editor`, a value that may be
/// changed is shown as an input field.
pub(super) fn table(args: &Value, approval: Option<&Approval>, editor: Option<&Editor<'_>>) -> Markup {
    let more = args.as_object().map_or(0, |all| all.len().saturating_sub(SHOWN_ARGUMENTS));
    html! {
        @if !args.is_object() && !args.is_null() {
            (Excerpt::start().show("", args))
        } @else if named(args).next().is_none() {
            p.hint { "There are no values." }
        }
        table.arguments {
            @for (index, (name, value)) in named(args).enumerate() {
                tr {
                    th scope="row" id=[editor.map(|_| format!("name-{index}"))] { (brief(name, NAME_CHARS)) }
                    td {
                        @if let Some(field) = editor.and_then(|editor| editor.field(index, name, value)) {
                            (field)
                        } @else {
                            (Excerpt::start().show(name, value))
                        }
                        @if let Some(approval) = approval { (history(approval, name, value)) }
                    }
                }
            }
            @if let Some(approval) = approval { (removed(approval, args)) }
        }
        @if more > 0 { p.cut { "and " (more) " more" } }
    }
}

/// Shows who changed an argument to `value`, or else the value's source. If the value sent differs from the
/// approved one, a rule must have changed it.
fn history(approval: &Approval, name: &str, value: &Value) -> Markup {
    let change = |by: &str, old: Option<&Value>| {
        html! {
            div.change {
                @match old {
                    Some(old) => { "Changed by " (by) ", from " del { (Excerpt::start().show(name, old)) } }
                    None => { "Added by " (by) }
                }
            }
        }
    };
    let asked = approval.args.get(name);
    let approved = approval.args_in_force().get(name);
    html! {
        @if approved != Some(value) { (change("a rule", approved)) }
        @if approved != asked { (change("an approver", asked)) }
        @else if asked == Some(value) { (background::sources(approval, name)) }
    }
}

/// A row for each argument that was asked for or approved, and is not among `args`.
fn removed(approval: &Approval, args: &Value) -> Markup {
    let approved = approval.args_in_force();
    let is_gone = |name: &str| args.get(name).is_none();
    let by_approver = named(&approval.args).filter(|(name, _)| is_gone(name) && approved.get(name).is_none());
    let by_rule = named(approved).filter(|(name, _)| is_gone(name));
    let rows =
        by_approver.map(|(name, _)| (name, "an approver")).chain(by_rule.map(|(name, _)| (name, "a rule")));
    html! {
        @for (name, by) in rows {
            tr { th scope="row" { del { (brief(name, NAME_CHARS)) } } td { small { "Removed by " (by) } } }
        }
    }
}
