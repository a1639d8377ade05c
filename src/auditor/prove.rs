//! Making a proof, in one pass over a store or an export.

use std::io::BufReader;
use std::ops::Range;

use super::files::{self, BUFFER_BYTES, CHECKPOINT, MANIFEST, PAYLOADS, RECORDS, cannot};
use super::key::verifier_keys;
use super::{Progress, Scan, Source, checkpoint, read_checkpoint};
use crate::audit::payload::{self, Found};
use crate::audit::{
    Claim, DOCUMENT_BYTES, Damage, DamageKind, Hash, Line, Lines, Links, Manifest, Opening, PAYLOAD_BYTES,
    PROOF_BYTES, Path, PathBuilder, Proof, RECORD_BYTES, SignedCheckpoint, Start, Tree, as_written,
    leaf_hash,
};
use crate::contract::text::counted;
use crate::contract::{Error, Result};
use crate::regular_file;
use crate::store::Store;

pub(crate) enum ProofRequest {
    /// Is this record in the log?
    Inclusion { seq: u64, with_payload: bool },
    /// Does the log continue this checkpoint?
    Consistency { from: SignedCheckpoint },
}

/// Proves `question` against the checkpoint `to`. The default is an export's own checkpoint, or a new one for
/// a store. The proof is checked before it is returned.
pub(crate) fn prove(
    source: Source<'_>,
    question: &ProofRequest,
    to: Option<SignedCheckpoint>,
    progress: Progress<'_>,
) -> Result<Proof> {
    let to = to.map_or_else(|| source.checkpoint(), Ok)?;
    let manifest = source.manifest()?;
    let size = to.body.size;
    let known = manifest.start.as_ref().map(Start::tree).unwrap_or_default();
    let left_out = || {
        let first = known.size();
        Error::usage(format!("this export starts at record {first}; use an earlier one, or the store"))
    };
    let mut builder = PathBuilder::new(&question.path(size)?, &known).ok_or_else(left_out)?;
    let mut record = None;
    source.lines(|line| {
        if builder.next() >= size {
            return false;
        }
        if matches!(question, ProofRequest::Inclusion { seq, .. } if *seq == builder.next()) {
            record = Some(String::from_utf8_lossy(line).into_owned());
        }
        builder.push(leaf_hash(line));
        progress.report_sometimes((builder.next(), size));
        true
    })?;
    if builder.next() < size {
        let found = builder.next();
        let covered = counted(size, "record");
        return Err(unprovable(format!("the checkpoint covers {covered}, and the log stops after {found}")));
    }
    let claim = match *question {
        ProofRequest::Consistency { ref from } => Claim::Consistency { from: from.to_text() },
        ProofRequest::Inclusion { seq, with_payload } => {
            let record = record.ok_or_else(left_out)?;
            let has_payload = Links::of(record.as_bytes()).is_some_and(|links| links.payload.is_some());
            let payload = (with_payload && has_payload).then(|| source.opening(seq)).transpose()?;
            Claim::Inclusion { record, payload }
        }
    };
    let proof = Proof::new(claim, &builder.finish(), &to);
    proof.check(&manifest.keys, None).map_err(unprovable)?;
    Ok(proof)
}

/// The hashes that lead from the tree of `sizes.start` records to that of `sizes.end`. If `known` is that first
/// tree, only the records after it are read.
pub(crate) fn consistency_proof(store: &Store, known: &Tree, sizes: Range<u64>) -> Result<Vec<Hash>> {
    if sizes.is_empty() || sizes.start == 0 {
        return Ok(Vec::new());
    }
    let start = |known: &Tree| PathBuilder::new(&Path::consistency(sizes.start, sizes.end)?, known);
    let from_known = Some(known).filter(|known| known.size() == sizes.start).and_then(start);
    let mut builder =
        from_known.or_else(|| start(&Tree::default())).ok_or_else(|| unprovable("the log is shorter"))?;
    Scan { seqs: builder.next()..sizes.end, run: None, latest_first: false }.visit(store, |logged| {
        builder.push(leaf_hash(logged.line));
        Ok(true)
    })?;
    Ok(builder.finish())
}

fn unprovable(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!(
        "there is no such proof: {cause}; `seamgate audit verify --checkpoint FILE` says what is wrong"
    ))
}

impl ProofRequest {
    fn path(&self, size: u64) -> Result<Path> {
        let covered = counted(size, "record");
        match self {
            Self::Inclusion { seq, .. } => Path::inclusion(*seq, size).ok_or_else(|| {
                Error::usage(format!("there is no record {seq}: the checkpoint covers {covered}, from 0"))
            }),
            Self::Consistency { from } => Path::consistency(from.body.size, size).ok_or_else(|| {
                let earlier = from.body.size;
                unprovable(format!("the later checkpoint covers {covered}, and the earlier one {earlier}"))
            }),
        }
    }
}

impl Source<'_> {
    fn checkpoint(self) -> Result<SignedCheckpoint> {
        match self {
            Self::Store(store) => {
                SignedCheckpoint::parse(checkpoint(store)?.text.as_bytes()).map_err(unprovable)
            }
            Self::Export(folder) => self.manifest().and_then(|_| read_checkpoint(&folder.join(CHECKPOINT))),
        }
    }

    fn manifest(self) -> Result<Manifest> {
        let folder = match self {
            Self::Store(store) => {
                return Ok(Manifest { keys: store.read(verifier_keys)?, payloads: true, start: None });
            }
            Self::Export(folder) => folder,
        };
        let bytes = files::read(&folder.join(MANIFEST), DOCUMENT_BYTES)?.ok_or_else(|| {
            let folder = folder.display();
            Error::usage(format!("there is no export in {folder}; name the folder that holds {MANIFEST}"))
        })?;
        Manifest::parse(&as_written(&bytes))
            .map_err(|cause| unprovable(format!("{MANIFEST} is damaged ({cause})")))
    }

    /// Visits each record's bytes, until `visit` returns false.
    fn lines(self, mut visit: impl FnMut(&[u8]) -> bool) -> Result<()> {
        match self {
            Self::Store(store) => Scan::whole(store)?.visit(store, |logged| Ok(visit(logged.line))),
            Self::Export(folder) => each_line(&folder.join(RECORDS), RECORD_BYTES, visit),
        }
    }

    fn opening(self, seq: u64) -> Result<Opening> {
        let mut opening = Err("is not there");
        let mut take = |found: Found<'_>| {
            opening = match found {
                Found::Erased { .. } => Err("was erased"),
                Found::Body { salt, body } => {
                    Ok(Opening { salt: hex::encode(salt), body: String::from_utf8_lossy(body).into_owned() })
                }
            }
        };
        match self {
            Self::Store(store) => store.read(|tx| {
                tx.records_from(seq, |logged| {
                    logged.payload.into_iter().for_each(&mut take);
                    Ok(false)
                })
            }),
            Self::Export(folder) => {
                each_line(&folder.join(PAYLOADS), PAYLOAD_BYTES + payload::FRAME_BYTES, |line| {
                    let mut salt = [0; 32];
                    let wanted = payload::split(line, &mut salt).filter(|(named, _)| *named == seq);
                    wanted.map(|(_, found)| take(found)).is_none()
                })
            }
        }?;
        opening.map_err(|fate| {
            Error::failed(format!("the payload of record {seq} {fate}; prove the record without --payload"))
        })
    }
}

/// Visits a file's whole lines, until `visit` returns false. A missing file has none.
fn each_line(path: &std::path::Path, limit: usize, mut visit: impl FnMut(&[u8]) -> bool) -> Result<()> {
    let Some(file) = files::open(path)? else { return Ok(()) };
    let mut lines = Lines::new(BufReader::with_capacity(BUFFER_BYTES, file), limit);
    while let Some(Line::Whole(line)) = lines.read().map_err(cannot("read", path))?
        && visit(line)
    {}
    Ok(())
}

/// Reads a proof that the user named. `Err` means that the file could not be read.
pub(crate) fn read_proof(path: &std::path::Path) -> Result<Result<Proof, Damage>> {
    let bytes = regular_file::open(path).and_then(|file| files::read_up_to(file, PROOF_BYTES));
    let bytes = bytes.map_err(|error| Error::usage(cannot("read the proof", path)(error)))?;
    if bytes.len() > PROOF_BYTES {
        let message = format!("this is not a proof: it is larger than {} MiB", PROOF_BYTES >> 20);
        return Ok(Err(Damage::overall(DamageKind::BadProof, message)));
    }
    Ok(Proof::parse(&as_written(&bytes)))
}
