//! Whatever goes wrong in a hook blocks, and hides a tool's output.

use std::io::Write;

use serde_json::{Value, json};

use crate::hooks::events::{after, allowing, answer, bash, denial, event, with};
use crate::support::{Project, Ran};

const HOOK: [&str; 2] = ["hook", "claude-code"];
const HASTY: [&str; 4] = ["hook", "claude-code", "--deadline", "1s"];

fn result() -> String {
    after(&bash("ls"), json!({"stdout": "private", "stderr": "", "interrupted": false})).to_string()
}

#[track_caller]
fn withholds(ran: Ran) {
    let shown = answer(ran)["hookSpecificOutput"]["updatedToolOutput"].clone();
    assert!(shown["stdout"].as_str().unwrap().ends_with("its result is withheld."), "{shown}");
}

#[test]
fn broken_input_blocks() {
    let project = allowing("", "");
    let whole = bash("ls").to_string();
    let twice = whole.replacen('{', r#"{"tool_name": "Read","#, 1);
    let foreign = event("BeforeTool", "glob", json!({})).to_string();
    let garbled = event("PreToolUse\n", "Bash", json!({})).to_string();
    for input in ["", "{", "[]", "{}", "\"private\"", &whole[..whole.len() - 1], &twice, &foreign, &garbled] {
        let ran = project.run_with_input(&HOOK, input).exits(2);
        assert!(ran.stderr.contains("the event") && !ran.stderr.contains("private"), "{}", ran.stderr);
    }
    let ambiguous = whole.replace(r#""command":"#, r#""command": "rm", "command":"#);
    let [nameless, bare] =
        ["tool_name", "tool_input"].map(|name| with(bash("ls"), name, Value::Null).to_string());
    for input in [ambiguous, nameless, bare] {
        denial(&answer(project.run_with_input(&HOOK, &input)));
    }
    withholds(project.run_with_input(&HOOK, result().split("private").next().unwrap()));
    let unshaped =
        project.run_with_input(&HOOK, r#"{"hook_event_name": "PostToolUse", "tool_name": "Grep", "#);
    assert_eq!(answer(unshaped)["continue"], false);
    let batch = project.run_with_input(&HOOK, r#"{"hook_event_name": "PostToolBatch"}"#);
    assert_eq!(answer(batch)["continue"], false);
}

#[test]
fn oversize_input_blocks() {
    let (project, huge) = (allowing("", ""), "x".repeat(33 << 20));
    let call = bash("HUGE").to_string().replace("HUGE", &huge);
    project.run_with_input(&HOOK, &call).exits(2).says("larger than");
    withholds(project.run_with_input(&HOOK, &result().replace("private", &huge)));
}

#[test]
fn an_unknown_event_needs_no_configuration() {
    let ran = Project::empty().run_with_input(&HOOK, "\u{feff}{\"hook_event_name\": \"Stop\"}");
    assert_eq!(answer(ran), Value::Null);
}

#[test]
fn a_project_that_does_not_load_blocks_and_only_the_user_hears_why() {
    let unwritable = allowing("[store]\nurl = 'sqlite:seamgate.toml/store.db'", "");
    for (project, cause) in [
        (Project::empty(), "no seamgate.toml"),
        (allowing("", "deny if {"), "rules.rego"),
        (unwritable, "store"),
    ] {
        let blocked = answer(project.run_with_input(&HOOK, &bash("ls").to_string()));
        assert_eq!(denial(&blocked), "DENIED by policy: Seamgate could not check this");
        assert!(blocked["systemMessage"].as_str().unwrap().contains(cause), "{blocked}");
        withholds(project.run_with_input(&HOOK, &result()));
        let prompt = json!({"hook_event_name": "UserPromptSubmit", "prompt": "hi"}).to_string();
        assert_eq!(answer(project.run_with_input(&HOOK, &prompt))["decision"], "block");
    }
}

#[test]
fn a_locked_store_blocks_at_our_own_deadline() {
    let project = allowing("", "");
    answer(project.run_with_input(&HOOK, &bash("ls").to_string()));
    let holder = rusqlite::Connection::open(project.path(".seamgate/store.db")).unwrap();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    denial(&answer(project.run_with_input(&HASTY, &bash("ls").to_string()).says("no verdict within 1s")));
    withholds(project.run_with_input(&HASTY, &result()));
    drop(holder);
    project.run(&["audit", "verify", "--replay"]).exits(0);
}

#[test]
fn a_stdin_that_never_closes_blocks() {
    let project = allowing("", "");
    let left_open = |input: &str| {
        let mut child = project.command(&HASTY).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(input.as_bytes()).unwrap();
        Ran::from(child.wait_with_output().unwrap())
    };
    left_open(&bash("ls").to_string()).exits(2).says("stdin did not end within 1s");
    withholds(left_open(&result()));
}
