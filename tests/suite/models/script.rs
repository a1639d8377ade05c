//! The echo and script models.

use seamgate::{Echo, ErrorKind, Message, Reply, Script, ToolCall, Usage};

use crate::support::model_provider::{ask, request};

/// Plays `script` after an earlier task, loading it afresh at every step as a resumed run would.
async fn play(script: &str, task: &str, result: &str) -> Result<Vec<Reply>, String> {
    let mut history =
        vec![Message::user("earlier"), Message::Assistant(Reply::new("done")), Message::user(task)];
    let mut replies = Vec::new();
    loop {
        let script = Script::from_json(script).unwrap();
        let reply = ask(&script, &request(&history)).await.map_err(|error| error.to_string())?;
        history.push(Message::Assistant(reply.clone()));
        history.extend(reply.calls.iter().map(|call| Message::tool(call, result, false)));
        replies.push(reply.clone());
        if reply.calls.is_empty() {
            return Ok(replies);
        }
    }
}

#[tokio::test]
async fn echo_repeats_the_last_user_message() {
    let history = [Message::user("one"), Message::Assistant(Reply::new("one")), Message::user("two words")];
    let reply = ask(&Echo::new(), &request(&history)).await.unwrap();
    assert_eq!((&*reply.text, reply.usage), ("two words", Usage::new(4, 3)));
}

#[tokio::test]
async fn branches_are_taken_and_rejoin() {
    let script = r#"[
        {"if_task": "refund", "then": [
            {"say": "a", "calls": [{"tool": "f"}]},
            {"if_result": "DENIED", "then": [{"say": "b", "calls": [{"tool": "g"}]}], "else": [{"say": "c"}]}
        ]},
        {"say": "{{task}}/{{result}}"}
    ]"#;
    for (task, result, expected) in [
        ("refund {{result}}", "DENIED {{task}}", &["a", "b", "refund {{result}}/DENIED {{task}}"][..]),
        ("refund", "ok", &["a", "c"]),
        ("hello", "ok", &["hello/"]),
    ] {
        let replies = play(script, task, result).await.unwrap();
        assert_eq!(replies.iter().map(|reply| &reply.text).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn arguments_are_sent_as_written() {
    let calls = r#"[{"tool": "f", "args": {"x":1,"x":2}}, {"tool": "g", "args": "{oops"}]"#;
    let replies = play(&format!("\u{feff}[{{\"calls\": {calls}}}, {{}}]"), "go", "ok").await.unwrap();
    assert_eq!(
        replies[0].calls,
        [ToolCall::new("call_0", "f", r#"{"x":1,"x":2}"#), ToolCall::new("call_1", "g", "{oops")]
    );
}

#[tokio::test]
async fn running_off_the_end_is_an_error() {
    let error = play(r#"[{"calls": [{"tool": "f"}]}]"#, "go", "ok").await.unwrap_err();
    assert!(error.contains("ran out after 1 turn"), "{error}");
}

#[test]
fn bad_scripts_are_refused_clearly() {
    for (script, expected) in [
        (r#"[{"sya": "x"}]"#, "unknown field `sya`"),
        (r#"[{"calls": [{"tool": "f", "arguments": {}}]}]"#, "unknown field `arguments`"),
        (r#"[{"then": []}]"#, "need `if_task` or `if_result`"),
        (r#"[{"if_task": "a", "if_result": "b"}]"#, "not both"),
        (r#"[{"if_task": "a", "say": "b"}]"#, "inside `then`"),
        ("{}", "array of turns"),
        (&r#"[{"if_task": "", "then": "#.repeat(10_000), "recursion limit"),
    ] {
        let error = Script::from_json(script).unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(expected), "{error}");
    }
}
