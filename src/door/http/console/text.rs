//! Showing what agents and people wrote, so that it can pass for nothing else.

use chrono::{DateTime, SecondsFormat, Utc};
use maud::{Markup, Render, html};
use serde_json::Value;

use crate::contract::text::clipped;
use crate::contract::{Principal, Seam};

/// Text that is not ours. It cannot reorder what is around it, and what would not show is named.
pub(super) struct Text<'a>(pub &'a str);

impl Render for Text<'_> {
    fn render(&self) -> Markup {
        html! {
            bdi dir="ltr" {
                @for piece in self.0.split_inclusive(is_unseen) {
                    (piece.trim_end_matches(is_unseen))
                    @if let Some(last) = piece.chars().next_back().filter(|last| is_unseen(*last)) {
                        span.unseen title="An invisible character" { (format!("U+{:04X}", u32::from(last))) }
                    }
                }
            }
        }
    }
}

/// The start of a text that may be long.
pub(super) fn brief(text: &str, chars: usize) -> Markup {
    Text(&clipped(text, chars)).render()
}

/// Controls, separators, and Unicode's default-ignorable characters, which include those of direction.
pub(super) fn is_unseen(character: char) -> bool {
    (character.is_control() && !matches!(character, '\n' | '\t'))
        || matches!(u32::from(character),
            0xAD | 0x34F | 0x61C | 0x115F | 0x1160 | 0x17B4 | 0x17B5 | 0x180B..=0x180F | 0x200B..=0x200F
            | 0x2028..=0x202E | 0x2060..=0x206F | 0x3164 | 0xFE00..=0xFE0F | 0xFEFF | 0xFFA0 | 0xFFF0..=0xFFFB
            | 0x1BCA0..=0x1BCA3 | 0x1D173..=0x1D17A | 0xE0000..=0xE0FFF)
}

/// JSON that means the same, with each such character as an escape.
pub(super) fn visible_json(value: &Value) -> String {
    let mut shown = String::new();
    for character in format!("{value:#}").chars() {
        if is_unseen(character) {
            shown.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            shown.push(character);
        }
    }
    shown
}

/// One of our error messages, as a sentence.
pub(super) fn sentence(message: &str) -> Markup {
    let mut rest = message.trim_end_matches('.').chars();
    let whole: String = rest.next().into_iter().flat_map(char::to_uppercase).chain(rest).collect();
    html! {
        @for (index, part) in clipped(&whole, 600).split('`').enumerate() {
            @if index % 2 == 1 { code { (Text(part)) } } @else { (Text(part)) }
        }
        "."
    }
}

pub(super) fn roles(person: &Principal) -> String {
    if person.roles.is_empty() { "no roles".into() } else { person.roles.join(", ") }
}

pub(super) fn seam_name(seam: Seam) -> &'static str {
    match seam {
        Seam::BeforeModel => "Before the model",
        Seam::AfterModel => "After the model",
        Seam::BeforeTool => "Before the tool",
        Seam::AfterTool => "After the tool",
        Seam::OnEvent => "On an event",
    }
}

/// How the browser writes a time, in the reader's own zone.
#[derive(Clone, Copy)]
pub(super) enum When {
    Relative,
    Date,
    Clock,
}

impl When {
    pub(super) fn of(self, time: DateTime<Utc>) -> Markup {
        let style = match self {
            Self::Relative => "relative",
            Self::Date => "date",
            Self::Clock => "clock",
        };
        html! {
            time datetime=(time.to_rfc3339_opts(SecondsFormat::Secs, true)) data-style=(style) {
                (time.format("%Y-%m-%d %H:%M UTC"))
            }
        }
    }

    pub(super) fn of_text(self, time: &str) -> Markup {
        time.parse().map_or_else(|_| brief(time, 40), |time| self.of(time))
    }
}

/// `12500.5` as `12,500.5`.
pub(super) fn grouped(number: impl ToString) -> String {
    let mut text = number.to_string();
    let first = usize::from(text.starts_with('-'));
    let mut at = text.find('.').unwrap_or(text.len());
    while at > first + 3 {
        at -= 3;
        text.insert(at, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_json_means_what_it_did() {
        let value = serde_json::json!({"to": "a\u{202e}\u{e0041}\r\u{85}"});
        let shown = visible_json(&value);
        assert!(shown.is_ascii() && shown.parse::<Value>().unwrap() == value, "{shown}");
    }

    #[test]
    fn digits_are_grouped_before_the_point_alone() {
        assert_eq!(["420", "-420", "1234567.8912"].map(grouped), ["420", "-420", "1,234,567.8912"]);
    }
}
