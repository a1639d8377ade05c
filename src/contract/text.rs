//! Small helpers for text that people read and write.

use chrono::{DateTime, NaiveDate, NaiveTime, Utc};

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let tolerated = (word.chars().count() / 3).clamp(1, 4);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= 4 * tolerated)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= tolerated)
        .min()
        .map(|(_, candidate)| candidate)
}

/// "; did you mean `x`?", or nothing.
pub(crate) fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, candidates).map_or_else(String::new, |name| format!("; did you mean `{name}`?"))
}

/// `text` without the byte-order mark that Windows editors add.
pub(crate) fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// At most `chars` characters of `text`, with an ellipsis if any were cut.
pub(crate) fn clipped(text: &str, chars: usize) -> String {
    let mut kept: String = text.chars().take(chars).collect();
    if kept.len() < text.len() {
        kept.push('…');
    }
    kept
}

/// `text` with escapes in place of the characters that could control a terminal or reorder what it shows.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (character.is_control() && !matches!(character, '\n' | '\t')) {
            shown.extend(character.escape_unicode());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// An RFC 3339 time, or the start of a day in UTC.
pub(crate) fn time_or_day(text: &str) -> Option<DateTime<Utc>> {
    text.parse().ok().or_else(|| Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc()))
}

/// "1 record", "2 records".
pub(crate) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// `12500.5` as `12,500.5`. It only adds commas, so nothing is rounded.
pub(crate) fn grouped(number: impl ToString) -> String {
    let mut text = number.to_string();
    let first = usize::from(text.starts_with('-'));
    let mut at = first + text.bytes().skip(first).take_while(u8::is_ascii_digit).count();
    while at > first + 3 {
        at -= 3;
        text.insert(at, ',');
    }
    text
}

/// `word` as it would be typed into a shell.
pub(crate) fn shell_word(word: &str) -> String {
    let bare = !word.is_empty()
        && word.chars().all(|character| character.is_alphanumeric() || "-_./".contains(character));
    if bare { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_grouped_before_the_point_alone() {
        assert_eq!(
            ["420", "-420", "1234567.8912", "1e+21", "18446744073709551615"].map(grouped),
            ["420", "-420", "1,234,567.8912", "1e+21", "18,446,744,073,709,551,615"]
        );
    }

    #[test]
    fn only_close_words_are_suggested() {
        assert_eq!(nearest("nmae", ["name", "effect"]), Some("name"));
        assert_eq!(nearest("colour", ["name", "effect"]), None);
    }

    #[test]
    fn escape_sequences_are_spelt_out() {
        assert_eq!(printable("a\u{1b}[2J\r\nb\u{202e}"), "a\\u{1b}[2J\nb\\u{202e}");
    }
}
