//! A form with one field for each argument that an approver may change.

use maud::{Markup, html};
use serde_json::Value;

use super::View;
use super::fields::Fields;
use super::invisible::{suspects, visible_json};
use super::values::{is_identifier, is_long, named, plain};
use crate::chain::EditLimit;
use crate::contract::json;
use crate::contract::text::clipped;
use crate::door::http::problem::{ApiResult, Code};
use crate::ledger::Approval;

pub(super) struct Editor<'a> {
    approval: &'a Approval,
    /// What has been typed so far.
    form: &'a Fields,
    only_lowers: bool,
    /// The arguments that form the tool's business key.
    key: Vec<String>,
}

impl<'a> Editor<'a> {
    /// `None` if there is nothing that the viewer may change.
    pub(super) fn of(view: &'a View, approval: &'a Approval) -> Option<Self> {
        let limit = approval.edit_limit();
        if limit == EditLimit::None || view.obstacle(approval).is_some() || !view.may_edit(approval) {
            return None;
        }
        let key = view
            .context
            .server
            .harness
            .gate()
            .rules()
            .catalog()
            .key_names(approval.tool.as_deref()?)
            .to_vec();
        let editor = Self { approval, form: &view.fields, only_lowers: limit == EditLimit::Lower, key };
        named(approval.args_in_force()).any(|(name, value)| editor.offers(name, value)).then_some(editor)
    }

    fn offers(&self, name: &str, value: &Value) -> bool {
        let can_be_lowered = || {
            let asked = self.approval.args.get(name);
            !self.key.iter().any(|key| key == name) && asked.is_some_and(|asked| has_quantity(name, asked))
        };
        (!self.only_lowers || can_be_lowered()) && !is_long(value)
    }

    /// The field for the argument at `index`, if it may be changed.
    pub(super) fn field(&self, index: usize, name: &str, value: &Value) -> Option<Markup> {
        self.offers(name, value).then(|| {
            html! {
                (field(index, value, self.form))
                @if let Some(asked) = self.approval.args.get(name).filter(|_| self.only_lowers) {
                    small {
                        @if asked.is_number() { "From 0 to " (plain(name, asked)) "." }
                        @else { "Its numbers can only be lowered." }
                    }
                }
            }
        })
    }
}

fn has_quantity(name: &str, value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| has_quantity(name, item)),
        Value::Object(fields) => fields.iter().any(|(name, field)| has_quantity(name, field)),
        _ => !is_identifier(name) && value.as_f64().is_some_and(|number| number > 0.0),
    }
}

/// The value as plain text, if it survives a round trip through a form field. Any other value is edited as
/// JSON.
fn as_text(value: &Value) -> Option<&str> {
    // A browser normalises line breaks, so a mix of CRLF and LF could not be restored.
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
            // A browser drops a line break at the start of a `textarea`, so an extra one is added.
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

/// The arguments with the form's edits applied, or `None` if nothing changed. A field that was not touched
/// keeps its original value.
pub(super) fn edited(args: &Value, form: &Fields) -> ApiResult<Option<Value>> {
    let mut changed = args.as_object().cloned().unwrap_or_default();
    for (index, (name, old)) in named(args).enumerate() {
        let Some(typed) = form.sent(&format!("value-{index}")).filter(|typed| *typed != editable(old)) else {
            continue;
        };
        let new = match as_text(old) {
            Some(text) if text.contains('\r') => Some(typed.replace('\n', "\r\n").into()),
            Some(_) => Some(typed.into()),
            // The page shows numbers with commas between thousands, so they may be typed that way.
            None if old.is_number() && super::text::grouped(typed.replace(',', "")) == typed => {
                json::parse(&typed.replace(',', "")).ok().filter(Value::is_number)
            }
            None => json::parse(typed).ok().filter(|new| new.is_number() || !old.is_number()),
        };
        let wanted = if old.is_number() { "a number, such as 1250.5" } else { "valid JSON" };
        let wrong = || Code::BadRequest.because(format!("`{}` must be {wanted}", clipped(name, 80)));
        changed.insert(name.clone(), new.ok_or_else(wrong)?);
    }
    Ok(args.as_object().is_some_and(|old| *old != changed).then_some(Value::Object(changed)))
}
