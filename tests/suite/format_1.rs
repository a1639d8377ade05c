//! The committed store and exports of format 1, which every later version must open.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::support::{Project, Ran};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/audit/sample");

fn copy(from: impl AsRef<Path>, to: PathBuf) {
    assert!(Command::new("cp").arg("-R").arg(from.as_ref()).arg(to).status().unwrap().success());
}

fn copy_of(folder: &str) -> Project {
    let project = Project::empty();
    copy(format!("{folder}/."), project.path(""));
    project
}

/// The fixtures, with the store in its place in their project.
fn restored() -> Project {
    let project = copy_of(FIXTURES);
    copy(project.path("project/."), project.path(""));
    fs::create_dir(project.path(".seamgate")).unwrap();
    for (name, place) in [("store.db", "store.db"), ("FIXTURE-ONLY-NOT-SECRET.key", "store.db-key")] {
        let place = project.path(".seamgate").join(place);
        fs::rename(project.path(name), &place).unwrap();
        // Git does not keep this mode.
        fs::set_permissions(place, fs::Permissions::from_mode(0o600)).unwrap();
    }
    project
}

#[track_caller]
fn assert_trusted(project: &Project, checkpoint: &str, words: &[&str]) -> serde_json::Value {
    let key = project.read("log.vkey");
    let verify = ["audit", "verify", "--json", "--key", key.trim(), "--checkpoint", checkpoint];
    let report = project.run(&[&verify, words].concat()).exits(0).last();
    assert_eq!(report["trusted"], true, "{report}");
    report
}

#[test]
fn the_exports_verify_and_replay() {
    for folder in [FIXTURES, SAMPLE] {
        let project = copy_of(folder);
        let report = assert_trusted(&project, "earlier.checkpoint", &["export", "--replay"]);
        assert_eq!(report["records"], project.read("export/records.jsonl").lines().count());
        assert_eq!((&report["erased"], &report["replay"]["executions"]), (&json!(1), &json!(1)), "{report}");
        assert!(report["replay"]["matches"].as_u64().unwrap() >= 3, "{report}");
    }
    assert_trusted(&copy_of(FIXTURES), "earlier.checkpoint", &["increment"]);
}

#[test]
fn the_store_verifies_replays_shows_and_exports_the_same_records() {
    let project = restored();
    assert_trusted(&project, "export/checkpoint", &["--replay"]);
    let story = project.run(&["audit", "show"]).exits(0).says("priya").says("chen").says("treasury");
    assert!(!story.stdout.contains("INV-9"), "{}", story.stdout);
    project.run(&["audit", "export", "again", "--payloads"]).exits(0);
    for name in ["records.jsonl", "payloads.jsonl"] {
        assert!(project.read(&format!("again/{name}")).starts_with(&project.read(&format!("export/{name}"))));
    }
}

#[test]
fn the_store_carries_on_where_it_stopped() {
    let project = restored();
    let pay = |invoice: &str, amount: u32| {
        let args = json!({"invoice": invoice, "amount": amount}).to_string();
        project.run(&["call", "pay", "--args", &args, "--as", "priya"])
    };
    pay("INV-1", 400).exits(0).says("paid");
    assert_eq!(project.read("paid.log"), "");

    let pending = project.run(&["approvals", "list", "--json"]).exits(0).last();
    project.run(&["approvals", "approve", pending["id"].as_str().unwrap(), "--as", "chen"]).exits(0);
    project.run(&["resume", pending["run"].as_str().unwrap(), "--as", "priya"]).exits(0).says("says: paid");
    let paid: serde_json::Value = serde_json::from_str(&project.read("paid.log")).unwrap();
    assert_eq!(paid, json!({"invoice": "INV-2", "amount": 550}));

    // Over the limit of 1,000 only if the old payment still counts.
    pay("INV-3", 51).exits(3).says("budget");

    project.run(&["audit", "export", "later", "--payloads"]).exits(0);
    assert_trusted(&project, "export/checkpoint", &["later", "--replay"]);
}

#[test]
#[ignore = "needs Python with cryptography and blake3"]
fn the_python_verifier_holds_exports_to_the_key_and_checkpoint_given() {
    let verify = |export: &str, key_from: &str, checkpoint: &str| -> Ran {
        let key = fs::read_to_string(format!("{key_from}/log.vkey")).unwrap();
        let mut command = Command::new("python3");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/audit/verify.py"));
        command.args([export, "--key", key.trim(), "--checkpoint", checkpoint]).output().unwrap().into()
    };
    for (folder, export) in [(SAMPLE, "export"), (FIXTURES, "export"), (FIXTURES, "increment")] {
        let ran = verify(&format!("{folder}/{export}"), folder, &format!("{folder}/earlier.checkpoint"));
        assert_eq!(ran.exits(0).last()["trusted"], true);
    }
    let (export, held) = (format!("{FIXTURES}/export"), format!("{FIXTURES}/export/checkpoint"));
    verify(&export, SAMPLE, &held).exits(1).says("the key given");
    verify(&export, FIXTURES, &format!("{SAMPLE}/earlier.checkpoint")).exits(1).says("another log");

    // Two copies of one store go their own ways, and each signs with the real key.
    let [ours, theirs] = [restored(), restored()].map(|project| {
        project
            .run(&["call", "pay", "--args", r#"{"invoice": "INV-4", "amount": 1}"#, "--as", "priya"])
            .exits(0);
        project.run(&["audit", "export", "later"]).exits(0);
        (project.path("later").display().to_string(), project)
    });
    verify(&ours.0, FIXTURES, &held).exits(0);
    for export in [&ours.0, &export] {
        verify(export, FIXTURES, &format!("{}/checkpoint", theirs.0)).exits(1).says("does not continue");
    }
}
