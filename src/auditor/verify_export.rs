//! Feeding an export to the verifier, on several cores.
//!
//! Each thread takes a chunk of records, and parses and hashes them and their payloads. The chunks reach the
//! verifier in order, so the result is the same with any number of threads.

use std::fs::File;
use std::io::BufReader;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Condvar, Mutex};

use super::files::{self, BUFFER_BYTES, BUNDLES, CHECKPOINT, MANIFEST, PAYLOADS, RECORDS, cannot};
use super::verify::{Reader, VerifyOptions, check_contents, parse_checkpoint};
use super::{Progress, VerifiedRecord};
use crate::audit::payload::{self, Found};
use crate::audit::{
    Claims, DOCUMENT_BYTES, Damage, DamageKind, Line, Lines, Manifest, PAYLOAD_BYTES, ParsedLine,
    RECORD_BYTES, Verification, Verifier, as_written,
};
use crate::contract::{Error, Result};

const CHUNK_BYTES: usize = 256 * 1024;
/// Once a chunk has copied this many bytes of payloads, the rest are checked as they are read, to bound
/// memory.
const COPIED_PAYLOAD_BYTES: usize = 1 << 20;
/// About a quarter of the work is sequential, so more threads would only wait.
const MOST_THREADS: usize = 4;

type FileLines = Lines<BufReader<File>>;
type Checked<'a> = Result<Option<Found<'a>>, Damage>;

/// Verifies the export in `folder`, using nothing else.
pub(crate) fn verify_export(folder: &Path, options: &VerifyOptions<'_>) -> Result<Verification> {
    if ![RECORDS, CHECKPOINT, MANIFEST].iter().any(|name| folder.join(name).exists()) {
        let folder = folder.display();
        return Err(Error::usage(format!(
            "there is no export in {folder}; name the folder that holds {RECORDS}"
        )));
    }
    let export = Export { folder, converted: AtomicBool::new(false) };
    let mut report = export.verify(options)?;
    if export.converted.into_inner() {
        let notice =
            "the export has Windows line endings (CRLF) or a byte-order mark (BOM), which were ignored";
        report.notices.push(notice.into());
    }
    Ok(report)
}

struct Export<'a> {
    folder: &'a Path,
    /// Whether any file had CRLF line endings or a byte-order mark.
    converted: AtomicBool,
}

impl Export<'_> {
    fn verify(&self, options: &VerifyOptions<'_>) -> Result<Verification> {
        let claims = match self.claims()? {
            Ok(claims) => claims,
            Err(damage) => return Ok(Verification::damaged(damage)),
        };
        let first = claims.start.as_ref().map_or(0, |start| start.tree().size());
        let has_contents = claims.contents;
        let verifier = match Verifier::new(claims, &options.trust) {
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
        let Some(records) = self.lines(RECORDS, RECORD_BYTES)? else {
            return Ok(Verification::damaged(lost_file(DamageKind::CutShort, RECORDS)));
        };
        let limit = PAYLOAD_BYTES + payload::FRAME_BYTES;
        let pass = Pass {
            export: self,
            has_contents,
            records: Mutex::new((0, records)),
            payloads: Sequenced::new(if has_contents { self.lines(PAYLOADS, limit)? } else { None }),
            verifier: Sequenced::new(verifier),
            is_over: AtomicBool::new(false),
        };
        pass.run(options)?;

        let records = pass.records.into_inner().1;
        let mut payloads = pass.payloads.into_inner();
        let left_over = self.next_line(&mut payloads)?.is_some();
        self.note_converted(records.converted() || payloads.as_ref().is_some_and(Lines::converted));
        Ok(match pass.verifier.into_inner().finish() {
            report if report.ok && left_over => {
                let message =
                    format!("a payload was added: {PAYLOADS} ends with a line that no record commits to");
                Verification::damaged(Damage::overall(DamageKind::PayloadChanged, message))
            }
            report => report,
        })
    }

    fn claims(&self) -> Result<Result<Claims, Damage>> {
        let manifest = self.document(MANIFEST)?;
        let checkpoint = self.document(CHECKPOINT)?;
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
        self.converted.fetch_or(converted, Ordering::Relaxed);
    }

    fn lines(&self, name: &str, limit: usize) -> Result<Option<FileLines>> {
        let file = files::open(&self.folder.join(name))?;
        Ok(file.map(|file| Lines::new(BufReader::with_capacity(BUFFER_BYTES, file), limit)))
    }

    fn next_line<'a>(&self, lines: &'a mut Option<FileLines>) -> Result<Option<Line<'a>>> {
        lines.as_mut().map_or(Ok(None), Lines::read).map_err(cannot("read the export in", self.folder))
    }

    /// The forms in which the bundle may match its digest: as found, and with Windows line endings undone.
    fn bundle(&self, digest: &str) -> Result<Vec<Vec<u8>>> {
        let Some(found) = files::read(&files::bundle_path(self.folder, digest), PAYLOAD_BYTES)? else {
            return Ok(Vec::new());
        };
        let written = as_written(&found);
        self.note_converted(written != found);
        // Tools that convert line by line also add a line ending to a last line that had none.
        let unended = found.strip_suffix(b"\r\n").map(as_written);
        Ok([found, written].into_iter().chain(unended).collect())
    }
}

/// What the threads share.
struct Pass<'a> {
    export: &'a Export<'a>,
    has_contents: bool,
    /// The number of the next chunk, and the file.
    records: Mutex<(u64, FileLines)>,
    payloads: Sequenced<Option<FileLines>>,
    verifier: Sequenced<Verifier>,
    is_over: AtomicBool,
}

/// A record's payload, between being read and being shown to the verifier.
enum Payload {
    Copied(Option<Copied>),
    Checked(Checked<'static>),
}

impl Pass<'_> {
    fn run(&self, options: &VerifyOptions<'_>) -> Result<()> {
        // A reader needs each payload's bytes, and only a chunk's first payload is certain to be copied. So
        // use one thread, and one record in each chunk.
        if options.reader.0.is_some() {
            return self.work(1, options.reader, options.progress);
        }
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        std::thread::scope(|scope| {
            let help = || self.work(CHUNK_BYTES, Reader::default(), Progress::default());
            let helpers: Vec<_> = (1..threads)
                .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, help).ok())
                .collect();
            let own = self.work(CHUNK_BYTES, Reader::default(), options.progress);
            let stopped = |_| Err(Error::failed("a thread of the verification stopped"));
            helpers.into_iter().fold(own, |all, helper| all.and(helper.join().unwrap_or_else(stopped)))
        })
    }

    fn work(&self, chunk_bytes: usize, reader: Reader<'_>, progress: Progress<'_>) -> Result<()> {
        let mut record_bytes = Vec::new();
        let mut payload_bytes = Vec::new();
        while !self.is_over.load(Ordering::Relaxed) {
            // Even after a failure, the chunk must pass through both `Sequenced` values, or later chunks
            // would wait for ever.
            let (number, copied) = self.read_records(&mut record_bytes, chunk_bytes);
            let lines = copied.iter().flatten().map(|line| ParsedLine::new(line.within(&record_bytes)));
            let lines: Vec<_> = lines.collect();
            let payloads =
                self.payloads.take(number, |file| self.read_payloads(file, &lines, &mut payload_bytes));
            let mut salts = vec![[0; 32]; lines.len()];
            let checked = copied.and(payloads).map(|payloads| {
                let each = payloads.into_iter().zip(&lines).zip(&mut salts);
                let check = each.map(|((payload, line), salt)| match payload {
                    Payload::Copied(copy) => {
                        check_payload(line, copy.map(|it| it.within(&payload_bytes)), salt)
                    }
                    Payload::Checked(checked) => checked,
                });
                check.collect::<Vec<_>>()
            });
            self.verifier.take(number, |verifier| {
                let is_last = lines.is_empty();
                let fed = checked.and_then(|checked| self.feed(verifier, lines, checked, reader));
                self.is_over.fetch_or(is_last || fed.is_err() || !verifier.wants_more(), Ordering::Relaxed);
                if chunk_bytes > 1 {
                    progress.report(verifier.progress())
                } else {
                    progress.report_sometimes(verifier.progress())
                }
                fed
            })?;
        }
        Ok(())
    }

    fn read_records(&self, bytes: &mut Vec<u8>, chunk_bytes: usize) -> (u64, Result<Vec<Copied>>) {
        let (next, file) = &mut *self.records.lock();
        let number = std::mem::replace(next, *next + 1);
        let mut copied = Vec::new();
        bytes.clear();
        // Count each line's overhead too, so that a file of empty lines cannot make an unbounded chunk.
        while bytes.len() + copied.len() * size_of::<ParsedLine<'_>>() < chunk_bytes {
            match file.read().map_err(cannot("read the export in", self.export.folder)) {
                Ok(Some(line)) => copied.push(Copied::of(line, bytes)),
                Ok(None) => break,
                Err(error) => return (number, Err(error)),
            }
            if matches!(copied.last(), Some(Copied::TooLong)) {
                break;
            }
        }
        (number, Ok(copied))
    }

    fn read_payloads(
        &self,
        file: &mut Option<FileLines>,
        lines: &[ParsedLine<'_>],
        bytes: &mut Vec<u8>,
    ) -> Result<Vec<Payload>> {
        bytes.clear();
        let read = |line: &ParsedLine<'_>| {
            if !self.has_contents || line.commitment().is_none() {
                return Ok(Payload::Checked(Ok(None)));
            }
            let found = self.export.next_line(file)?;
            if bytes.len() < COPIED_PAYLOAD_BYTES {
                return Ok(Payload::Copied(found.map(|found| Copied::of(found, bytes))));
            }
            Ok(Payload::Checked(check_payload(line, found, &mut [0; 32]).map(|found| match found {
                Some(Found::Erased { by }) => Some(Found::Erased { by }),
                _ => None,
            })))
        };
        lines.iter().map(read).collect()
    }

    fn feed(
        &self,
        verifier: &mut Verifier,
        lines: Vec<ParsedLine<'_>>,
        payloads: Vec<Checked<'_>>,
        reader: Reader<'_>,
    ) -> Result<()> {
        for (line, checked) in lines.into_iter().zip(payloads) {
            let bytes = line.bytes();
            let Some(links) = verifier.record(line) else { continue };
            if self.has_contents {
                check_contents(
                    verifier,
                    (&links, bytes),
                    checked,
                    |digest| self.export.bundle(digest),
                    reader,
                )?;
            } else if let Some(read) = reader.0 {
                let bundle = &|_: &str| Ok(Vec::new());
                read(&VerifiedRecord {
                    seq: links.seq,
                    line: bytes,
                    body: None,
                    has_contents: false,
                    bundle,
                })?;
            }
        }
        Ok(())
    }
}

/// A [`Line`] whose bytes are in a chunk's buffer.
enum Copied {
    Whole(Range<usize>),
    Unfinished,
    TooLong,
}

impl Copied {
    fn of(line: Line<'_>, buffer: &mut Vec<u8>) -> Self {
        match line {
            Line::Whole(bytes) => {
                buffer.extend_from_slice(bytes);
                Self::Whole(buffer.len() - bytes.len()..buffer.len())
            }
            Line::Unfinished => Self::Unfinished,
            Line::TooLong => Self::TooLong,
        }
    }

    fn within<'a>(&self, buffer: &'a [u8]) -> Line<'a> {
        match self {
            Self::Whole(place) => Line::Whole(buffer.get(place.clone()).unwrap_or_default()),
            Self::Unfinished => Line::Unfinished,
            Self::TooLong => Line::TooLong,
        }
    }
}

/// A shared value that the chunks access one at a time, in the order of their numbers.
struct Sequenced<T> {
    turn_and_value: Mutex<(u64, T)>,
    next: Condvar,
}

impl<T> Sequenced<T> {
    fn new(value: T) -> Self {
        Self { turn_and_value: Mutex::new((0, value)), next: Condvar::new() }
    }

    fn take<R>(&self, number: u64, work: impl FnOnce(&mut T) -> R) -> R {
        let mut held = self.turn_and_value.lock();
        self.next.wait_while(&mut held, |(turn, _)| *turn != number);
        held.0 += 1;
        self.next.notify_all();
        work(&mut held.1)
    }

    fn into_inner(self) -> T {
        self.turn_and_value.into_inner().1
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
    // Look for cosignatures only on the export's own checkpoint. Accepting an earlier one would miss a fork
    // after it.
    Ok(Claims { keys, cosigned: checkpoint.clone(), checkpoint, head: None, start, contents: payloads })
}

fn lost_file(kind: DamageKind, name: &str) -> Damage {
    Damage::overall(kind, format!("{name} is missing: it was removed, or the export never finished"))
}

/// Payloads come in the order of their records, so `line` should be that of `record`.
fn check_payload<'a>(record: &ParsedLine<'_>, line: Option<Line<'a>>, salt: &'a mut [u8; 32]) -> Checked<'a> {
    let Some((seq, committed)) = record.commitment() else { return Ok(None) };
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
