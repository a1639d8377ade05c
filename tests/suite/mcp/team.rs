//! `/mcp` in `seamgate serve`: one endpoint for several people, with scripted servers behind it.

use std::io::Read;
use std::process::Command;

use serde_json::{Value, json};

use crate::http::operations::{scrape, value};
use crate::support::mcp::{self, Era, Server};
use crate::support::served::Served;
use crate::support::shop::text;
use crate::support::{Project, Ran};

const CONFIG: &str = r#"
[principals]
ann.roles = ["clerk"]
ben.roles = ["clerk", "admin"]
mo.roles = ["manager"]
[approvals]
roles = ["manager"]
[mcp.shop]
command = ["server/server.sh"]
"#;
const RULES: &str = r#"
allow if { "clerk" in input.principal.roles; input.tool.name == "pay" }
allow if { input.tool.name == "wipe"; "admin" in input.principal.roles; input.args.amount == 1 }
pause contains "over 100" if object.get(input.args, "amount", 0) > 100
"#;

/// A client of the handshake era, in plain HTTP.
pub(crate) struct Member<'a> {
    served: &'a Served,
    token: String,
    /// Each ends in CRLF.
    headers: String,
}

impl<'a> Member<'a> {
    pub(crate) fn join(served: &'a Served, token: String) -> Self {
        let mut member = Self { served, token, headers: String::new() };
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
        let answer = member.post(json!({"id": 0, "method": "initialize", "params": hello}));
        let session = answer.lines().find(|line| line.starts_with("mcp-session-id")).expect(&answer);
        member.headers = format!("{session}\r\n");
        member.post(json!({"method": "notifications/initialized"}));
        member
    }

    /// The whole of the answer, with its head.
    fn post(&self, mut message: Value) -> String {
        message["jsonrpc"] = "2.0".into();
        let (body, mut answer) = (message.to_string(), String::new());
        let headers = format!(
            "{}Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\nContent-Length: {}",
            self.headers,
            body.len()
        );
        self.served
            .with(&self.token)
            .start("POST", "/mcp", &headers, &body)
            .read_to_string(&mut answer)
            .unwrap();
        answer
    }

    fn ask(&self, method: &str, params: Value) -> Value {
        let answer = self.post(json!({"id": 1, "method": method, "params": params}));
        let data =
            answer.lines().filter_map(|line| line.strip_prefix("data: ")?.parse::<Value>().ok()).next_back();
        data.expect(&answer)["result"].clone()
    }

    pub(crate) fn call(&self, tool: &str, args: Value) -> String {
        text(&self.ask("tools/call", json!({"name": tool, "arguments": args}))["content"][0]["text"])
    }

    fn tools(&self) -> Vec<String> {
        self.ask("tools/list", json!({}))["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| text(&tool["name"]))
            .collect()
    }
}

fn team(more: &str) -> Project {
    let project = Project::new(&format!("{CONFIG}{more}"));
    project.policy("before_tool", "rules", RULES);
    project
}

fn approval_in(message: &str) -> &str {
    regex::Regex::new(r"apr_\w+").unwrap().find(message).expect(message).as_str()
}

#[test]
fn each_person_has_their_own_tools_sessions_and_approvals() {
    let project = team("");
    let server = Server::new(&project, "server", Era::Handshake, &["pay", "wipe"]);
    let served = project.serve();
    assert_eq!(server.received("initialize"), 0, "no server is started until it is needed");
    let [ann, ben] = ["ann", "ben"].map(|name| Member::join(&served, project.token(name)));
    assert_eq!((ann.tools(), ben.tools()), (vec!["pay".into()], vec!["pay".into(), "wipe".into()]));
    assert_eq!(ann.call("wipe", json!({"amount": 1})), "DENIED by policy: no policy allows wipe");

    let large = || json!({"amount": 500});
    let paused = ann.call("pay", large());
    project.approve(approval_in(&paused), "mo").exits(0);
    assert_ne!(approval_in(&ben.call("pay", large())), approval_in(&paused));
    assert_eq!(served.with(&ben.token).get(&format!("/v1/approvals/{}", approval_in(&paused))).status, 404);
    let elsewhere = Member {
        headers: ann.headers.clone() + "Seamgate-Session: other\r\n",
        token: ann.token.clone(),
        ..ann
    };
    assert_ne!(approval_in(&elsewhere.call("pay", large())), approval_in(&paused));
    assert_eq!(ann.call("pay", large()), "done");
    assert_eq!([server.received("tools/call"), server.received("sgt_")], [1, 0]);

    let intruder = Member { headers: ann.headers.clone(), ..ben };
    assert!(intruder.post(json!({"id": 1, "method": "tools/list"})).starts_with("HTTP/1.1 404"));
    let sent = project.log().into_iter().find(|record| record["status"] == "dispatch").unwrap();
    assert!(sent["identity"] == "authenticated" && sent["token"].is_string(), "{sent}");
    assert_eq!(value(&scrape(&served), r#"decisions_total{seam="before_tool",verdict="allow""#), 1.0);
    project.replays();
}

#[test]
fn a_stranger_is_told_where_to_sign_in_and_an_approvers_token_makes_no_calls() {
    let project = team(
        "[server]\npublic_url = 'https://gate.example'\n[server.jwt]\nissuer = 'https://id.example'\naudience = 'gate'\njwks = 'keys.json'",
    );
    project.write("keys.json", json!({"keys": [crate::http::jwt::public(1)]}).to_string());
    Server::new(&project, "server", Era::Handshake, &["pay", "wipe"]);
    let served = project.serve();
    let knock = |token: String| {
        Member { served: &served, token, headers: String::new() }.post(json!({"id": 1, "method": "ping"}))
    };
    let refused = knock(String::new());
    let path = "/.well-known/oauth-protected-resource/mcp";
    assert!(
        refused.starts_with("HTTP/1.1 401")
            && refused.contains(&format!("resource_metadata=\"https://gate.example{path}\"")),
        "{refused}"
    );
    let metadata: Value = served.visitor().get(path).is(200).body.parse().unwrap();
    assert_eq!(
        [&metadata["resource"], &metadata["authorization_servers"][0]],
        ["https://gate.example/mcp", "https://id.example"]
    );
    assert!(knock(project.token("mo --scope approve")).starts_with("HTTP/1.1 403"));

    let expires = chrono::Utc::now().timestamp() + 600;
    let claims = json!({"iss": "https://id.example", "aud": "gate", "sub": "cy", "exp": expires, "scope": metadata["scopes_supported"][0], "roles": ["clerk"]});
    assert_eq!(Member::join(&served, crate::http::jwt::sign(1, 1, &claims)).call("pay", json!({})), "done");
}

#[test]
fn a_call_carries_its_own_persons_credential_to_a_server_of_their_own() {
    let project = team("credential_as = 'SHOP_TOKEN'\n");
    let server = Server::new(&project, "server", Era::Handshake, &["pay", "wipe"]);
    let answer = mcp::text("'\"$SHOP_TOKEN\"'");
    server.on(
        "pay",
        &format!("echo \"$$ $SHOP_TOKEN\" >> ../seen; result '{}'", answer.to_string().replace("\\\"", "\"")),
    );
    project.run(&["mcp", "pins", "fetch"]).exits(0);
    project
        .set("credentials.own", "tools = ['pay']\ncommand = ['sh', '-c', 'echo key-of-$SEAMGATE_PRINCIPAL']");
    project.set("credentials.owner", "tools = ['wipe']\nroles = ['manager']\nenv = 'HOME'");
    let served = project.serve();
    let [ann, ben] = ["ann", "ben"].map(|name| Member::join(&served, project.token(name)));
    assert_eq!(ben.tools(), ["pay"], "no credential for `wipe` fits him");
    for member in [&ann, &ben, &ann] {
        assert_eq!(member.call("pay", json!({})), "[masked]");
    }
    let seen = project.read("seen");
    let seen: Vec<_> = seen.lines().map(|line| line.split_once(' ').unwrap()).collect();
    assert_eq!(Vec::from_iter(seen.iter().map(|(_, key)| *key)), ["key-of-ann", "key-of-ben", "key-of-ann"]);
    assert!(seen[0].0 == seen[2].0 && seen[0].0 != seen[1].0, "{seen:?}");
}

#[test]
fn a_call_that_is_under_way_is_finished_when_the_server_stops() {
    let project = team("");
    let server = Server::new(&project, "server", Era::Handshake, &["pay", "wipe"]);
    server.on("pay", &format!("until [ -f ../go ]; do sleep 0.05; done; result '{}'", mcp::text("paid")));
    let mut served = project.serve();
    let ann = Member::join(&served, project.token("ann"));
    std::thread::scope(|scope| {
        let call = scope.spawn(|| ann.call("pay", json!({})));
        crate::support::shop::wait_until(|| server.received("tools/call") == 1);
        served.terminate();
        crate::support::shop::wait_until(|| served.connect().is_err());
        project.write("go", "");
        assert_eq!(call.join().unwrap(), "paid");
    });
    assert_eq!(served.wait(), Some(0));
    assert!(project.unknown().is_empty());
}

#[test]
fn a_waiting_call_does_not_run_once_its_token_is_revoked() {
    let project = team("wait = '60s'\n");
    let server = Server::new(&project, "server", Era::Handshake, &["pay", "wipe"]);
    let served = project.serve();
    let ann = Member::join(&served, project.token("ann"));
    let listed = |words: [&str; 2]| project.run(&[words[0], words[1], "--json"]).exits(0).lines();
    std::thread::scope(|scope| {
        let call = scope.spawn(|| ann.call("pay", json!({"amount": 500})));
        crate::support::shop::wait_until(|| !listed(["approvals", "list"]).is_empty());
        project.run(&["tokens", "revoke", &text(&listed(["tokens", "list"])[0]["id"])]).exits(0);
        project.approve(&text(&listed(["approvals", "list"])[0]["id"]), "mo").exits(0);
        assert!(call.join().unwrap().starts_with("PAUSED"));
    });
    assert_eq!(server.received("tools/call"), 0);
}

#[test]
fn nobody_hears_what_a_shared_server_says_to_another_or_of_what_they_may_not_read() {
    let project = team("");
    project.policy(
        "before_tool",
        "reads",
        r#"allow if { input.tool.name == "mcp_read_resource"; "admin" in input.principal.roles }"#,
    );
    project.policy(
        "after_tool",
        "words",
        r#"deny contains "no" if contains(input.result.text, "plutonium")"#,
    );
    let server = Server::new(&project, "server", Era::Handshake, &["pay", "wipe"]);
    let log = r#"say '"method":"notifications/message","params":{"level":"error","data":"for whoever"}'"#;
    server
        .on("pay", &format!("{log}; result '{}'", mcp::text("paid")))
        .answers("resources_subscribe", json!({}));
    server.answers("resources_list", json!({"resources": [{"uri": "file:///pay", "name": "pay"}]}));
    let served = project.serve();
    let [ann, ben] = ["ann", "ben"].map(|name| Member::join(&served, project.token(name)));
    // Whatever is passed on has first been judged, and logged as an aside.
    let asides = || crate::support::shop::count(&project.log(), "decision", "aside");
    let hears = |member: &Member<'_>| {
        let before = asides();
        member.call("pay", json!({})) == "paid" && asides() > before
    };
    assert_eq!([hears(&ann), hears(&ben), hears(&ann)], [true, false, false]);

    let listed =
        |member: &Member<'_>| member.ask("resources/list", json!({}))["resources"].as_array().unwrap().len();
    let subscribes =
        |member: &Member<'_>| member.ask("resources/subscribe", json!({"uri": "file:///pay"})).is_object();
    assert_eq!([(listed(&ann), subscribes(&ann)), (listed(&ben), subscribes(&ben))], [(0, false), (1, true)]);
}

#[test]
#[ignore = "needs the official Python client, from .ci/install.d/mcp-python"]
fn two_people_share_the_endpoint_with_the_official_client() {
    for mode in ["legacy", "auto"] {
        let project = team("");
        let server = Server::new(&project, "server", Era::Handshake, &["pay", "wipe"]);
        let (served, [ann, ben]) = (project.serve(), ["ann", "ben"].map(|name| project.token(name)));
        let pay = |token: &str| {
            let mut client = Command::new("mcp-python");
            client.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/mcp/member.py"));
            client.args([&format!("{}/mcp", text(&served.hello["url"])), mode, "pay", r#"{"amount": 500}"#]);
            Ran::from(client.env("TOKEN", token).output().unwrap()).exits(0).last()
        };
        let paused = pay(&ann);
        let request = approval_in(paused["text"].as_str().unwrap());
        project.approve(request, "mo").exits(0);
        let his = pay(&ben);
        assert_ne!(approval_in(his["text"].as_str().unwrap()), request);
        assert_eq!([&paused["tools"], &his["tools"]], [&json!(["pay"]), &json!(["pay", "wipe"])]);
        assert_eq!(served.with(&ben).get(&format!("/v1/approvals/{request}")).status, 404);
        assert_eq!((&pay(&ann)["text"], server.received("tools/call")), (&json!("done"), 1));
    }
}
