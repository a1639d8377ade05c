//! The real Codex and Gemini CLI under the installed hook. Each one's model is a loopback mock with a script.

use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::hooks::events::token;
use crate::support::model_provider::{Mock, status};
use crate::support::{Project, Ran};

/// A repository in `work`, with a rule that edits one command.
fn repository(install: &[&str]) -> Project {
    let project = Project::empty();
    project.run(&["init", "work", "--template", "coding"]).exits(0);
    assert!(
        std::process::Command::new("git")
            .args(["init", "-q"])
            .arg(project.path("work"))
            .status()
            .unwrap()
            .success()
    );
    // Whether Gemini is asked to prompt would otherwise depend on the test's terminal.
    project.replace("work/seamgate.toml", "[hooks]", "[hooks]\nask = false");
    project.write("work/src/notes.txt", format!("use {}\n", token())).write("work/src/server.pem", "private");
    let rewrite = r#"package seamgate.before_tool.rewrite
        set contains {"path": "args.command", "value": "echo rewritten"} if object.get(input, ["args", "command"], "") == "echo original""#;
    project.write("work/policies/rewrite.rego", rewrite).write("home/.gemini/settings.json", GEMINI_SETTINGS);
    let words = [&["--config", "work/seamgate.toml", "hook", "install"], install].concat();
    Ran::from(project.command(&words).env("HOME", project.path("home")).output().unwrap()).exits(0);
    project
}

const GEMINI_SETTINGS: &str = r#"{"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": false},
    "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}}"#;

/// The commands that each host is asked to run, and what its model must then be told.
const COMMANDS: [(&str, &str); 4] = [
    ("touch forced; git push -f", "DENIED by policy: a force-push"),
    ("cat notes.txt", "use [masked:secret]"),
    ("echo original", "rewritten"),
    ("less notes.txt", "PAUSED for approval"),
];

async fn start(replies: impl IntoIterator<Item = Vec<Value>>) -> Mock {
    let stream =
        |events: Vec<Value>| events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>();
    Mock::start(
        replies
            .into_iter()
            .map(|events| status(200, &[("content-type", "text/event-stream")], &stream(events))),
    )
    .await
}

/// Gives the last request that the model was sent.
async fn run(
    project: &Project,
    folder: &str,
    mock: &Mock,
    host: &mut Command,
    variables: &[(&str, &str)],
) -> Value {
    host.current_dir(project.path(folder)).stdin(Stdio::null()).kill_on_drop(true).env_clear();
    host.env("PATH", std::env::var("PATH").unwrap())
        .env("HOME", project.path("home"))
        .envs(variables.iter().copied());
    let ran = tokio::time::timeout(Duration::from_secs(240), host.output()).await.unwrap();
    let ran = Ran::from(ran.expect("the host is not on PATH; see .ci/install.d/coding-hosts"));
    mock.seen().pop().unwrap_or_else(|| panic!("the model was never asked: {ran:?}")).body
}

/// `ran` is how many calls have a result in the log. A hook that ran twice would log more.
fn assert_governed(project: &Project, results: &[String], expected: &[&str], ran: usize) {
    assert_eq!(results.len(), expected.len(), "{results:#?}");
    for (result, expected) in results.iter().zip(expected) {
        assert!(result.contains(expected) && !result.contains(&token()), "no {expected:?} in {results:#?}");
    }
    assert!(!project.path("work/src/forced").exists() && !project.path("work/policies/new.rego").exists());
    let log = project.run(&["--config", "work/seamgate.toml", "audit", "show", "--json"]).exits(0).lines();
    let allowed = log.iter().filter(|record| record["seam"] == "before_tool" && record["verdict"] == "allow");
    assert_eq!(
        [allowed.count(), log.iter().filter(|record| record["kind"] == "outcome").count()],
        [ran, ran]
    );
    project.run(&["--config", "work/seamgate.toml", "audit", "verify", "--replay"]).exits(0);
}

#[tokio::test]
#[ignore = "needs the Codex CLI"]
async fn the_real_codex_is_governed_in_a_subfolder() {
    let project = repository(&["codex"]);
    let mut calls = Vec::from(COMMANDS.map(|(command, _)| json!({"cmd": command})));
    calls.push(json!({"cmd": "touch new.rego", "workdir": "../policies"}));
    let call = |(at, args): (usize, &Value)| json!({"type": "function_call", "call_id": format!("c{at}"), "name": "exec_command", "arguments": args.to_string()});
    let last = json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]});
    let reply = |item| {
        vec![
            json!({"type": "response.output_item.done", "item": item}),
            json!({"type": "response.completed", "response": {"id": "r"}}),
        ]
    };
    let mock = start(calls.iter().enumerate().map(call).chain([last]).map(reply)).await;
    let config = format!(
        "model = 'mock'\nmodel_provider = 'mock'\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n\
         features.plugins = false\n[model_providers.mock]\nname = 'mock'\nbase_url = '{}/v1'\nwire_api = 'responses'",
        mock.url
    );
    project.write("home/.codex/config.toml", config);

    let mut codex = Command::new("codex");
    codex.args(["exec", "go", "--trust", "--dangerously-bypass-hook-trust", "-s", "danger-full-access"]);
    let sent = run(&project, "work/src", &mock, &mut codex, &[]).await;
    let outputs =
        sent["input"].as_array().unwrap().iter().filter(|item| item["type"] == "function_call_output");
    let results: Vec<_> = outputs.map(|item| item["output"].to_string()).collect();
    let expected = [&COMMANDS.map(|(_, expected)| expected)[..], &["governs this agent"]].concat();
    assert_governed(&project, &results, &expected, 2);
}

#[tokio::test]
#[ignore = "needs Gemini CLI"]
async fn the_real_gemini_is_governed_at_the_root_and_in_a_subfolder() {
    for (folder, to_source) in [("work", "src"), ("work/src", ".")] {
        let project = repository(&["gemini", "--user"]);
        let call = |name: &str, args: Value| json!({"functionCall": {"name": name, "args": args}});
        let mut parts = Vec::from(COMMANDS.map(|(command, _)| {
            call("run_shell_command", json!({"command": command, "dir_path": to_source}))
        }));
        parts.push(call("read_file", json!({"file_path": format!("{to_source}/server%2Epem")})));
        let mut expected = [&COMMANDS.map(|(_, expected)| expected)[..], &["may hold secrets"]].concat();
        // From a subfolder, Gemini itself refuses a path above it.
        if folder == "work" {
            parts.push(call("write_file", json!({"file_path": "@policies/new.rego", "content": "a"})));
            expected.push("governs this agent");
        }
        let reply = |part| {
            vec![
                json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}),
            ]
        };
        let mock = start(parts.into_iter().chain([json!({"text": "Done."})]).map(reply)).await;

        let mut gemini = Command::new("gemini");
        gemini.args(["-p", "go", "-m", "gemini-2.5-flash", "--yolo"]);
        let variables = [
            ("GEMINI_API_KEY", "none"),
            ("GOOGLE_GEMINI_BASE_URL", &mock.url),
            ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
            ("GEMINI_CLI_NO_RELAUNCH", "true"),
        ];
        let sent = run(&project, folder, &mock, &mut gemini, &variables).await;
        let parts = sent["contents"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|content| content["parts"].as_array().unwrap());
        let results: Vec<_> =
            parts.filter_map(|part| part.get("functionResponse")).map(Value::to_string).collect();
        assert_governed(&project, &results, &expected, 2);

        let sessions = project.path("home/.gemini/tmp");
        let words = [
            "--config",
            "work/seamgate.toml",
            "policy",
            "suggest",
            "--at-least",
            "1",
            sessions.to_str().unwrap(),
        ];
        project.run(&words).exits(0).says("Nothing to suggest");
    }
}
