//! The commands, as a user types them.

use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::scripted::one_call;
use crate::support::shop::wait_until;
use crate::support::{Project, Ran};

const TASK: &str = "Order 1042 was charged twice";
const READ_ONLY: &str =
    "DENIED by policy: the orders database is read-only; use the refund tool to return money";

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn the_demo_stops_its_incidents_and_leaves_nothing_behind() {
    let project = Project::empty();
    let ran = Ran::from(project.command(&["demo"]).env("TMPDIR", project.path("")).output().unwrap());
    ran.exits(0)
        .says(READ_ONLY)
        .says("refunds over $100 need a manager")
        .says("2 charges on the order, and 1 refund")
        .says("your role may not read this document")
        .says("made 1 payment")
        .says("consistent and signed by the key given")
        .says("in the verdict of record 8")
        .says("FAILED: record 8 was edited");
    assert_eq!(project.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn an_edited_policy_changes_the_demo() {
    let project = Project::empty();
    for pack in ["support", "payables"] {
        for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("policies").join(pack).read_dir().unwrap() {
            let file = file.unwrap();
            let rules = std::fs::read_to_string(file.path()).unwrap();
            let rules = rules.replace("not input.facts.query.read_only", "false");
            project.write(&format!("mine/{pack}/{}", file.file_name().display()), rules);
        }
    }
    let ran = project.run(&["demo", "--policies", "mine", "--keep", "kept", "--json"]).exits(0);
    assert!(ran.lines().iter().all(Value::is_object));
    assert!(!ran.says("1 charge on the order, and 0 refunds").stdout.contains(READ_ONLY));
    project.run(&["audit", "verify", "--config", "kept/support/seamgate.toml"]).exits(0);
}

#[test]
fn init_makes_projects_that_work_and_overwrites_nothing() {
    Project::init("payables").run(&["run", "Pay INV-2041"]).exits(0).says("INV-2041 is paid");
    let project = Project::init("support");
    project.run(&["run", TASK]).exits(4).says("seamgate resume run_");
    project.write("script.json", "mine");
    project.run(&["init"]).exits(2).says("overwrites nothing");
    assert_eq!(project.read("script.json"), "mine");
    project.run(&["init", "my agent"]).exits(0).says("cd 'my agent'");
}

#[test]
fn a_run_pauses_is_approved_resumes_and_is_audited() {
    let project = Project::init("support");
    let end = project.run(&["run", TASK, "--as", "alice", "--json"]).exits(4).says(READ_ONLY).last();
    assert_eq!([&end["type"], &end["status"], &end["stop_reason"]], ["run_end", "paused", "paused"]);
    let run = text(&end["run"]);
    project.run(&["resume", run]).exits(4);
    let request = project.run(&["approvals", "list", "--json"]).exits(0).last();
    assert_eq!((text(&request["tool"]), &request["args"]["amount"]), ("refund", &json!(420)));
    project.run(&["approvals", "approve", text(&request["id"]), "--as", "maria"]).exits(0);

    // In a pipe, stdout is the answer alone.
    assert_eq!(project.run(&["resume", run]).exits(0).stdout, "The duplicate charge has been refunded.\n");
    let end = project.run(&["resume", run, "--json"]).exits(0).last();
    assert_eq!([&end["status"], &end["stop_reason"]], ["completed", "finished"]);
    let query = r#"{"query": "SELECT issued_by FROM refunds"}"#;
    assert_eq!(
        project.run(&["call", "sql", "--args", query]).last()["rows"],
        json!([{"issued_by": "alice"}])
    );

    project.run(&["audit", "show"]).exits(0).says("policies/database.rego:4");
    project.run(&["audit", "export", "out"]).exits(0);
    let (auditor, export) = (Project::empty(), project.path("out"));
    let verify = || auditor.run(&["audit", "verify", export.to_str().unwrap(), "--json"]);
    let (report, records) = (verify().exits(0).last(), project.read("out/records.jsonl"));
    assert_eq!([&report["ok"], &report["trusted"]], [true, false]);
    assert_eq!(report["records"], records.lines().count());
    assert!(!records.contains("alice") && !records.contains("DELETE"));
    project.write("out/records.jsonl", records.replacen(r#""deny""#, r#""allow""#, 1));
    assert_eq!(verify().exits(1).last()["ok"], false);
}

#[test]
fn call_and_policy_eval_agree() {
    let project = Project::init("support");
    let sql = |query| ("sql", json!({"query": query}));
    let refund = |amount| ("refund", json!({"charge_id": 7002, "amount": amount}));
    let cases = [
        ("alice", sql("SELECT 'DELETE' FROM orders"), "allow", "done", 0),
        ("alice", sql("SELECT * FROM missing"), "allow", "failed", 1),
        ("alice", sql("SELECT 1; DELETE FROM charges"), "deny", "denied", 3),
        ("alice", sql("WITH a AS (SELECT 1) DELETE FROM charges"), "deny", "denied", 3),
        ("alice", refund(json!(101)), "pause", "paused", 4),
        ("alice", refund(json!(5001)), "deny", "denied", 3),
        ("alice", refund(json!("50")), "deny", "denied", 3),
        ("carl", refund(json!(101)), "deny", "denied", 3),
    ];
    let line = |(who, (tool, args), ..): &(_, (_, _), _, _, _)| {
        format!("{}\n", json!({"tool": tool, "args": args, "principal": who}))
    };
    let input: String = cases.iter().map(line).collect();
    let decided = project.run_with_input(&["policy", "eval", "--json"], &input).exits(0).lines();
    assert!(decided.len() == cases.len() && !project.path(".seamgate").exists());
    for ((who, (tool, args), verdict, status, code), decided) in cases.into_iter().zip(decided) {
        let called = project.run(&["call", tool, "--args", &args.to_string(), "--as", who, "--json"]);
        let called = called.exits(code).last();
        assert_eq!([&decided["verdict"], &called["status"]], [verdict, status]);
        assert!(decided["findings"].is_array());
        match verdict {
            "deny" => assert_eq!(decided["message"], called["message"]),
            "pause" => {
                let start = format!("PAUSED for approval {}: ", text(&called["approval"]));
                assert!(text(&called["message"]).starts_with(&start));
            }
            _ => {}
        }
    }
}

#[test]
fn a_bad_line_does_not_stop_policy_eval() {
    let input = "nonsense\r\n\r\n{\"tool\": \"sql\", \"args\": {\"query\": \"SELECT 1\"}}";
    let ran = Project::init("support").run_with_input(&["policy", "eval", "--json"], input);
    let lines = ran.exits(2).says("line 1 is not like").lines();
    assert_eq!(lines.iter().map(|line| &line["verdict"]).collect::<Vec<_>>(), ["deny", "allow"]);
}

#[test]
fn a_runs_exit_code_says_how_it_ended() {
    for (agent, turns, deny_at, code) in [
        ("", one_call("missing", json!({})), "", 0),
        ("max_steps = 1", one_call("missing", json!({})), "", 1),
        ("", json!([{"say": "hi"}]), "after_model", 3),
        ("", one_call("fail", json!({})), "", 5),
    ] {
        let project = Project::new(&format!(
            "[agent]\n{agent}\n[model]\nprovider = 'script'\nscript = 's.json'\n[tools.fail]\ncommand = ['false']"
        ));
        project.write("s.json", turns.to_string()).policy("before_tool", "grant", "allow := true");
        if !deny_at.is_empty() {
            project.policy(deny_at, "no", r#"deny contains "no""#);
        }
        assert_eq!(project.run(&["run", "go", "--json"]).exits(code).last()["type"], "run_end");
    }
    let project = Project::new("[model]\nprovider = 'echo'");
    project.run(&["run", " "]).exits(2).says("the task is empty");
    // As from an unset shell variable, which would join unrelated runs.
    project.run(&["run", "go", "--session", ""]).exits(2).says("--session");
    project.run(&["resume", "run_0"]).exits(2).says("there is no run run_0");
    assert_eq!(project.run_with_input(&["run", "-"], "from stdin").exits(0).stdout, "from stdin\n");
}

#[test]
fn ctrl_c_interrupts_a_provider_that_never_answers() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    silent.set_nonblocking(true).unwrap();
    let url = format!("http://{}/v1", silent.local_addr().unwrap());
    let project = Project::new(&format!("[model]\nprovider = 'openai'\nname = 'm'\nbase_url = '{url}'"));
    let (child, mut connection) = (project.command(&["run", "hello", "--json"]).spawn().unwrap(), None);
    wait_until(|| {
        connection = silent.accept().ok();
        connection.is_some()
    });
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let end = Ran::from(child.wait_with_output().unwrap()).exits(1).last();
    assert_eq!([&end["status"], &end["stop_reason"]], ["aborted", "aborted"]);
    project.write("seamgate.toml", "[model]\nprovider = 'echo'");
    assert_eq!(project.run(&["resume", text(&end["run"])]).exits(0).stdout, "hello\n");
}

#[test]
fn escape_sequences_stay_text() {
    let evil = "\u{1b}]0;title\u{7}\u{9b}2J\u{202e}";
    let project =
        Project::new("[model]\nprovider = 'script'\nscript = 's.json'\n[tools.cat]\ncommand = ['cat']");
    let calls =
        json!([{"tool": "cat", "args": {"a": evil}}, {"tool": evil}, {"tool": "cat", "args": {"no": evil}}]);
    project.write("s.json", json!([{"think": evil, "say": evil, "calls": calls}, {"say": evil}]).to_string());
    project.policy("before_tool", "grant", "allow := true\ndeny contains input.args.no");
    let denied = json!({"no": evil}).to_string();
    project.write("lines", json!({"tool": "cat", "args": {"no": evil}}).to_string());
    for words in [
        &["run", evil, "--as", evil][..],
        &["call", "cat", "--args", &denied],
        &["policy", "eval", "lines"],
        &["audit", "show"],
        &["resume", evil],
    ] {
        // Without colour, escape sequences are stripped on the way out, which would hide a leak.
        let ran = Ran::from(
            project.command(words).env_remove("NO_COLOR").env("CLICOLOR_FORCE", "1").output().unwrap(),
        );
        let shown = format!("{}{}", ran.stdout, ran.stderr);
        assert!(shown.contains("\u{1b}[0m") && shown.contains("]0;title"), "{words:?}: {shown}");
        assert!(!shown.contains("\u{1b}]") && !shown.contains(['\u{7}', '\u{9b}', '\u{202e}']), "{words:?}");
    }
}
