//! Debugging a rule: `policy eval` at each seam, `--explain`, `policy test --watch` and files that are not loaded.

use std::io::{BufRead, BufReader};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::Project;

const CONFIG: &str =
    "[principals.alice]\nroles = ['support', 'eu']\n[tools.pay]\ncommand = ['cat']\n[tools.mail]\n";

fn project(rules: &str) -> Project {
    let project = Project::new(CONFIG);
    project.policy("before_tool", "p", rules);
    project
}

fn eval(project: &Project, line: Value, flags: &[&str]) -> Value {
    let words = [&["policy", "eval", "--json", "--as", "alice"], flags].concat();
    project.run_with_input(&words, &line.to_string()).exits(0).last()
}

fn unmet(project: &Project, args: Value) -> Value {
    eval(project, json!({"tool": "pay", "args": args}), &["--explain"])["unmet"].take()
}

#[test]
fn the_first_failing_condition_is_shown_with_its_values() {
    let args = json!({"amount": 0.3, "id": 7, "items": [{"price": 1}, {"price": 9}]});
    for (body, condition, key, expected) in [
        (
            "input.args.amount > 1; input.args.id == 8",
            "input.args.amount > 1",
            "values",
            json!({"input.args.amount": 0.3}),
        ),
        // In binary floating point, the first of these would be the one to fail.
        (
            "input.args.amount == 0.1 + 0.2; input.args.id == 8",
            "input.args.id == 8",
            "values",
            json!({"input.args.id": 7}),
        ),
        (
            "some role in input.principal.roles; role == \"x\"",
            "role == \"x\"",
            "tried",
            json!({"role": ["support", "eu"]}),
        ),
        (
            "input.args.items[_].price > 10",
            "input.args.items[_].price > 10",
            "tried",
            json!({"input.args.items[_].price": [1, 9]}),
        ),
        ("some i; input.args.items[i].price > 5; i == 0", "i == 0", "values", json!({"i": 1})),
        ("n := count(input.args.items); (n + 1) * 2 < 0", "(n + 1) * 2 < 0", "values", json!({"n": 2})),
        ("x > 9; x = input.args.id", "x > 9", "values", json!({"x": 7})),
        (
            "data.limits[input.args.id] > 5",
            "data.limits[input.args.id] > 5",
            "values",
            json!({"data.limits[input.args.id]": 3, "input.args.id": 7}),
        ),
        (
            "input.principal.attrs.vip",
            "input.principal.attrs.vip",
            "missing",
            json!(["input.principal.attrs.vip"]),
        ),
        (
            "every item in input.args.items { item.price < 5 }",
            "every item in input.args.items { item.price < 5 }",
            "values",
            json!({"input.args.items": args["items"], "item": {"price": 9}}),
        ),
    ] {
        let project = project(&format!("allow if {{ {body} }}"));
        project.write("policies/limits.json", r#"{"7": 3}"#);
        let unmet = unmet(&project, args.clone());
        assert_eq!(
            (&unmet[0]["condition"], &unmet[0][key]),
            (&json!(condition), &expected),
            "{body}: {unmet}"
        );
    }
}

#[test]
fn a_failing_helper_is_followed_into_each_of_its_rules() {
    let project = project(
        r#"import data.lib
allow if { input.tool.name == "mail" }
allow if {
	input.tool.name == "pay"
	trusted
}
allow if lib.within(input.args.amount, {10, 20})
allow if not large
allow if is_tiny
trusted if "admin" in input.principal.roles
trusted if { input.principal.id == "root" } else if { input.principal.tenant == "hq" }
large if input.args.amount > 40
is_tiny := input.args.amount < 1"#,
    );
    project
        .write("policies/lib.rego", "package lib\nwithin(n, limits) if {\n\tn > 0\n\tn <= max(limits)\n}\n");
    let found = unmet(&project, json!({"amount": 50}));
    let column = |rows: &Value, key: &str| {
        rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect::<Value>()
    };
    assert_eq!(
        column(&found, "at"),
        json!(["policies/p.rego:6", "policies/p.rego:8", "policies/p.rego:9", "policies/p.rego:10"])
    );
    assert_eq!(
        column(&found[0]["because"], "condition"),
        json!([
            "\"admin\" in input.principal.roles",
            "input.principal.id == \"root\"",
            "input.principal.tenant == \"hq\""
        ])
    );
    assert_eq!(found[1]["because"][0]["at"], "policies/lib.rego:4");
    assert_eq!(found[1]["because"][0]["values"], json!({"n": 50, "limits": [10, 20], "max(limits)": 20}));
    assert_eq!(found[2]["values"], json!({"large": true, "input.args.amount": 50}));
    assert_eq!(found[3]["because"][0]["condition"], "input.args.amount < 1");
    assert_eq!(unmet(&project, json!({"amount": 5})), json!([]));
}

#[test]
fn a_function_whose_parameters_do_not_fit_is_shown_whole() {
    let project =
        project("allow if fits(input.args.kind, 1)\nfits(\"a\", n) if n > 0\nfits(\"b\", n) if n > 5");
    let because = &unmet(&project, json!({"kind": "b"}))[0]["because"];
    assert_eq!(because[0]["condition"], "fits(\"a\", n) if n > 0");
    assert_eq!(because[1]["condition"], "n > 5");
}

#[test]
fn with_no_rule_for_the_tool_those_for_other_tools_are_shown() {
    let found = unmet(&project(r#"allow if input.tool.name == "mail""#), json!({}));
    assert_eq!(found[0]["values"], json!({"input.tool.name": "pay"}));
}

#[test]
fn print_shows_under_explain_and_nowhere_else() {
    let project = project("allow if {\n\tprint(\"note\", upper(input.args.note), input.args.absent)\n}");
    let args = json!({"note": "a\u{1b}[2Jsecret"});
    let line = json!({"tool": "pay", "args": args});
    let explained = eval(&project, line.clone(), &["--explain"]);
    assert_eq!(explained["prints"], json!(["policies/p.rego:3: note A\u{1b}[2JSECRET <undefined>"]));
    let shown = project.run_with_input(&["policy", "eval", "--explain"], &line.to_string()).says("JSECRET");
    assert!(!shown.stdout.contains('\u{1b}'));
    for ran in [
        project.run_with_input(&["policy", "eval", "--json"], &line.to_string()),
        project.run(&["call", "pay", "--args", &args.to_string()]),
        project.run(&["audit", "show", "--json"]),
    ] {
        let ran = ran.exits(0);
        assert!(!(ran.stdout + &ran.stderr).contains("SECRET"));
    }
}

#[test]
fn a_line_has_its_own_time_session_and_tenant_state() {
    let project = project(
        r#"deny contains json.marshal([input.now, input.session.id, input.session.tools, input.session.user_messages,
	object.get(input.session.state.orders, "A1", 0), object.get(input.state.changed, "V1", 0)])
remember contains {"collection": "orders", "key": "A1", "value": 1}
remember contains {"scope": "tenant", "collection": "changed", "key": "V1", "value": 1}"#,
    );
    let session =
        json!({"id": "s", "tools": {"mail": 2}, "user_messages": ["hi"], "state": {"orders": {"A1": 80}}});
    let full =
        json!({"tool": "pay", "now": "2030-01-02", "session": session, "state": {"changed": {"V1": 3}}});
    let input = format!("{full}\n{}\n", json!({"tool": "pay", "session": {"id": "s"}}));
    let ran =
        project.run_with_input(&["policy", "eval", "--json", "--now", "2026-03-01T10:30:00+01:00"], &input);
    let seen: Vec<Value> = ran
        .exits(0)
        .lines()
        .iter()
        .map(|line| line["reasons"][0].as_str().unwrap().parse().unwrap())
        .collect();
    assert_eq!(seen[0], json!(["2030-01-02T00:00:00Z", "s", {"mail": 2}, ["hi"], 80, 3]));
    assert_eq!(seen[1], json!(["2026-03-01T09:30:00Z", "s", {}, [], 0, 0]));
    assert!(!project.path(".seamgate").exists());
}

#[test]
fn the_other_four_seams_are_asked() {
    let project = Project::new(CONFIG);
    project
        .policy(
            "after_tool",
            "results",
            "remove contains \"result.json.card\"\npause contains \"failed\" if input.result.is_error",
        )
        .policy(
            "before_model",
            "prompts",
            r#"mask contains {"path": "request.messages.*.text", "text": "4111"}"#,
        )
        .policy(
            "after_model",
            "replies",
            r#"deny contains input.model.name if input.response.tool_calls[_].name == "pay""#,
        )
        .policy("on_event", "events", r#"alert contains "hit" if "limit" in input.event.rule_ids"#);
    let result = eval(
        &project,
        json!({"tool": "pay", "result": {"json": {"card": 1, "a": 2}, "is_error": true}}),
        &[],
    );
    assert_eq!((&result["verdict"], &result["edited"]["json"]), (&json!("pause"), &json!({"a": 2})));
    let prompt = eval(
        &project,
        json!({"seam": "before_model", "request": {"messages": [{"text": "card 4111"}]}}),
        &[],
    );
    assert_eq!(
        (&prompt["verdict"], &prompt["edited"]["messages"][0]["text"]),
        (&json!("allow"), &json!("card [masked]"))
    );
    let reply = eval(&project, json!({"model": "m1", "response": {"tool_calls": [{"name": "pay"}]}}), &[]);
    assert_eq!((&reply["seam"], &reply["reasons"]), (&json!("after_model"), &json!(["m1"])));
    let event = eval(&project, json!({"event": {"rule_ids": ["limit"]}}), &[]);
    assert_eq!((&event["verdict"], &event["findings"][0]["message"]), (&Value::Null, &json!("hit")));

    for (line, cause) in [
        (json!({"args": {}}), "missing field `tool`"),
        (json!({"tool": "pay", "event": {}}), "exactly one of"),
        (json!({"seam": "after_tool", "tool": "pay"}), "has `tool` and `result`"),
        (json!({"tool": "pay", "result": {"total": 80}}), "`result` is text, or like"),
        (json!({"tool": "pay", "now": "noon"}), "`now` is not a time"),
        (json!({"tool": "pay", "session": {"stat": {}}}), "unknown field `stat`"),
    ] {
        project.run_with_input(&["policy", "eval"], &line.to_string()).exits(2).says(cause);
    }
}

#[test]
fn watch_tests_again_after_each_change_and_outlives_a_mistake() {
    let project = project("allow := true");
    let scenario = |verdict: &str| {
        format!("as: alice\nscenarios: [{{name: pay, steps: [{{call: pay, expect: {verdict}}}]}}]")
    };
    project.write("policies/p_test.yaml", scenario("allow"));
    let (reader, writer) = std::io::pipe().unwrap();
    let mut command = project.command(&["policy", "test", "--watch"]);
    let mut child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    let (sender, said) = mpsc::channel();
    std::thread::spawn(move || {
        BufReader::new(reader).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    let next_run = || {
        let lines = std::iter::from_fn(|| said.recv_timeout(Duration::from_secs(60)).ok());
        lines.take_while(|line| !line.contains("waiting for a change")).collect::<String>()
    };

    let first = next_run();
    project.policy("before_tool", "p", "allow if input.tool.nmae");
    let broken = next_run();
    project.policy("before_tool", "p", r#"deny contains "no""#);
    let failing = next_run();
    project.write("policies/p_test.yaml", scenario("deny"));
    let mended = next_run();
    child.kill().unwrap();
    child.wait().unwrap();
    for (run, expected) in [(first, "OK:"), (broken, "nmae"), (failing, "FAILED:"), (mended, "OK:")] {
        assert!(run.contains(expected), "no {expected} in {run}");
    }
}

#[test]
fn a_file_that_looks_like_rego_and_is_not_loaded_is_a_warning() {
    let policy = "# Limits\n\npackage seamgate.before_tool.limits\n\ndeny contains \"no\"\n";
    for (name, text, warns) in [
        ("limits.rego.txt", policy, true),
        ("deep/lib.REGO.txt", "package lib", true),
        ("limits.reg", policy, true),
        ("limits", policy, true),
        ("limits.rego.bak", policy, true),
        ("limits.REGO", policy, false),
        ("p.rego.bak", policy, false),
        ("p.rego~", policy, false),
        ("rego.md", "# Notes\n\nStart with\npackage seamgate.before_tool.x\n", false),
    ] {
        let project = project("allow := true");
        project.write(&format!("policies/{name}"), text).run(&["policy", "check"]).exits(0);
        let ran = project.run(&["policy", "check", "--strict"]).exits(warns.into());
        assert_eq!(ran.stderr.contains(&format!("policies/{name}: this looks like Rego")), warns, "{name}");
    }
}
