//! `hook install`, and the commands that it writes.

use std::process::Command;

use serde_json::{Value, json};

use crate::hooks::{allowing, answer, bash, denial};
use crate::support::{Project, Ran};

const SETTINGS: &str = ".claude/settings.json";

fn settings(project: &Project, file: &str) -> Value {
    serde_json::from_str(&project.read(file)).unwrap()
}

#[test]
fn it_keeps_what_was_there_and_adds_itself_once() {
    let project = allowing("", "");
    let theirs = json!({"matcher": "Edit", "hooks": [{"type": "command", "command": "fmt"}]});
    let hooks = json!({"PreToolUse": [theirs], "Stop": []});
    project.write(
        SETTINGS,
        format!("\u{feff}{{\"z\": {{\"b\": 1.50, \"a\": 2}}, \"hooks\": {hooks}, \"a\": 1}}"),
    );
    project.run(&["hook", "install"]).exits(0).says("Installed");
    let first = project.read(SETTINGS);
    assert!(
        first.starts_with("{\n  \"z\": {\"b\": 1.50, \"a\": 2},\n") && first.ends_with("\"a\": 1\n}\n"),
        "{first}"
    );
    assert_eq!(project.run(&["hook", "install", "--json"]).exits(0).last()["changed"], false);
    assert_eq!(project.read(SETTINGS), first);

    project.run(&["hook", "install", "--deadline", "40s"]).exits(0);
    let hooks = &settings(&project, SETTINGS)["hooks"];
    assert_eq!((&hooks["PreToolUse"][0], &hooks["Stop"]), (&theirs, &json!([])));
    for (name, count) in
        [("PreToolUse", 2), ("PostToolUse", 1), ("PostToolUseFailure", 1), ("UserPromptSubmit", 1)]
    {
        assert_eq!(hooks[name].as_array().unwrap().len(), count);
        let ours = &hooks[name][count - 1]["hooks"][0];
        assert_eq!((&ours["onFailure"], &ours["timeout"]), (&json!("block"), &json!(60)));
    }
}

#[test]
fn it_leaves_malformed_settings_alone_and_refuses_broken_policies() {
    let project = allowing("", "");
    for text in
        ["{", "[]", r#"{"hooks": []}"#, r#"{"hooks": {"PreToolUse": 1}}"#, r#"{"disableAllHooks": true}"#]
    {
        project.write(SETTINGS, text).run(&["hook", "install"]).exits(2).says("was left as it is");
        assert_eq!(project.read(SETTINGS), text);
    }
    let broken = allowing("", r#"deny contains "x" if input.tool.name == "Bsah""#);
    broken.run(&["hook", "install"]).exits(2).says("did you mean `Bash`");
    assert!(!broken.path(SETTINGS).exists());
}

#[test]
fn the_command_works_from_any_folder_and_blocks_if_the_program_is_gone() {
    let project = Project::empty();
    let folder = "it's $(here) `and` there";
    project.write(&format!("{folder}/seamgate.toml"), "").write("call.json", bash("ls").to_string());
    for host in ["codex", "gemini"] {
        project.run(&["hook", "install", host, "--config", &format!("{folder}/seamgate.toml")]).exits(0);
    }
    let gemini = settings(&project, &format!("{folder}/.gemini/settings.json"));
    assert_eq!(gemini["hooks"]["BeforeTool"][0]["hooks"][0]["timeout"], 30_000);

    let codex = settings(&project, &format!("{folder}/.codex/hooks.json"));
    let command = codex["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap();
    let elsewhere = allowing("", "");
    let run = |command: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", command]).current_dir(elsewhere.path(""));
        Ran::from(shell.stdin(std::fs::File::open(project.path("call.json")).unwrap()).output().unwrap())
    };
    assert_eq!(denial(&answer(run(command))), "DENIED by policy: no policy allows Bash");
    run(&command.replacen(" hook ", "-gone hook ", 1)).exits(2).says("the Seamgate hook failed");
}
