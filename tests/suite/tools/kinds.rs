//! Command, HTTP and SQLite tools, through the binary.

use std::io::Read;
use std::process::{Child, Command};

use axum::http::{HeaderMap, Method, Uri};
use rustix::process::{Pid, Signal, kill_process};
use seamgate::{HttpTool, Tool};
use serde_json::{Value, json};

use crate::support::model_provider::status;
use crate::support::scripted::{Spy, on_disk, one_call};
use crate::support::{Project, Ran};

const TOKEN: &str = "tok/\"9f27c1e0";

/// A project whose one tool, `t`, is granted to everyone.
fn project(tool: &str) -> Project {
    let project = Project::new(&format!(
        "[model]\nprovider = 'script'\nscript = 'script.json'\n\
         [principals.alice]\nroles = ['support']\ntenant = 'acme'\n[tools.t]\n{tool}"
    ));
    project.write("script.json", one_call("t", json!({})).to_string());
    project.policy("before_tool", "grant", "allow := true");
    project
}

fn shell(script: &str, more: &str) -> Project {
    let project = project(&format!("command = ['/bin/sh', 't.sh']\n{more}"));
    project.write("t.sh", script);
    project
}

fn call(project: &Project, args: Value) -> Ran {
    let mut command = project.command(&["call", "t", "--as", "alice", "--args", &args.to_string()]);
    command.env("TOKEN", TOKEN).env("UNRELATED", "leaked").output().unwrap().into()
}

#[test]
fn a_command_gets_a_clean_environment_and_its_principal_from_the_gate() {
    let project = shell("env; cat", "env = { MODE = 'test' }");
    let args = json!({"SEAMGATE_PRINCIPAL": "root", "text": "$(touch hacked); `id`"});
    let output = call(&project, args.clone()).exits(0).stdout;
    let (env, stdin) = output.trim().rsplit_once('\n').unwrap();
    assert_eq!(stdin, args.to_string());
    for line in
        ["MODE=test", "SEAMGATE_PRINCIPAL=alice", "SEAMGATE_TENANT=acme", r#"SEAMGATE_ROLES=["support"]"#]
    {
        assert!(env.lines().any(|found| found == line), "{env}");
    }
    // The shell adds a few of its own.
    let expected = ["SEAMGATE_", "MODE=", "PATH=", "PWD=", "SHLVL=", "_="];
    assert!(env.lines().all(|line| expected.iter().any(|start| line.starts_with(start))), "{env}");
    assert!(!project.path("hacked").exists());
}

#[test]
fn a_commands_ending_decides_the_outcome() {
    for (script, more, code, words) in [
        ("echo oops >&2; exit 3", "", 5, "exit code 3: oops"),
        ("echo oops >&2; exit 3", "effect = 'read'", 1, "FAILED: exit code 3: oops"),
        ("exit 3", "did_not_happen = [3]", 1, "FAILED, with no effect: exit code 3"),
        ("kill -9 $$", "", 5, "killed"),
        ("sleep 600", "timeout = '100ms'", 5, "timed out after 100ms"),
        ("yes", "max_output_bytes = 1000", 5, "more than 1000 bytes"),
        ("yes >&2", "effect = 'read'", 1, "more than 4194304 bytes"),
        ("printf 'a\\377b'", "", 0, "a\u{fffd}b"),
        ("echo ran", "secrets = ['SEAMGATE_TEST_UNSET']", 1, "SEAMGATE_TEST_UNSET is not set"),
    ] {
        call(&shell(script, more), json!({})).exits(code).says(words);
    }
    call(&project("command = ['./missing']"), json!({})).exits(1).says("`./missing` could not be started");
}

#[test]
fn a_secret_reaches_the_tool_and_nothing_else() {
    for (ending, code) in [("", 0), (">&2; exit 1", 5)] {
        let project = shell(
            &format!("printf %s \"$TOKEN\" > got; echo \"with $TOKEN\" {ending}"),
            "secrets = ['TOKEN']",
        );
        let ran = call(&project, json!({})).exits(code).says("with [masked]");
        assert_eq!(project.read("got"), TOKEN);
        assert!(!format!("{ran:?}").contains("9f27c1e0") && !on_disk(&project.path(".seamgate"), "9f27c1e0"));
    }
}

/// Starts `words` on a tool that leaves a grandchild holding a pipe, which ends when that dies.
fn with_grandchild(words: &[&str], then: &str, more: &str) -> (Project, Child, std::fs::File) {
    let project = shell(&format!("exec 3> alive; sleep 600 & {then}"), more);
    assert!(Command::new("mkfifo").arg(project.path("alive")).status().unwrap().success());
    let child = project.command(words).spawn().unwrap();
    let pipe = std::fs::File::open(project.path("alive")).unwrap();
    (project, child, pipe)
}

#[test]
fn nothing_that_a_command_started_outlives_it() {
    let (call, run) = (&["call", "t"][..], &["run", "go"][..]);
    for (words, then, more, signal, code, said) in [
        (call, "echo started", "", None, 0, "started"),
        (call, "wait", "timeout = '2s'", None, 5, "timed out"),
        (call, "wait", "", Some(Signal::INT), 5, "it was interrupted"),
        (run, "wait", "", Some(Signal::INT), 1, "the run was aborted"),
        (run, "wait", "", Some(Signal::TERM), 1, "seamgate effects resolve call_"),
        (run, "wait", "", Some(Signal::KILL), -1, ""),
    ] {
        let (project, child, mut pipe) = with_grandchild(words, then, more);
        if let Some(signal) = signal {
            kill_process(Pid::from_child(&child), signal).unwrap();
        }
        Ran::from(child.wait_with_output().unwrap()).exits(code).says(said);
        let (ended, end) = std::sync::mpsc::channel();
        std::thread::spawn(move || ended.send(pipe.read(&mut [0]).unwrap()));
        assert_eq!(end.recv_timeout(std::time::Duration::from_secs(60)), Ok(0), "{words:?} {signal:?}");
        project.run(&["audit", "verify"]).exits(0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_http_tool_keeps_arguments_in_their_place() {
    let spy = Spy::default();
    let log = spy.clone();
    let app = axum::Router::new().fallback(
        async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let header = |name| {
                headers
                    .get_all(name)
                    .iter()
                    .map(|value| value.to_str().unwrap())
                    .collect::<Vec<_>>()
                    .join(",")
            };
            log.note(json!({
                "request": format!("{method} {uri} {body}"),
                "who": [header("seamgate-principal"), header("seamgate-tenant"), header("authorization")],
                "type": header("content-type"),
                "keyed": !header("idempotency-key").is_empty(),
            }));
            let code = uri.path().trim_start_matches("/orders/").parse().unwrap_or(200);
            status(code, &[("location", "/elsewhere")], &json!({"sent": header("authorization")}).to_string())
        },
    );
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/orders/{{id}}?v=1", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, app).await });
    let http = |more| {
        project(&format!("http.url = '{url}'\nhttp.headers.Authorization = 'Bearer ${{TOKEN}}'\n{more}"))
    };

    let post = http("did_not_happen = [422]\nhttp.headers.Content-Type = 'application/vnd.api+json'");
    call(&post, json!({"id": "../a b?", "n": 1})).exits(0).says(r#"{"sent":"Bearer [masked]"}"#);
    let expected = json!({
        "request": r#"POST /orders/..%2Fa%20b%3F?v=1 {"n":1}"#,
        "who": ["alice", "acme", format!("Bearer {TOKEN}")],
        "type": "application/vnd.api+json",
        "keyed": true,
    });
    assert_eq!(spy.seen(), [expected]);
    call(&post, json!({"id": 422})).exits(1).says("FAILED, with no effect: HTTP 422");
    call(&post, json!({"id": 500})).exits(5).says("HTTP 500");
    call(&post, json!({"id": 307})).exits(5).says("HTTP 307");
    call(&post, json!({"id": ".."})).exits(1).says("part of the URL");
    assert_eq!(spy.seen().len(), 4, "nothing is retried, and no redirect is followed");
    assert!(!on_disk(&post.path(".seamgate"), "9f27c1e0"));

    let get = http("effect = 'read'");
    call(&get, json!({"id": "a", "q": ["x&v=2", 3]})).exits(0);
    assert_eq!(spy.seen()[4]["request"], "GET /orders/a?v=1&q=x%26v%3D2&q=3 ");
    call(&get, json!({"id": "a", "v": 2})).exits(1).says("`v` is fixed");
}

fn database(tool: &str) -> (Project, impl Fn() -> u32 + use<>) {
    let project = project(&format!("sqlite.path = 'notes.db'\n{tool}"));
    let notes = rusqlite::Connection::open(project.path("notes.db")).unwrap();
    notes.execute_batch("CREATE TABLE notes (text UNIQUE, author, tenant)").unwrap();
    (project, move || notes.query_row("SELECT count(*) FROM notes", [], |row| row.get(0)).unwrap())
}

#[test]
fn a_fixed_statement_binds_arguments_and_the_gates_principal() {
    let (project, notes) =
        database("sqlite.statement = 'INSERT INTO notes VALUES (:text, @principal, @tenant) RETURNING *'");
    let text = "'); DROP TABLE notes; --";
    let args = json!({"text": text, "principal": "root", "@principal": "root"});
    let row = json!({"text": text, "author": "alice", "tenant": "acme"});
    assert_eq!(call(&project, args.clone()).exits(0).last(), json!({"rows": [row], "truncated": false}));
    call(&project, args).exits(1).says("FAILED, with no effect: UNIQUE");
    assert_eq!(notes(), 1);
}

#[test]
fn the_models_own_sql_is_one_bounded_statement_on_one_file() {
    let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";
    for (more, sql, code, words) in [
        ("effect = 'read'", "INSERT INTO notes VALUES (1, 2, 3)", 1, "readonly"),
        ("", "INSERT INTO notes VALUES (1, 2, 3); SELECT 1", 1, "no effect"),
        ("", "INSERT OR FAIL INTO notes VALUES (1, 2, 3), (1, 2, 3)", 1, "no effect"),
        ("", "ATTACH 'other.db' AS other", 1, "no effect"),
        ("", "VACUUM INTO 'other.db'", 1, "no effect"),
        ("", "SELECT 1 AS a, x'ff' AS a", 0, r#"{"a":1,"a_":"x'ff'"}"#),
        ("", &format!("{endless} SELECT i FROM n"), 0, r#"{"i":1000}],"truncated":true"#),
        ("effect = 'read'\ntimeout = '200ms'", &format!("{endless} SELECT max(i) FROM n"), 1, "timed out"),
    ] {
        let (project, notes) = database(&format!("sqlite.argument = 'sql'\n{more}"));
        call(&project, json!({"sql": sql})).exits(code).says(words);
        assert!(notes() == 0 && !project.path("other.db").exists(), "{sql}");
    }
}

#[test]
fn max_rows_cuts_a_result_only_if_there_are_more() {
    let (project, _) = database("sqlite.argument = 'sql'\nsqlite.max_rows = 2");
    for (sql, truncated) in [("VALUES (1), (2)", false), ("VALUES (1), (2), (3)", true)] {
        let expected = json!({"rows": [{"column1": 1}, {"column1": 2}], "truncated": truncated});
        assert_eq!(call(&project, json!({"sql": sql})).exits(0).last(), expected);
    }
}

#[test]
fn one_row_gives_a_plain_object_or_has_no_effect() {
    let (project, notes) = database("sqlite.argument = 'sql'\nsqlite.one_row = true");
    for (sql, words) in [
        ("SELECT * FROM notes", "gave no row"),
        ("INSERT INTO notes (text) VALUES (1), (2) RETURNING text", "gave several rows"),
        ("INSERT INTO notes (text) VALUES (1)", "add RETURNING"),
        ("SELECT zeroblob(2000000)", "the row is larger"),
    ] {
        call(&project, json!({"sql": sql})).exits(1).says("FAILED, with no effect").says(words);
    }
    let added = call(&project, json!({"sql": "INSERT INTO notes (text) VALUES ('a') RETURNING text"}));
    assert_eq!((added.exits(0).last(), notes()), (json!({"text": "a"}), 1));
}

#[test]
fn a_statement_cannot_starve_the_store_of_memory() {
    let project = Project::new("[tools.q]\neffect = 'read'\nsqlite = { path = 'a.db', argument = 'sql' }");
    project.write("a.db", "").policy("before_tool", "all", "allow := true");
    let query = |sql: &str| project.run(&["call", "q", "--args", &json!({"sql": sql}).to_string()]);
    query("PRAGMA main.Hard_Heap_Limit = 1").exits(1).says("not authorized");
    query("PRAGMA user_version").exits(0);
    query(&format!("SELECT {}1", "zeroblob(4000000), ".repeat(1000))).exits(0).says(r#""truncated":true"#);
}

#[test]
fn the_calculator_is_added_by_its_key() {
    let project = Project::new("[agent]\ncalculator = true");
    project.policy("before_tool", "all", "allow := true");
    project.run(&["call", "calculator", "--args", r#"{"expression": "0.1 + 0.2"}"#]).exits(0).says("0.3");
}

#[test]
fn printing_an_http_tool_shows_no_credential() {
    let http = HttpTool::new("GET", "http://127.0.0.1/?key=hunter2").unwrap().header("key", "hunter2");
    let shown = format!("{http:?} {:?}", Tool::http("get", "", http.clone()).spec());
    assert!(shown.contains("127.0.0.1") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn a_tool_reads_all_of_its_arguments_with_no_help_from_the_harness() {
    let project = Project::new("[tools.t]\ncommand = ['sh', 't.sh']");
    // A harness that is stopped can write nothing more, just like one that was killed.
    project.write("t.sh", "kill -STOP $PPID; timeout 20 wc -c; kill -CONT $PPID");
    project.policy("before_tool", "grant", "allow := true");
    for bytes in [10, 1_000_000] {
        let args = format!(r#"{{"memo":"{}"}}"#, "x".repeat(bytes));
        let ran = project.run_with_input(&["call", "t", "--args", "-"], &args).exits(0);
        assert_eq!(ran.stdout.trim(), (args.len() + 1).to_string());
    }
}
