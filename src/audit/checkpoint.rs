//! C2SP checkpoints: a log's name, size and root, as a signed note.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::note::Note;
use super::{Hash, SigningKey, Tree, VerifierKey};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    /// Names the log, and the keys that sign for it.
    pub origin: String,
    pub size: u64,
    pub root: Hash,
}

impl Checkpoint {
    /// The text of a signed checkpoint of `tree`.
    pub(crate) fn sign(tree: &Tree, key: &SigningKey) -> String {
        key.sign(&format!("{}\n{}\n{}\n", key.public().name(), tree.size(), BASE64.encode(tree.root())))
    }

    fn parse(text: &str) -> Option<Self> {
        let mut lines = text.split_terminator('\n');
        let origin = lines.next()?;
        let digits = lines.next()?;
        let root = lines.next()?;
        let size = digits.parse().ok().filter(|size: &u64| size.to_string() == digits)?;
        let root = BASE64.decode(root).ok()?.try_into().ok()?;
        // Any further lines are extensions, which are signed but mean nothing to us.
        let well_formed = !origin.is_empty() && lines.all(|line| !line.is_empty());
        well_formed.then(|| Self { origin: origin.into(), size, root })
    }
}

/// A well-formed checkpoint, whose signatures have yet to be checked.
#[derive(Debug, Clone)]
pub(crate) struct SignedCheckpoint {
    pub body: Checkpoint,
    pub(super) note: Note,
}

impl SignedCheckpoint {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        let note = Note::parse(bytes)?;
        let body = Checkpoint::parse(&note.text).ok_or("its text is not an origin, a size and a root")?;
        Ok(Self { body, note })
    }

    /// The signed note, with every signature that it came with.
    pub(crate) fn to_text(&self) -> String {
        self.note.encode()
    }

    pub(crate) fn is_signed_by(&self, key: &VerifierKey) -> bool {
        key.name() == self.body.origin && self.note.is_signed_by(key)
    }
}
