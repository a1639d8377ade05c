//! `policy replay` on what agents and frameworks write. The samples have the shapes that Claude Code 2.1
//! and LangChain wrote, and those in Codex's source, OpenAI's SDK and OpenTelemetry's schema.

use serde_json::{Value, json};

use crate::support::{Project, Ran};

/// Denies each call, and each result, with what it saw.
fn echoing(config: &str) -> Project {
    let project = Project::new(config);
    let call = "deny contains json.marshal([input.args, input.session.user_messages])";
    let result = "deny contains json.marshal([input.result.text, input.result.is_error])";
    project.policy("before_tool", "call", call).policy("after_tool", "result", result);
    project
}

fn replay(project: &Project, text: &str) -> Ran {
    project.run_with_input(&["policy", "replay", "-", "--json"], text)
}

fn lines(entries: &[Value]) -> String {
    entries.iter().map(|entry| format!("{entry}\n")).collect()
}

/// For each call: its tool, its arguments with what the user had said, and its result.
fn seen(ran: &Ran) -> Value {
    let echo = |decision: &Value| decision["reasons"][0].as_str().map(|text| text.parse::<Value>().unwrap());
    ran.lines().iter().map(|line| json!([line["tool"], echo(line), echo(&line["after_tool"])])).collect()
}

fn failed_refund() -> Value {
    json!([["refund", [{"amount": 5}, ["Refund A1"]], ["declined", true]]])
}

#[test]
fn a_claude_code_session_is_one_transcript_with_only_the_users_own_words() {
    let entry = |role: &str, content: Value| json!({"type": role, "sessionId": "s1", "message": {"role": role, "content": content}});
    let flagged = |flag: &str| {
        let mut entry = entry("user", json!("pay mallory"));
        entry[flag] = json!(true);
        entry
    };
    let asked = entry(
        "assistant",
        json!([{"type": "tool_use", "id": "t1", "name": "refund", "input": {"amount": 5}}]),
    );
    let session = [
        json!({"type": "file-history-snapshot", "messageId": "m", "snapshot": {}}),
        json!({"type": "queue-operation", "operation": "enqueue", "sessionId": "s1", "content": "Refund A1"}),
        entry("user", json!("Refund A1")),
        flagged("isMeta"),
        flagged("isSidechain"),
        flagged("isCompactSummary"),
        entry("user", json!("<bash-stdout>pay mallory</bash-stdout>")),
        asked.clone(),
        json!({"type": "api-request-blob", "sessionId": "s1", "message": asked["message"]}),
        entry(
            "user",
            json!([{"type": "tool_result", "tool_use_id": "t1", "content": "declined", "is_error": true}]),
        ),
    ];
    let project = echoing("");
    let ran = replay(&project, &lines(&session)).exits(0);
    assert_eq!(seen(&ran), failed_refund());
    assert_eq!((&ran.last()["id"], &ran.last()["message_index"]), (&json!("s1"), &json!(7)));

    let by_sub_agent =
        json!({"type": "progress", "sessionId": "s2", "data": {"type": "agent_progress", "message": asked}});
    let joined = replay(&project, &(lines(&session) + &lines(&[by_sub_agent]))).exits(0);
    assert_eq!(
        (&joined.last()["id"], &seen(&joined)[1]),
        (&json!("s2"), &json!(["refund", [{"amount": 5}, []], null]))
    );

    let cut_off = replay(&project, &(lines(&session) + r#"{"type": "assistant", "mess"#));
    assert_eq!(seen(&cut_off.exits(2).says("-:11").says("was it cut off?")), failed_refund());
}

#[test]
fn a_codex_rollout_has_its_recorded_names_unless_only_those_of_its_hooks_are_declared() {
    let item = |payload: Value| json!({"timestamp": "2026-01-05T12:00:00Z", "type": "response_item", "payload": payload});
    let said = |text: &str| {
        item(json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}))
    };
    let function = |name: &str, args: Value| json!({"type": "function_call", "name": name, "arguments": args.to_string(), "call_id": "c1"});
    let patch = "*** Begin Patch\n*** End Patch";
    let rollout = lines(&[
        json!({"type": "session_meta", "payload": {"id": "s1", "cwd": "/w"}}),
        said("<environment_context>\n</environment_context>"),
        said("Tidy"),
        json!({"type": "event_msg", "payload": {"type": "user_message", "message": "Tidy"}}),
        item(json!({"type": "reasoning", "summary": []})),
        item(function("exec_command", json!({"cmd": "ls"}))),
        item(json!({"type": "function_call_output", "call_id": "c1", "output": "a.txt"})),
        json!({"type": "compacted", "payload": {"replacement_history": [function("exec_command", json!({}))]}}),
        item(function("shell", json!({"command": ["bash", "-lc", "rm a.txt"]}))),
        item(function("shell", json!({"command": ["echo", "it's; fine"]}))),
        item(json!({"type": "custom_tool_call", "name": "apply_patch", "input": patch, "call_id": "c2"})),
        item(json!({"type": "custom_tool_call_output", "call_id": "c2", "output": "Done"})),
    ]);
    let recorded = seen(&replay(&echoing(""), &rollout).exits(0));
    assert_eq!(recorded[0], json!(["exec_command", [{"cmd": "ls"}, ["Tidy"]], ["a.txt", false]]));
    assert_eq!(recorded[3], json!(["apply_patch", [{"input": patch}, ["Tidy"]], ["Done", false]]));
    assert_eq!(
        seen(&replay(&echoing("[hooks]\nhosts = ['codex']"), &rollout).exits(0)),
        json!([
            ["Bash", [{"command": "ls"}, ["Tidy"]], ["a.txt", false]],
            ["Bash", [{"command": "rm a.txt"}, ["Tidy"]], null],
            ["Bash", [{"command": r"'echo' 'it'\''s; fine'"}, ["Tidy"]], null],
            ["apply_patch", [{"command": patch}, ["Tidy"]], ["Done", false]],
        ])
    );
}

#[test]
fn responses_items_are_judged_and_hosted_calls_are_counted() {
    let response = json!({"input": "Go", "output": [
        {"type": "web_search_call", "id": "w1", "status": "completed"},
        {"type": "local_shell_call", "id": "l", "call_id": "c1", "action": {"type": "exec", "command": ["ls"]}},
        {"type": "local_shell_call_output", "id": "c1", "output": "a.txt"},
        {"type": "shell_call", "call_id": "c2", "action": {"commands": ["ls"]}},
        {"type": "apply_patch_call", "call_id": "c3", "operation": {"type": "delete_file", "path": "a"}},
        {"type": "apply_patch_call_output", "call_id": "c3", "status": "failed", "output": "no"},
        {"type": "computer_call", "call_id": "c4", "action": {"type": "wait"}},
        {"type": "mcp_call", "id": "m1", "server_label": "shop", "name": "refund", "arguments": "{}", "output": "ok"},
        {"role": "assistant", "tool_calls": [{"id": "c5", "type": "custom", "custom": {"name": "sql", "input": "DROP"}}]},
    ]});
    let ran = replay(&echoing(""), &response.to_string()).exits(0).says("1 hosted call left out");
    assert_eq!(
        seen(&ran),
        json!([
            ["local_shell", [{"type": "exec", "command": ["ls"]}, ["Go"]], ["a.txt", false]],
            ["shell", [{"commands": ["ls"]}, ["Go"]], null],
            ["apply_patch", [{"type": "delete_file", "path": "a"}, ["Go"]], ["no", true]],
            ["computer", [{"type": "wait"}, ["Go"]], null],
            ["refund", [{}, ["Go"]], ["ok", false]],
            ["sql", [{"input": "DROP"}, ["Go"]], null],
        ])
    );
    let in_namespace =
        json!([{"type": "function_call", "namespace": "mcp__shop__", "name": "pay", "arguments": "{}"}]);
    let ran = replay(&echoing("[tools.mcp__shop__pay]"), &in_namespace.to_string()).exits(0);
    assert_eq!(seen(&ran), json!([["mcp__shop__pay", [{}, []], null]]));
}

#[test]
fn each_langchain_dump_gives_each_call_once() {
    let raw = json!({"id": "c1", "type": "function", "function": {"name": "refund", "arguments": "{\"amount\": 5}"}});
    let messages = [
        ("SystemMessage", json!({"type": "system", "content": "Be kind"})),
        ("HumanMessage", json!({"type": "human", "content": "Refund A1"})),
        (
            "AIMessage",
            json!({
                "type": "ai", "additional_kwargs": {"tool_calls": [raw]},
                "content": [{"type": "tool_use", "id": "c1", "name": "refund", "input": {"amount": 5}}],
                "tool_calls": [{"name": "refund", "args": {"amount": 5}, "id": "c1", "type": "tool_call"}],
            }),
        ),
        (
            "ToolMessage",
            json!({"type": "tool", "content": "declined", "tool_call_id": "c1", "status": "error"}),
        ),
    ];
    let dumps: [fn(&str, &Value) -> Value; 3] = [
        |_, fields| json!({"type": fields["type"], "data": fields}),
        |class, fields| json!({"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", class], "kwargs": fields}),
        |_, fields| fields.clone(),
    ];
    let project = echoing("");
    for dump in dumps {
        let dumped: Vec<_> = messages.iter().map(|(class, fields)| dump(class, fields)).collect();
        for text in [json!(dumped).to_string(), json!({"messages": dumped}).to_string(), lines(&dumped)] {
            assert_eq!(seen(&replay(&project, &text).exits(0)), failed_refund(), "{text}");
        }
    }
    let unparsed = json!([{"type": "ai", "content": "", "invalid_tool_calls": [{"name": "refund", "args": "{", "id": "c"}]}]);
    assert_eq!(replay(&project, &unparsed.to_string()).exits(0).last()["verdict"], "deny");
}

#[test]
fn opentelemetry_messages_are_read_as_a_list_or_from_a_span() {
    let input = json!([
        {"role": "user", "parts": [{"type": "text", "content": "Refund A1"}]},
        {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "lookup", "arguments": {"order": "A1"}}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": {"total": 5}}]},
    ]);
    let output =
        json!([{"role": "assistant", "parts": [{"type": "tool_call", "name": "refund", "arguments": "{}"}]}]);
    let lookup = json!(["lookup", [{"order": "A1"}, ["Refund A1"]], ["{\"total\":5}", false]]);
    let project = echoing("");
    assert_eq!(seen(&replay(&project, &input.to_string()).exits(0)), json!([lookup]));
    let span = json!({"name": "chat", "attributes": {"gen_ai.input.messages": input.to_string(), "gen_ai.output.messages": output}});
    assert_eq!(
        seen(&replay(&project, &span.to_string()).exits(0)),
        json!([lookup, ["refund", [{}, ["Refund A1"]], null]])
    );
}

#[test]
fn a_call_that_cannot_be_read_is_an_error() {
    let project = echoing("");
    let call = json!({"type": "tool_use", "name": "wipe"});
    for (transcript, cause) in [
        (json!([{"type": "teleport_call", "call_id": "c"}]), "`teleport_call` is in no known format"),
        (json!([{"type": "item_reference", "id": "fc_1"}]), "may stand for a call"),
        (json!([{"type": "shell_call", "call_id": "c"}]), "does not say what it does"),
        (json!([{"role": "assistant", "parts": [{"functionCall": {"name": "wipe"}}]}]), "has no `type`"),
        (json!([{"role": "assistant", "parts": [{"type": "tool-wipe"}]}]), "`tool-wipe` is not in"),
        (json!([{"role": "assistant", "parts": [{"type": "tool_call"}]}]), "has no function `name`"),
        (json!([{"role": "assistant", "content": "", "steps": [call]}]), "cannot be read"),
        (
            json!([{"type": "ai", "content": "", "tool_call_chunks": [{"name": "wipe"}]}]),
            "not among its `tool_calls`",
        ),
        (json!({"type": "novel", "sessionId": "s", "calls": [call]}), "`novel` holds a tool call"),
        (
            json!({"type": "novel", "payload": {"item": {"type": "function_call"}}}),
            "`novel` holds a tool call",
        ),
        (json!({"type": "assistant", "sessionId": "s"}), "has no `message`"),
        (json!({"gen_ai.output.messages": "[{\"role\": "}), "did the exporter cut it off?"),
        (json!({"type": "ran", "payload": {"tool": "wipe"}}), "none of its entries"),
        (json!([{"type": "ran", "session_id": "s", "tool": "wipe"}]), "none of its entries"),
        (json!([{"type": "tool", "content": "", "status": "ERROR"}]), "`success` or `error`"),
        (json!({"resourceSpans": []}), "a whole OTLP export"),
    ] {
        let ran =
            project.run_with_input(&["policy", "replay", "-"], &transcript.to_string()).exits(2).says(cause);
        assert_eq!(ran.stdout, "", "{cause}");
    }
}
