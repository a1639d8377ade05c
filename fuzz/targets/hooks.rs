//! Whatever a host sends, damage is noticed, a refusal blocks, and a call with no grant never runs.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::event::events;
use super::output::Output;
use super::{Answer, Event, Hook, Kind};
use crate::contract::Principal;
use crate::fuzzing::{Target, scratch};
use crate::harness::config::{Host, Project};

const HOSTS: [Host; 3] = [Host::ClaudeCode, Host::Codex, Host::Gemini];
const SOURCES: &[&str] = &["src/door/hook"];
/// In each seed's output. It is too long to pass for a tag.
const PRIVATE: &str = "What The Model Must Not Read";

pub(crate) const TARGETS: &[Target] = &[
    Target { name: "hook", check: wire, seeds, sources: SOURCES },
    Target { name: "hook-gate", check: gate, seeds, sources: SOURCES },
];

fn seeds() -> Vec<Vec<u8>> {
    let outputs = [
        ("Bash", json!({"stdout": PRIVATE, "stderr": "a\nb", "interrupted": false})),
        ("Read", json!({"type": "text", "file": {"content": PRIVATE, "numLines": 1}})),
        ("mcp__a__b", json!([{"type": "text", "text": PRIVATE}])),
        ("Grep", json!({"mode": "content", "content": PRIVATE, "filenames": ["a"]})),
        ("run_shell_command", json!({"llmContent": PRIVATE, "returnDisplay": PRIVATE})),
    ];
    let mut seeds = Vec::new();
    for (name, _) in HOSTS.into_iter().flat_map(events) {
        for (tool, response) in &outputs {
            let event = json!({
                "hook_event_name": name, "session_id": "s", "cwd": ".", "permission_mode": "default", "prompt": "Hi",
                "tool_name": tool, "tool_use_id": "t", "tool_input": {"command": "ls", "dir_path": "a"},
                "tool_response": response, "error": "\u{1f642}", "tool_calls": [{"tool_use_id": "t"}],
            });
            seeds.push(event.to_string().replace('\u{1f642}', r"\ud83d").into_bytes());
        }
    }
    seeds
}

fn blocks(answer: &Value) -> bool {
    answer["hookSpecificOutput"]["permissionDecision"] == "deny"
        || answer["continue"] == false
        || answer["decision"] == "deny"
        || answer["decision"] == "block"
}

fn wire(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text.trim_start_matches('\u{feff}')).is_ok();
    for host in HOSTS {
        let event = Event::read(host, input);
        assert!(is_json || event.damage.is_some());
        if event.kind().is_none_or(|kind| kind == Kind::BatchEnd) {
            Answer::Pass.render(&event);
            continue;
        }
        for refusal in [Answer::Failure("cause".into()), Answer::Block("DENIED".into())] {
            let answer = refusal.render(&event).unwrap();
            assert!(blocks(&answer), "{answer}");
            // A key is part of the shape, which must be kept.
            let is_key = text.split('"').zip(text.split('"').skip(1)).any(|(inside, after)| {
                inside.contains(PRIVATE) && (after.trim_start().starts_with(':') || inside.contains('\\'))
            });
            assert!(is_key || !answer.to_string().contains(PRIVATE), "{answer}");
        }
        if let Ok(response) = event.value("tool_response") {
            let output = Output::new(&event.text("tool_name").unwrap_or_default(), response.clone());
            assert_eq!(output.with_text(&output.text()), Some(response));
        }
    }
}

fn gate(input: &[u8]) {
    static PROJECT: LazyLock<std::path::PathBuf> = LazyLock::new(|| {
        let file = scratch().join("seamgate.toml");
        std::fs::write(&file, "[redact]\nkinds = ['secrets']").unwrap();
        file
    });
    let project = Project::load(&PROJECT).unwrap();
    let event = Event::read(HOSTS[input.len() % HOSTS.len()], input);
    if event.damage.is_some() || event.kind().is_none_or(|kind| kind == Kind::BatchEnd) {
        return;
    }
    let answer = Hook::open(&project, Principal::new("dev"), &event).and_then(|mut hook| hook.answer());
    let answer = answer.unwrap_or_else(|error| Answer::Failure(error.to_string())).render(&event);
    assert!(event.kind() != Some(Kind::BeforeTool) || answer.as_ref().is_some_and(blocks), "{answer:?}");
}
