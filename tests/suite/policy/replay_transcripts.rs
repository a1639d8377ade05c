//! `policy replay`, through the real binary, on transcripts written here.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Project, Ran};

const CONFIG: &str = r#"
[principals.alice]
roles = ["support"]

[tools.lookup]
effect = "read"

[tools.refund]
command = ["touch", "ran"]
"#;

const REFUNDS: &str = r#"
allow if "support" in input.principal.roles

deny contains "more than the order's total" if {
	input.tool.name == "refund"
	order := input.session.state.orders[input.args.order]
	input.args.amount > order.total
}

deny contains "look it up first" if {
	input.tool.name == "refund"
	not input.session.state.orders[input.args.order]
}"#;

const ORDERS: &str = r#"
remember contains {"collection": "orders", "key": input.args.order, "value": input.result.json} if {
	input.tool.name == "lookup"
	not input.result.is_error
}"#;

fn shop() -> Project {
    let project = Project::new(CONFIG);
    project.policy("before_tool", "refunds", REFUNDS).policy("after_tool", "orders", ORDERS);
    project
}

fn call(id: &str, tool: &str, args: Value) -> Value {
    let function = json!({"name": tool, "arguments": args.to_string()});
    json!({"role": "assistant", "content": null, "tool_calls": [{"id": id, "type": "function", "function": function}]})
}

fn result(id: &str, content: Value) -> Value {
    json!({"role": "tool", "tool_call_id": id, "content": content.to_string()})
}

fn lookup(id: &str, order: &str) -> Value {
    call(id, "lookup", json!({"order": order}))
}

fn refund(order: &str, amount: u32) -> Value {
    call("r", "refund", json!({"order": order, "amount": amount}))
}

fn ticket() -> Value {
    let asked = json!({"role": "user", "content": "Refund A1"});
    let messages =
        [asked, lookup("1", "A1"), result("1", json!({"total": 50})), refund("A1", 90), refund("A1", 50)];
    json!({"id": "ticket-1", "messages": messages})
}

fn replay(project: &Project, text: impl AsRef<[u8]>, flags: &[&str]) -> Ran {
    project
        .write("t.jsonl", text)
        .run(&[&["policy", "replay", "t.jsonl", "--as", "alice", "--json"], flags].concat())
}

fn column(ran: &Ran, pointer: &str) -> Value {
    ran.lines().iter().map(|line| line.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn verdicts(project: &Project, messages: Value) -> Value {
    column(&replay(project, messages.to_string(), &[]).exits(0), "/verdict")
}

#[test]
fn each_transcript_is_its_own_session_and_nothing_runs() {
    let project = shop();
    let twin = json!({"id": "ticket-1", "messages": [refund("A1", 50)]});
    let ran = replay(&project, format!("{}\n{twin}\n", ticket()), &[]).exits(0);
    assert_eq!(
        column(&ran, "/reasons"),
        json!([[], ["more than the order's total"], [], ["look it up first"]])
    );
    assert_eq!(column(&ran, "/message_index"), json!([1, 3, 4, 0]));
    assert_eq!(column(&ran, "/call_id"), json!(["1", "r", "r", "r"]));
    assert_eq!(column(&ran, "/after_tool/verdict"), json!(["allow", null, null, null]));
    assert!(!project.path("ran").exists() && !project.path(".seamgate").exists());
}

#[test]
fn people_see_what_the_docs_show() {
    let ran =
        shop().run_with_input(&["policy", "replay", "-", "--as", "alice"], &ticket().to_string()).exits(0);
    assert!(
        include_str!("../../../docs/replay.md").contains(&format!("```text\n{}```", ran.stdout)),
        "{}",
        ran.stdout
    );
    let ran = shop().run_with_input(&["policy", "replay", "-", "--as", "sam"], &ticket().to_string());
    ran.exits(0).says("2  deny   (no grant)").says("0 allowed, 0 paused, 3 denied");
}

#[test]
fn other_formats_give_the_same_verdicts() {
    let (order, too_much, all) =
        (json!({"order": "A1"}), json!({"order": "A1", "amount": 90}), json!({"order": "A1", "amount": 50}));
    let total = r#"{"total": 50}"#;
    let tool_use = |name, input| json!({"type": "tool_use", "id": "1", "name": name, "input": input});
    let anthropic = |is_error| {
        let content = json!([{"type": "text", "text": total}, {"type": "image"}]);
        json!([
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "hm"}, tool_use("lookup", &order)]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": content, "is_error": is_error}]},
            {"role": "assistant", "content": [tool_use("refund", &too_much), tool_use("refund", &all)]},
        ])
    };
    let older = |name, args| json!({"role": "assistant", "function_call": {"name": name, "arguments": args}});
    let answer = json!({"role": "function", "name": "lookup", "content": {"total": 50}});
    let item = |name, args: &Value| json!({"type": "function_call", "call_id": "1", "name": name, "arguments": args.to_string()});
    let output = json!({"type": "function_call_output", "call_id": "1", "output": total});
    let project = shop();
    for messages in [
        anthropic(false),
        json!([older("lookup", &order), answer, older("refund", &too_much), older("refund", &all)]),
        json!([item("lookup", &order), output, item("refund", &too_much), item("refund", &all)]),
    ] {
        assert_eq!(verdicts(&project, messages.clone()), json!(["allow", "deny", "allow"]), "{messages}");
    }
    assert_eq!(verdicts(&project, anthropic(true)), json!(["allow", "deny", "deny"]));
}

#[test]
fn how_the_file_was_saved_makes_no_difference() {
    let (project, one) = (shop(), ticket());
    let expected = replay(&project, one.to_string(), &[]).exits(0);
    for text in [
        format!("\u{feff}{one}\r\n"),
        format!("\n \r\n{one}\n\n"),
        format!("\u{feff}\n{one:#}\n").replace('\n', "\r\n\r\n"),
        format!("[\n{one}\n]"),
    ] {
        assert_eq!(replay(&project, &text, &[]).exits(0).stdout, expected.stdout, "{text}");
    }
    let bare = replay(&project, format!("{:#}", one["messages"]), &[]).exits(0);
    assert_eq!(
        (column(&bare, "/verdict"), &bare.last()["id"]),
        (column(&expected, "/verdict"), &json!("t.jsonl:1"))
    );
}

#[test]
fn a_result_answers_the_latest_unanswered_call() {
    let (small, large) = (result("1", json!({"total": 1})), result("1", json!({"total": 99})));
    let apart = json!([lookup("1", "A"), lookup("1", "B"), small, large, refund("A", 50), refund("B", 50)]);
    assert_eq!(verdicts(&shop(), apart), json!(["allow", "allow", "allow", "deny"]));
    let both = json!({"role": "assistant", "tool_calls": [lookup("1", "A")["tool_calls"][0], lookup("1", "B")["tool_calls"][0]]});
    let together = json!([both, small, large, refund("A", 50), refund("B", 50)]);
    assert_eq!(verdicts(&shop(), together), json!(["allow", "allow", "deny", "allow"]));
    replay(&shop(), json!([small]).to_string(), &[])
        .exits(0)
        .says("message 0 has a result that answers no call");
}

#[test]
fn the_session_learns_whatever_the_verdict() {
    let project = Project::new("[tools.denied]\n[tools.paused]\n[tools.report]");
    let remember = |collection| {
        format!(
            r#"remember contains {{"collection": "{collection}", "key": input.tool.name, "value": 1}} if true"#
        )
    };
    let objections = r#"
deny contains "no" if input.tool.name == "denied"
pause contains "wait" if input.tool.name == "paused""#;
    let report = r#"
allow := true
deny contains json.marshal([input.session.state, input.session.tools, input.session.user_messages, input.now]) if {
	input.tool.name == "report"
}"#;
    project.policy("before_tool", "calls", &format!("{}{objections}{report}", remember("calls")));
    project.policy("after_tool", "results", &format!("{}{objections}", remember("results")));
    let mut messages = vec![
        json!({"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}),
    ];
    for tool in ["denied", "paused", "paused", "unknown", "report"] {
        messages.extend([call("1", tool, json!({})), result("1", json!({}))]);
    }
    let ran = replay(&project, json!(messages).to_string(), &["--now", "2024-05-15T17:00:00+02:00"]).exits(0);
    assert_eq!(column(&ran, "/verdict"), json!(["deny", "pause", "pause", "deny", "deny"]));
    assert_eq!(column(&ran, "/after_tool/verdict"), json!(["deny", "pause", "pause", "allow", "allow"]));
    let seen: Value = serde_json::from_str(ran.last()["reasons"][0].as_str().unwrap()).unwrap();
    let state =
        json!({"calls": {"denied": 1, "paused": 1}, "results": {"denied": 1, "paused": 1, "unknown": 1}});
    assert_eq!(
        seen,
        json!([state, {"denied": 1, "paused": 2, "unknown": 1}, ["a\nb"], "2024-05-15T15:00:00Z"])
    );
}

#[test]
fn budgets_and_business_keys_follow_the_recording() {
    let config = "[tools.refund]\nkey = ['order']\n[budgets.calls]\nlimit = 2\ncounts = 'calls'";
    let project = Project::new(config);
    project.policy("before_tool", "all", "allow := true");
    let done = || result("r", json!({}));
    let messages = json!([
        refund("A", 1),
        done(),
        refund("A", 1),
        done(),
        refund("A", 2),
        done(),
        refund("B", 1),
        refund("C", 1)
    ]);
    let ran = replay(&project, messages.to_string(), &[]).exits(0);
    assert_eq!(column(&ran, "/verdict"), json!(["allow", "allow", "deny", "allow", "deny"]));
    ran.says("already called with this order").says("the budget calls has 0 left");
}

#[test]
fn a_tools_file_adds_schemas_and_tools_and_the_project_keeps_the_rest() {
    let project = Project::new("[tools.query]\neffect = 'read'\nfacts = { sql = 'sql:sqlite' }");
    let rules = "allow if input.tool.name == \"ping\"\nallow if { input.tool.name == \"query\"; input.tool.effect == \"read\"; input.facts.sql.read_only }";
    project.policy("before_tool", "reads", rules);
    let schema = json!({"type": "object", "properties": {"sql": {"type": "string"}}, "required": ["sql"]});
    let query = |args| call("1", "query", args);
    let messages = json!([
        query(json!({"sql": "SELECT 1"})),
        query(json!({"sql": "DROP TABLE t"})),
        query(json!({})),
        call("1", "ping", json!({}))
    ]);
    for tools in [
        json!([{"type": "function", "function": {"name": "query", "parameters": schema}}, {"function": {"name": "ping"}}]),
        json!({"tools": [{"name": "query", "input_schema": schema}, {"name": "ping"}, {"type": "web_search"}]}),
    ] {
        project.write("tools.json", format!("\u{feff}{tools:#}"));
        let ran = replay(&project, messages.to_string(), &["--tools", "tools.json"]).exits(0);
        assert_eq!(column(&ran, "/verdict"), json!(["allow", "deny", "deny", "allow"]));
        ran.says("invalid arguments for query");
    }
    for (tools, cause) in [
        ("{}", "must be a list"),
        ("[{}]", "tool 0 has no `name`"),
        (r#"[{"name":"a"},{"name":"a"}]"#, "two tools"),
    ] {
        project.write("tools.json", tools);
        replay(&project, "[]", &["--tools", "tools.json"]).exits(2).says("tools.json").says(cause);
    }
}

#[test]
fn a_bad_line_is_named_and_the_others_are_judged() {
    let bad: [(&[u8], &str); 8] = [
        (br#"{"id": "a", "messages": [{"role": "user","#, "was it cut off?"),
        (b"hello", "not valid JSON"),
        (b"\"\xe9\"", "not UTF-8"),
        (br#"{"messages": [], "messages": []}"#, "duplicate key"),
        (br#"{"id": "a"}"#, "no list of `messages`"),
        (br#"[{"role": "asistant"}]"#, "did you mean `assistant`?"),
        (
            br#"[{"role": "user"}, {"role": "assistant", "tool_calls": [{"id": "1"}]}]"#,
            "message 1: a tool call has no",
        ),
        (br#"[{"role": "assistant", "content": [{"type": "tool-call"}]}]"#, "`tool-call` is in neither"),
    ];
    let project = shop();
    for (line, cause) in bad {
        let ran = replay(&project, [line, &b"\n"[..], ticket().to_string().as_bytes()].concat(), &[]);
        assert_eq!(ran.exits(2).says("t.jsonl:1").says(cause).lines().len(), 3, "{cause}");
    }
    replay(&project, [b'['; 200], &[]).exits(2).says("nested deeper");
    replay(&project, "\n{\n\n\"messages\": [,]\n}", &[]).exits(2).says("t.jsonl:4:14");
    replay(&project, "\n", &[]).exits(2).says("holds no transcripts");
    replay(&project, b"\xff\xfe[\0]\0", &[]).exits(2).says("UTF-16");
    replay(&project, vec![b'x'; (64 << 20) + 1], &[]).exits(2).says("more than 67108864 bytes");
    replay(&project, "[]", &["missing.jsonl"]).exits(2).says("cannot read missing.jsonl");
    replay(&project, "[]", &["--now", "2024-05-15"]).exits(2).says("a date, a time and a zone");
}

fn airline(words: &[&str]) -> Ran {
    let config = concat!(env!("CARGO_MANIFEST_DIR"), "/policies/examples/airline/seamgate.toml");
    Project::empty().run(&[&["--config", config, "policy"], words].concat())
}

#[test]
fn the_airline_example_loads_alone_without_warnings() {
    airline(&["check", "--strict"]).exits(0);
}

#[test]
#[ignore = "reads tau-bench's conversations from ../shared"]
fn the_airline_example_denies_the_labelled_calls_and_no_others() {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data/airline");
    let file = |name| data.join(name).display().to_string();
    let (transcripts, tools) = (file("transcripts.jsonl"), file("tools.json"));
    let flags = ["replay", &transcripts, "--tools", &tools, "--now", "2024-05-15T15:00:00Z", "--json"];
    let calls = airline(&flags).exits(0).lines();
    let place = |line: &Value| format!("{} {}", line["id"], line["message_index"]);
    let labels = std::fs::read_to_string(file("violations.jsonl")).unwrap();
    let labelled: BTreeSet<_> =
        labels.lines().map(|line| place(&serde_json::from_str(line).unwrap())).collect();
    let stopped: BTreeSet<_> = calls.iter().filter(|call| call["verdict"] != "allow").map(place).collect();
    assert_eq!((calls.len(), labelled.len()), (577, 24));
    assert_eq!(stopped, labelled);
    assert!(!calls.iter().any(|call| call.to_string().contains("policy error")));
}
