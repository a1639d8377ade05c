//! Damages each byte of a small export in turn, and runs both our verifier and the one in `audit/` on it.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use super::*;

/// A full export and an incremental one. The full one has an intact payload, an erased one, a bundle, and a
/// record with neither.
fn small_exports() -> (Log, Export, Export) {
    let log = Log::with(3);
    let since = log.checkpoint();
    let erased = log.store.write(|tx| {
        tx.erase_payloads((0, 0), 3)?;
        tx.append(Entry { kind: Kind::Erasure, erased: vec![(0, 0)], ..Entry::default() }, &Value::Null)
    });
    erased.unwrap();
    let whole = log.export("whole", None);
    let increment = log.export("increment", Some(&since));
    let report = whole.verify();
    assert_eq!((report.ok, report.payloads, report.erased), (true, Some(1), Some(1)), "{report}");
    assert!(increment.verify().ok);
    (log, whole, increment)
}

struct Tampering<'a> {
    file: &'a str,
    original: &'a [u8],
    at: usize,
    how: &'a str,
}

/// Calls `check` while each change is on disk, and puts the files back afterwards.
fn tamper(whole: &Export, increment: &Export, mut check: impl FnMut(&Export, &Tampering<'_>)) {
    let targets = files().map(|name| (whole, name));
    for (export, name) in targets.into_iter().chain([(increment, "manifest.json".into())]) {
        let bytes = export.read(&name);
        // Write in place, because some file systems flush a file that is truncated and rewritten, which is
        // slow.
        let file = fs::File::options().write(true).open(export.0.join(&name)).unwrap();
        let write = |bytes: &[u8]| {
            file.write_all_at(bytes, 0).and_then(|()| file.set_len(bytes.len() as u64)).unwrap();
        };
        for at in 0..bytes.len() {
            let before = &bytes[..at];
            let after = &bytes[at + 1..];
            let changed = [bytes[at] ^ 1, bytes[at] ^ 0x20, b'\n', b'\r']
                .map(|byte| ("changed", [before, &[byte], after].concat()));
            let mut swapped = bytes.clone();
            swapped.swap(at, at.saturating_sub(1));
            let others =
                [("deleted", [before, after].concat()), ("cut", before.to_vec()), ("swapped", swapped)];
            for (how, damaged) in changed.into_iter().chain(others).filter(|(_, damaged)| *damaged != bytes) {
                write(&damaged);
                check(export, &Tampering { file: &name, original: &bytes, at, how });
            }
        }
        write(&bytes);
    }
}

#[test]
fn every_changed_deleted_swapped_or_cut_byte_is_caught() {
    let (_log, whole, increment) = small_exports();
    tamper(&whole, &increment, |export, &Tampering { file, original, at, how }| {
        let report = export.verify();
        assert!(!report.ok, "{file}: byte {at} {how}");
        if (file, how) == ("records.jsonl", "changed") {
            let record = original[..at].iter().filter(|byte| **byte == b'\n').count() as u64;
            let kind = if at + 1 == original.len() { CutShort } else { Edited };
            assert_eq!(found(&report), (kind, Some(record)), "byte {at}: {report}");
        }
    });
    assert!(whole.verify().ok && increment.verify().ok);
}

/// `audit/verify.py`, in one process that verifies each folder it is sent.
struct Python {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Python {
    fn start() -> Self {
        const DRIVER: &str = "import json, pathlib, sys, verify\n\
            for line in sys.stdin: print(json.dumps(verify.verify(pathlib.Path(line[:-1]))), flush=True)";
        let mut command = Command::new("python3");
        command.args(["-B", "-c", DRIVER]).current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("audit"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn accepts(&mut self, export: &Export) -> bool {
        writeln!(self.child.stdin.as_ref().unwrap(), "{}", export.0.display()).unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        serde_json::from_str::<Value>(&answer).expect("verify.py crashed")["ok"].as_bool().unwrap()
    }
}

#[test]
#[ignore = "needs Python with cryptography and blake3"]
fn both_verifiers_catch_every_changed_deleted_swapped_or_cut_byte() {
    let (_log, whole, increment) = small_exports();
    let mut python = Python::start();
    tamper(&whole, &increment, |export, &Tampering { file, at, how, .. }| {
        assert_eq!((export.verify().ok, python.accepts(export)), (false, false), "{file}: byte {at} {how}");
    });
    assert!(python.accepts(&whole) && python.accepts(&increment));

    for name in files() {
        let text = String::from_utf8(whole.read(&name)).unwrap().replace('\n', "\r\n");
        fs::write(whole.0.join(&name), format!("\u{feff}{text}")).unwrap();
        assert!(whole.verify().ok && python.accepts(&whole), "{name} from Windows");
    }
    assert!(python.child.wait().unwrap().success());
}
