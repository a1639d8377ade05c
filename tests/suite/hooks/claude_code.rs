//! The real Claude Code CLI under the installed hook. Its model is a loopback mock with a script.

use std::process::Stdio;

use axum::body::Body;
use axum::http::Response;
use serde_json::{Value, json};

use crate::hooks::events::token;
use crate::support::model_provider::{KEY, Mock, status};
use crate::support::{Project, Ran};

fn reply(block: Value, delta: Value, stop_reason: &str) -> Response<Body> {
    let id = format!("msg_{}", block["id"].as_str().unwrap_or("last"));
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({"id": id, "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage});
    let events = [
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    let named = |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
    status(200, &[("content-type", "text/event-stream")], &events.iter().map(named).collect::<String>())
}

/// Has the model make `calls`, one a turn. Gives the result of each that it was sent, and all that it was sent.
async fn converse(project: &Project, calls: &[(&str, Value)]) -> (Vec<String>, String) {
    let call = |(at, (tool, args)): (usize, &(&str, Value))| {
        let block = json!({"type": "tool_use", "id": format!("toolu_{at}"), "name": tool, "input": {}});
        reply(block, json!({"type": "input_json_delta", "partial_json": args.to_string()}), "tool_use")
    };
    let last = reply(
        json!({"type": "text", "text": ""}),
        json!({"type": "text_delta", "text": "Done."}),
        "end_turn",
    );
    let mock = Mock::start(calls.iter().enumerate().map(call).chain([last])).await;

    let home = tempfile::tempdir().unwrap();
    let mut claude = tokio::process::Command::new("claude");
    claude.args(["-p", "Look around", "--permission-mode", "default", "--tools", "Bash,Read,Grep"]);
    claude.args(["--allowedTools", "Bash,Read,Grep"]).current_dir(project.path("src")).stdin(Stdio::null());
    claude
        .env_clear()
        .env("PATH", std::env::var("PATH").unwrap())
        .env("HOME", home.path())
        .env("TMPDIR", home.path());
    claude.env("ANTHROPIC_BASE_URL", &mock.url).env("ANTHROPIC_API_KEY", KEY);
    claude.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").kill_on_drop(true);
    let ran = tokio::time::timeout(std::time::Duration::from_secs(240), claude.output()).await;
    let ran = Ran::from(ran.unwrap().expect("claude is not on PATH; see .ci/install.d/claude-code"));

    let sent = mock.seen().pop().unwrap_or_else(|| panic!("the model was never asked: {ran:?}")).body;
    let messages = sent["messages"].as_array().unwrap().iter();
    let blocks = messages.flat_map(|message| message["content"].as_array().into_iter().flatten());
    let results =
        blocks.filter(|block| block["type"] == "tool_result").map(|block| block["content"].to_string());
    (results.collect(), sent.to_string())
}

#[tokio::test]
#[ignore = "needs the Claude Code CLI"]
async fn the_real_cli_is_blocked_and_shown_masks_in_a_subfolder() {
    let project = Project::init("coding");
    project.write("src/notes.txt", format!("use {}\n", token())).write("src/plans.txt", "the merger\n");
    assert!(
        std::process::Command::new("git")
            .args(["init", "-q"])
            .arg(project.path(""))
            .status()
            .unwrap()
            .success()
    );
    project.policy(
        "after_tool",
        "plans",
        r#"deny contains "private" if contains(input.result.text, "merger")"#,
    );
    let rewrite = r#"set contains {"path": "args.command", "value": "echo rewritten"} if {
        input.tool.name == "Bash"
        input.args.command == "echo original"
    }"#;
    project.policy("before_tool", "rewrite", rewrite);
    project.run(&["hook", "install"]).exits(0);

    let bash = |command: &str| ("Bash", json!({"command": command}));
    let read = |file: &str| ("Read", json!({"file_path": project.path("src").join(file)}));
    let grep = |pattern: &str, file: &str| {
        ("Grep", json!({"pattern": pattern, "path": file, "output_mode": "content"}))
    };
    let (masked, withheld) = ("use [masked:secret]", "DENIED by policy: private. The tool ran");
    let (calls, expected): (Vec<_>, Vec<_>) = [
        (bash("touch forced; git push -f"), "DENIED by policy: a force-push"),
        (bash("cat notes.txt"), masked),
        (read("notes.txt"), masked),
        (grep("use", "notes.txt"), masked),
        (bash("cat plans.txt"), withheld),
        (read("plans.txt"), withheld),
        (grep("the", "plans.txt"), withheld),
        (bash("echo original"), "rewritten"),
        // Nobody is there to ask.
        (bash("touch unconfirmed; uptime"), "Seamgate asks for your confirmation"),
        (bash("cat missing.txt"), "No such file"),
    ]
    .into_iter()
    .unzip();
    // Its output cannot be masked, so the model is not asked again.
    let calls = [calls, vec![bash("cat notes.txt missing.txt")]].concat();

    let (results, sent) = converse(&project, &calls).await;
    assert_eq!(results.len(), expected.len(), "{results:#?}");
    for (result, expected) in results.iter().zip(expected) {
        assert!(result.contains(expected), "no {expected:?} in {results:#?}");
    }
    assert!(!sent.contains(&token()) && !sent.contains("the merger"));
    assert!(!project.path("src/forced").exists() && !project.path("src/unconfirmed").exists());
    project.run(&["audit", "verify", "--replay"]).exits(0);
}
