//! Telling a command's options from its operands.

use super::among;
use super::words::Word;

#[derive(Default)]
pub(super) struct Arguments {
    /// With `-rf` as `-r` and `-f`, and each with its value if it has one.
    pub options: Vec<(String, Option<Word>)>,
    pub operands: Vec<Word>,
}

impl Arguments {
    /// `valued` lists the options that take a value.
    pub(super) fn of(words: &[Word], valued: &str) -> Self {
        Self::read(words, valued, false)
    }

    /// For a program whose options end at its first operand.
    pub(super) fn leading(words: &[Word], valued: &str) -> Self {
        Self::read(words, valued, true)
    }

    fn read(words: &[Word], valued: &str, leading: bool) -> Self {
        let (mut read, mut words) = (Self::default(), words.iter());
        while let Some(word) = words.next() {
            let text = word.text.as_str();
            if text == "--" {
                break;
            } else if text.starts_with("--") {
                read.options.push(match text.split_once('=') {
                    Some((name, value)) => (name.into(), Some(word.with(value))),
                    None => (text.into(), among(text, valued).then(|| words.next().cloned()).flatten()),
                });
            } else if let Some(letters) = text.strip_prefix('-').filter(|letters| !letters.is_empty()) {
                for (place, letter) in letters.char_indices() {
                    let name = format!("-{letter}");
                    if among(&name, valued) {
                        let rest = letters.get(place + letter.len_utf8()..).filter(|rest| !rest.is_empty());
                        let value = rest.map(|rest| word.with(rest)).or_else(|| words.next().cloned());
                        read.options.push((name, value));
                        break;
                    }
                    read.options.push((name, None));
                }
            } else {
                read.operands.push(word.clone());
                if leading {
                    break;
                }
            }
        }
        read.operands.extend(words.cloned());
        read
    }

    pub(super) fn has(&self, names: &str) -> bool {
        self.options.iter().any(|(name, _)| means(name, names))
    }

    /// How often one of `names` is given, in full.
    pub(super) fn count(&self, names: &str) -> usize {
        self.options.iter().filter(|(name, _)| among(name, names)).count()
    }

    pub(super) fn values(&self, names: &str) -> Vec<Word> {
        let named = self.options.iter().filter(|(name, _)| means(name, names));
        named.filter_map(|(_, value)| value.clone()).collect()
    }
}

/// Long options may be cut short.
pub(super) fn means(option: &str, names: &str) -> bool {
    let abbreviates = |name: &str| option.len() > 2 && option.starts_with("--") && name.starts_with(option);
    names.split_ascii_whitespace().any(|name| name == option || abbreviates(name))
}
