//! Redaction through the gate: scripted models, loopback mocks of the providers, and the real store.

use seamgate::{
    CallRequest, CallStatus, Effect, Event, Harness, HarnessBuilder, Redaction, Sensitive, Task, Tool,
};
use serde_json::{Value, json};

use crate::support::Project;
use crate::support::model_provider::{Mock, broken, sse};
use crate::support::scripted::{Spy, alice, on_disk, permissive, rego, watch};

const HIDDEN: &str = "[masked:secret]";

fn key(seed: &str) -> String {
    format!("ghp_{}", &blake3::hash(seed.as_bytes()).to_hex()[..36])
}

fn redacting() -> HarnessBuilder {
    permissive().redact(Redaction::new([Sensitive::Secrets]))
}

fn returning(name: &str, text: String) -> Tool {
    Tool::new(name, "", move |_: Value, _| std::future::ready(Ok(text.clone()))).effect(Effect::Read)
}

/// The pieces of text of one run, and all of its events as JSON.
async fn streamed(harness: &Harness, task: &str) -> (Vec<String>, String) {
    let (events, _) = watch(harness.run(Task::new(alice(), task)).unwrap()).await;
    let text =
        |event: &Event| if let Event::TextDelta { text, .. } = event { Some(text.clone()) } else { None };
    (events.iter().filter_map(text).collect(), json!(events).to_string())
}

fn openai_delta(text: &str) -> Value {
    json!({"choices": [{"delta": {"content": text}}]})
}

#[tokio::test]
async fn a_key_split_at_every_offset_is_masked_and_other_text_still_streams() {
    let key = key("split");
    let halves =
        |offset| [format!("Your key: {}", &key[..offset]), format!("{} is the one to use", &key[offset..])];
    let openai = |offset| {
        let [first, second] = halves(offset).map(|text| openai_delta(&text));
        sse(&[first, second, json!({"choices": [{"delta": {}, "finish_reason": "stop"}]})])
    };
    let anthropic = |offset| {
        let delta = |text| json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}});
        let [first, second] = halves(offset).map(delta);
        let start =
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}});
        sse(&[start, first, second, json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}})])
    };
    let mocks =
        (Mock::start((0..=key.len()).map(openai)).await, Mock::start((0..=key.len()).map(anthropic)).await);
    for builder in [redacting().model(mocks.0.openai()), redacting().model(mocks.1.anthropic())] {
        let harness = builder.build().unwrap();
        for offset in 0..=key.len() {
            let (pieces, events) = streamed(&harness, "go").await;
            assert_eq!(pieces, ["Your ", &format!("key: {HIDDEN} is the one to "), "use"], "{offset}");
            assert!(!events.contains(&key[4..]));
        }
    }
}

#[tokio::test]
async fn what_was_masked_is_in_no_request_event_or_file() {
    let [system, task, result, thought, said] = ["system", "task", "result", "thought", "said"].map(key);
    let turns = json!([{"calls": [{"tool": "read", "args": {}}]}, {"think": thought, "say": format!("{said} {{{{result}}}}")}]);
    for redacts in [true, false] {
        let (folder, spy) = (tempfile::tempdir().unwrap(), Spy::default());
        let builder = if redacts { redacting() } else { permissive() };
        let builder = builder.store(folder.path().join("store.db")).system_prompt(&system);
        let tool = returning("read", json!({"found": result}).to_string());
        let harness = builder.tool(tool).model(spy.model(turns.clone())).build().unwrap();
        let (_, events) = streamed(&harness, &task).await;
        assert!(folder.path().join("store.db-wal").exists());
        let seen = format!("{events}{}", json!(spy.seen()));
        for key in [&system, &task, &result, &thought, &said] {
            assert_eq!((on_disk(folder.path(), key), seen.contains(key)), (!redacts, !redacts), "{key}");
        }
    }
}

#[tokio::test]
async fn a_policy_can_neither_cut_a_key_in_two_nor_copy_it_out() {
    let key = key("edited");
    for rule in [
        r#"cap contains {"path": "result.text", "max": 20}"#,
        r#"set contains {"path": "result.text", "value": concat(" ", ["got", input.result.text])}"#,
    ] {
        let harness = rego(redacting(), "after_tool", "edit", rule)
            .tool(returning("read", key.clone()))
            .build()
            .unwrap();
        assert!(harness.call(CallRequest::new(alice(), "read", "{}")).await.message.ends_with(HIDDEN));
    }
}

#[tokio::test]
async fn a_stream_that_breaks_inside_a_key_shows_none_of_it() {
    let key = key("broken");
    let mock = Mock::start([broken(openai_delta(&format!("It is {}", &key[..30])))]).await;
    let (pieces, _) = streamed(&redacting().model(mock.openai()).build().unwrap(), "go").await;
    assert_eq!(pieces, ["It is ", HIDDEN]);
}

#[tokio::test]
async fn a_copy_is_refused_and_a_remark_is_not() {
    let writer = |name| returning(name, "ok".into()).effect(Effect::Write);
    let builder = permissive().redact(Redaction::new([Sensitive::Secrets]).may_quote("comment"));
    let builder = builder.tool(returning("read", format!("the deploy job uses {} for now", key("notes"))));
    let harness = builder.tool(writer("save")).tool(writer("comment")).build().unwrap();
    harness.call(CallRequest::new(alice(), "read", "{}").session("read")).await;
    for (tool, session, text, runs) in [
        ("save", Some("read"), "the build job uses § for now", false),
        ("save", Some("read"), "I found a leaked key: § in the notes", true),
        ("save", Some("fresh"), "the log uses § in place of keys", true),
        ("save", Some("fresh"), "KEY=§", false),
        ("save", Some("fresh"), "let the key = \"§\";", false),
        ("save", Some("fresh"), "§", false),
        ("save", None, "the build job uses § for now", false),
        ("save", None, "Keys are masked: KEY=[masked] or [REDACTED]", true),
        ("comment", Some("read"), "KEY=§", true),
        ("read", Some("read"), "KEY=§", true),
    ] {
        let request =
            CallRequest::new(alice(), tool, json!({"edits": [{"text": text.replace('§', HIDDEN)}]}));
        let result = harness.call(session.into_iter().fold(request, CallRequest::session)).await;
        assert_eq!(result.status, if runs { CallStatus::Done } else { CallStatus::Denied }, "{text}");
    }
}

const FILES: &str = r#"
[tools.read]
effect = "read"
command = ["cat", ".env"]

[tools.write]
command = ["tee", ".env"]

[redact]
"#;

#[test]
fn writing_a_masked_file_back_is_refused_and_replays() {
    let (project, file) = (Project::new(FILES), format!("PORT=1\nGITHUB_TOKEN={}\n", key("file")));
    project.policy("before_tool", "grant", "allow := true").write(".env", &file);
    let read = project.run(&["call", "read", "--args", "{}", "--json"]).exits(0).last();
    let edited = json!({"text": read["message"].as_str().unwrap().replace("PORT=1", "PORT=2")}).to_string();
    project.run(&["call", "write", "--args", &edited]).exits(3).says("change only the parts around it");
    assert_eq!(project.read(".env"), file);

    project.write("seamgate.toml", format!("{FILES}kinds = [\"secrets\", \"personal\"]"));
    project.run(&["call", "read", "--args", "{}"]).exits(0);
    project.run(&["audit", "verify", "--replay"]).exits(0);
    project.run(&["audit", "export", "out", "--payloads"]).exits(0);
    assert_eq!(project.path("out/bundles").read_dir().unwrap().count(), 2);
}

#[test]
fn mistakes_in_the_settings_are_named() {
    for (setting, said) in [
        (r#"kinds = ["secret"]"#, "secrets"),
        (r#"patterns = { id = "(" }"#, "`redact.patterns.id`: invalid regular expression"),
        (r#"patterns = { "My id" = "a" }"#, "lower-case letters"),
        (r#"may_quote = ["wirte"]"#, "which is not a tool"),
    ] {
        Project::new(&format!("{FILES}{setting}")).run(&["policy", "check"]).exits(2).says(said);
    }
}
