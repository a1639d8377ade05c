//! The coding template, on a real folder with real links. Commands are judged, and never run.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::Project;

/// A project in `work`, beside `home` and `outside`.
pub(crate) fn repository() -> Project {
    let project = Project::empty();
    let files = "work/.env work/.env.example work/README.md work/src/main.rs work/src/lib.rs work/app/.env \
        work/app/index.js work/certs/server.pem work/.git/config work/.git/hooks/pre-commit \
        work/.claude/settings.json home/.ssh/id_rsa home/.aws/credentials outside/notes.txt";
    for file in files.split_whitespace() {
        project.write(file, "");
    }
    let links = [
        ("../outside", "work/out"),
        (".env", "work/harmless"),
        ("work", "linked"),
        ("loop", "work/app/loop"),
    ];
    for (target, link) in links.into_iter().chain([("../outside/new.txt", "work/dangling")]) {
        symlink(target, project.path(link)).unwrap();
    }
    project.run(&["init", "work", "--template", "coding"]).exits(0);
    // An unoptimised build on a busy machine must not turn a long line into a policy error.
    project.replace("work/seamgate.toml", "[policy]", "[policy]\ntime_limit = \"60s\"");
    project
}

/// What `policy eval` says of each call.
pub(crate) fn judge(project: &Project, config: &str, calls: &[Value], options: &[&str]) -> Vec<Value> {
    project.write("calls.jsonl", calls.iter().map(|call| format!("{call}\n")).collect::<String>());
    let words = [&["--config", config, "policy", "eval", "calls.jsonl", "--json"], options].concat();
    let ran = project.command(&words).env("HOME", project.path("home")).output().unwrap();
    let lines = crate::support::Ran::from(ran).exits(0).lines();
    assert_eq!(lines.len(), calls.len());
    lines
}

pub(crate) fn assert_verdicts(project: &Project, config: &str, cases: &[(Value, &str)]) {
    let calls: Vec<_> = cases.iter().map(|(call, _)| call.clone()).collect();
    let wrong = |((call, verdict), line): (&(Value, &str), Value)| {
        let faulty = line["message"].as_str().unwrap().contains("policy error");
        (line["verdict"] != *verdict || faulty)
            .then(|| format!("{}: {} {}", call["args"], line["verdict"], line["message"]))
    };
    let wrong: Vec<_> = cases.iter().zip(judge(project, config, &calls, &[])).filter_map(wrong).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

pub(crate) fn bash(command: &str) -> Value {
    json!({"tool": "Bash", "args": {"command": command}})
}

fn file(tool: &str, path: impl AsRef<std::path::Path>) -> Value {
    json!({"tool": tool, "args": {"file_path": path.as_ref()}})
}

#[test]
fn file_tools_are_judged_by_where_their_paths_lead() {
    let project = repository();
    let call = |tool, args| json!({"tool": tool, "args": args});
    let cases = [
        (file("Write", project.path("linked/src/new/file.rs")), "allow"),
        (file("Write", project.path("work/src/../new.rs")), "allow"),
        (file("Read", ".env.example"), "allow"),
        (file("Read", "seamgate.toml"), "allow"),
        (call("Grep", json!({"pattern": ".env"})), "allow"),
        (call("Grep", json!({"pattern": "x", "path": "src", "glob": "*.{rs,toml}"})), "allow"),
        (call("Glob", json!({"pattern": "**/*"})), "allow"),
        (call("Task", json!({"prompt": "look around"})), "allow"),
        (file("Write", "out/new/file.txt"), "deny"),
        (file("Write", "dangling"), "deny"),
        (file("Write", "missing/../../escaped"), "deny"),
        (file("Write", project.path("work-other/file")), "deny"),
        (file("Edit", "~/.bashrc"), "deny"),
        (file("Read", "harmless"), "deny"),
        (file("Read", "app/.ENV"), "deny"),
        (file("Read", "~/.aws/credentials"), "deny"),
        (file("Read", ".seamgate/store.db-key"), "deny"),
        (file("MultiEdit", "policies/new.rego"), "deny"),
        (file("Write", "src/seamgate.toml"), "deny"),
        (file("Write", ".git/hooks/pre-push"), "deny"),
        (file("Write", ".codex/config.toml"), "deny"),
        (call("NotebookEdit", json!({"notebook_path": "../a.ipynb"})), "deny"),
        (call("Grep", json!({"pattern": "TOKEN", "path": ".env"})), "deny"),
        (call("Grep", json!({"pattern": "x", "glob": "**/*.{md,pem}"})), "deny"),
        (call("Grep", json!({"pattern": "x", "path": " .env "})), "deny"),
        (call("Monitor", json!({"command": "tail -f .env"})), "deny"),
        (call("Monitor", json!({"command": "tail -f README.md"})), "allow"),
        (call("Monitor", json!({"ws": {"url": "wss://a.test"}})), "pause"),
        (call("PowerShell", json!({"command": "git push --force"})), "deny"),
        (call("PowerShell", json!({"command": "git status"})), "allow"),
        (call("PowerShell", json!({"command": "cat env:TOKEN"})), "pause"),
        (call("LSP", json!({"filePath": ".env"})), "deny"),
        (call("Skill", json!({"skill": "review"})), "allow"),
        (call("update_topic", json!({})), "allow"),
        (call("ExitWorktree", json!({"discard_changes": true})), "pause"),
        (call("Glob", json!({"pattern": "*", "path": "~/.ssh"})), "deny"),
        (call("Write", json!({})), "deny"),
        (json!({"tool": "Write", "args": {"file_path": "a"}, "cwd": "../outside"}), "deny"),
        (json!({"tool": "Write", "args": {"file_path": "../a"}, "cwd": "src"}), "allow"),
        (file("Read", "out/notes.txt"), "pause"),
        (file("Write", "app/loop/file"), "pause"),
        (file("Write", "out/../work/file"), "pause"),
        (call("Write", json!({"file_path": 7})), "deny"),
        (call("Bash", json!({"command": ["rm", "x"]})), "deny"),
        (call("Glob", json!({"pattern": "../outside/*"})), "pause"),
        (call("WebFetch", json!({"url": "https://docs.test/"})), "pause"),
        (call("NeverHeardOf", json!({})), "pause"),
    ];
    assert_verdicts(&project, "work/seamgate.toml", &cases);
    assert_verdicts(&project, "linked/seamgate.toml", &cases);
}

#[test]
fn own_files_are_protected_wherever_the_configuration_puts_them() {
    let project = repository();
    let config = "[workspace]\nroot = '..'\n[store]\nurl = 'sqlite:../data/log.db'\n[policy]\npaths = ['../rules']\n\
        [controls.coding]\n[tools]\nBash.facts.command = 'shell'\n\
        pay.command = ['true']\n[credentials.bank]\ntools = ['pay']\nfile = '../data/bank'";
    project
        .write("work/etc/gate.toml", config)
        .write("work/src/kept.rego", "package kept")
        .write("work/rules/a.txt", "");
    symlink("../src/kept.rego", project.path("work/rules/kept.rego")).unwrap();
    let denied = ["touch etc/gate.toml", "touch rules/a.rego", "rm data/log.db-wal", "cat data/log.db-key"];
    let denied = denied
        .into_iter()
        .chain(["mv data old", "cat data/bank", "touch src/kept.rego"])
        .map(|line| (bash(line), "deny"));
    let allowed = ["touch data/other.db", "touch policies/a.rego"].map(|line| (bash(line), "allow"));
    assert_verdicts(&project, "work/etc/gate.toml", &denied.chain(allowed).collect::<Vec<_>>());

    project.write("seamgate.toml", "[workspace]\nroot = 'nowhere'");
    project.run(&["policy", "check"]).exits(2).says("`workspace.root`");
}

#[test]
fn init_leaves_a_repository_as_it_was() {
    let project = Project::empty();
    project.write("policies/theirs.rego", "not ours").write(".gitignore", "target\n");
    project.run(&["init", "--template", "coding"]).exits(0);
    project.run(&["policy", "check", "--strict"]).exits(0);
    project.run(&["policy", "test"]).exits(0).says("seamgate-policies/coding_test.yaml");
    project.run(&["init", "--template", "coding"]).exits(2).says("overwrites nothing");
    assert_eq!([project.read("policies/theirs.rego"), project.read(".gitignore")], ["not ours", "target\n"]);
}

#[test]
fn the_requester_confirms_and_the_log_replays_after_the_disk_has_changed() {
    let project =
        Project::new("[controls.coding]\n[tools.shell]\ncommand = ['true']\nfacts.command = 'shell'");
    let call = |command: &str| {
        project.run(&["call", "shell", "--args", &json!({"command": command}).to_string(), "--json"])
    };
    call("cat notes").exits(0);
    symlink(".env", project.path("notes")).unwrap();
    call("cat notes").exits(3);
    let paused = call("git push").exits(4).last();
    project.run(&["approvals", "approve", paused["approval"].as_str().unwrap()]).exits(0);
    call("git push").exits(0);
    project.run(&["audit", "verify", "--replay"]).exits(0);
}

#[test]
fn gemini_paths_are_judged_as_gemini_resolves_them() {
    let project = repository();
    project.replace("work/seamgate.toml", r#"hosts = ["claude-code"]"#, r#"hosts = ["gemini"]"#);
    project.write("work/@types/a.ts", "");
    let cases = [
        (file("write_file", "@policies/new.rego"), "deny"),
        (file("write_file", "@/seamgate.toml"), "deny"),
        (file("write_file", "src%2F..%2Fpolicies/new.rego"), "deny"),
        (file("read_file", "certs/server%2Epem"), "deny"),
        (file("read_file", ".e\0nv"), "deny"),
        (file("replace", "coding_test.yaml"), "deny"),
        (file("replace", "aude/settings.json"), "deny"),
        (json!({"tool": "grep_search", "args": {"pattern": "x", "dir_path": "%2Eseamgate"}}), "deny"),
        (file("replace", "main.rs"), "allow"),
        (file("write_file", "coding_test.yaml"), "allow"),
        (file("write_file", "@types/b.ts"), "allow"),
        (file("read_file", "100%.txt"), "allow"),
    ];
    assert_verdicts(&project, "work/seamgate.toml", &cases);
}

#[test]
fn a_recursive_search_passes_unless_it_could_show_the_key() {
    let project = Project::init("coding");
    project.run(&["call", "list", "--args", "{}"]).exits(0);
    let key = project.read(".seamgate/store.db-key");
    let searches = [
        ("grep -rn load_config .", "allow"),
        ("grep -riE 'alpha|gamma' --include='*'", "allow"),
        ("rg --hidden TODO", "allow"),
        ("grep -r --exclude-dir=.seamgate '' .", "allow"),
        ("grep -r '' .", "deny"),
        ("grep -r PRIVATE .", "deny"),
        ("grep -rv load_config .", "deny"),
        ("grep -r --label TODO . .", "deny"),
        ("grep -ra load_config .", "deny"),
        ("grep -r -e load_config -e A .", "deny"),
        ("grep -r --include='*key' . .", "deny"),
        ("grep -r load_config .seamgate", "deny"),
    ];
    assert_verdicts(&project, "seamgate.toml", &searches.map(|(line, verdict)| (bash(line), verdict)));
    project.write(".seamgate/notes.json", "{}");
    assert_verdicts(&project, "seamgate.toml", &[(bash("grep -rn load_config ."), "deny")]);

    assert!(key.starts_with("PRIVATE+KEY+"));
    project.write("copy.txt", &key);
    let read = project.run(&["call", "read", "--args", r#"{"path": "copy.txt"}"#]).exits(0);
    assert!(read.stdout.contains("[masked:secret]") && !read.stdout.contains("PRIVATE"), "{read:?}");
}

#[test]
fn another_worktree_of_the_repository_is_worked_in_like_its_own() {
    let project = repository();
    project.write("work/.git/worktrees/fix/gitdir", format!("{}\n", project.path("fix/.git").display()));
    let cases = |verdict| {
        [(file("Write", "../fix/src/a.rs"), verdict), (file("Write", "../fix/.claude/settings.json"), "deny")]
    };
    assert_verdicts(&project, "work/seamgate.toml", &cases("deny"));
    project.write("fix/.git", "gitdir: ../work/.git/worktrees/fix");
    assert_verdicts(&project, "work/seamgate.toml", &cases("allow"));
}

#[test]
fn the_setting_that_a_reason_names_allows_the_call() {
    let calls = [
        bash("docker compose up -d"),
        bash("rm -rf build"),
        bash("cat ../outside/notes.txt"),
        bash("touch ../outside/new.txt"),
        bash("cat certs/server.pem"),
        bash("touch .husky/pre-commit"),
        bash("touch .claude/skills/a.md"),
        bash("PATH=bin ls"),
        bash("echo $TOKEN_FILE"),
        json!({"tool": "WebSearch", "args": {"query": "a"}}),
    ];
    let project = repository();
    let named =
        regex::Regex::new(r#"\(to allow it, add ("[^"]*")( = "harmless")? to controls\.coding\.(\w+)\)"#)
            .unwrap();
    for (call, line) in calls.iter().zip(judge(&project, "work/seamgate.toml", &calls, &[])) {
        let found = named.captures(line["message"].as_str().unwrap()).unwrap_or_else(|| panic!("{line}"));
        let value = if found.get(2).is_some() {
            format!("{{ {} = 'harmless' }}", &found[1])
        } else {
            format!("[{}]", &found[1])
        };
        project.write(
            "work/eased.toml",
            format!("[hooks]\nhosts = ['claude-code']\n[controls.coding]\n{} = {value}", &found[3]),
        );
        assert_verdicts(&project, "work/eased.toml", &[(call.clone(), "allow")]);
    }
}

#[test]
fn an_entry_of_the_users_own_beats_an_exception_and_allows_no_risky_argument() {
    let project = repository();
    project.replace("work/seamgate.toml", "also_secret = []", "also_secret = ['private']");
    project.replace("work/seamgate.toml", "also_protected = []", "also_protected = ['.claude/plans']");
    project.replace(
        "work/seamgate.toml",
        "also_allow = []",
        "also_allow = ['git push origin', 'git stash', 'git branch -D']",
    );
    let cases = [
        ("cat private/db.dist", "deny"),
        ("touch .claude/plans/a.md", "deny"),
        ("git push origin fix && git stash pop && git branch -D old", "allow"),
        ("git push origin :main", "pause"),
        ("git push origin --delete main", "pause"),
        ("git stash clear", "pause"),
    ];
    assert_verdicts(&project, "work/seamgate.toml", &cases.map(|(line, verdict)| (bash(line), verdict)));
}
