//! Rendering untrusted text so that it cannot be mistaken for anything else.

use chrono::{DateTime, SecondsFormat, Utc};
use maud::{Markup, Render, html};

use super::invisible::suspects;
use crate::contract::text::clipped;
pub(super) use crate::contract::text::grouped;
use crate::contract::{Principal, Seam};

/// The first words of our own messages, which may be capitalised. Any other first word may be an id or a
/// name, whose case matters.
const OPENING_WORDS: [&str; 36] = [
    "a", "an", "ask", "behind", "choose", "every", "give", "invalid", "it", "its", "name", "no", "nobody",
    "none", "nothing", "one", "only", "say", "send", "sign", "signing", "someone", "that", "the", "there",
    "these", "this", "to", "too", "try", "unknown", "use", "what", "write", "you", "your",
];

/// Untrusted text. It is isolated with `<bdi>`, so that it cannot reorder the text around it, and its
/// invisible characters are shown as code points.
pub(super) struct Text<'a>(pub &'a str);

impl Render for Text<'_> {
    fn render(&self) -> Markup {
        html! { bdi { (with_suspects_named(self.0)) } }
    }
}

fn with_suspects_named(text: &str) -> Markup {
    let mut shown = 0;
    let mut up_to = |at, character: char| {
        let start = std::mem::replace(&mut shown, at + character.len_utf8());
        &text[start..at]
    };
    let marked = html! {
        @for (at, character) in suspects(text) {
            (up_to(at, character))
            span.unseen dir="ltr" title="An invisible character" { (format!("U+{:04X}", u32::from(character))) }
        }
    };
    html! { (marked) (&text[shown..]) }
}

/// The start of a text that may be long.
pub(super) fn brief(text: &str, chars: usize) -> Markup {
    Text(&clipped(text, chars)).render()
}

/// The start of a line from the log, in which quotes and middle dots separate several texts. Each
/// right-to-left text is isolated, so that it cannot reorder the others.
pub(super) fn log_line(line: &str, chars: usize) -> Markup {
    let is_separator = |character| matches!(character, '"' | '·');
    let runs_leftwards =
        |character| matches!(u32::from(character), 0x590..=0x8FF | 0xFB1D..=0xFDFF | 0xFE70..=0xFEFC);
    html! {
        span dir="ltr" {
            @for piece in clipped(line, chars).split_inclusive(is_separator) {
                @let text = piece.trim_end_matches(is_separator);
                @if text.contains(runs_leftwards) { (Text(text)) } @else { (with_suspects_named(text)) }
                (&piece[text.len()..])
            }
        }
    }
}

/// One of our error messages, as a sentence.
pub(super) fn sentence(message: &str) -> Markup {
    let mut whole = clipped(message.trim_end_matches('.'), 600);
    if whole.split(' ').next().is_some_and(|first| OPENING_WORDS.contains(&first)) {
        whole[..1].make_ascii_uppercase();
    }
    html! {
        @for (index, part) in whole.split('`').enumerate() {
            // The sentence runs left to right, even if it starts with a name in a right-to-left script.
            @if index % 2 == 1 { code { (Text(part)) } } @else { span dir="ltr" { (with_suspects_named(part)) } }
        }
        @if !whole.ends_with('?') { "." }
    }
}

pub(super) fn roles(person: &Principal) -> String {
    // An identity provider may send our scopes as roles, and those are not shown.
    let roles =
        Vec::from_iter(person.roles.iter().map(String::as_str).filter(|role| !role.starts_with("seamgate:")));
    if roles.is_empty() { "no roles".into() } else { roles.join(", ") }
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
pub(super) enum TimeStyle {
    Relative,
    Date,
    Clock,
}

impl TimeStyle {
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
