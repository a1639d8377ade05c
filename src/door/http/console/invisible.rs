//! Invisible characters, and which of them could deceive a reader.

use serde_json::Value;

const NON_JOINER: char = '\u{200c}';
const JOINER: char = '\u{200d}';
const TEXT_STYLE: char = '\u{fe0e}';
const EMOJI_STYLE: char = '\u{fe0f}';
const KEYCAP: char = '\u{20e3}';

/// Control characters, separators, and Unicode's default-ignorable characters, which include the
/// bidirectional controls.
fn is_invisible(character: char) -> bool {
    (character.is_control() && !matches!(character, '\n' | '\t'))
        || matches!(u32::from(character),
            0xAD | 0x34F | 0x61C | 0x115F | 0x1160 | 0x17B4 | 0x17B5 | 0x180B..=0x180F | 0x200B..=0x200F
            | 0x2028..=0x202E | 0x2060..=0x206F | 0x3164 | 0xFE00..=0xFE0F | 0xFEFF | 0xFFA0 | 0xFFF0..=0xFFFB
            | 0x1BCA0..=0x1BCA3 | 0x1D173..=0x1D17A | 0xE0000..=0xE0FFF)
}

/// The Arabic, Syriac and Indic scripts, whose spelling needs joiners.
fn uses_joiners(character: char) -> bool {
    matches!(u32::from(character), 0x620..=0x77F | 0x8A0..=0xDFF)
}

fn is_pictograph(character: char) -> bool {
    matches!(u32::from(character),
        0xA9 | 0xAE | 0x203C | 0x2049 | 0x2122 | 0x2139 | 0x2194..=0x21AA | 0x231A..=0x23FA | 0x24C2
        | 0x25AA..=0x27BF | 0x2934 | 0x2935 | 0x2B05..=0x2B55 | 0x3030 | 0x303D | 0x3297 | 0x3299
        | 0x1F000..=0x1FAFF)
}

/// Whether an invisible character has a legitimate use between these neighbours. Consecutive invisible
/// characters are legitimate only inside an emoji, so they cannot carry a hidden message.
fn is_ordinary(before: char, character: char, after: char) -> bool {
    match character {
        '\r' => after == '\n',
        EMOJI_STYLE if after == KEYCAP => before.is_ascii_digit() || matches!(before, '#' | '*'),
        TEXT_STYLE | EMOJI_STYLE => is_pictograph(before),
        JOINER if is_pictograph(after) => is_pictograph(before) || before == EMOJI_STYLE,
        JOINER | NON_JOINER => uses_joiners(before) && (uses_joiners(after) || after.is_whitespace()),
        _ => false,
    }
}

/// The invisible characters in `text` that must be shown to the reader, with their byte offsets.
pub(super) fn suspects(text: &str) -> impl Iterator<Item = (usize, char)> {
    text.char_indices().filter(|&(at, character)| {
        let before = || text[..at].chars().next_back().unwrap_or(' ');
        let after = || text[at + character.len_utf8()..].chars().next().unwrap_or(' ');
        is_invisible(character) && !is_ordinary(before(), character, after())
    })
}

/// Formats `value` as JSON, with each suspect character written as a `\u` escape.
pub(super) fn visible_json(value: &Value) -> String {
    let json = format!("{value:#}");
    let mut shown = String::new();
    let mut copied = 0;
    for (at, character) in suspects(&json) {
        shown.push_str(&json[copied..at]);
        shown.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        copied = at + character.len_utf8();
    }
    shown + &json[copied..]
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
    fn a_joiner_is_suspect_only_where_no_script_or_emoji_needs_it() {
        for (text, expected) in [
            ("می\u{200c}خواهم", 0),
            ("क्\u{200d}ष", 0),
            ("👩\u{200d}💻 ❤\u{fe0f}\u{200d}🔥 1\u{fe0f}\u{20e3}", 0),
            ("one\r\ntwo", 0),
            ("one\rtwo", 1),
            ("pay\u{200c}pal pay\u{200d}pal a\u{fe0f}", 3),
            ("می\u{200c}\u{200c}خواهم", 2),
            ("❤\u{fe0f}\u{fe0f}\u{fe01}", 2),
            ("\u{200d}💻 ش\u{202e}ش", 2),
        ] {
            assert_eq!(suspects(text).count(), expected, "{text:?}");
        }
    }
}
