//! What Rego sees and keeps: the session, the input at each seam, and what masking leaves behind.

use serde_json::{Value, json};

use crate::support::{Project, Ran};

const CONFIG: &str = r#"
[model]
provider = "script"
script = "script.json"

[tools.lookup]
effect = "read"
command = ["./lookup.sh"]
parameters = { type = "object", required = ["id"], properties = { id = { type = "integer" } } }

[tools.refund]
command = ["tee", "-a", "refunds.log"]
facts = { note = "sql:sqlite" }

[tools.refund.parameters]
type = "object"
required = ["id", "amount"]
properties = { id = { "$ref" = '#/$defs/id' }, amount = { type = "number" }, note = { type = "string" } }
"$defs".id.type = "integer"
"#;

fn shop() -> Project {
    let project = Project::new(CONFIG);
    project.write("lookup.sh", "#!/bin/sh\ngrep -q 404 && exit 1\necho '{\"total\": 80}'\n");
    project.policy("before_tool", "grant", r#"allow if input.tool.name in {"lookup", "refund"}"#);
    project
}

fn call(project: &Project, tool: &str, args: Value, more: &[&str]) -> Ran {
    project.run(&[&["call", tool, "--args", &args.to_string()], more].concat())
}

fn refunds_once(project: &Project, args: Value) {
    let script = json!([{"calls": [{"tool": "refund", "args": args}]}, {"say": "{{result}}"}]);
    project.write("script.json", script.to_string());
}

/// The files of the store, as text.
fn stored_bytes(project: &Project) -> String {
    let read = |name| std::fs::read(project.path(name)).unwrap_or_default();
    String::from_utf8_lossy(&[read(".seamgate/store.db"), read(".seamgate/store.db-wal")].concat()).into()
}

#[test]
fn a_refund_needs_a_lookup_by_an_earlier_process_in_the_same_session() {
    let project = shop();
    project.policy(
        "after_tool",
        "orders",
        r#"remember contains {"collection": "orders", "key": input.args.id, "value": {"total": input.result.json.total}} if {
            input.tool.name == "lookup"
            not input.result.is_error
        }"#,
    );
    project.policy(
        "before_tool",
        "refunds",
        r#"order := input.session.state.orders[input.args.id]
        refunded := object.get(input.session.state.refunded, input.args.id, 0)
        is_refund if input.tool.name == "refund"
        deny contains "look it up first" if { is_refund; not order }
        deny contains "more than its total" if { is_refund; order; refunded + input.args.amount > order.total }
        remember contains {"collection": "refunded", "key": input.args.id, "value": refunded + input.args.amount} if is_refund"#,
    );
    project.run(&["policy", "check", "--strict"]).exits(0);
    let session = ["--session", "s", "--as", "alice"];
    let refund = |id: u32, amount: u32, more: &[&str]| {
        call(&project, "refund", json!({"id": id, "amount": amount}), more)
    };

    refund(7, 50, &session).exits(3).says("look it up first");
    call(&project, "lookup", json!({"id": 7}), &session).exits(0);
    call(&project, "lookup", json!({"id": 404}), &session).exits(1);
    refund(404, 50, &session).exits(3).says("look it up first");
    for elsewhere in
        [&["--session", "t", "--as", "alice"][..], &["--session", "s", "--as", "bob"], &["--as", "alice"]]
    {
        refund(7, 50, elsewhere).exits(3).says("look it up first");
    }
    // What a denied call would have remembered does not count.
    refund(7, 81, &session).exits(3).says("more than its total");
    refund(7, 50, &session).exits(0);
    refund(7, 31, &session).exits(3).says("more than its total");
    refund(7, 30, &session).exits(0);
    assert_eq!(project.read("refunds.log").matches("amount").count(), 2);
}

#[test]
fn a_key_that_is_a_number_is_found_however_it_is_read() {
    let project = shop();
    project.write("policies/ids.yaml", "7: true");
    project.policy(
        "after_tool",
        "seen",
        r#"remember contains {"collection": "seen", "key": input.args.id, "value": true} if not input.result.is_error"#,
    );
    for id in [5, 7] {
        call(&project, "lookup", json!({"id": id}), &["--session", "s"]).exits(0);
    }
    let deny_if = |test: &str| {
        let rules = format!(
            "has(table, key) if table[key]\ndeny contains \"seen\" if {{ id := input.args.id; has([1], 0); {test} }}"
        );
        project.policy("before_tool", "again", &rules)
    };
    for (test, loads_one) in [
        ("input.session.state.seen[id]", true),
        ("object.get(input.session.state.seen, id, false)", true),
        (r#"object.get(input.session.state, ["seen", id], false)"#, true),
        ("seen := input.session.state.seen; seen[id]", false),
        ("seen := input.session.state.seen; object.get(seen, id, false)", false),
        ("has(input.session.state.seen, id)", false),
    ] {
        let denied = call(deny_if(test), "lookup", json!({"id": 7}), &["--session", "s"]).exits(3);
        denied.says("DENIED by policy: seen");
        call(&project, "lookup", json!({"id": 404}), &["--session", "s"]).exits(1);
        if loads_one {
            project.run(&["audit", "export", "out", "--payloads"]).exits(0);
            let payloads = project.read("out/payloads.jsonl");
            assert!(
                payloads.contains(r#"{"7":true}"#) && !payloads.contains(r#""5":true"#),
                "{test}\n{payloads}"
            );
            std::fs::remove_dir_all(project.path("out")).unwrap();
        }
    }
    call(deny_if("has(data.ids, id)"), "lookup", json!({"id": 7}), &[])
        .exits(3)
        .says("DENIED by policy: seen");
    for test in ["id in object.keys(input.session.state.seen)", "input.session.state.seen[key]; key == id"] {
        deny_if(test).run(&["policy", "check"]).exits(2).says("a number").says("a string");
    }
}

#[test]
fn a_policy_sees_how_often_each_tool_has_run() {
    let project = shop();
    project.policy(
        "before_tool",
        "order",
        r#"deny contains "look first" if { input.tool.name == "refund"; not input.session.tools.lookup }
        deny contains "twice is enough" if object.get(input.session.tools, input.tool.name, 0) >= 2"#,
    );
    let refund = || call(&project, "refund", json!({"id": 7, "amount": 1}), &["--session", "s"]);
    refund().exits(3).says("look first");
    call(&project, "lookup", json!({"id": 7}), &["--session", "s"]).exits(0);
    refund().exits(0);
    refund().exits(0);
    refund().exits(3).says("twice is enough");
}

#[test]
fn a_policy_sees_what_the_user_said_in_this_run_and_earlier_ones() {
    let project = shop();
    refunds_once(&project, json!({"id": 7, "amount": 1}));
    project.policy(
        "before_tool",
        "named",
        r#"named if { some text in input.session.user_messages; contains(text, sprintf("order %d", [input.args.id])) }
        deny contains "the user did not name it" if not named"#,
    );
    let answer = |task, session| project.run(&["run", task, "--session", session]).exits(0).stdout;
    assert!(answer("refund order 8", "s").contains("did not name it"));
    assert!(answer("I meant order 7", "s").contains("amount"));
    assert!(answer("once more", "s").contains("amount"));
    assert!(answer("once more", "t").contains("did not name it"));
}

#[test]
fn arguments_masked_at_after_model_reach_neither_the_tool_nor_the_store() {
    let secret = "sk-abcdefghij0123456789";
    for (seam, path, is_kept) in
        [("after_model", "response.tool_calls.*.args", false), ("before_tool", "args", true)]
    {
        let project = shop();
        refunds_once(&project, json!({"id": 7, "amount": 1, "note": format!("key {secret}")}));
        project.policy(
            seam,
            "keys",
            &format!(r#"mask contains {{"path": "{path}", "pattern": `sk-\w{{20,}}`}}"#),
        );
        project.run(&["policy", "check", "--strict"]).exits(0);
        let ran = project.run(&["run", "refund it", "--json"]).exits(0);
        assert!(project.read("refunds.log").contains("key [masked]"));
        assert_eq!(
            (ran.stdout.contains(secret), stored_bytes(&project).contains(secret)),
            (is_kept, is_kept),
            "{seam}"
        );
    }
}

#[test]
fn the_printed_schema_describes_the_real_input_at_each_seam() {
    let seams = ["before_model", "after_model", "before_tool", "after_tool", "on_event"];
    let project = shop();
    refunds_once(&project, json!({"id": 7, "amount": 1, "note": "SELECT 1"}));
    // In shadow mode a denial stops nothing, so its reason can carry the input out.
    project.write(
        "seamgate.toml",
        format!(
            "{CONFIG}\n[policy]\nshadow = {}",
            json!(seams[..4].iter().map(|seam| format!("seamgate.{seam}.{seam}")).collect::<Vec<_>>())
        ),
    );
    for seam in seams {
        let output = if seam == "on_event" { "alert" } else { "deny" };
        project.policy(seam, seam, &format!("{output} contains json.marshal([\"{seam}\", input])"));
    }
    let events = project.run(&["run", "refund it", "--session", "s", "--json"]).exits(0).lines();
    let findings = events.iter().flat_map(|event| event["findings"].as_array().into_iter().flatten());
    let told = findings.map(|finding| &finding["reason"]).chain(events.iter().map(|event| &event["message"]));
    let inputs: Vec<(String, Value)> =
        told.filter_map(|text| serde_json::from_str(text.as_str()?).ok()).collect();

    for seam in seams {
        for tool in [&[][..], &["--tool", "refund"]] {
            let schema = project.run(&[&["policy", "schema", seam, "--json"], tool].concat()).exits(0).last();
            let validator = jsonschema::validator_for(&schema).unwrap();
            assert!(inputs.iter().any(|(at, _)| at == seam), "no input was seen at {seam}");
            for (at, input) in &inputs {
                assert_eq!(
                    validator.is_valid(input),
                    at == seam,
                    "{seam}: {:?}\n{input}",
                    validator.validate(input)
                );
            }
        }
    }
}
