//! Feeding a store, or an export, to the verifier. Damage is a report; `Err` means that the check
//! could not be made.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::files::{self, BUFFER_BYTES, BUNDLES, CHECKPOINT, MANIFEST, PAYLOADS, RECORDS, cannot};
use super::{Progress, Scan};
use crate::audit::payload::Found;
use crate::audit::{
    Claims, DOCUMENT_BYTES, Damage, DamageKind, Line, Lines, Links, Manifest, PAYLOAD_BYTES, RECORD_BYTES,
    SignedCheckpoint, Stretch, Trust, Verification, Verifier, as_written, payload,
};
use crate::contract::{Error, Result};
use crate::store::{Head, Store, Tx};

#[derive(Default)]
pub(crate) struct VerifyOptions<'a> {
    pub trust: Trust,
    pub progress: Progress<'a>,
    pub reader: Reader<'a>,
}

/// Shown each record that has chained, if payloads are there. The log may yet prove damaged.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reader<'a>(pub Option<&'a Read<'a>>);

type Read<'a> = dyn Fn(&Sound<'_>) -> Result<()> + 'a;

/// A record, with the contents that it commits to.
pub(crate) struct Sound<'a> {
    pub seq: u64,
    pub line: &'a [u8],
    pub body: Option<&'a [u8]>,
    /// Gives the bundle with this digest.
    pub bundle: &'a dyn Fn(&str) -> Result<Vec<u8>>,
}

/// Checks the contents of one record, and shows them to the reader. `bundle` is as for
/// [`Verifier::bundle`].
fn check_contents(
    verifier: &mut Verifier,
    (links, line): (&Links<'_>, &[u8]),
    checked: Result<Option<Found<'_>>, Damage>,
    bundle: impl Fn(&str) -> Result<Vec<Vec<u8>>>,
    reader: Reader<'_>,
) -> Result<()> {
    let body = checked.as_ref().ok().and_then(|found| found.as_ref()?.body());
    verifier.payload(links.seq, checked);
    verifier.bundle(links, &bundle)?;
    let Some(read) = reader.0.filter(|_| verifier.contents_are_sound()) else { return Ok(()) };
    let bundle = |digest: &str| {
        let is_it = |bytes: &Vec<u8>| hex::encode(Sha256::digest(bytes)) == digest;
        Ok(bundle(digest)?.into_iter().find(is_it).unwrap_or_default())
    };
    read(&Sound { seq: links.seq, line, body, bundle: &bundle })
}

/// Verifies the log as far as it reaches now. It writes nothing, and needs no private key.
pub(crate) fn verify_store(store: &Store, options: &VerifyOptions<'_>) -> Result<Verification> {
    let (claims, scan) = store.read(|tx| {
        Ok((store_claims(tx.head()?, &tx.verifier_keys()?, tx.checkpoint()?), Scan::of_snapshot(tx)?))
    })?;
    let mut verifier = match claims.and_then(|claims| Verifier::new(claims, &options.trust)) {
        Ok(verifier) => verifier,
        Err(damage) => return Ok(Verification::damaged(damage)),
    };
    let mut later = LaterErasures { store, first: scan.seqs.end, read: HashMap::new() };
    scan.visit(store, |record| {
        if let Some(links) = verifier.record(Line::Whole(record.line)) {
            let mut checked =
                payload::check(links.seq, links.payload, record.payload).map(|()| record.payload);
            if let Ok(Some(Found::Erased { by })) = checked
                && later.erased(by, links.seq)?
            {
                verifier.erased_meanwhile();
                checked = Ok(None);
            }
            let bundle = |digest: &str| Ok(store.read(|tx| tx.bundle_bytes(digest))?.into_iter().collect());
            check_contents(&mut verifier, (&links, record.line), checked, bundle, options.reader)?;
        }
        options.progress.tell(verifier.progress());
        Ok(verifier.wants_more())
    })?;
    let report = verifier.finish();
    Ok(if report.ok { store.read(corruption)?.map_or(report, Verification::damaged) } else { report })
}

/// The erasures that were logged after a verification began, whose records it will not reach.
struct LaterErasures<'a> {
    store: &'a Store,
    /// The first record that was not there when it began.
    first: u64,
    /// What each of them says that it erased.
    read: HashMap<u64, Vec<Stretch>>,
}

impl LaterErasures<'_> {
    /// Whether record `by` is such an erasure, and erased the payload of record `seq`.
    fn erased(&mut self, by: u64, seq: u64) -> Result<bool> {
        if by < self.first {
            return Ok(false);
        }
        if !self.read.contains_key(&by) {
            let mut stretches = Vec::new();
            let scan = Scan { seqs: by..by.saturating_add(1), run: None, latest_first: false };
            scan.visit(self.store, |record| {
                stretches.extend(Links::of(record.line).into_iter().flat_map(|links| links.erased));
                Ok(false)
            })?;
            self.read.insert(by, stretches);
        }
        let stretches = self.read.get(&by).map_or(&[][..], Vec::as_slice);
        let around = stretches.get(stretches.partition_point(|(_, last)| *last < seq));
        Ok(around.is_some_and(|(first, _)| *first <= seq))
    }
}

fn corruption(tx: &Tx<'_>) -> Result<Option<Damage>> {
    Ok(tx.corruption()?.map(|faults| {
        let message = format!(
            "the log is sound, but the store's file is corrupt ({faults}); export the log, and restore the \
             store from a backup"
        );
        Damage::overall(DamageKind::CorruptStore, message)
    }))
}

fn store_claims(head: Head, keys: &[String], checkpoint: Option<String>) -> Result<Claims, Damage> {
    let keys = keys.iter().map(|key| key.parse()).collect::<Result<_, _>>().map_err(|cause| {
        Damage::overall(DamageKind::BadMetadata, format!("a verifier key in the store is damaged: {cause}"))
    })?;
    let checkpoint = checkpoint.map(|text| parse_checkpoint(text.as_bytes())).transpose()?;
    Ok(Claims { keys, checkpoint, head: Some((head.tree, head.last)), start: None, contents: true })
}

fn parse_checkpoint(bytes: &[u8]) -> Result<SignedCheckpoint, Damage> {
    SignedCheckpoint::parse(bytes).map_err(|cause| {
        Damage::overall(DamageKind::BadCheckpoint, format!("the checkpoint is damaged: {cause}"))
    })
}

/// Verifies the export in `folder`, using nothing else.
pub(crate) fn verify_export(folder: &Path, options: &VerifyOptions<'_>) -> Result<Verification> {
    if ![RECORDS, CHECKPOINT, MANIFEST].iter().any(|name| folder.join(name).exists()) {
        let folder = folder.display();
        return Err(Error::usage(format!(
            "there is no export in {folder}; name the folder that holds {RECORDS}"
        )));
    }
    let export = Export { folder, converted: Cell::new(false) };
    let mut report = export.verify(options)?;
    if export.converted.get() {
        let notice =
            "the export has Windows line endings (CRLF) or a byte-order mark (BOM), which were ignored";
        report.notices.push(notice.into());
    }
    Ok(report)
}

type FileLines = Lines<BufReader<File>>;

struct Export<'a> {
    folder: &'a Path,
    /// Whether any file had passed through Windows.
    converted: Cell<bool>,
}

impl Export<'_> {
    fn verify(&self, options: &VerifyOptions<'_>) -> Result<Verification> {
        let claims = match self.claims()? {
            Ok(claims) => claims,
            Err(damage) => return Ok(Verification::damaged(damage)),
        };
        let first = claims.start.as_ref().map_or(0, |start| start.tree().size());
        let contents = claims.contents;
        let mut verifier = match Verifier::new(claims, &options.trust) {
            Ok(verifier) => verifier,
            Err(damage) => return Ok(Verification::damaged(damage)),
        };
        let largest = options.trust.checkpoints.iter().map(|held| held.body.size).max();
        if let Some(size) = largest.filter(|size| *size < first) {
            return Err(Error::usage(format!(
                "this export starts at record {first}, after the checkpoint given (size {size}); give the \
                 checkpoint of the export before it"
            )));
        }

        let failed = cannot("read the export in", self.folder);
        let Some(mut records) = self.lines(RECORDS, RECORD_BYTES)? else {
            return Ok(Verification::damaged(lost_file(DamageKind::CutShort, RECORDS)));
        };
        let limit = PAYLOAD_BYTES + payload::FRAME_BYTES;
        let mut payloads = if contents { self.lines(PAYLOADS, limit)? } else { None };
        while verifier.wants_more()
            && let Some(line) = records.read().map_err(&failed)?
        {
            if let (Some(links), Line::Whole(line), true) = (verifier.record(line), line, contents) {
                let mut salt = [0; 32];
                let checked = match links.payload {
                    Some(committed) => check_payload(
                        links.seq,
                        committed,
                        next_line(&mut payloads).map_err(&failed)?,
                        &mut salt,
                    ),
                    None => Ok(None),
                };
                check_contents(
                    &mut verifier,
                    (&links, line),
                    checked,
                    |digest| self.bundle(digest),
                    options.reader,
                )?;
            }
            options.progress.tell(verifier.progress());
        }
        let left_over = next_line(&mut payloads).map_err(&failed)?.is_some();
        self.note_converted(records.converted() || payloads.as_ref().is_some_and(Lines::converted));

        Ok(match verifier.finish() {
            report if report.ok && left_over => {
                let message =
                    format!("a payload was added: {PAYLOADS} ends with a line that no record commits to");
                Verification::damaged(Damage::overall(DamageKind::PayloadChanged, message))
            }
            report => report,
        })
    }

    fn claims(&self) -> Result<Result<Claims, Damage>> {
        let (manifest, checkpoint) = (self.document(MANIFEST)?, self.document(CHECKPOINT)?);
        let has_contents = [PAYLOADS, BUNDLES].iter().any(|name| self.folder.join(name).exists());
        Ok(export_claims(manifest, checkpoint, has_contents))
    }

    fn document(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(files::read(&self.folder.join(name), DOCUMENT_BYTES)?.map(|bytes| {
            let written = as_written(&bytes);
            self.note_converted(written != bytes);
            written
        }))
    }

    fn note_converted(&self, converted: bool) {
        self.converted.update(|before| before || converted);
    }

    fn lines(&self, name: &str, limit: usize) -> Result<Option<FileLines>> {
        let file = files::open(&self.folder.join(name))?;
        Ok(file.map(|file| Lines::new(BufReader::with_capacity(BUFFER_BYTES, file), limit)))
    }

    /// The bundle as found, and as it may have been before it passed through Windows.
    fn bundle(&self, digest: &str) -> Result<Vec<Vec<u8>>> {
        let Some(found) = files::read(&files::bundle_path(self.folder, digest), PAYLOAD_BYTES)? else {
            return Ok(Vec::new());
        };
        let written = as_written(&found);
        self.note_converted(written != found);
        // Tools that convert line by line also end a last line that had no ending.
        let unended = found.strip_suffix(b"\r\n").map(as_written);
        Ok([found, written].into_iter().chain(unended).collect())
    }
}

fn export_claims(
    manifest: Option<Vec<u8>>,
    checkpoint: Option<Vec<u8>>,
    has_contents: bool,
) -> Result<Claims, Damage> {
    let damaged =
        |cause: &str| Damage::overall(DamageKind::BadMetadata, format!("{MANIFEST} is damaged: {cause}"));
    let manifest = manifest.ok_or_else(|| lost_file(DamageKind::BadMetadata, MANIFEST))?;
    let Manifest { keys, payloads, start } = Manifest::parse(&manifest).map_err(|cause| damaged(&cause))?;
    if has_contents && !payloads {
        return Err(damaged("it says that payloads and bundles were left out, but they are here"));
    }
    let checkpoint = checkpoint.as_deref().map(parse_checkpoint).transpose()?;
    Ok(Claims { keys, checkpoint, head: None, start, contents: payloads })
}

fn lost_file(kind: DamageKind, name: &str) -> Damage {
    Damage::overall(kind, format!("{name} is missing: it was removed, or the export never finished"))
}

fn next_line(lines: &mut Option<FileLines>) -> io::Result<Option<Line<'_>>> {
    lines.as_mut().map_or(Ok(None), Lines::read)
}

/// Payloads come in the order of their records, so `line` should be that of record `seq`.
fn check_payload<'a>(
    seq: u64,
    committed: &str,
    line: Option<Line<'a>>,
    salt: &'a mut [u8; 32],
) -> Result<Option<Found<'a>>, Damage> {
    let missing = || payload::check(seq, Some(committed), None).map(|()| None);
    let parts = match line {
        None => return missing(),
        Some(Line::Unfinished) => return Err(payload::changed(seq, "was cut short mid-line")),
        Some(Line::TooLong) => None,
        Some(Line::Whole(line)) => payload::split(line, salt),
    };
    let (named, found) = parts.ok_or_else(|| payload::changed(seq, "was changed: its line is malformed"))?;
    match payload::check(seq, Some(committed), Some(found)) {
        Ok(()) if named > seq && found.body().is_none() => missing(),
        Ok(()) if named != seq => Err(payload::changed(seq, "was changed: its `seq` is wrong")),
        Err(_) if named > seq => missing(),
        checked => checked.map(|()| Some(found)),
    }
}
