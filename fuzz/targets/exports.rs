//! An export or a proof that was changed is never trusted.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use super::{Target, in_repository, scratch};
use crate::audit::{Proof, Proved, SignedCheckpoint, Trust, VerifierKey, as_written};
use crate::auditor::{Progress, ProofRequest, Source, VerifyOptions, prove, read_checkpoint, verify_export};

const FIXTURES: &str = "tests/fixtures/format-1";

pub(super) const TARGETS: &[Target] = &[
    Target { name: "export", check: export, seeds: originals, sources: &["src/audit"] },
    Target { name: "proof", check: proof, seeds: proofs, sources: &["src/audit"] },
];

static KEY: LazyLock<VerifierKey> =
    LazyLock::new(|| fs::read_to_string(fixture("log.vkey")).unwrap().trim().parse().unwrap());

/// A copy of each file of a whole export and of an increment: its export, its path and its bytes.
static FILES: LazyLock<Vec<(PathBuf, PathBuf, Vec<u8>)>> = LazyLock::new(|| {
    let (copy, mut files) = (scratch(), Vec::new());
    for (export, folder) in [("export", "export"), ("export", "export/bundles"), ("increment", "increment")] {
        fs::create_dir_all(copy.join(folder)).unwrap();
        for entry in fixture(folder).read_dir().unwrap().map(Result::unwrap) {
            if let Ok(bytes) = fs::read(entry.path()) {
                let path = copy.join(folder).join(entry.file_name());
                fs::write(&path, &bytes).unwrap();
                files.push((copy.join(export), path, bytes));
            }
        }
    }
    files.sort();
    files
});

fn fixture(name: &str) -> PathBuf {
    in_repository(FIXTURES).join(name)
}

fn originals() -> Vec<Vec<u8>> {
    (0..).zip(&*FILES).map(|(number, (.., bytes))| [&[number], bytes.as_slice()].concat()).collect()
}

/// The first byte picks a file, and the rest replaces it.
fn export(input: &[u8]) {
    let Some((choice, bytes)) = input.split_first() else { return };
    let (folder, path, original) = &FILES[usize::from(*choice) % FILES.len()];
    // Some file systems flush a file that is emptied and written again.
    let replace = |bytes| fs::remove_file(path).and_then(|()| fs::write(path, bytes)).unwrap();
    replace(bytes);
    let trust = Trust { key: Some(KEY.clone()), ..Trust::default() };
    let trusted = verify_export(folder, &VerifyOptions { trust, ..VerifyOptions::default() })
        .is_ok_and(|report| !report.to_string().is_empty() && report.trusted);
    replace(original);

    let written = as_written(bytes);
    // A note may carry the signatures of others, which say nothing of the log.
    let body = |bytes| SignedCheckpoint::parse(bytes).ok().map(|signed| signed.body);
    let same = written.trim_ascii_end() == original.trim_ascii_end()
        || path.ends_with("checkpoint") && body(&written) == body(original);
    assert!(if trusted { same } else { bytes != original }, "{}: trusted is {trusted}", path.display());
}

fn proofs() -> Vec<Vec<u8>> {
    let from = read_checkpoint(&fixture("earlier.checkpoint")).unwrap();
    let inclusions = (0..8).map(|seq| ProofRequest::Inclusion { seq, with_payload: seq % 2 == 0 });
    let ask = |question| prove(Source::Export(&fixture("export")), &question, None, Progress(None)).ok();
    let proofs = inclusions.chain([ProofRequest::Consistency { from }]).filter_map(ask);
    proofs.map(|proof| serde_json::to_vec(&proof).unwrap()).collect()
}

fn proof(input: &[u8]) {
    let Ok(proof) = Proof::parse(&as_written(input)) else { return };
    let Ok(proved) = proof.check(std::slice::from_ref(&*KEY), None) else { return };
    let signed =
        ["export/checkpoint", "earlier.checkpoint"].map(|name| read_checkpoint(&fixture(name)).unwrap().body);
    let text = |name| fs::read_to_string(fixture(name)).unwrap();
    match proved {
        Proved::Consistency { log, from } => assert!(signed.contains(&log) && signed.contains(&from)),
        Proved::Inclusion { log, seq, record, body } => {
            assert!(signed.contains(&log));
            assert_eq!(text("export/records.jsonl").lines().nth(seq as usize), Some(record));
            assert!(
                body.is_none_or(
                    |body| text("export/payloads.jsonl").contains(&format!("\"body\":{body}}}\n"))
                )
            );
        }
    }
}
