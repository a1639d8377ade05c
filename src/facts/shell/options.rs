//! Separates a command's options from its operands.

use super::is_listed;
use super::word::Word;

#[derive(Default)]
pub(super) struct Arguments {
    /// Each option, with its value if it has one. Grouped options are split, so `-rf` is `-r` and `-f`.
    pub options: Vec<(String, Option<Word>)>,
    pub operands: Vec<Word>,
}

impl Arguments {
    /// `valued` lists the options that take a value.
    pub(super) fn of(words: &[Word], valued: &str) -> Self {
        Self::read(words, valued, false)
    }

    /// Parses the arguments of a program whose options end at its first operand.
    pub(super) fn leading(words: &[Word], valued: &str) -> Self {
        Self::read(words, valued, true)
    }

    fn read(words: &[Word], valued: &str, leading: bool) -> Self {
        let mut read = Self::default();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let text = word.text.as_str();
            if text == "--" {
                break;
            } else if text.starts_with("--") {
                read.options.push(match text.split_once('=') {
                    Some((name, value)) => (name.into(), Some(word.with(value))),
                    None => (text.into(), is_listed(text, valued).then(|| words.next().cloned()).flatten()),
                });
            } else if let Some(letters) = text.strip_prefix('-').filter(|letters| !letters.is_empty()) {
                for (place, letter) in letters.char_indices() {
                    let name = format!("-{letter}");
                    if is_listed(&name, valued) {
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

    /// How often one of `names` is given. Abbreviations do not count.
    pub(super) fn count(&self, names: &str) -> usize {
        self.options.iter().filter(|(name, _)| is_listed(name, names)).count()
    }

    pub(super) fn values(&self, names: &str) -> Vec<Word> {
        let named = self.options.iter().filter(|(name, _)| means(name, names));
        named.filter_map(|(_, value)| value.clone()).collect()
    }
}

/// Whether `option` is one of `names`, or an abbreviation of a long option among them.
pub(super) fn means(option: &str, names: &str) -> bool {
    let abbreviates = |name: &str| option.len() > 2 && option.starts_with("--") && name.starts_with(option);
    names.split_ascii_whitespace().any(|name| name == option || abbreviates(name))
}
