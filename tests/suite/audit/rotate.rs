//! Rotating the signing key, through the real binary.

use std::fs;

use serde_json::Value;

use crate::audit::publish::{call, project};
use crate::support::Project;

const KEY_FILE: &str = ".seamgate/store.db-key";
const NEXT_FILE: &str = ".seamgate/store.db-key.next";

fn used() -> Project {
    let project = project("");
    call(&project);
    project
}

fn key(project: &Project, flags: &[&str]) -> String {
    project.run(&[&["audit", "key"], flags].concat()).exits(0).stdout.trim().into()
}

fn export(project: &Project, words: &[&str]) {
    project.run(&[&["audit", "export"], words].concat()).exits(0);
}

fn verify(project: &Project, words: &[&str]) -> Value {
    project.run(&[&["audit", "verify", "--json"], words].concat()).last()
}

#[track_caller]
fn fails(report: &Value, damage: &str, words: &str) {
    assert!(report["ok"] == false && report["damage"] == damage, "{report}");
    assert!(report["message"].as_str().unwrap().contains(words), "{report}");
}

#[test]
fn history_survives_rotations_and_the_old_key_is_told_what_happened() {
    let project = used();
    let first = key(&project, &[]);
    export(&project, &["old"]);
    let second = key(&project, &["--rotate", "--reason", "yearly"]);
    let third = key(&project, &["--rotate"]);
    call(&project);
    export(&project, &["new", "--payloads"]);

    assert_eq!(key(&project, &[]), third);
    assert_eq!(verify(&project, &["old", "--key", &first])["trusted"], true);
    let report = verify(&project, &["new", "--key", &third, "--checkpoint", "old/checkpoint", "--replay"]);
    assert_eq!(report["trusted"], true, "{report}");
    for old in [&first, &second] {
        fails(
            &verify(&project, &["new", "--key", old]),
            "key_rotated",
            &format!("{third}. Signed handovers"),
        );
        fails(&verify(&project, &["--key", old]), "key_rotated", &third);
    }
    project.run(&["audit", "show"]).says("yearly");

    export(&project, &["later", "--from", "new/checkpoint"]);
    fails(&verify(&project, &["later", "--key", &first]), "wrong_key", "before these records");
}

#[test]
fn a_lost_key_is_replaced_only_when_asked_and_vouches_for_nothing() {
    let (project, other) = (used(), used());
    let lost = key(&project, &[]);
    export(&project, &["old"]);
    fs::copy(other.path(KEY_FILE), project.path(KEY_FILE)).unwrap();
    project.run(&["audit", "key", "--rotate", "--no-handover"]).exits(1).says("another store");
    fs::remove_file(project.path(KEY_FILE)).unwrap();
    project.run(&["audit", "key", "--rotate"]).exits(1).says("--no-handover");

    key(&project, &["--rotate", "--no-handover"]);
    let new = key(&project, &["--rotate"]);
    fails(&verify(&project, &["--key", &lost]), "key_rotated", "No handover");
    assert_eq!(verify(&project, &["--key", &new, "--checkpoint", "old/checkpoint"])["trusted"], true);
}

#[test]
fn a_retired_key_cannot_sign_past_its_retirement() {
    let project = used();
    let (old, secret) = (key(&project, &[]), project.read(KEY_FILE));
    key(&project, &["--rotate"]);
    project.write(KEY_FILE, secret);
    project.run(&["audit", "checkpoint"]).exits(1).says("not the one");

    let store = rusqlite::Connection::open(project.path(".seamgate/store.db")).unwrap();
    store.execute("UPDATE seamgate_meta SET value = ?1 WHERE name = 'verifier_keys'", [&old]).unwrap();
    export(&project, &["forged"]);
    fails(&verify(&project, &["forged", "--key", &old]), "bad_checkpoint", "retired key");
}

/// The files are put as a crash on either side of the commit leaves them.
#[test]
fn an_interrupted_rotation_leaves_a_key_that_signs() {
    let project = used();
    let old_secret = project.read(KEY_FILE);
    fs::copy(project.path(KEY_FILE), project.path("old-key")).unwrap();
    let new = key(&project, &["--rotate"]);
    fs::rename(project.path(KEY_FILE), project.path(NEXT_FILE)).unwrap();
    fs::copy(project.path("old-key"), project.path(KEY_FILE)).unwrap();
    call(&project);
    assert_eq!(verify(&project, &["--key", &new])["trusted"], true);
    assert!(!project.path(NEXT_FILE).exists() && project.read(KEY_FILE) != old_secret);

    fs::copy(project.path("old-key"), project.path(NEXT_FILE)).unwrap();
    call(&project);
    assert_eq!(verify(&project, &["--key", &new])["trusted"], true);
    let newer = key(&project, &["--rotate"]);
    assert_eq!(verify(&project, &["--key", &newer])["trusted"], true);
}

#[test]
fn rotations_race_with_each_other_with_exports_and_with_kills() {
    let project = used();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..5).for_each(|_| drop(key(&project, &["--rotate"]))));
        scope.spawn(|| {
            for wait in 0..20 {
                let mut child = project.command(&["audit", "key", "--rotate"]).spawn().unwrap();
                std::thread::sleep(std::time::Duration::from_millis(wait * 5));
                child.kill().unwrap();
                child.wait().unwrap();
            }
        });
        for name in (0..10).map(|number| format!("out{number}")) {
            export(&project, &[&name]);
            assert_eq!(verify(&project, &[&name])["ok"], true);
        }
    });
    call(&project);
    assert_eq!(verify(&project, &["--key", &key(&project, &[])])["trusted"], true);
}
