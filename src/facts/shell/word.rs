//! A shell word after expansion, and how much is known of it.

/// How much of one word is kept in the facts. The call's arguments still hold the whole text.
pub(super) const WORD_CHARS_KEPT: usize = 1024;
/// How many words one written word may expand to.
pub(super) const MAX_WORDS: usize = 512;
/// A word's length is limited, because each assignment can double it.
const MAX_WORD_BYTES: usize = 256 * 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    #[default]
    Known,
    /// The word stands for the files that a search finds by a name or an extension.
    Found,
    /// The word stands for any files in a folder.
    Vague,
    /// One word of any text.
    Unknown,
    /// Any number of words.
    Unbounded,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Word {
    pub text: String,
    pub certainty: Certainty,
    /// The word as a glob pattern, with its quoted characters escaped.
    pub pattern: String,
    pub is_glob: bool,
    /// Whether any part was quoted. A quoted word is kept even if it is empty.
    pub quoted: bool,
}

impl Word {
    pub(super) fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub(super) fn unknown(text: &str) -> Self {
        Self { certainty: Certainty::Unbounded, ..Self::plain(text) }
    }

    /// A word with other text and the same certainty.
    pub(super) fn with(&self, text: impl Into<String>) -> Self {
        Self { certainty: self.certainty, ..Self::plain(text) }
    }

    pub(super) fn is_certain(&self) -> bool {
        self.certainty == Certainty::Known
    }

    pub(super) fn push(&mut self, text: &str, quoted: bool) {
        if self.text.len() + text.len() > MAX_WORD_BYTES {
            self.certainty = Certainty::Unbounded;
            return;
        }
        self.text += text;
        self.quoted |= quoted;
        self.is_glob |= !quoted && text.contains(['*', '?', '[']);
        for letter in text.chars() {
            if "{}\\".contains(letter) || quoted && "*?[]".contains(letter) {
                self.pattern.push('\\');
            }
            self.pattern.push(letter);
        }
    }
}
