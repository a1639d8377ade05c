//! Regular expressions with the semantics that Rego authors expect.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use regex::Regex;

use super::lock;

/// How many compiled patterns are kept. Patterns may come from input, so there must be a bound.
const CACHED: usize = 512;

/// Compiled patterns, by their text. They are shared, since a copy would start with no search cache.
pub(crate) struct Compiled<T>(LazyLock<Mutex<HashMap<String, Arc<T>>>>);

impl<T> Compiled<T> {
    pub(crate) const fn new() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    pub(crate) fn get<E>(&self, pattern: &str, compile: impl FnOnce() -> Result<T, E>) -> Result<Arc<T>, E> {
        if let Some(compiled) = lock(&self.0).get(pattern) {
            return Ok(Arc::clone(compiled));
        }
        let compiled = Arc::new(compile()?);
        let mut cache = lock(&self.0);
        if cache.len() >= CACHED {
            cache.clear();
        }
        cache.insert(pattern.into(), Arc::clone(&compiled));
        Ok(compiled)
    }
}

/// Compiles `pattern` with ASCII `\w`, `\d`, `\s` and `\b`, which is what they mean in Rego.
pub(crate) fn compile(pattern: &str) -> Result<Arc<Regex>, String> {
    static REGEXES: Compiled<Regex> = Compiled::new();
    REGEXES.get(pattern, || Regex::new(&with_ascii_classes(pattern))).map_err(problem)
}

/// Compiles `pattern` as Go's RE2, and so OPA, reads it.
pub(crate) fn compile_re2(pattern: &str) -> Result<Arc<Regex>, String> {
    static REGEXES: Compiled<Regex> = Compiled::new();
    REGEXES.get(pattern, || Regex::new(&from_re2(pattern))).map_err(problem)
}

fn problem(error: regex::Error) -> String {
    // Only the last line: the others quote the pattern, which may be a secret to be masked.
    let text = error.to_string();
    format!(
        "invalid regular expression: {}",
        text.lines().last().unwrap_or_default().trim_start_matches("error: ")
    )
}

/// Translates an RE2 pattern into the regex crate's syntax, which has more escapes, and operators such as
/// `&&` inside classes.
pub(crate) fn from_re2(pattern: &str) -> String {
    let mut translated = String::with_capacity(pattern.len());
    let mut rest = pattern;
    while let Some((token, after)) = first_token(rest) {
        rest = after;
        match token {
            r"\Q" => {
                let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                (translated, rest) = (translated + &regex::escape(quoted), after);
            }
            r"\B" => translated += r"(?-u:\B)",
            "{" if !starts_with_count(rest) => translated += r"\{",
            "[" => rest = translate_class(rest, &mut translated),
            _ => translated += &plain(token),
        }
    }
    translated
}

/// A character or an escape, such as `\p{Greek}`, and what follows it.
fn first_token(text: &str) -> Option<(&str, &str)> {
    let mut ends = text.char_indices().map(|(start, character)| start + character.len_utf8());
    let end = match text.as_bytes() {
        [b'\\', b'p' | b'P' | b'x' | b'u' | b'U', b'{', ..] => text.find('}').map(|closing| closing + 1),
        [b'\\', b'x', ..] => ends.nth(3),
        [b'\\', b'u', ..] => ends.nth(5),
        [b'\\', b'U', ..] => ends.nth(9),
        [b'\\', b'p' | b'P', ..] => ends.nth(2),
        [b'\\', ..] => ends.nth(1),
        _ => Some(ends.next()?),
    };
    text.split_at_checked(end.unwrap_or(text.len()))
}

fn plain(token: &str) -> String {
    with_ascii_classes(if [r"\<", r"\>"].contains(&token) { token.trim_start_matches('\\') } else { token })
}

/// Whether `text` goes on like `3}`, `3,}` or `3,5}`.
fn starts_with_count(text: &str) -> bool {
    let count = text.split_once('}').map(|(count, _)| count).unwrap_or_default();
    let (least, most) = count.split_once(',').unwrap_or((count, ""));
    !least.is_empty() && least.chars().chain(most.chars()).all(|digit| digit.is_ascii_digit())
}

/// Translates from after a `[` to its `]`, and gives what follows.
fn translate_class<'a>(class: &'a str, translated: &mut String) -> &'a str {
    let member = |token: &str| if token.starts_with('\\') { plain(token) } else { regex::escape(token) };
    let members = class.strip_prefix('^').unwrap_or(class);
    *translated += if members.len() < class.len() { "[^" } else { "[" };
    let mut rest = members;
    while let Some((token, after)) = first_token(rest) {
        if token == "]" && rest.len() < members.len() {
            translated.push(']');
            return after;
        }
        if let Some((name, after)) = rest.strip_prefix("[:").and_then(|named| named.split_once(":]")) {
            (*translated, rest) = (format!("{translated}[:{name}:]"), after);
            continue;
        }
        *translated += &member(token);
        let is_class =
            matches!(token.as_bytes(), [b'\\', b'w' | b'W' | b'd' | b'D' | b's' | b'S' | b'p' | b'P', ..]);
        rest = match after.strip_prefix('-').and_then(first_token).filter(|(end, _)| !is_class && *end != "]")
        {
            Some((end, after)) => {
                *translated += &format!("-{}", member(end));
                after
            }
            None => after,
        };
    }
    rest
}

pub(crate) fn with_ascii_classes(pattern: &str) -> String {
    let mut translated = String::with_capacity(pattern.len());
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            translated.push(character);
            continue;
        }
        // The regex crate lets classes nest, so these are right inside brackets too.
        match characters.next() {
            Some('w') => translated.push_str("[0-9A-Za-z_]"),
            Some('W') => translated.push_str("[^0-9A-Za-z_]"),
            Some('d') => translated.push_str("[0-9]"),
            Some('D') => translated.push_str("[^0-9]"),
            Some('s') => translated.push_str(r"[\t\n\f\r\x20]"),
            Some('S') => translated.push_str(r"[^\t\n\f\r\x20]"),
            Some('b') => translated.push_str(r"(?-u:\b)"),
            other => translated.extend(['\\'].into_iter().chain(other)),
        }
    }
    translated
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_are_ascii_inside_and_outside_brackets() {
        assert!(compile(r"^sk-\w{20,}$").unwrap().is_match("sk-abcdefghij0123456789"));
        assert!(compile(r"^[\w.-]+\\d$").unwrap().is_match(r"a.b-c\d"));
        assert!(!compile(r"\d").unwrap().is_match("٣"));
    }
}
