//! The log under racing writers, awkward values and a lack of space.

use std::path::Path;
use std::process::{Command, Stdio};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use seamgate::{CallRequest, CallStatus, Harness, HarnessBuilder};
use serde_json::{Value, json};

use crate::support::scripted::alice;
use crate::support::shop::{finish, records, wait_until};
use crate::support::{Project, Ran};

const CONFIG: &str = "[tools.note]\ncommand = [\"true\"]";

/// A harness that grants nothing, so that each call is denied in exactly one record.
fn open(project: &Path) -> Harness {
    HarnessBuilder::from_config(project.join("seamgate.toml"))
        .unwrap()
        .store(project.join("store.db"))
        .build()
        .unwrap()
}

fn append(harness: &Harness, values: impl Iterator<Item = Value>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for args in values {
        let result = runtime.block_on(harness.call(CallRequest::new(alice(), "note", args)));
        assert_eq!(result.status, CallStatus::Denied, "{result:?}");
    }
}

#[test]
fn four_processes_of_two_threads_write_one_chain() {
    const WRITER: &str = "SEAMGATE_TEST_WRITER";
    if let Ok(process) = std::env::var(WRITER) {
        let harness = open(&std::env::current_dir().unwrap());
        std::fs::write(&process, "").unwrap();
        wait_until(|| (0..4).all(|process| Path::new(&process.to_string()).exists()));
        let write =
            |thread| append(&harness, (0..50).map(|n| json!({"mark": format!("{process}.{thread}.{n}")})));
        return std::thread::scope(|scope| {
            scope.spawn(|| write(0));
            write(1);
        });
    }
    let project = Project::new(CONFIG);
    let start = |process: u32| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "audit::cases::four_processes_of_two_threads_write_one_chain"]);
        command.env(WRITER, process.to_string()).current_dir(project.path(""));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for writer in [0, 1, 2, 3].map(start) {
        finish(writer).exits(0);
    }
    let report = open(&project.path("")).verify().unwrap();
    assert_eq!((report.ok, report.records), (true, 400), "{report}");
    let store = rusqlite::Connection::open(project.path("store.db")).unwrap();
    let marks = "SELECT count(DISTINCT CAST(body AS TEXT) ->> '$.input.args.mark') FROM payloads";
    assert_eq!(store.query_row(marks, [], |row| row.get(0)), Ok(400));
}

#[test]
fn random_floats_and_nanosecond_times_verify_after_reopening() {
    let project = Project::new(CONFIG);
    let folder = project.path("");
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    for _ in 0..2 {
        let values = (0..25).map(|_| {
            let time = chrono::DateTime::from_timestamp_nanos(random.next_u64() as i64);
            json!({"float": f64::from_bits(random.next_u64() >> 2), "at": time.to_rfc3339()})
        });
        append(&open(&folder), values);
    }
    let report = open(&folder).verify().unwrap();
    assert_eq!((report.ok, report.records, report.payloads), (true, 50, Some(50)), "{report}");
}

/// Only root can make a disk small enough to fill. A limit on file size fails the same write.
#[test]
fn a_call_whose_record_does_not_fit_on_disk_does_not_run() {
    let project =
        Project::new("[tools.pay]\ncommand = [\"sh\", \"-c\", \"cat >/dev/null; echo ran >> effects.log\"]");
    project.policy("before_tool", "grant", "allow := true");
    let call = |blocks: &str, bytes: usize| {
        project.write("args.json", json!({"memo": "x".repeat(bytes)}).to_string());
        let script = r#"trap "" XFSZ; ulimit -f "$1"; exec "$0" call pay --args - --as alice < args.json"#;
        let mut command = Command::new("sh");
        command.args(["-c", script, env!("CARGO_BIN_EXE_seamgate"), blocks]).current_dir(project.path(""));
        Ran::from(command.output().unwrap())
    };
    let state =
        || (project.read("effects.log").lines().count(), records(&project.path(".seamgate/store.db")).len());
    call("unlimited", 1).exits(0);
    call("700", 2).exits(0);
    assert_eq!(state(), (2, 6));

    let refused = call("700", 900_000).says("store");
    assert_ne!(refused.code, 0);
    assert_eq!(state(), (2, 6));

    call("unlimited", 900_000).exits(0);
    assert_eq!(state(), (3, 9));
    project.run(&["audit", "verify"]).exits(0);
}
