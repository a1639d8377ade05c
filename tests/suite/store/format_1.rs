//! The committed store and exports of format 1, which every later version must open.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::shop::{count, text};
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
pub(crate) fn restored() -> Project {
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
fn assert_trusted(project: &Project, checkpoint: &str, words: &[&str]) -> Value {
    let key = project.read("log.vkey");
    let verify = ["audit", "verify", "--json", "--key", key.trim(), "--checkpoint", checkpoint];
    let report = project.run(&[&verify, words].concat()).exits(0).last();
    assert_eq!(report["trusted"], true, "{report}");
    report
}

/// The kinds of record that the source declares, as the log spells them.
fn declared_kinds() -> BTreeSet<String> {
    let (_, rest) = include_str!("../../../src/audit/record.rs").split_once("enum Kind {").unwrap();
    let names = rest.lines().take_while(|line| *line != "}").filter_map(|line| line.trim().strip_suffix(','));
    names.filter(|name| !name.contains(' ') && *name != "Other").map(str::to_lowercase).collect()
}

#[test]
fn the_fixtures_hold_every_kind_of_record_and_a_row_in_every_table() {
    let project = restored();
    let kind = |line: &str| text(&line.parse::<Value>().unwrap()["kind"]).replace('_', "");
    let mut kinds: BTreeSet<_> = project.read("export/records.jsonl").lines().map(kind).collect();
    let later = Project::empty();
    later.write("store.db", include_bytes!("../../fixtures/schema-2/store.db"));
    kinds.extend(
        crate::support::shop::records(&later.path("store.db")).iter().map(|record| text(&record["kind"])),
    );
    assert_eq!(kinds, declared_kinds(), "see tests/fixtures/format-1/README.md");

    let has_rows =
        |table: &&str| project.store().query_row(&format!("SELECT 1 FROM {table}"), [], |_| Ok(())).is_ok();
    // Only PostgreSQL keeps leases in a table.
    assert_eq!(tables().filter(|table| !has_rows(table)).collect::<Vec<_>>(), ["leases"]);
}

pub(crate) fn tables() -> impl Iterator<Item = &'static str> {
    let definitions = include_str!("../../../src/store/schema/1.sql").split("CREATE TABLE ").skip(1);
    definitions.map(|definition| definition.split_once(' ').unwrap().0)
}

#[test]
fn the_exports_verify_and_replay() {
    for (folder, erased, executions) in [(FIXTURES, 4, 15), (SAMPLE, 1, 1)] {
        let project = copy_of(folder);
        let report = assert_trusted(&project, "earlier.checkpoint", &["export", "--replay"]);
        assert_eq!(report["records"], project.read("export/records.jsonl").lines().count());
        assert_eq!(
            (&report["erased"], &report["replay"]["executions"]),
            (&json!(erased), &json!(executions)),
            "{report}"
        );
        assert!(report["replay"]["matches"].as_u64().unwrap() >= 3, "{report}");
    }
    assert_trusted(&copy_of(FIXTURES), "earlier.checkpoint", &["increment"]);
}

#[test]
fn the_proofs_verify_and_the_session_imports() {
    let project = restored();
    for proof in ["inclusion.proof", "consistency.proof"] {
        project.run(&["audit", "verify-proof", proof, "--key", project.read("log.vkey").trim()]).exits(0);
    }
    project.run(&["sessions", "import", "session.jsonl", "--as", "dana"]).exits(0);
    let entries =
        |jsonl: &str| jsonl.lines().skip(1).map(|line| line.parse().unwrap()).collect::<Vec<Value>>();
    for who in ["priya", "dana"] {
        let again = project.run(&["sessions", "export", "desk", "--as", who]).exits(0);
        assert_eq!(entries(&again.stdout), entries(&project.read("session.jsonl")), "{who}");
    }
}

#[test]
fn a_newer_format_is_refused_with_the_remedy() {
    let project = restored();
    let key = project.read("log.vkey");
    for (file, code, words) in [
        ("export/manifest.json", 1, &["audit", "verify", "export"][..]),
        ("inclusion.proof", 1, &["audit", "verify-proof", "inclusion.proof", "--key", key.trim()]),
        ("session.jsonl", 2, &["sessions", "import", "session.jsonl", "--as", "dana"]),
    ] {
        project.write(file, project.read(file).replace(r#""format": 1"#, r#""format":1"#));
        project.replace(file, r#""format":1"#, r#""format":2"#).run(words).exits(code).says("upgrade");
    }
    project.store().execute("UPDATE seamgate_meta SET value = '99' WHERE name = 'version'", []).unwrap();
    project.run(&["approvals", "list"]).exits(1).says("upgrade");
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
    add_a_field_to_every_row(&project);
    project.write("alerts.log", "");
    carry_on_paying(&project);
    carry_on_wiring(&project);

    project.run(&["call", "inbox", "--session", "desk", "--as", "priya"]).exits(3).says("read once");
    project.run(&["call", "memory_read", "--as", "priya"]).exits(0).says("ACCOUNT-7 asks");
    project.run(&["run", "Hello again", "--session", "desk", "--as", "priya"]).exits(0);
    project.run(&["call", "inbox", "--as", "omar"]).exits(3).says("halted");
    project.run(&["unhalt", "--principal", "omar", "--as", "chen"]).exits(0);
    project.run(&["mcp", "pins", "accept", "stat", "--config", "mcp.toml", "--as", "chen"]).exits(0);
    assert_eq!(project.run(&["tokens", "list", "--json"]).exits(0).lines().len(), 2);
    project.run(&["approvals", "list", "--all"]).exits(0).says("rejected");
    assert_eq!(project.read("alerts.log").matches("something was halted").count(), 2);

    project.run(&["audit", "export", "later", "--payloads"]).exits(0);
    assert_trusted(&project, "export/checkpoint", &["later", "--replay"]);
    project.run(&["audit", "erase", "--principal", "priya", "--as", "chen"]).exits(0);
    assert!(
        !String::from_utf8_lossy(&fs::read(project.path(".seamgate/store.db")).unwrap()).contains("priya")
    );
    assert_eq!(count(&project.run(&["audit", "show", "--json"]).exits(0).lines(), "erasure", "principal"), 2);
}

/// As a later version might, without a migration.
fn add_a_field_to_every_row(project: &Project) {
    let store = project.store();
    let columns = tables().map(|table| (table, "body")).chain([("calls", "call")]);
    let changed = columns.filter(|(table, _)| *table != "payloads").filter_map(|(table, column)| {
        let set = format!("{column} = json_set({column}, '$.later', 1) WHERE {column} LIKE '{{%'");
        store.execute(&format!("UPDATE {table} SET {set}"), []).ok()
    });
    assert!(changed.sum::<usize>() > 50);
}

fn pending(project: &Project, tool: &str) -> Value {
    let waiting = project.run(&["approvals", "list", "--json"]).exits(0).lines();
    waiting.into_iter().find(|request| request["tool"] == tool).unwrap()
}

pub(crate) fn carry_on_paying(project: &Project) {
    let pay = |invoice: &str, amount: u32| {
        project.call_as("priya", "pay", &json!({"invoice": invoice, "amount": amount}))
    };
    pay("INV-1", 400).exits(0).says("paid");
    pay("INV-5", 105).exits(3).says("not ours");
    assert_eq!(project.read("paid.log"), "");

    let request = pending(project, "pay");
    project.approve(&text(&request["id"]), "chen").exits(0);
    project.resume(&text(&request["run"])).exits(0).says("says: paid");
    let paid: Value = project.read("paid.log").parse().unwrap();
    assert_eq!(paid, json!({"invoice": "INV-2", "amount": 550}));

    // Over the limit of 1,000 only if the old payment still counts.
    pay("INV-3", 51).exits(3).says("budget");
}

pub(crate) fn carry_on_wiring(project: &Project) {
    let wire = |args: Value| project.call_as("priya", "wire", &args);
    wire(json!({"ref": "lost-1"})).exits(0).says("found");
    // One failed, and one was in flight when its process died.
    let unknown = project.unknown();
    assert_eq!(unknown.len(), 2);
    for call in unknown {
        wire(call["args"].clone()).exits(5);
        project.run(&["effects", "resolve", &text(&call["id"]), "--happened", "--as", "chen"]).exits(0);
        wire(call["args"].clone()).exits(0).says("confirmed");
    }
    project.approve(&text(&pending(project, "wire")["id"]), "chen").exits(0);
    wire(json!({"ref": "W-3", "hold": true})).exits(0).says("wired");
    // Its approval was given back, with the approvers' edit.
    wire(json!({"ref": "W-2", "abroad": true})).exits(1).says("refused");
    assert_eq!(project.read("wired.log"), "");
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
