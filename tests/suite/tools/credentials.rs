//! The privilege broker: which credential a call gets, and that nothing else gets it.

use axum::http::HeaderMap;
use seamgate::{CallRequest, CallStatus, Credential, Harness, Principal, Resolution, Tool, ToolError};
use serde_json::{Value, json};

use crate::support::scripted::on_disk;
use crate::support::{Project, Ran};

const ECHO: &str =
    "command = ['sh', '-c', 'echo $SEAMGATE_CREDENTIAL >> got; echo \"with $SEAMGATE_CREDENTIAL\"']";

fn project(config: &str) -> Project {
    let project = Project::new(&format!(
        "[principals]\nann.roles = ['analyst']\ndee.roles = ['dba']\nbo.roles = ['dba', 'analyst']\n\
         eve = {{ roles = ['dba'], tenant = 'acme' }}\n{config}"
    ));
    project.policy("before_tool", "grant", "allow := true");
    project
}

fn call(project: &Project, tool: &str, who: &str) -> Ran {
    let mut command = project.command(&["call", tool, "--as", who, "--json"]);
    command.env("READER", "s3cret-read").env("ADMIN", "s3cret-admin").output().unwrap().into()
}

/// The credentials that the log names, once it is known to replay and to hold no value.
fn logged(project: &Project) -> Vec<String> {
    project.run(&["audit", "verify", "--replay"]).exits(0);
    project.run(&["audit", "export", "export", "--payloads"]).exits(0);
    assert!(!on_disk(&project.path(".seamgate"), "s3cret") && !on_disk(&project.path("export"), "s3cret"));
    let name =
        |line: &str| Some(serde_json::from_str::<Value>(line).unwrap()["credential"].as_str()?.to_owned());
    project.read("export/records.jsonl").lines().filter_map(name).collect()
}

#[test]
fn a_call_gets_the_narrowest_whatever_the_names() {
    for [reader, admin, wide] in [["a", "b", "c"], ["c", "b", "a"]] {
        let project = project(&format!(
            "[tools.t]\n{ECHO}\n[tools.u]\n{ECHO}\n[credentials]\n\
             {reader} = {{ tools = ['t'], roles = ['analyst'], env = 'READER' }}\n\
             {admin} = {{ tools = ['t'], roles = ['dba'], tenants = ['default'], env = 'ADMIN', level = 1 }}\n\
             {wide} = {{ tools = ['t', 'u'], roles = ['dba'], file = 'wide', level = 1 }}"
        ));
        project.write("wide", "s3cret-wide\n");
        for (tool, who) in [("t", "ann"), ("t", "bo"), ("t", "dee"), ("t", "eve"), ("u", "bo")] {
            let ran = call(&project, tool, who).exits(0).says("with [masked]");
            assert!(!format!("{ran:?}").contains("s3cret"));
        }
        assert_eq!(project.read("got").replace("s3cret-", ""), "read\nread\nadmin\nwide\nwide\n");
        assert_eq!(logged(&project), [reader, reader, admin, wide, wide]);
    }
}

#[test]
fn with_no_credential_a_call_is_denied_before_any_approval_or_charge() {
    let project = project(&format!(
        "[tools.t]\n{ECHO}\n[credentials.c]\ntools = ['t']\nroles = ['dba']\ncommand = ['touch', 'issued']\n\
         [budgets.calls]\nlimit = 1\ncounts = 'calls'\ntools = ['t']"
    ));
    project.policy("before_tool", "ask", r#"pause contains "ask" if input.tool.name == "t""#);
    let denied = call(&project, "t", "ann").exits(3).last();
    assert_eq!(denied["message"], "DENIED by policy: no credential for t is available to this user");
    assert_eq!(project.run(&["approvals", "list", "--json"]).exits(0).stdout, "");
    call(&project, "t", "dee").exits(4);
    assert!(!project.path("issued").exists() && logged(&project).is_empty());
}

#[test]
fn a_command_issues_one_for_each_call_and_its_failure_has_no_effect() {
    let project = project(&format!(
        "[tools.t]\n{ECHO}\ntimeout = '2s'\n[budgets.calls]\nlimit = 1\ncounts = 'calls'\ntools = ['t']\n\
         [credentials.c]\ntools = ['t']\ncommand = ['sh', 'issue.sh']\nsecrets = ['ADMIN']"
    ));
    for (script, words) in [
        ("echo s3cret-a; echo s3cret-b >&2; exit 7", "exit code 7"),
        ("echo", "it is empty"),
        ("yes s3cret", "more than 65536 bytes"),
        ("sleep 600", "timed out"),
    ] {
        let ran = call(project.write("issue.sh", script), "t", "ann").exits(1).says(words);
        assert!(!format!("{:?}", ran.says("with no effect: the credential `c`")).contains("s3cret"));
    }
    project.write("issue.sh", "echo $ADMIN.$SEAMGATE_PRINCIPAL.$SEAMGATE_TOOL.$SEAMGATE_CALL");
    let done = call(&project, "t", "ann").exits(0).says("with [masked]").last();
    assert_eq!(project.read("got"), format!("s3cret-admin.ann.t.{}\n", done["call"].as_str().unwrap()));
    assert_eq!(logged(&project).len(), 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_http_tool_and_its_probe_use_it() {
    let echo = async |headers: HeaderMap| {
        let sent = headers["authorization"].to_str().unwrap();
        (axum::http::StatusCode::BAD_GATEWAY, format!("{sent} is {}", sent == "Bearer s3cret-read"))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let http = format!(
        "http.url = 'http://{}/'\nhttp.headers.Authorization = 'Bearer ${{SEAMGATE_CREDENTIAL}}'",
        listener.local_addr().unwrap()
    );
    tokio::spawn(async move { axum::serve(listener, axum::Router::new().fallback(echo)).await });
    let project = project(&format!(
        "[tools.t]\n{http}\n[tools.u]\n{http}\nreconcile = ['sh', 'probe.sh']\n\
         [credentials.c]\ntools = ['t', 'u']\nenv = 'READER'"
    ));
    project.write("probe.sh", r#"printf '{"happened": true, "result": "saw %s"}' $SEAMGATE_CREDENTIAL"#);
    call(&project, "t", "ann").exits(5).says("Bearer [masked] is true");
    call(&project, "u", "ann").exits(0).says("saw [masked]");
    assert_eq!(logged(&project), ["c"; 3]);
}

#[tokio::test]
async fn a_rust_tool_and_its_probe_use_it() {
    let files = Project::empty();
    files.write("token", "s3cret-rust");
    // Long enough that clipping the failure would cut the value in two.
    let fails = |_: Value, call: seamgate::Dispatch| async move {
        assert!(!format!("{call:?}").contains("s3cret"));
        Err::<String, _>(ToolError::unknown("x".repeat(3992) + call.credential().unwrap()))
    };
    let probed = Tool::new("u", "", fails)
        .reconcile(|call| async move { Ok(Resolution::Happened(call.credential().unwrap().into())) });
    let harness = Harness::builder()
        .tool(Tool::new("t", "", fails))
        .tool(probed)
        .credential("c", Credential::file(files.path("token")).tools(["t", "u"]).roles(["dba"]))
        .rego("grant.rego", "package seamgate.before_tool.grant\nallow := true")
        .store_in_memory()
        .build()
        .unwrap();
    let call = |tool, role| harness.call(CallRequest::new(Principal::new("p").role(role), tool, json!({})));
    let failed = call("t", "dba").await.message;
    assert!(failed.contains("x[masked]") && !failed.contains("s3cret"), "{failed}");
    assert!(call("u", "dba").await.message.contains("[masked]"));
    assert_eq!(call("t", "guest").await.status, CallStatus::Denied);
}

#[test]
fn mistakes_and_ambiguity_do_not_load() {
    let tools =
        format!("[tools.t]\n{ECHO}\n[tools.u]\n{ECHO}\n[tools.v]\n{ECHO}\n[tools.host]\n[credentials]\n");
    for (credentials, words) in [
        (
            "a = { tools = ['t'], roles = ['x'], env = 'A' }\nb = { tools = ['t'], roles = ['y'], env = 'B' }",
            "neither is narrower",
        ),
        (
            "a = { tools = ['t', 'u'], env = 'A' }\nb = { tools = ['t', 'v'], env = 'B' }",
            "neither is narrower",
        ),
        ("a = { tools = ['t'], value = 's3cret' }", "never written here"),
        ("a = { tools = ['t'], env = 'A', file = 'f' }", "give one of"),
        ("a = { env = 'A' }", "needs the `tools`"),
        ("a = { tools = ['t'], roles = [], env = 'A' }", "is for nobody"),
        ("a = { tools = ['hots'], env = 'A' }", "not a tool"),
        ("a = { tools = ['host'], env = 'A' }", "cannot use it"),
        (
            "[tools.h]\nhttp = { url = 'http://127.0.0.1/', headers.A = '${SEAMGATE_CREDENTIAL}' }",
            "no credential names it",
        ),
    ] {
        let ran = call(&project(&(tools.clone() + credentials)), "t", "ann").exits(2).says(words);
        assert!(!ran.stderr.contains("s3cret"));
    }
    let apart = "a = { tools = ['t'], tenants = ['default'], env = 'READER' }\n\
                 b = { tools = ['t'], tenants = ['acme'], env = 'ADMIN' }";
    call(&project(&(tools + apart)), "t", "eve").exits(0);
}
