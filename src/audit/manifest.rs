//! `manifest.json`, which says what an export holds. It is not signed, so only its canonical encoding is
//! accepted, and each field is checked against something that is signed.

use serde::{Deserialize, Serialize};

use super::{FORMAT_VERSION, Hash, Tree, VerifierKey, from_hex};

#[derive(Debug, Clone)]
pub(crate) struct Manifest {
    /// Every key that has signed for this log, oldest first.
    pub keys: Vec<VerifierKey>,
    pub payloads: bool,
    pub start: Option<Start>,
}

/// The records that an incremental export leaves out. The last one's hash is kept separately from the tree of
/// the others, so that the first exported record's `prev` can be checked against the signed root.
#[derive(Debug, Clone)]
pub(crate) struct Start {
    pub earlier: Tree,
    pub last: Hash,
}

impl Start {
    pub(crate) fn tree(&self) -> Tree {
        let mut tree = self.earlier.clone();
        tree.push(self.last);
        tree
    }
}

#[derive(Serialize, Deserialize)]
struct Written {
    format: u32,
    keys: Vec<String>,
    payloads: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    start: Option<WrittenStart>,
}

#[derive(Serialize, Deserialize)]
struct WrittenStart {
    size: u64,
    edge: Vec<String>,
    last: String,
    /// Redundant. It lets verification blame damage here on the manifest, and not on a record.
    root: String,
}

impl WrittenStart {
    fn read(&self) -> Option<Start> {
        let edge = self.edge.iter().map(|hash| from_hex(hash.as_bytes())).collect::<Option<_>>()?;
        let earlier = Tree::from_edge(self.size.checked_sub(1)?, edge)?;
        Some(Start { earlier, last: from_hex(self.last.as_bytes())? })
    }
}

impl Manifest {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let start = self.start.as_ref().map(|start| WrittenStart {
            size: start.tree().size(),
            edge: start.earlier.edge().iter().map(hex::encode).collect(),
            last: hex::encode(start.last),
            root: hex::encode(start.tree().root()),
        });
        let keys = self.keys.iter().map(ToString::to_string).collect();
        let written = Written { format: FORMAT_VERSION, keys, payloads: self.payloads, start };
        let mut bytes = serde_json::to_vec(&written).unwrap_or_default();
        bytes.push(b'\n');
        bytes
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let malformed = |error: serde_json::Error| format!("it is malformed at column {}", error.column());
        let Versioned { format } = serde_json::from_slice(bytes).map_err(malformed)?;
        if format != FORMAT_VERSION {
            return Err(format!(
                "it names format {format}, and this seamgate reads {FORMAT_VERSION}; if that is right, upgrade"
            ));
        }
        let written: Written = serde_json::from_slice(bytes).map_err(malformed)?;
        let keys = written.keys.iter().map(|key| key.parse()).collect::<Result<_, _>>();
        let manifest = Self {
            keys: keys.map_err(|cause| format!("one of its keys is wrong ({cause})"))?,
            payloads: written.payloads,
            start: written.start.map(|start| start.read().ok_or("its `start` is not a tree")).transpose()?,
        };
        if manifest.to_bytes() != bytes {
            return Err("it was edited or reformatted".into());
        }
        Ok(manifest)
    }
}
