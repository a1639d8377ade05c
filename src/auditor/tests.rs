//! Real stores and exports, damaged in every way that verification claims to find.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::*;
use crate::audit::DamageKind::{self, *};
use crate::audit::{Entry, Kind, SignedCheckpoint, Trust, Verification};
use crate::contract::ErrorKind;
use crate::store::Store;

mod scan_tests;
mod tamper_tests;

const BUNDLE: &str = "{\"a.rego\":\n\"package a\"}";

struct Log {
    folder: tempfile::TempDir,
    store: Store,
}

impl Log {
    fn with(records: u64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log = Self { store: Store::open(&folder.path().join("store.db")).unwrap(), folder };
        append(&log.store, records);
        log
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn export(&self, name: &str, since: Option<&SignedCheckpoint>) -> Export {
        let options = ExportOptions {
            payloads: true,
            since: since.map(|since| since.body.clone()),
            ..Default::default()
        };
        export(&self.store, &self.path(name), &options).unwrap();
        Export(self.path(name))
    }

    fn checkpoint(&self) -> SignedCheckpoint {
        SignedCheckpoint::parse(checkpoint(&self.store).unwrap().text.as_bytes()).unwrap()
    }

    fn trusting(&self, checkpoint: Option<&SignedCheckpoint>) -> VerifyOptions<'static> {
        let trust = Trust {
            key: Some(verifier_key(&self.store).unwrap()),
            checkpoints: checkpoint.into_iter().cloned().collect(),
            ..Trust::default()
        };
        VerifyOptions { trust, ..Default::default() }
    }

    fn tamper(&self, sql: &str) {
        rusqlite::Connection::open(self.path("store.db")).unwrap().execute_batch(sql).unwrap();
    }
}

/// Even records have a payload and a bundle.
fn append(store: &Store, records: u64) {
    let digest = hex::encode(Sha256::digest(BUNDLE));
    let written = store.write(|tx| {
        tx.save_bundle(&digest, BUNDLE)?;
        (0..records).try_for_each(|_| {
            let full = tx.head()?.tree.size() % 2 == 0;
            let entry =
                Entry { kind: Kind::Decision, bundle: full.then(|| digest.clone()), ..Entry::default() };
            tx.append(entry, &if full { json!({"é\n": 0.1 + 0.2}) } else { Value::Null }).map(drop)
        })
    });
    written.unwrap();
}

struct Export(PathBuf);

impl Export {
    fn verify(&self) -> Verification {
        verify_export(&self.0, &VerifyOptions::default()).unwrap()
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.join(name)).unwrap()
    }

    fn verify_with(&self, name: &str, bytes: &[u8]) -> Verification {
        let original = self.read(name);
        fs::write(self.0.join(name), bytes).unwrap();
        let report = self.verify();
        fs::write(self.0.join(name), original).unwrap();
        report
    }

    fn verify_lines(&self, name: &str, order: &[usize]) -> Verification {
        let bytes = self.read(name);
        let lines: Vec<_> = bytes.split_inclusive(|byte| *byte == b'\n').collect();
        self.verify_with(name, &order.iter().map(|index| lines[*index]).collect::<Vec<_>>().concat())
    }
}

fn bundle_file() -> String {
    format!("bundles/{}.json", hex::encode(Sha256::digest(BUNDLE)))
}

fn files() -> [String; 5] {
    ["records.jsonl", "payloads.jsonl", "checkpoint", "manifest.json", &bundle_file()].map(String::from)
}

#[track_caller]
fn found(report: &Verification) -> (DamageKind, Option<u64>) {
    assert!(!report.ok && !report.trusted, "{report}");
    report.damage.as_ref().map(|damage| (damage.kind, damage.seq)).unwrap()
}

#[test]
fn a_sound_log_is_trusted_only_as_far_as_the_given_key_signed_it() {
    let log = Log::with(5);
    assert!(verify_store(&log.store, &VerifyOptions::default()).unwrap().ok);
    let export = log.export("out", None);
    let report = export.verify();
    assert_eq!((report.ok, report.trusted, report.records), (true, false, 5));
    assert_eq!((report.payloads, report.bundles), (Some(3), Some(1)));
    assert!(report.to_string().contains("no trusted key"));
    assert!(verify_export(&export.0, &log.trusting(None)).unwrap().trusted);
    assert_eq!(found(&verify_export(&export.0, &Log::with(0).trusting(None)).unwrap()), (WrongKey, None));
    let payloads = export.read("payloads.jsonl");
    let line: Value = serde_json::from_slice(payloads.split(|byte| *byte == b'\n').next().unwrap()).unwrap();
    assert_eq!(line["body"], json!({"é\n": 0.1 + 0.2}));

    fs::remove_file(log.path("store.db-key")).unwrap();
    assert!(verify_store(&log.store, &log.trusting(None)).unwrap().trusted);
    append(&log.store, 2);
    let report = verify_store(&log.store, &log.trusting(None)).unwrap();
    assert_eq!((report.ok, report.trusted, report.records, report.signed), (true, false, 7, 5));
}

#[test]
fn empty_and_in_memory_logs_export() {
    let (store, folder) = (Store::in_memory().unwrap(), tempfile::tempdir().unwrap());
    for records in [0, 4] {
        append(&store, records);
        let out = folder.path().join(records.to_string());
        export(&store, &out, &ExportOptions::default()).unwrap();
        assert_eq!(fs::read_dir(&out).unwrap().count(), 4);
        let report = Export(out).verify();
        assert_eq!((report.ok, report.records, report.payloads), (true, records, None));
    }
}

#[test]
fn lost_and_moved_lines_are_told_apart() {
    let log = Log::with(5);
    let export = log.export("out", None);
    for (name, order, kind, seq, words) in [
        ("records.jsonl", &[1, 2, 3, 4][..], Missing, Some(0), "missing"),
        ("records.jsonl", &[0, 1, 4], Missing, Some(2), "missing"),
        ("records.jsonl", &[0, 4, 2, 3, 1], Reordered, Some(1), "reordered"),
        ("records.jsonl", &[0, 1, 1, 2, 3, 4], Reordered, Some(2), "again"),
        ("records.jsonl", &[0, 1], CutShort, Some(2), "last 3 records"),
        ("records.jsonl", &[], CutShort, Some(0), "empty"),
        ("records.jsonl", &[0, 1, 2, 3, 4, 4], Added, Some(5), "added"),
        ("payloads.jsonl", &[0, 2], PayloadMissing, Some(2), "missing"),
        ("payloads.jsonl", &[0, 1, 2, 2], PayloadChanged, None, "added"),
    ] {
        let report = export.verify_lines(name, order);
        assert_eq!(found(&report), (kind, seq), "{order:?}");
        assert!(report.summary().contains(words), "{report}");
    }
    let report = export.verify_with("records.jsonl", &export.read("records.jsonl")[..20]);
    assert!(report.summary().contains("mid-line"), "{report}");
    assert_eq!(crate::contract::json::of(&report)["damage"], "cut_short");
    assert_eq!(found(&export.verify_with(&bundle_file(), b"{}")), (BundleChanged, Some(0)));
    for (name, kind) in
        files().iter().zip([CutShort, PayloadMissing, BadCheckpoint, BadMetadata, BundleMissing])
    {
        fs::rename(export.0.join(name), log.path("aside")).unwrap();
        assert_eq!(found(&export.verify()).0, kind, "{name}");
        fs::rename(log.path("aside"), export.0.join(name)).unwrap();
    }
}

#[test]
fn an_export_that_passed_through_windows_verifies_with_a_notice() {
    let log = Log::with(3);
    let export = log.export("out", None);
    assert!(export.verify().notices.is_empty());
    for name in files() {
        let text = String::from_utf8(export.read(&name)).unwrap().replace('\n', "\r\n");
        let report = export.verify_with(&name, format!("\u{feff}{text}").as_bytes());
        assert!(report.ok && report.notices[0].contains("CRLF"), "{name}: {report}");
    }
}

#[test]
fn a_log_rewritten_with_the_real_key_is_caught_by_an_earlier_checkpoint() {
    let mut log = Log::with(3);
    let held = log.checkpoint();
    log.tamper(
        "DELETE FROM records; DELETE FROM payloads; DELETE FROM seamgate_meta WHERE name = 'checkpoint';
         UPDATE head SET size = 0, size_copy = 0, last = zeroblob(32), edge = x''",
    );
    // A process that saw the longer log would refuse to write.
    log.store = Store::open(&log.path("store.db")).unwrap();
    assert_eq!(found(&verify_store(&log.store, &VerifyOptions::default()).unwrap()), (BadCheckpoint, None));
    for (name, expected) in [("shorter", (CutShort, Some(2))), ("longer", (Forked, None))] {
        append(&log.store, 2);
        let export = log.export(name, None);
        assert!(verify_export(&export.0, &log.trusting(None)).unwrap().trusted);
        assert_eq!(found(&verify_export(&export.0, &log.trusting(Some(&held))).unwrap()), expected);
        assert_eq!(found(&verify_store(&log.store, &log.trusting(Some(&held))).unwrap()), expected);
    }
}

#[test]
fn increments_join_up_by_their_checkpoints() {
    let log = Log::with(0);
    let oldest = log.checkpoint();
    for (first, records) in [(0, 3), (3, 1), (4, 0), (4, 5)] {
        let since = log.checkpoint();
        append(&log.store, records);
        let export = log.export(&format!("{first}-{records}"), Some(&since));
        let report = verify_export(&export.0, &log.trusting(Some(&since))).unwrap();
        assert_eq!((report.trusted, report.first, report.records), (true, first, records), "{report}");
        assert_eq!(report.summary().contains("left out"), first > 0, "{report}");
        assert_eq!(verify_export(&export.0, &log.trusting(Some(&oldest))).is_err(), first > 0);
    }
    let foreign = ExportOptions { since: Some(Log::with(2).checkpoint().body), ..Default::default() };
    assert!(export(&log.store, &log.path("out"), &foreign).is_err());
}

#[test]
fn damage_to_the_store_is_named_and_a_bad_head_is_not_signed() {
    let edit =
        |seq| format!("UPDATE records SET line = replace(line, 'decision', 'outcome') WHERE seq = {seq}");
    for (sql, expected, signs) in [
        (edit(1), (Edited, Some(1)), true),
        (edit(5), (Edited, Some(5)), false),
        ("DELETE FROM records WHERE seq = 2".into(), (Missing, Some(2)), true),
        ("DELETE FROM records WHERE seq = 5".into(), (CutShort, Some(5)), false),
        (
            "INSERT INTO records (seq, line, run) SELECT 6, line, run FROM records WHERE seq = 5".into(),
            (Added, Some(6)),
            false,
        ),
        ("UPDATE head SET edge = zeroblob(64)".into(), (BadMetadata, None), false),
        ("UPDATE payloads SET body = x'31' WHERE seq = 2".into(), (PayloadChanged, Some(2)), true),
        ("DELETE FROM payloads WHERE seq = 4".into(), (PayloadMissing, Some(4)), true),
        ("UPDATE bundles SET source = '{}'".into(), (BundleChanged, Some(0)), true),
        ("DELETE FROM bundles".into(), (BundleMissing, Some(0)), true),
    ] {
        let log = Log::with(6);
        log.tamper(&sql);
        assert_eq!(found(&verify_store(&log.store, &VerifyOptions::default()).unwrap()), expected, "{sql}");
        let exported =
            export(&log.store, &log.path("out"), &ExportOptions { payloads: true, ..Default::default() });
        assert_eq!((exported.is_ok(), log.path("out").exists()), (signs, signs), "{sql}");
        if signs {
            assert_eq!(found(&Export(log.path("out")).verify()), expected, "{sql}");
        }
    }
}

#[test]
fn an_export_never_mixes_with_other_files() {
    let log = Log::with(1);
    fs::create_dir(log.path("out")).unwrap();
    let first = log.export("out", None);
    append(&log.store, 1);
    for taken in ["out", "store.db"] {
        let error = export(&log.store, &log.path(taken), &ExportOptions::default()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage);
    }
    assert_eq!((first.verify().ok, first.verify().records), (true, 1));
}

#[test]
fn racing_writers_share_one_private_key_and_export_whole_snapshots() {
    let log = Log::with(0);
    std::thread::scope(|scope| {
        for racer in 0..6 {
            let log = &log;
            scope.spawn(move || {
                let store = Store::open(&log.path("store.db")).unwrap();
                append(&store, 3);
                export(&store, &log.path(&racer.to_string()), &ExportOptions::default()).unwrap();
            });
        }
    });
    for racer in 0..6 {
        assert!(verify_export(&log.path(&racer.to_string()), &log.trusting(None)).unwrap().trusted);
    }
    assert!(verify_store(&log.store, &log.trusting(None)).unwrap().trusted);
    assert_eq!(log.path("store.db-key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn an_exposed_foreign_or_lost_key_is_refused_and_never_replaced() {
    let (log, other) = (Log::with(1), Log::with(1));
    assert_ne!(log.checkpoint().body.origin, other.checkpoint().body.origin);
    let path = log.path("store.db-key");
    let refusal = || checkpoint(&log.store).err().unwrap().to_string();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    assert!(refusal().contains("chmod 600"));
    fs::rename(other.path("store.db-key"), &path).unwrap();
    assert!(refusal().contains("not the one"));
    fs::remove_file(&path).unwrap();
    assert!(refusal().contains("missing") && !path.exists());
}
