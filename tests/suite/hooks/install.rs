//! `hook install`, and the commands that it writes.

use std::process::Command;

use serde_json::{Value, json};

use crate::hooks::events::{allowing, answer, bash, denial};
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

/// Runs a command with a home folder of the project's own.
fn at_home(project: &Project, words: &[&str]) -> Ran {
    let mut command = project.command(words);
    command.env("HOME", project.path("home")).env_remove("CLAUDE_CONFIG_DIR").env_remove("GEMINI_CLI_HOME");
    command.output().unwrap().into()
}

fn hook_findings(project: &Project) -> Vec<(String, String)> {
    let findings =
        at_home(project, &["doctor", "--json"]).lines().into_iter().filter(|line| line["check"] == "hooks");
    findings
        .map(|line| (line["status"].as_str().unwrap().into(), line["message"].as_str().unwrap().into()))
        .collect()
}

#[test]
fn doctor_runs_the_hook_and_says_where_it_is_not_in_force() {
    let project = allowing("[hooks]\nhosts = ['claude-code']", "");
    let has = |status: &str, text: &str| {
        let findings = hook_findings(&project);
        assert!(findings.iter().any(|found| found.0 == status && found.1.contains(text)), "{findings:?}");
        findings.len()
    };
    has("warning", "not installed for Claude Code");
    at_home(&project, &["hook", "install"])
        .exits(0)
        .says("NOT in force if Claude Code is started in a subfolder");
    has("warning", "NOT in force");
    project.write(".git/HEAD", "");
    assert!(!at_home(&project, &["hook", "install"]).exits(0).stdout.contains("NOT"));
    assert_eq!(has("ok", "can block a call"), 1);
    assert!(!project.path(".seamgate").exists() && !project.path("home").exists());

    project.write("home/.claude/settings.json", r#"{"disableAllHooks": true}"#);
    assert_eq!(has("failed", "turns the hook off"), 1);
    project.write("home/.claude/settings.json", "{}");
    let installed = project.read(SETTINGS);
    std::fs::remove_file(project.path(".claude/settings.local.json")).unwrap();
    for (from, to, problem) in [
        (" hook claude", "-gone hook claude", "is not this program"),
        (" || {", "; touch ran || {", "edited by hand"),
        ("\"*\"", "\"Read\"", "has a matcher"),
        ("seamgate.toml", "other.toml", "names another configuration"),
        ("PostToolBatch", "Stop", "missing for the event PostToolBatch"),
    ] {
        project.write(SETTINGS, installed.replace(from, to));
        has("failed", problem);
    }
    assert!(!project.path("ran").exists());
    project.write(SETTINGS, installed).policy("before_tool", "rules", "allow if");
    has("failed", "fails, and so blocks every call");
}

#[test]
fn the_users_settings_get_a_hook_for_each_project_that_runs_only_there() {
    let project = Project::empty();
    project.write(
        "call.json",
        json!({"hook_event_name": "BeforeTool", "tool_name": "a", "tool_input": {}}).to_string(),
    );
    for name in ["app", "app-2", "app"] {
        let config = format!("{name}/seamgate.toml");
        project.write(&config, "").write(&format!("{name}/src/a"), "");
        at_home(&project, &["hook", "install", "gemini", "--user", "--config", &config]).exits(0);
    }
    // Without the flag it stays as it is, since two different commands would both run.
    at_home(&project, &["hook", "install", "gemini", "--config", "app/seamgate.toml"])
        .exits(0)
        .says("already in");
    let groups = settings(&project, "home/.gemini/settings.json")["hooks"]["BeforeTool"].clone();
    assert_eq!(groups.as_array().unwrap().len(), 2);
    assert_eq!(groups[0], settings(&project, "app/.gemini/settings.json")["hooks"]["BeforeTool"][0]);
    let run = |folder: &str| {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", groups[0]["hooks"][0]["command"].as_str().unwrap()])
            .current_dir(project.path(folder));
        answer(shell.stdin(std::fs::File::open(project.path("call.json")).unwrap()).output().unwrap().into())
    };
    assert_eq!([&run("app/src")["decision"], &run("app-2")], [&json!("deny"), &Value::Null]);
}

#[test]
fn the_host_is_added_to_the_configuration_as_it_is_written() {
    for (before, after) in [
        ("# mine", "# mine\n[hooks]\nhosts = [\"gemini\"]\n"),
        (
            "\u{feff}[hooks] # a\r\nask = false\r\n",
            "\u{feff}[hooks] # a\r\nhosts = [\"gemini\"]\r\nask = false\r\n",
        ),
        ("hooks.hosts = ['codex'] # b", "hooks.hosts = [\"gemini\", 'codex'] # b"),
        ("hooks = { hosts = [] }", "hooks = { hosts = [\"gemini\"] }"),
    ] {
        let project = Project::empty();
        at_home(project.write("seamgate.toml", before), &["hook", "install", "gemini"]).exits(0);
        assert_eq!(project.read("seamgate.toml"), after);
    }
    let project = Project::empty();
    project.write("seamgate.toml", "hooks = { ask = false }\n");
    at_home(&project, &["hook", "install", "gemini"]).exits(0).says("to `hooks.hosts` yourself");
}
