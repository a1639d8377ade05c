//! Regular expressions as policy authors mean them.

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
    REGEXES.get(pattern, || Regex::new(&with_ascii_classes(pattern))).map_err(|error| {
        // Only the last line: the others quote the pattern, which may be a secret to be masked.
        let text = error.to_string();
        format!(
            "invalid regular expression: {}",
            text.lines().last().unwrap_or_default().trim_start_matches("error: ")
        )
    })
}

fn with_ascii_classes(pattern: &str) -> String {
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
