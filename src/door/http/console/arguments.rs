//! A call's arguments as a table, and as a form with one field for each.

use maud::{Markup, html};
use serde_json::Value;

use super::background;
use super::fields::Fields;
use super::invisible::{suspects, visible_json};
use super::text::brief;
use super::values::{Excerpt, is_long};
use crate::contract::json;
use crate::contract::limits::SHOWN_ARGUMENTS;
use crate::contract::text::clipped;
use crate::door::http::problem::Code;
use crate::door::http::table::ApiResult;
use crate::ledger::Approval;

const NAME_CHARS: usize = 200;

/// What would be put to the rules if the request were approved as it is.
pub(super) fn current(approval: &Approval) -> &Value {
    approval.edited_args.as_ref().unwrap_or(&approval.args)
}

fn named(args: &Value) -> impl Iterator<Item = (&String, &Value)> {
    args.as_object().into_iter().flatten().take(SHOWN_ARGUMENTS)
}

/// Whether the table leaves anything out.
pub(super) fn is_cut(args: &Value) -> bool {
    let Some(all) = args.as_object() else { return is_long(args) };
    all.len() > SHOWN_ARGUMENTS
        || all.iter().any(|(name, value)| name.chars().count() > NAME_CHARS || is_long(value))
}

/// With `approval`, each value has its source or says who changed it. With `form`, it has a field.
pub(super) fn table(args: &Value, approval: Option<&Approval>, form: Option<&Fields>) -> Markup {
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
                    th scope="row" id=[form.map(|_| format!("name-{index}"))] { (brief(name, NAME_CHARS)) }
                    td {
                        @if let Some(form) = form.filter(|_| !is_long(value)) {
                            (field(index, value, form))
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

/// How an argument came to have `value`. Only a rule makes what ran differ from what was approved.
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
    let approved = current(approval).get(name);
    html! {
        @if approved != Some(value) { (change("a rule", approved)) }
        @if approved != asked { (change("an approver", asked)) }
        @else if asked == Some(value) { (background::sources(approval, name)) }
    }
}

/// A row for each argument that was asked for or approved, and is not among `args`.
fn removed(approval: &Approval, args: &Value) -> Markup {
    let approved = current(approval);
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

/// Text that a field shows and gives back faithfully. Anything else is edited as JSON.
fn as_text(value: &Value) -> Option<&str> {
    // A form cannot tell one kind of line break from the other.
    let mixes_breaks = |text: &str| text.contains('\r') && text.replace("\r\n", "").contains('\n');
    value.as_str().filter(|text| suspects(text).next().is_none() && !mixes_breaks(text))
}

fn editable(value: &Value) -> String {
    as_text(value).map_or_else(|| visible_json(value), |text| text.replace("\r\n", "\n"))
}

fn field(index: usize, value: &Value, form: &Fields) -> Markup {
    let name = format!("value-{index}");
    let label = format!("name-{index}");
    let text = form.sent(&name).map_or_else(|| editable(value), String::from);
    let direction = if as_text(value).is_some() { "auto" } else { "ltr" };
    html! {
        @if value.is_boolean() {
            select name=(name) aria-labelledby=(label) {
                @for word in ["true", "false"] { option selected[word == text] { (word) } }
            }
        } @else if text.contains('\n') || text.len() > 60 {
            // A browser drops the first line break.
            textarea name=(name) aria-labelledby=(label) dir=(direction) rows="5" spellcheck="false" { "\n" (text) }
        } @else {
            input name=(name) aria-labelledby=(label) dir=(direction) value=(text) autocomplete="off"
                inputmode=[value.is_number().then_some("decimal")];
        }
        @if as_text(value).is_none() && !value.is_number() && !value.is_boolean() {
            small { "Written as JSON." }
        }
    }
}

/// The arguments as the form has them, if it changes any. A field that was left alone keeps its value.
pub(super) fn edited(args: &Value, form: &Fields) -> ApiResult<Option<Value>> {
    let mut changed = args.as_object().cloned().unwrap_or_default();
    for (index, (name, old)) in named(args).enumerate() {
        let Some(typed) = form.sent(&format!("value-{index}")).filter(|typed| *typed != editable(old)) else {
            continue;
        };
        let new = match as_text(old) {
            Some(text) if text.contains('\r') => Some(typed.replace('\n', "\r\n").into()),
            Some(_) => Some(typed.into()),
            None => json::parse(typed).ok().filter(|new| new.is_number() || !old.is_number()),
        };
        let wanted = if old.is_number() { "a number, such as 1250.5" } else { "valid JSON" };
        let wrong = || Code::BadRequest.because(format!("`{}` must be {wanted}", clipped(name, 80)));
        changed.insert(name.clone(), new.ok_or_else(wrong)?);
    }
    Ok(args.as_object().is_some_and(|old| *old != changed).then_some(Value::Object(changed)))
}
