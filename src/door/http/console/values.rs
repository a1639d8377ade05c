//! Rendering a JSON value for people, with nested lists and fields, and with commas between thousands.

use std::ops::Range;

use maud::{Markup, html};
use serde_json::Value;

use super::text::{Text, brief, grouped};
use crate::contract::json;
use crate::contract::limits::{SHOWN_ARGUMENTS, SHOWN_VALUE_CHARS};
use crate::contract::text::counted;

/// The characters that each list item or field counts for, in addition to its text. This limits the size of a
/// page of many tiny values.
const ITEM_CHARS: usize = 20;
/// How many characters of one argument a request's page shows, and how many each page of the full view shows.
const ARGUMENT_CHARS: usize = 20_000;
const PAGE_CHARS: usize = 100_000;
/// With deeper nesting, the indentation would leave no room on a phone.
const DEEPEST_NESTING: usize = 8;
const NAMES_IN_A_LINE: usize = 6;
/// A number whose name ends with one of these words is an identifier, not a quantity.
const IDENTIFIERS: [&str; 17] = [
    "account", "code", "id", "ids", "invoice", "key", "no", "number", "order", "phone", "pin", "port", "ref",
    "sku", "ticket", "year", "zip",
];

/// The items of a list, which have no names, or the fields of an object.
type Entries<'a> = Box<dyn Iterator<Item = (Option<&'a str>, &'a Value)> + 'a>;

/// Shows the part of a value that lies within a range of its characters, counted in reading order.
pub(super) struct Excerpt {
    range: Range<usize>,
    /// The most characters shown of one string, so that it cannot crowd out the values after it.
    longest_text: usize,
    position: usize,
    /// Whether anything after the start of the range has been left out.
    pub is_cut: bool,
}

impl Excerpt {
    pub(super) fn start() -> Self {
        Self { range: 0..ARGUMENT_CHARS, longest_text: SHOWN_VALUE_CHARS, position: 0, is_cut: false }
    }

    /// The excerpt for page `number`, counted from 0. Together the pages show the whole value.
    pub(super) fn page(number: usize) -> Self {
        let start = number.saturating_mul(PAGE_CHARS);
        Self { range: start..start.saturating_add(PAGE_CHARS), longest_text: usize::MAX, ..Self::start() }
    }

    /// `name` is that of the argument or field that holds `value`.
    pub(super) fn show(&mut self, name: &str, value: &Value) -> Markup {
        self.nested(name, value, 0)
    }

    /// Shows one of several consecutive values. `None` if all of it is on other pages.
    pub(super) fn show_if_within(&mut self, value: &Value) -> Option<Markup> {
        let starts_in_time = self.position < self.range.end;
        let shown = self.show("", value);
        (starts_in_time && self.position > self.range.start).then_some(shown)
    }

    fn nested(&mut self, name: &str, value: &Value, depth: usize) -> Markup {
        let (entries, count): (Entries<'_>, _) = match value {
            Value::Array(items) => (Box::new(items.iter().map(|item| (None, item))), items.len()),
            Value::Object(fields) => {
                (Box::new(fields.iter().map(|(name, field)| (Some(name.as_str()), field))), fields.len())
            }
            _ => return self.text(&plain(name, value)),
        };
        if count == 0 || depth == DEEPEST_NESTING {
            return self.text(&value.to_string());
        }
        let mut rows = Vec::new();
        let mut left = count;
        for (index, (field, inner)) in entries.enumerate() {
            if self.position >= self.range.end {
                self.is_cut = true;
                break;
            }
            left -= 1;
            let label = field.unwrap_or_default();
            let length = label.chars().count();
            self.is_cut |= length > self.longest_text;
            let shown = self.nested(field.unwrap_or(name), inner, depth + 1);
            self.position += ITEM_CHARS + length.min(self.longest_text);
            if self.position > self.range.start {
                rows.push(html! {
                    div {
                        dt { @if field.is_some() { (brief(label, self.longest_text)) } @else { (index + 1) } }
                        dd { (shown) }
                    }
                });
            }
        }
        html! {
            dl class=(if value.is_array() { "items" } else { "fields" }) { @for row in rows { (row) } }
            @if left > 0 { p.cut { "and " (grouped(left)) " more" } }
        }
    }

    fn text(&mut self, text: &str) -> Markup {
        let length = text.chars().count();
        let counted = length.min(self.longest_text);
        let [start, end] =
            [self.range.start, self.range.end].map(|bound| bound.saturating_sub(self.position).min(counted));
        self.position += counted;
        self.is_cut |= end < length;
        let part: String = text.chars().take(end).skip(start).collect();
        html! {
            @if start > 0 { p.cut { "continued from the previous page" } }
            div.value { (Text(&part)) }
            @if end < length { p.cut { "and " (grouped(length - end)) " more characters" } }
        }
    }
}

/// The arguments that a table shows, with their names.
pub(super) fn named(args: &Value) -> impl Iterator<Item = (&String, &Value)> {
    args.as_object().into_iter().flatten().take(SHOWN_ARGUMENTS)
}

/// Whether [`Excerpt::start`] leaves out any of `value`.
pub(super) fn is_long(value: &Value) -> bool {
    let mut excerpt = Excerpt::start();
    excerpt.show("", value);
    excerpt.is_cut
}

pub(super) fn plain(name: &str, value: &Value) -> String {
    match value {
        // Quotes make an empty string or surrounding spaces visible, and distinguish a string from a number
        // or other value that it resembles.
        Value::String(text) if text.is_empty() || text.trim() != text || looks_like_another_type(text) => {
            format!("\"{text}\"")
        }
        Value::String(text) => text.clone(),
        Value::Number(number) if !is_identifier(name) => grouped(number),
        other => other.to_string(),
    }
}

fn looks_like_another_type(text: &str) -> bool {
    json::parse(text).is_ok() || json::parse(&text.replace(',', "")).is_ok_and(|value| value.is_number())
}

/// Whether `name` ends with one of [`IDENTIFIERS`], as `charge_id`, `charge-id` and `chargeId` all do.
pub(super) fn is_identifier(name: &str) -> bool {
    let word = name.rsplit(|character: char| !character.is_alphanumeric()).next().unwrap_or_default();
    let capitals = word.char_indices().filter(|(_, letter)| letter.is_uppercase()).map(|(at, _)| at);
    capitals.chain([0]).any(|at| IDENTIFIERS.iter().any(|known| word[at..].eq_ignore_ascii_case(known)))
}

/// A one-line summary of a call's arguments, for a list.
pub(super) fn in_a_line(args: &Value) -> Markup {
    let more = args.as_object().map_or(0, |all| all.len().saturating_sub(NAMES_IN_A_LINE));
    html! {
        @for (name, value) in args.as_object().into_iter().flatten().take(NAMES_IN_A_LINE) {
            span.pair { span.name { (brief(name, 40)) } " " (gist(name, value)) } " "
        }
        @if more > 0 { span.pair { span.name { "and " (more) " more" } } }
    }
}

fn gist(name: &str, value: &Value) -> Markup {
    let is_nested = |item: &Value| item.is_array() || item.is_object();
    html! {
        @match value {
            Value::Array(items) if (1..=3).contains(&items.len()) && !items.iter().any(is_nested) => {
                @for (index, item) in items.iter().enumerate() { @if index > 0 { "; " } (gist(name, item)) }
            }
            Value::Array(items) => { em { (counted(items.len(), "item")) } }
            Value::Object(fields) => { em { (counted(fields.len(), "field")) } }
            _ => (brief(&plain(name, value), 80)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_are_grouped_and_identifiers_are_not() {
        let shown = |name| plain(name, &json!(1_234_567));
        assert_eq!(["amount", "paid", "unitPrice", ""].map(shown), ["1,234,567"; 4]);
        assert_eq!(["id", "charge_id", "chargeId", "chargeID", "PORT"].map(shown), ["1234567"; 5]);
        assert_eq!(plain("amount", &json!("1,500")), "\"1,500\"");
    }

    #[test]
    fn the_pages_of_a_value_show_each_character_once() {
        let lines: Vec<_> =
            (0..3000).map(|line| json!({"line": line, "text": "¤".repeat(line % 70)})).collect();
        let value = json!({"lines": lines, "memo": "¤".repeat(2 * PAGE_CHARS + 1), "z": "¤"});
        let mut shown = 0;
        for number in 0.. {
            let mut excerpt = Excerpt::page(number);
            shown += excerpt.show("", &value).into_string().matches('¤').count();
            if !excerpt.is_cut {
                break;
            }
        }
        assert_eq!(shown, value.to_string().matches('¤').count());
    }
}
