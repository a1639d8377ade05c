//! A call's arguments as a table, and as a form with one field for each.

use maud::{Markup, html};
use serde_json::Value;

use super::background;
use super::fields::Fields;
use super::text::{Text, brief, is_unseen, visible_json};
use crate::contract::json;
use crate::contract::limits::{SHOWN_ARGUMENTS, SHOWN_VALUE_CHARS};
use crate::contract::text::clipped;
use crate::door::http::problem::Code;
use crate::door::http::table::ApiResult;
use crate::ledger::Approval;

const NAME_CHARS: usize = 200;

/// What would run if the request were approved as it is.
pub(super) fn current(approval: &Approval) -> &Value {
    approval.edited_args.as_ref().unwrap_or(&approval.args)
}

fn named(args: &Value) -> impl Iterator<Item = (&String, &Value)> {
    args.as_object().into_iter().flatten().take(SHOWN_ARGUMENTS)
}

fn plain(value: &Value) -> String {
    match value {
        // Quotes tell these from nothing at all, and from the values that they look like.
        Value::String(text) if text.is_empty() || text.trim() != text || json::parse(text).is_ok() => {
            format!("\"{text}\"")
        }
        Value::String(text) => text.clone(),
        other => format!("{other:#}"),
    }
}

fn is_long(value: &Value) -> bool {
    plain(value).chars().nth(SHOWN_VALUE_CHARS).is_some()
}

/// Whether the table leaves anything out.
pub(super) fn is_cut(args: &Value) -> bool {
    let Some(all) = args.as_object() else { return is_long(args) };
    all.len() > SHOWN_ARGUMENTS || all.iter().any(|(name, value)| name.len() > NAME_CHARS || is_long(value))
}

pub(super) fn in_a_line(args: &Value) -> Markup {
    html! {
        @for (name, value) in named(args).take(6) {
            span.pair { span.name { (brief(name, 40)) } " " (brief(&plain(value), 80)) } " "
        }
    }
}

/// With `approval`, each value has its source and what it was before an edit. With `form`, it has a field.
pub(super) fn table(args: &Value, approval: Option<&Approval>, form: Option<&Fields>) -> Markup {
    let before = |name: &str| approval.and_then(|approval| approval.args.get(name));
    let removed = approval.into_iter().flat_map(|approval| named(&approval.args));
    html! {
        @if !args.is_object() && !args.is_null() {
            div.value { (brief(&plain(args), SHOWN_VALUE_CHARS)) }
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
                            div.value { (brief(&plain(value), SHOWN_VALUE_CHARS)) }
                        }
                        @if let Some(approval) = approval {
                            @match before(name) {
                                Some(old) if old == value => (background::sources(approval, name)),
                                Some(old) => {
                                    small { "Changed by an approver, from " del { (brief(&plain(old), 200)) } }
                                }
                                None => { small { "Added by an approver" } }
                            }
                        }
                    }
                }
            }
            @for (name, _) in removed.filter(|(name, _)| args.get(name).is_none()) {
                tr { th scope="row" { del { (Text(name)) } } td { small { "Removed by an approver" } } }
            }
        }
    }
}

/// Text that a field shows faithfully. Anything else is edited as JSON.
fn as_text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.contains(is_unseen))
}

fn editable(value: &Value) -> String {
    as_text(value).map_or_else(|| visible_json(value), String::from)
}

fn field(index: usize, value: &Value, form: &Fields) -> Markup {
    let (name, label) = (format!("value-{index}"), format!("name-{index}"));
    let text = form.sent(&name).map_or_else(|| editable(value), String::from);
    html! {
        @if value.is_boolean() {
            select name=(name) aria-labelledby=(label) {
                @for word in ["true", "false"] { option selected[word == text] { (word) } }
            }
        } @else if text.contains('\n') || text.len() > 60 {
            // A browser drops the first line break.
            textarea name=(name) aria-labelledby=(label) rows="5" spellcheck="false" { "\n" (text) }
        } @else {
            input name=(name) aria-labelledby=(label) value=(text) autocomplete="off"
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
            Some(_) => Some(typed.into()),
            None => json::parse(typed).ok().filter(|new| new.is_number() || !old.is_number()),
        };
        let wanted = if old.is_number() { "a number, such as 1250.5" } else { "valid JSON" };
        let wrong = || Code::BadRequest.because(format!("`{}` must be {wanted}", clipped(name, 80)));
        changed.insert(name.clone(), new.ok_or_else(wrong)?);
    }
    Ok(args.as_object().is_some_and(|old| *old != changed).then_some(Value::Object(changed)))
}
