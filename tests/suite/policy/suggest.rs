//! `policy suggest`, from the log and from a host's sessions.

use serde_json::{Value, json};

use crate::hooks::events::{after, answer, bash, event, with};
use crate::support::Project;

fn entries(project: &Project, words: &[&str]) -> Vec<(String, u64)> {
    let lines = project.run(&[&["policy", "suggest", "--json"], words].concat()).exits(0).lines();
    let entry = |line: &Value| Some((line["value"].as_str()?.into(), line["prompts"].as_u64()?));
    lines.iter().filter_map(entry).collect()
}

#[test]
fn the_log_gives_narrow_settings_and_nothing_that_was_refused() {
    let project = Project::init("coding");
    let send = |event: &Value| {
        answer(project.run_with_input(&["hook", "claude-code", "--as", "dev"], &event.to_string()))
    };
    let ran = [
        "docker compose up -d web",
        "docker compose up -d db",
        "docker compose up --wait",
        "git push origin one",
        "git push origin two",
        "terraform plan",
        "terraform plan",
        "kubectl get pods",
        "kubectl get pods",
        "python -c 'print(1)'",
        "python -c 'print(2)'",
        "curl api.test/v1",
        "curl api.test/v1",
        "uptime",
        "uptime",
    ];
    let search = event("PreToolUse", "WebSearch", json!({"query": "a"}));
    for call in ran.map(bash).into_iter().chain([search.clone(), search]) {
        assert_eq!(send(&call)["hookSpecificOutput"]["permissionDecision"], "ask");
        send(&after(&call, json!({"stdout": ""})));
    }
    send(&bash("git push origin main --force"));
    send(&with(bash(&format!("curl api.test/v1 -X DELETE -d {}", "a".repeat(200))), "tool_use_id", "long"));
    // The host prompted for this one, and no result came.
    send(&with(bash("terraform plan"), "tool_use_id", "refused"));
    send(&with(bash("kubectl get pods"), "permission_mode", "dontAsk"));
    let queued = project.run(&["approvals", "list", "--json"]).last();
    project
        .run(&["approvals", "reject", queued["id"].as_str().unwrap(), "--as", "dev", "--reason", "no"])
        .exits(0);

    assert_eq!(entries(&project, &[]), [("docker compose up".into(), 3), ("WebSearch".into(), 2)]);
    let proposed =
        project.run(&["policy", "suggest"]).exits(0).says("would have spared 5 of 17 prompts").stdout;
    project.write("seamgate.toml", format!("[hooks]\nhosts = ['claude-code']\n{proposed}"));
    assert_eq!(send(&bash("docker compose up")), Value::Null);
    project.run(&["policy", "suggest"]).exits(0).says("Nothing to suggest");
}

#[test]
fn a_hosts_sessions_are_read_from_a_folder() {
    let project = Project::init("coding");
    let claude = |(at, (command, result)): (usize, (&str, &str))| {
        let entry = |role: &str, block| json!({"type": role, "sessionId": "s", "message": {"role": role, "content": [block]}});
        let asked = entry(
            "assistant",
            json!({"type": "tool_use", "id": at.to_string(), "name": "Bash", "input": {"command": command}}),
        );
        format!(
            "{asked}\n{}\n",
            entry("user", json!({"type": "tool_result", "tool_use_id": at.to_string(), "content": result}))
        )
    };
    let refused = "The user doesn't want to proceed with this tool use.";
    let calls = [
        ("helm lint chart", "ok"),
        ("cat /etc/hosts", ""),
        ("cat /etc/hosts", ""),
        ("vagrant up", ""),
        ("vagrant up", ""),
        ("vagrant up", refused),
    ];
    project.write("sessions/claude.jsonl", calls.into_iter().enumerate().map(claude).collect::<String>());
    let gemini = |status: &str| {
        let call = json!({"id": "c", "name": "run_shell_command", "args": {"command": "helm lint chart"}, "status": status});
        json!({"id": "m", "timestamp": "t", "type": "gemini", "content": "", "toolCalls": [call]})
    };
    let lines = [
        json!({"sessionId": "g", "projectHash": "p"}),
        gemini("scheduled"),
        json!({"$set": {}}),
        json!({"$patch": {}}),
        gemini("success"),
        gemini("success"),
    ];
    project.write("sessions/deeper/gemini.jsonl", lines.map(|line| format!("{line}\n")).concat());

    assert_eq!(entries(&project, &["sessions"]), [("helm lint chart".into(), 2), ("/etc/hosts".into(), 2)]);
    assert!(!project.path(".seamgate").exists());
    Project::new("").run(&["policy", "suggest"]).exits(2).says("`[controls.coding]`");
}
