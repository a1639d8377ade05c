//! Reading Python's `repr` of plain data. Nothing is evaluated.

use serde_json::{Map, Value};

use crate::contract::limits::JSON_DEPTH;

pub(super) fn parse(text: &str) -> Option<Value> {
    let mut reader = Reader(text);
    reader.value(0).filter(|_| reader.0.trim().is_empty())
}

/// What is left to read.
struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    fn take(&mut self, sign: char) -> bool {
        self.0.trim_start().strip_prefix(sign).map(|rest| self.0 = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let mut letters = self.0.chars();
        letters.next().inspect(|_| self.0 = letters.as_str())
    }

    fn word(&mut self) -> &'a str {
        let text = self.0.trim_start();
        let end = text.find(|letter: char| !letter.is_ascii_alphanumeric() && !"_.+-".contains(letter));
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        self.0 = rest;
        word
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > JSON_DEPTH {
            return None;
        }
        if let Some(quote) = ['\'', '"'].into_iter().find(|quote| self.take(*quote)) {
            return self.string(quote).map(Value::String);
        }
        if let Some((_, close)) =
            [('[', ']'), ('(', ')'), ('{', '}')].into_iter().find(|(open, _)| self.take(*open))
        {
            return self.items(close, depth + 1);
        }
        // An enum's member: <Colour.red: 'red'>
        if self.take('<') {
            self.word();
            return self.take(':').then(|| self.value(depth + 1))?.filter(|_| self.take('>'));
        }
        match self.word() {
            "" => None,
            _ if self.take('(') => self.items(')', depth + 1),
            "None" => Some(Value::Null),
            "True" => Some(true.into()),
            "False" => Some(false.into()),
            other => Some(other.parse().map_or_else(|_| other.into(), Value::Number)),
        }
    }

    /// An object if any of the items has a name, and otherwise an array.
    fn items(&mut self, close: char, depth: usize) -> Option<Value> {
        let mut list = Vec::new();
        let mut fields = Map::new();
        while !self.take(close) {
            let first = self.value(depth)?;
            if self.take(if close == '}' { ':' } else { '=' }) {
                let name = first.as_str().map_or_else(|| first.to_string(), String::from);
                if fields.insert(name, self.value(depth)?).is_some() {
                    return None;
                }
            } else {
                list.push(first);
            }
            if !self.take(',') && !self.0.trim_start().starts_with(close) {
                return None;
            }
        }
        if fields.is_empty() {
            return Some(list.into());
        }
        fields.extend(list.into_iter().enumerate().map(|(place, item)| (place.to_string(), item)));
        Some(fields.into())
    }

    fn string(&mut self, quote: char) -> Option<String> {
        let mut text = String::new();
        loop {
            text.push(match self.next()? {
                end if end == quote => return Some(text),
                '\n' => return None,
                '\\' => match self.next()? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'x' => self.code(2)?,
                    'u' => self.code(4)?,
                    'U' => self.code(8)?,
                    itself => itself,
                },
                letter => letter,
            });
        }
    }

    fn code(&mut self, digits: usize) -> Option<char> {
        let (code, rest) = self.0.split_at_checked(digits)?;
        self.0 = rest;
        char::from_u32(u32::from_str_radix(code, 16).ok()?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn plain_data_is_read_and_anything_else_is_not() {
        let text = r#"{'a': [1, -2.5, None, True], "it's": 'x\'}\n\xe9', 3: Row(id=(7,), at=date(2024, 1), s=<S.on: 'on'>)}"#;
        let row = json!({"id": [7], "at": [2024, 1], "s": "on"});
        assert_eq!(parse(text), Some(json!({"a": [1, -2.5, null, true], "it's": "x'}\né", "3": row})));
        for bad in ["{'a': 1, 'a': 2}", "{'a': 1} more", "['a' 'b']", "['a", "['\\x", &"[".repeat(100_000)] {
            assert_eq!(parse(bad), None);
        }
    }
}
