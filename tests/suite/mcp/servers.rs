//! The official Python client, through the proxy, to the real filesystem, git and sqlite servers.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Project, Ran};

const CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/mcp/client.py");
/// The client's modes, and the version that each must arrive at.
const ERAS: [(&str, &str); 2] = [("legacy", "2025-11-25"), ("auto", "2026-07-28")];
/// In two parts, so that no scanner takes it for a real one.
const SECRET: &str = concat!("ghp_", "Zx81mQv7LpT4nB2cKd9RwYs6HfJ3aEu5Go0i");
const CONFIG: &str = r#"
[redact]
kinds = ["secrets"]

[principals.maria]
roles = ["manager"]

[approvals]
roles = ["manager"]
"#;

struct Client {
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
    version: Value,
    tools: Value,
}

impl Client {
    /// Starts `command` in the project's folder, as a client's configuration would.
    fn start(project: &Project, mode: &str, command: &[&str]) -> Self {
        let mut client = Command::new("mcp-python");
        client.args([CLIENT, mode]).args(command).current_dir(project.path(""));
        let mut process = client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut client = Self { process, answers, version: Value::Null, tools: Value::Null };
        let mut greeting = client.answer();
        (client.version, client.tools) = (greeting["version"].take(), greeting["tools"].take());
        client
    }

    /// Through the proxy, which must speak the client's era whatever the server's, and list the same tools.
    fn governed(project: &Project, (mode, version): (&str, &str), server: &[&str]) -> Self {
        let direct = Self::start(project, mode, server).names();
        let proxy = [env!("CARGO_BIN_EXE_seamgate"), "mcp", "--as", "alice", "--"];
        let client = Self::start(project, mode, &[&proxy, server].concat());
        assert_eq!(client.version, version);
        assert_eq!(client.names(), direct);
        client
    }

    fn names(&self) -> Vec<String> {
        self.tools.as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }

    fn answer(&mut self) -> Value {
        serde_json::from_str(&self.answers.next().expect("the client has ended").unwrap()).unwrap()
    }

    fn call(&mut self, tool: &str, args: &Value) -> Value {
        writeln!(self.process.stdin.as_ref().unwrap(), "{}", json!({"tool": tool, "args": args})).unwrap();
        self.answer()
    }

    #[track_caller]
    fn done(&mut self, tool: &str, args: &Value) -> Value {
        let result = self.call(tool, args);
        assert_eq!(result["isError"], false, "{result}");
        result
    }

    #[track_caller]
    fn denied(&mut self, tool: &str, args: &Value, reason: &str) {
        let result = self.call(tool, args);
        assert_eq!(result["isError"], true, "{result}");
        assert_eq!(
            result["content"],
            json!([{"type": "text", "text": format!("DENIED by policy: {reason}")}])
        );
        assert!(result["structuredContent"].is_null(), "{result}");
    }

    /// Returns the id of the approval.
    #[track_caller]
    fn paused(&mut self, tool: &str, args: &Value) -> String {
        let result = self.call(tool, args);
        assert_eq!(result["isError"], true, "{result}");
        let rest = text(&result).strip_prefix("PAUSED for approval ").unwrap_or_else(|| panic!("{result}"));
        rest.split_once(": ").unwrap().0.into()
    }

    #[track_caller]
    fn masked(&mut self, tool: &str, args: &Value) -> Value {
        let result = self.done(tool, args);
        assert!(
            text(&result).contains("[masked:secret]") && !result.to_string().contains(SECRET),
            "{result}"
        );
        result
    }

    /// `effects` counts what the call has done so far, as seen from outside the server.
    #[track_caller]
    fn runs_once_approved(
        &mut self,
        project: &Project,
        tool: &str,
        args: &Value,
        effects: impl Fn() -> usize,
    ) {
        let approval = self.paused(tool, args);
        assert_eq!(self.paused(tool, args), approval);
        project.run(&["approvals", "approve", &approval, "--as", "maria"]).exits(0);
        assert_eq!(effects(), 0);
        self.done(tool, args);
        assert_ne!(self.paused(tool, args), approval);
        assert_eq!(effects(), 1);
    }
}

impl Drop for Client {
    /// At the end of its stdin the client stops its server.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap()
}

fn project_with(rules: &str) -> Project {
    let project = Project::new(CONFIG);
    project.policy("before_tool", "rules", rules);
    project
}

fn assert_log_replays(project: &Project) {
    assert_eq!(project.run(&["audit", "verify", "--replay", "--json"]).exits(0).last()["ok"], true);
}

#[test]
#[ignore = "needs MCP's Python SDK and filesystem server"]
fn the_filesystem_server_is_governed() {
    for era in ERAS {
        let project = project_with(
            r#"
allow if input.tool.name in {"read_text_file", "write_file", "edit_file"}
deny contains "lock files are generated" if endswith(input.args.path, ".lock")
pause contains "edits need a review" if input.tool.name == "edit_file"
"#,
        );
        project.write("files/settings.txt", format!("The token is {SECRET}\n"));
        let path = |name: &str| project.path("files").join(name);
        let mut client =
            Client::governed(&project, era, &["mcp-server-filesystem", path("").to_str().unwrap()]);

        client.done("write_file", &json!({"path": path("notes.txt"), "content": "end"}));
        assert_eq!(project.read("files/notes.txt"), "end");

        client.denied(
            "write_file",
            &json!({"path": path("a.lock"), "content": "x"}),
            "lock files are generated",
        );
        let moved = json!({"source": path("notes.txt"), "destination": path("moved.txt")});
        client.denied("move_file", &moved, "no policy allows move_file");
        assert!(!path("a.lock").exists() && !path("moved.txt").exists());

        // The client has also checked this against the tool's output schema.
        let read = client.masked("read_text_file", &json!({"path": path("settings.txt")}));
        assert_eq!(text(&read), "The token is [masked:secret]\n");
        assert_eq!(read["structuredContent"], json!({"content": "The token is [masked:secret]\n"}));

        let edit = json!({"path": path("notes.txt"), "edits": [{"oldText": "end", "newText": "line end"}]});
        let edits = || project.read("files/notes.txt").matches("line").count();
        client.runs_once_approved(&project, "edit_file", &edit, edits);
        assert_log_replays(&project);
    }
}

#[test]
#[ignore = "needs MCP's Python SDK and git server"]
fn the_git_server_is_governed() {
    for era in ERAS {
        let project = project_with(
            r#"
allow if input.tool.name in {"git_add", "git_diff_staged", "git_commit", "git_create_branch"}
deny contains "release branches are made by CI" if {
	input.tool.name == "git_create_branch"
	startswith(input.args.branch_name, "release")
}
pause contains "commits need a review" if input.tool.name == "git_commit"
"#,
        );
        project.write("repo/settings.txt", format!("The token is {SECRET}\n"));
        let repo = project.path("repo");
        let git = |words: &str| {
            let output = Command::new("git").args(words.split(' ')).current_dir(&repo).output().unwrap();
            Ran::from(output).exits(0).stdout
        };
        git("init --quiet");
        git("config user.name Alice");
        git("config user.email alice@example.com");
        git("commit --quiet --allow-empty --no-gpg-sign --message Start");
        let mut client = Client::governed(&project, era, &["mcp-server-git", "-r", repo.to_str().unwrap()]);

        client.done("git_add", &json!({"repo_path": repo, "files": ["settings.txt"]}));
        let branch = json!({"repo_path": repo, "branch_name": "release-1"});
        client.denied("git_create_branch", &branch, "release branches are made by CI");
        client.denied("git_reset", &json!({"repo_path": repo}), "no policy allows git_reset");
        assert_eq!(git("branch --list release-1"), "");
        assert_eq!(git("diff --staged --name-only"), "settings.txt\n");

        client.masked("git_diff_staged", &json!({"repo_path": repo}));

        let commit = json!({"repo_path": repo, "message": "Add settings"});
        let commits = || git("log --format=%s").matches("Add settings").count();
        client.runs_once_approved(&project, "git_commit", &commit, commits);
        assert_log_replays(&project);
    }
}

#[test]
#[ignore = "needs MCP's Python SDK and sqlite server"]
fn the_sqlite_server_is_governed() {
    for era in ERAS {
        let project = project_with(
            r#"
allow if input.tool.name in {"read_query", "write_query"}
deny contains "rows are only added" if {
	input.tool.name == "write_query"
	not startswith(input.args.query, "INSERT")
}
deny contains "this tool only reads" if {
	input.tool.name == "read_query"
	not input.facts.query.read_only
}
pause contains "refunds need a manager" if {
	input.tool.name == "write_query"
	contains(input.args.query, "refund")
}
"#,
        );
        let declared =
            "[tools.read_query]\neffect = 'read'\nfacts.query = 'sql:sqlite'\n[tools.write_query]\n";
        project.write("seamgate.toml", format!("{CONFIG}{declared}"));
        let file = project.path("shop.db");
        let database = rusqlite::Connection::open(&file).unwrap();
        database
            .execute_batch(&format!("CREATE TABLE notes (text); INSERT INTO notes VALUES ('{SECRET}')"))
            .unwrap();
        let rows = |text: &str| {
            let count = database
                .query_row("SELECT count(*) FROM notes WHERE text = ?", [text], |row| row.get::<_, u32>(0));
            count.unwrap() as usize
        };
        let query = |sql: &str| json!({"query": sql});
        let mut client =
            Client::governed(&project, era, &["mcp-server-sqlite", "--db-path", file.to_str().unwrap()]);

        client.done("write_query", &query("INSERT INTO notes VALUES ('hello')"));
        client.denied("write_query", &query("DELETE FROM notes"), "rows are only added");
        client.denied("read_query", &query("SELECT 1; DELETE FROM notes"), "this tool only reads");
        assert_eq!(rows("hello"), 1);

        client.masked("read_query", &query("SELECT text FROM notes"));

        let refund = query("INSERT INTO notes VALUES ('refund')");
        client.runs_once_approved(&project, "write_query", &refund, || rows("refund"));
        assert_log_replays(&project);
    }
}

#[test]
#[ignore = "needs MCP's Python SDK, and its filesystem, git and sqlite servers"]
fn a_project_made_from_a_real_server_works_with_the_line_that_is_printed() {
    let servers: [(&[&str], _, _); 3] = [
        (&["mcp-server-filesystem", "."], "list_directory", json!({"path": "."})),
        (&["mcp-server-git"], "git_status", json!({"repo_path": "."})),
        (&["mcp-server-sqlite"], "list_tables", json!({})),
    ];
    for (server, tool, args) in servers {
        let (project, elsewhere) = (Project::empty(), Project::empty());
        let made = project.run(&[&["init", "--json", "--from-mcp", "--"], server].concat()).exits(0).last();
        project.run(&["policy", "check", "--strict"]).exits(0);
        let tested = project.run(&["policy", "test", "--coverage", "100", "--json"]).exits(0).last();
        assert_eq!(tested["passed"], made["tools"].as_array().unwrap().len() + 1);

        Ran::from(Command::new("git").arg("init").arg(elsewhere.path("")).output().unwrap()).exits(0);
        let line = [&made["client"]["command"]].into_iter().chain(made["client"]["args"].as_array().unwrap());
        let line: Vec<_> = line.map(|word| word.as_str().unwrap()).collect();
        let mut client = Client::start(&elsewhere, "auto", &line);
        let approval = client.paused(tool, &args);
        project.run(&["approvals", "approve", &approval]).exits(0);
        client.done(tool, &args);
    }
}
