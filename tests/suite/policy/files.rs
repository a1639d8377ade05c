//! The policy folder in use: data files, editors' habits, shadow mode, `--explain` and reloading.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use seamgate::{CallRequest, Harness, HarnessBuilder, Principal};
use serde_json::{Value, json};

use crate::support::{Project, Ran};

const CONFIG: &str = r#"[tools.pay]
command = ["cat"]
parameters = { type = "object", required = ["amount"], properties = { amount = { type = "number" }, to = { type = "string" } } }
"#;
const RULES: &str = r#"package seamgate.before_tool.rules

allow if input.tool.name == "pay"

deny contains `over the
limit` if input.args.amount > data.limits.eu.most

deny contains data.reasons.blocked if input.args.to in data.payees.blocked
"#;
const FILES: [(&str, &str); 5] = [
    ("seamgate.toml", CONFIG),
    ("policies/rules.rego", RULES),
    ("policies/limits/eu.yaml", "# In euros.\nmost: 100\n"),
    ("policies/payees/data.json", "{\n\"blocked\": [\"mallory\"]\n}\n"),
    ("policies/data.yml", "reasons:\n  blocked: not them\n"),
];

fn saved_as(change: impl Fn(&str) -> String) -> Project {
    let project = Project::empty();
    for (name, text) in FILES {
        project.write(name, change(text));
    }
    project
}

fn project() -> Project {
    saved_as(|text| text.into())
}

fn pay(project: &Project, args: Value) -> Ran {
    project.run(&["call", "pay", "--args", &args.to_string()])
}

#[test]
fn files_give_the_same_verdicts_however_an_editor_saved_them() {
    let ways: [fn(&str) -> String; 5] = [
        |text| text.into(),
        |text| format!("\u{feff}{text}"),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
        |text| format!("\n \n{}\n\n", text.replace("\n\n", "\n\n\n")),
        |text| text.trim_end().into(),
    ];
    let calls = [json!({"amount": 100}), json!({"amount": 101}), json!({"amount": 1, "to": "mallory"})];
    let lines = calls.map(|args| json!({"tool": "pay", "args": args}).to_string()).join("\n\n");
    let mut digests = Vec::new();
    for way in ways {
        let project = saved_as(way);
        let decided = project.run_with_input(&["policy", "eval", "--json"], &way(&lines)).exits(0).lines();
        let reasons: Vec<_> = decided.iter().map(|line| json!([line["verdict"], line["reasons"]])).collect();
        assert_eq!(
            json!(reasons),
            json!([["allow", []], ["deny", ["over the\nlimit"]], ["deny", ["not them"]]])
        );
        digests
            .push(project.run(&["policy", "check", "--strict", "--json"]).exits(0).last()["bundle"].clone());
    }
    assert!(digests[0].is_string() && digests[..3].iter().all(|digest| *digest == digests[0]));
}

#[test]
fn a_mistake_in_a_data_file_stops_the_load_and_names_the_cause() {
    for (name, text, cause) in [
        ("policies/limits/eu.yaml", "mots: 100", "did you mean `mots`?"),
        ("policies/limits/eu.yaml", "most: \"100\"", "compares a number with a string"),
        ("policies/limits/eu.yaml", "most: 100\nmost: 900", "eu.yaml is not valid YAML"),
        ("policies/limits/eu.yaml", "", "`most`"),
        ("policies/limits.json", r#"{"eu": {"most": 900}}"#, "defines `data.limits.eu.most` too"),
        (
            "policies/payees/data.json",
            r#"{"blocked": ["mallory"], "blocked": []}"#,
            "data.json is not valid JSON",
        ),
        ("policies/payees/data.json", r#"{"blocked": "mallory"}"#, "a string"),
    ] {
        project().write(name, text).run(&["policy", "check"]).exits(2).says(cause);
    }
}

#[test]
fn a_shadow_policy_is_recorded_and_shown_but_changes_nothing() {
    let project = project();
    project.write("seamgate.toml", format!("{CONFIG}[policy]\nshadow = [\"seamgate.before_tool.trial\"]"));
    project.policy(
        "before_tool",
        "trial",
        r#"deny contains "a lower limit" if input.args.amount > 50
        deny contains "broken" if 1 / input.args.amount > 5
        cap contains {"path": "args.amount", "max": 10}"#,
    );
    project
        .run(&["policy", "check"])
        .exits(0)
        .says("seamgate.before_tool.trial is recorded, but not enforced");
    pay(&project, json!({"amount": 60}))
        .exits(0)
        .says(r#"{"amount":60}"#)
        .says("shadow")
        .says("a lower limit");
    pay(&project, json!({"amount": 0})).exits(0).says("shadow");
    assert!(
        !pay(&project, json!({"amount": 500})).exits(3).stdout.contains("DENIED by policy: a lower limit")
    );

    project.run(&["audit", "export", "out"]).exits(0);
    let records = project.read("out/records.jsonl");
    let records = records.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let verdicts: Vec<_> = records
        .filter(|record| record["seam"] == "before_tool")
        .map(|record| json!([record["verdict"], record["shadow"]]))
        .collect();
    assert_eq!(json!(verdicts), json!([["allow", "deny"], ["allow", "deny"], ["deny", null]]));
}

#[test]
fn a_shadow_policy_grants_nothing_and_must_exist() {
    let project = project();
    let shadow = |name| project.write("seamgate.toml", format!("{CONFIG}[policy]\nshadow = [\"{name}\"]"));
    pay(shadow("seamgate.before_tool.rules"), json!({"amount": 1})).exits(3).says("no policy allows pay");
    pay(shadow("seamgate.before_tool.rulse"), json!({"amount": 1}))
        .exits(2)
        .says("did you mean `seamgate.before_tool.rules`?");
}

#[test]
fn explain_shows_the_rule_that_decided_and_the_values_that_it_saw() {
    let call = r#"{"tool": "pay", "args": {"amount": 101}}"#;
    let project = project();
    project
        .run_with_input(&["policy", "eval", "--explain"], call)
        .exits(0)
        .says("policies/rules.rego:5")
        .says("if input.args.amount > data.limits.eu.most")
        .says("input.args.amount = 101")
        .says("data.limits.eu.most = 100");
    let decided = project.run_with_input(&["policy", "eval", "--explain", "--json"], call).last();
    assert_eq!(decided["explain"][0]["rule"], "policies/rules.rego:5");
    assert!(!project.path(".seamgate").exists());
}

fn harness(project: &Project) -> Harness {
    HarnessBuilder::from_config(project.path("seamgate.toml")).unwrap().store_in_memory().build().unwrap()
}

async fn told(harness: &Harness, amount: u32) -> String {
    harness.call(CallRequest::new(Principal::new("alice"), "pay", json!({"amount": amount}))).await.message
}

#[tokio::test]
async fn a_reload_takes_new_files_and_keeps_the_last_good_ones_if_they_fail() {
    let project = project();
    let harness = harness(&project);
    assert!(!harness.reload_policies().unwrap());
    project.write("policies/limits/eu.yaml", "most: 10");
    assert!(!told(&harness, 50).await.contains("DENIED"));
    assert!(harness.reload_policies().unwrap());
    assert!(told(&harness, 50).await.contains("over the"));

    // The good half of a change does not get in without the bad half.
    project.write("policies/limits/eu.yaml", "most: 900").policy(
        "before_tool",
        "new",
        "denny contains \"no\"",
    );
    assert!(harness.reload_policies().unwrap_err().to_string().contains("did you mean `deny`?"));
    assert!(told(&harness, 50).await.contains("over the"));
    assert!(!told(&harness, 5).await.contains("DENIED"));
    assert!(harness.verify().unwrap().ok);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_decision_never_mixes_old_policies_with_new() {
    let project = Project::new(CONFIG);
    let write = |version: u32| {
        project.policy(
            "before_tool",
            "edit",
            &format!(r#"set contains {{"path": "args.amount", "value": {version}}}"#),
        );
        project.policy(
            "before_tool",
            "judge",
            &format!(r#"deny contains sprintf("%d and {version}", [input.args.amount])"#),
        );
    };
    write(0);
    let (harness, done) = (harness(&project), Arc::new(AtomicBool::new(false)));
    let (caller, stop) = (harness.clone(), Arc::clone(&done));
    let calls = tokio::spawn(async move {
        let mut messages = Vec::new();
        while !stop.load(Ordering::Relaxed) {
            messages.push(told(&caller, 0).await);
        }
        messages
    });
    for version in 1..=20 {
        write(version);
        assert!(harness.reload_policies().unwrap());
        assert!(told(&harness, 0).await.ends_with(&format!(": {version} and {version}")));
    }
    done.store(true, Ordering::Relaxed);
    for message in calls.await.unwrap() {
        let (edited, judged) = message.trim_start_matches("DENIED by policy: ").split_once(" and ").unwrap();
        assert_eq!(edited, judged);
    }
}

#[tokio::test]
async fn watching_reports_a_broken_change_and_then_its_repair() {
    let project = project();
    let harness = harness(&project);
    let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
    let watch = harness.watch_policies(Duration::from_millis(10), |result| report.send(result).unwrap());
    let edit = async {
        project.write("policies/limits/eu.yaml", "most: [");
        assert!(reports.recv().await.unwrap().unwrap_err().to_string().contains("eu.yaml"));
        assert!(!told(&harness, 50).await.contains("DENIED"));
        project.write("policies/limits/eu.yaml", "most: 10");
        while reports.recv().await.unwrap().is_err() {}
        assert!(told(&harness, 50).await.contains("over the"));
    };
    tokio::select! {
        never = watch => match never {},
        edited = tokio::time::timeout(Duration::from_secs(60), edit) => edited.unwrap(),
    }
}
