//! Follows the chain one line at a time, and works out which record broke it and how.

use serde::Deserialize;

use super::{
    Damage, DamageKind, FORMAT_VERSION, Hash, Kind, Line, RECORD_BYTES, Record, SeqRange, Start, Tree,
    from_hex, leaf_hash,
};
use crate::contract::Identity;
use crate::contract::text::counted;

/// The fields that tie a record to other things. The rest are skipped, for speed.
#[derive(Deserialize)]
pub(crate) struct Links<'a> {
    v: u32,
    pub seq: u64,
    pub prev: &'a str,
    #[serde(borrow)]
    pub payload: Option<&'a str>,
    #[serde(borrow)]
    pub bundle: Option<&'a str>,
    #[serde(default)]
    pub erased: Vec<SeqRange>,
    #[serde(borrow)]
    pub new_key: Option<&'a str>,
    #[serde(borrow)]
    pub handover: Option<&'a str>,
}

impl<'a> Links<'a> {
    pub(crate) fn of(line: &'a [u8]) -> Option<Self> {
        // serde would also read the fields from an array.
        let text = str::from_utf8(line).ok().filter(|text| text.starts_with('{'))?;
        serde_json::from_str(text).ok().filter(|links: &Self| links.v == FORMAT_VERSION)
    }

    fn follows(&self, hash: &Hash) -> bool {
        from_hex(self.prev.as_bytes()).as_ref() == Some(hash)
    }
}

/// A line, parsed and hashed. That needs no other line, so it can be done in parallel.
pub(crate) struct ParsedLine<'a> {
    line: Line<'a>,
    /// `None` if it is not a record.
    record: Option<(Links<'a>, Hash)>,
    /// If it records a person's approval, how their identity was established.
    pub(super) approver: Option<Identity>,
}

impl<'a> ParsedLine<'a> {
    pub(crate) fn new(line: Line<'a>) -> Self {
        let bytes = match line {
            Line::Whole(bytes) if bytes.len() <= RECORD_BYTES => bytes,
            _ => &[],
        };
        Self {
            line,
            record: Links::of(bytes).map(|links| (links, leaf_hash(bytes))),
            approver: approver(bytes),
        }
    }

    pub(crate) fn bytes(&self) -> &'a [u8] {
        if let Line::Whole(bytes) = self.line { bytes } else { &[] }
    }

    /// The record's `seq` and its commitment, if it has a payload.
    pub(crate) fn commitment(&self) -> Option<(u64, &'a str)> {
        self.record.as_ref().and_then(|(links, _)| Some((links.seq, links.payload?)))
    }
}

fn approver(line: &[u8]) -> Option<Identity> {
    // Few records are approvals, and parsing the others whole would double the time of a verification.
    let text = str::from_utf8(line).ok().filter(|text| text.contains(r#""approval""#))?;
    let is_approval = text.contains(r#""vote""#) || text.contains(r#""approved""#);
    let entry = is_approval.then(|| serde_json::from_str::<Record>(text).ok())??.entry;
    (entry.kind == Kind::Approval).then(|| entry.identity.unwrap_or(Identity::Asserted))
}

/// Where the log should end.
pub(super) struct End {
    pub size: u64,
    pub root: Hash,
    /// The last record's hash, which a store keeps and a checkpoint does not.
    pub last: Option<Hash>,
    /// Where these figures come from, for error messages.
    pub source: &'static str,
}

enum State {
    Intact,
    /// The next record's `prev` is wrong, so either that field or the previous record was edited. `corrected` is
    /// the record's hash with `prev` corrected. If the following record links to that hash, the field was
    /// edited.
    Unlinked {
        corrected: Hash,
    },
    /// A later record came early. If the expected record appears afterwards, it was moved. Otherwise it was
    /// removed.
    Skipped {
        found: u64,
    },
    Broken(Damage),
}

pub(super) struct Walk {
    /// The records that have been verified so far.
    tree: Tree,
    last: Hash,
    first: u64,
    end: End,
    state: State,
}

impl Walk {
    pub(super) fn new(start: Option<&Start>, end: End) -> Self {
        let (tree, last) = start.map(|start| (start.tree(), start.last)).unwrap_or_default();
        Self { first: tree.size(), tree, last, end, state: State::Intact }
    }

    pub(super) fn tree(&self) -> &Tree {
        &self.tree
    }

    /// Whether more lines could change the diagnosis.
    pub(super) fn wants_more(&self) -> bool {
        !matches!(self.state, State::Broken(_))
    }

    /// Takes the next line, and returns its links if it extends the chain.
    pub(super) fn push<'a>(&mut self, parsed: ParsedLine<'a>) -> Option<Links<'a>> {
        let seq = self.tree.size();
        let bytes = parsed.bytes();
        let ParsedLine { line, record, .. } = parsed;
        self.state = match (&self.state, record) {
            (State::Intact, _) if seq >= self.end.size => State::Broken(self.added()),
            (State::Intact, Some((links, hash))) if links.seq == seq && links.follows(&self.last) => {
                self.last = hash;
                self.tree.push(self.last);
                return Some(links);
            }
            (State::Intact, Some((links, _))) => self.misplaced(bytes, &links),
            (State::Intact, None) => State::Broken(unreadable(seq, line)),
            (State::Unlinked { corrected }, next) => {
                State::Broken(unlinked(seq, next.is_some_and(|(next, _)| next.follows(corrected))))
            }
            (State::Skipped { found }, Some((links, _))) if links.seq == seq => {
                let message = format!("record {seq} was reordered: record {found} stands in its place");
                State::Broken(Damage::at(DamageKind::Reordered, seq, message))
            }
            (State::Skipped { .. } | State::Broken(_), _) => return None,
        };
        None
    }

    fn misplaced(&self, bytes: &[u8], links: &Links<'_>) -> State {
        let seq = self.tree.size();
        let found = links.seq;
        if links.follows(&self.last) {
            State::Broken(edited(seq, &format!("it calls itself record {found}")))
        } else if found > seq {
            State::Skipped { found }
        } else if found < seq {
            let message =
                format!("the log was reordered: record {found} comes again in place of record {seq}");
            State::Broken(Damage::at(DamageKind::Reordered, seq, message))
        } else if seq == self.first {
            State::Broken(unlinked(seq, true))
        } else {
            let field = |hash: &str| format!(r#""prev":"{hash}""#);
            let text = String::from_utf8_lossy(bytes);
            let corrected = text.replacen(&field(links.prev), &field(&hex::encode(self.last)), 1);
            State::Unlinked { corrected: leaf_hash(corrected.as_bytes()) }
        }
    }

    fn added(&self) -> Damage {
        self.check_end().err().unwrap_or_else(|| {
            let End { size, source, .. } = self.end;
            let message =
                format!("record {size} was added: {source} covers only {}", counted(size, "record"));
            Damage::at(DamageKind::Added, size, message)
        })
    }

    /// The diagnosis, once the lines have run out.
    pub(super) fn finish(&self) -> Result<(), Damage> {
        let seq = self.tree.size();
        match &self.state {
            State::Intact => self.check_end(),
            State::Unlinked { corrected } => {
                let mut tree = self.tree.clone();
                tree.push(*corrected);
                Err(unlinked(seq, tree.root() == self.end.root))
            }
            State::Skipped { found } => {
                let message = format!("record {seq} is missing: the log goes on at record {found}");
                Err(Damage::at(DamageKind::Missing, seq, message))
            }
            State::Broken(damage) => Err(damage.clone()),
        }
    }

    fn check_end(&self) -> Result<(), Damage> {
        let seq = self.tree.size();
        let End { size, root, last, source } = &self.end;
        if seq < *size {
            let lost = counted(size - seq, "record");
            let message = if seq == self.first {
                format!("the log was cut short: it is empty, but {source} calls for {lost}")
            } else {
                format!(
                    "the log was cut short of its last {lost}, from record {seq} on: {source} covers {size}"
                )
            };
            return Err(Damage::at(DamageKind::CutShort, seq, message));
        }
        let root_agrees = seq == *size && self.tree.root() == *root;
        match (root_agrees, last.map(|last| last == self.last)) {
            (true, None | Some(true)) => Ok(()),
            (false, None | Some(false)) if seq > self.first => {
                let why = format!(
                    "the log does not match {source} (or an earlier record was, and the rest re-chained)"
                );
                Err(edited(seq - 1, &why))
            }
            _ => {
                Err(Damage::overall(DamageKind::BadMetadata, format!("{source} does not match the records")))
            }
        }
    }
}

fn edited(seq: u64, why: &str) -> Damage {
    Damage::at(DamageKind::Edited, seq, format!("record {seq} was edited: {why}"))
}

fn unlinked(seq: u64, own_fault: bool) -> Damage {
    if own_fault {
        edited(seq, "its `prev` was changed")
    } else {
        edited(seq.saturating_sub(1), "its hash is not the one that the next record holds")
    }
}

fn unreadable(seq: u64, line: Line<'_>) -> Damage {
    match line {
        Line::Unfinished => {
            Damage::at(DamageKind::CutShort, seq, format!("the log was cut short mid-line, in record {seq}"))
        }
        Line::Whole(bytes) if bytes.len() <= RECORD_BYTES => {
            edited(seq, &format!("it is not a record of format {FORMAT_VERSION}"))
        }
        _ => edited(seq, &format!("it is longer than the limit of {RECORD_BYTES} bytes")),
    }
}
