//! What an operator sees of a running gate: metrics, logs, readiness and alerts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::mcp::{Era, Server};
use crate::support::model_provider::{Mock, status};
use crate::support::postgres::Postgres;
use crate::support::served::{Answer, Served};
use crate::support::shop::{amount, finish, shop, text, wait_until};
use crate::support::{Project, Ran};

const ON_DENIAL: &str =
    r#"alert contains sprintf("%s was denied", [input.principal.id]) if input.event.verdict == "deny""#;

pub(crate) fn scrape(served: &Served) -> String {
    let mut whole = String::new();
    served.with("").start("GET", "/metrics", "Accept: */*", "").read_to_string(&mut whole).unwrap();
    whole.split_once("\r\n\r\n").unwrap().1.into()
}

/// The value of the one series that starts so.
#[track_caller]
pub(crate) fn value(metrics: &str, series: &str) -> f64 {
    let line = metrics.lines().find(|line| line.starts_with(&format!("seamgate_{series}")));
    line.unwrap_or_else(|| panic!("no {series} in\n{metrics}")).rsplit(' ').next().unwrap().parse().unwrap()
}

/// A server that has met one of everything, and wherever it can be, the word `private`.
fn busy(words: &[&str]) -> (Project, Served, String) {
    let shop = shop();
    shop.policy(
        "before_tool",
        "broken",
        r#"deny contains "no" if { input.tool.name == "mail"; to_number(input.args.to) > 1 }"#,
    );
    shop.policy("before_tool", "quoting", r#"deny contains input.args.note if input.args.note"#);
    shop.policy(
        "on_event",
        "watch",
        r#"alert contains concat(" ", input.event.reasons) if input.event.verdict == "deny""#,
    );
    shop.set("principals", "private.roles = ['support']").set("alerts", "notify.command = ['false']");
    let token = shop.token("private");
    shop.run(&["halt", "--tool", "upsert", "--reason", "private"]).exits(0);
    let served = shop.serve_with(&[&["--listen", "127.0.0.1:0", "--json"], words].concat());
    let agent = served.with(&token);
    agent.settle(&agent.call("pay", &json!({"amount": 1, "for": "private"})), "done", "private").ok();
    agent.settle(&agent.call("pay", &amount(2)), "unknown", "private").ok();
    assert_eq!(agent.call("pay", &amount(500))["status"], "paused");
    for (tool, args) in
        [("private", json!({})), ("mail", json!({"to": "private"})), ("read", json!({"note": "private"}))]
    {
        assert_eq!(agent.call(tool, &args)["status"], "denied");
    }
    assert_eq!(agent.get("/v1/approvals/private?private=1").status, 400);
    assert_eq!(agent.send("private", "/private", "").status, 404);
    (shop, served, token)
}

#[test]
fn metrics_count_what_is_committed_and_hold_nobodys_text() {
    let (shop, served, token) = busy(&[]);
    let metrics = scrape(&served);
    for (series, expected) in [
        (r#"decisions_total{seam="before_tool",verdict="allow"}"#, 2),
        (r#"decisions_total{seam="before_tool",verdict="deny"}"#, 3),
        (r#"rule_decisions_total{seam="before_tool",verdict="pause",rule="policies/limit.rego:2"}"#, 1),
        (r#"decision_duration_seconds_count{seam="before_tool"}"#, 6),
        (r#"policy_faults_total{seam="before_tool"}"#, 1),
        (r#"alerts_total{rule="policies/watch.rego:2"}"#, 3),
        (r#"outcomes_total{status="unknown"}"#, 1),
        (r#"http_requests_total{method="POST",route="/v1/calls/{call}/settle",status="200"}"#, 2),
        (r#"http_request_duration_seconds_count{route="other"}"#, 1),
        ("pending_approvals", 1),
        ("unknown_outcomes", 1),
        ("halts", 1),
        ("outbox_backlog", 3),
        ("store_up", 1),
    ] {
        assert_eq!(value(&metrics, series), f64::from(expected), "{series}");
    }
    assert!(!metrics.contains("private"), "{metrics}");
    assert!(value(&metrics, "checkpoint_age_seconds") > 0.0);
    shop.run(&["audit", "checkpoint"]).exits(0);
    assert_eq!(value(&scrape(&served), "checkpoint_age_seconds"), 0.0);

    // The decision is appended, and then the transaction fails on its alert.
    let store = rusqlite::Connection::open(shop.path(".seamgate/store.db")).unwrap();
    store
        .execute_batch("CREATE TRIGGER full BEFORE INSERT ON alerts BEGIN SELECT RAISE(ABORT, 'full'); END")
        .unwrap();
    assert_eq!(served.with(&token).call("nothing", &json!({}))["status"], "denied");
    assert_eq!(value(&scrape(&served), r#"decisions_total{seam="before_tool",verdict="deny"}"#), 3.0);
}

#[test]
#[ignore = "needs Prometheus's Python client, from .ci/install.d/prometheus"]
fn prometheus_own_parser_reads_the_metrics_that_the_manual_names() {
    let (shop, served, _) = busy(&[]);
    shop.write("metrics", scrape(&served));
    let parse = "from prometheus_client.openmetrics.parser import text_string_to_metric_families as read
print(*{sample.name for family in read(open('metrics').read()) for sample in family.samples})";
    let parsed = Command::new("prometheus-python").args(["-c", parse]).current_dir(shop.path("")).output();
    let names = Ran::from(parsed.unwrap()).exits(0).stdout;
    let named = regex::Regex::new(r"\bseamgate_\w+").unwrap();
    let manual: Vec<_> = named.find_iter(include_str!("../../../docs/operations.md")).collect();
    assert!(manual.len() > 16);
    manual.iter().for_each(|name| assert!(names.contains(name.as_str()), "no {name:?} in {names}"));
}

#[test]
fn metrics_need_a_token_through_a_proxy_or_when_asked_to() {
    let shop = shop();
    let (agent, scraper) = (shop.token("alice"), shop.token("scraper --scope audit,deployment"));
    let served = shop.serve();
    let proxied =
        |token| Answer::read(served.with(token).start("GET", "/metrics", "X-Forwarded-For: 192.0.2.1", ""));
    assert_eq!([proxied("").status, proxied(&agent).status, proxied(&scraper).status], [401, 403, 200]);
    let mut rebound = served.connect().unwrap();
    rebound.write_all(b"GET /metrics HTTP/1.1\r\nHost: example.test\r\nConnection: close\r\n\r\n").unwrap();
    assert_eq!(Answer::read(rebound).status, 401);

    let served = shop.set("server", "private_metrics = true").serve();
    assert_eq!(["", &scraper].map(|token| served.with(token).get("/metrics").status), [401, 200]);
}

#[test]
fn the_log_tells_what_happened_and_holds_nobodys_text() {
    let (shop, mut served, token) = busy(&["--log-format", "json", "--log-level", "debug"]);
    shop.policy("before_tool", "more", r#"deny contains "no" if input.tool.name == "upsert""#);
    served.will_say("reloaded");
    served.will_say("could not be delivered");
    served.terminate();
    assert_eq!(served.wait(), Some(0));
    let log = served.said();
    let events: Vec<Value> = log.lines().map(|line| line.parse().unwrap()).collect();
    let find = |wanted: Value| {
        let fits =
            |event: &&Value| wanted.as_object().unwrap().iter().all(|(key, value)| event[key] == *value);
        events.iter().find(fits).unwrap_or_else(|| panic!("no {wanted} in\n{log}"))
    };
    let paused = find(
        json!({"message": "decision", "seam": "before_tool", "verdict": "pause", "rules": "policies/limit.rego:2"}),
    );
    assert_eq!(shop.log()[paused["seq"].as_u64().unwrap() as usize]["verdict"], "pause");
    assert!(find(json!({"route": "/v1/approvals/{id}", "status": 400}))["ms"].is_number());
    find(json!({"level": "WARN", "message": "alert", "rule": "policies/watch.rego:2"}));
    let fault = find(json!({"level": "WARN", "seam": "before_tool", "rule": "policies/broken.rego:2"}));
    assert_eq!(shop.log()[fault["seq"].as_u64().unwrap() as usize]["tool"], "mail");
    assert!(!log.contains("private") && !log.contains(&token), "{log}");
}

#[test]
fn commands_log_only_when_asked_and_never_for_their_dependencies() {
    let project = Project::new("[mcp.own]\ncommand = ['./own/server.sh']");
    Server::new(&project, "own", Era::Handshake, &["send"]);
    project.policy("before_tool", "all", "allow if true");
    let call = |level| {
        let mut command = project.command(&["call", "send", "--args", r#"{"to": "private"}"#, "--json"]);
        finish(command.env("SEAMGATE_LOG", level).env("RUST_LOG", "trace").spawn().unwrap()).exits(0).stderr
    };
    assert!(!call("").contains("INFO"));
    assert!(call("loud").contains("SEAMGATE_LOG is ignored"));
    // The MCP library logs its peer and its messages.
    let log = call("trace");
    assert!(log.contains("INFO decision") && !log.contains("private") && !log.contains("scripted"), "{log}");
}

#[test]
fn a_log_that_nobody_reads_holds_up_no_request() {
    let shop = shop();
    let mut child = shop.command(&["serve", "--listen", "127.0.0.1:0", "--json"]).spawn().unwrap();
    let hello: Value =
        BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap().parse().unwrap();
    // More lines than a pipe holds.
    let answered = (0..1200).all(|_| {
        let mut stream = TcpStream::connect(text(&hello["url"]).trim_start_matches("http://")).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
        stream.write_all(b"GET /nowhere HTTP/1.0\r\n\r\n").is_ok()
            && stream.read_to_end(&mut Vec::new()).is_ok()
    });
    child.kill().unwrap();
    assert!(finish(child).stderr.len() > 60_000 && answered);
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn readiness_follows_the_database_down_and_up() {
    let server = Postgres::new();
    let shop = shop().on(&server);
    shop.run(&["doctor"]).exits(0).says("none yet in the PostgreSQL schema");
    assert!(
        server
            .connect()
            .query("SELECT 1 FROM pg_namespace WHERE nspname = 'seamgate'", &[])
            .unwrap()
            .is_empty()
    );
    let (token, served) =
        (shop.token("alice"), shop.serve_with(&["--listen=127.0.0.1:0", "--json", "--log-level=debug"]));
    let becomes = |status| wait_until(|| served.with("").get("/readyz").status == status);
    served.with("").get("/readyz").ok();

    server.stop();
    becomes(503);
    assert_eq!(served.with("").get("/healthz").ok()["ready"], false);
    let metrics = scrape(&served);
    assert!(value(&metrics, "store_up") == 0.0 && !metrics.contains("pending_approvals"));
    shop.run(&["doctor"]).exits(1).says("check that PostgreSQL is running");

    server.start();
    becomes(200);
    assert_eq!(served.with(&token).call("pay", &amount(500))["status"], "paused");
    assert_eq!(value(&scrape(&served), "pending_approvals"), 1.0);
    shop.run(&["doctor"]).exits(0).says("sound head");

    // A database that is there, and does not answer.
    let mut blocker = server.connect();
    blocker.batch_execute("BEGIN; LOCK seamgate.head").unwrap();
    becomes(503);
    drop(blocker);
    becomes(200);
    wait_until(|| served.said().matches("the store is back").count() == 2);
    assert!(served.said().matches("the store is down").count() == 2 && !served.said().contains("SELECT"));
}

#[tokio::test(flavor = "multi_thread")]
async fn alerts_reach_a_webhook_that_failed_at_first() {
    let hook = Mock::start([status(500, &[], ""), status(204, &[], "")]).await;
    let shop = shop();
    shop.set("alerts", &format!("notify = {{ url = '{}', headers.x-key = 'k' }}", hook.url));
    shop.policy("on_event", "watch", ON_DENIAL);
    let (token, served) = (shop.token("fin"), shop.serve());
    served.with(&token).call("pay", &amount(1));
    served.will_say("HTTP 500");
    wait_until(|| value(&scrape(&served), "outbox_backlog") == 0.0);
    let seen = hook.seen();
    let body = &seen[1].body;
    assert_eq!((seen.len(), &seen[0].body, seen[1].headers["x-key"].as_bytes()), (2, body, &b"k"[..]));
    assert_eq!(
        [&body["type"], &body["message"], &body["rule"], &body["tool"]],
        ["alert", "fin was denied", "policies/watch.rego:2", "pay"]
    );
    shop.replays();
}

#[test]
fn alerts_wait_in_the_store_hold_up_no_other_and_can_be_erased() {
    let shop = shop();
    shop.set("alerts", "notify.command = ['./hook.sh']").policy("on_event", "watch", ON_DENIAL);
    shop.write("hook.sh", "#!/bin/sh\ngrep -v 'fin was' >> alerts");
    let delivered = || {
        shop.read("alerts")
            .lines()
            .map(|line| line.parse::<Value>().unwrap()["message"].take())
            .collect::<Value>()
    };
    shop.call_as("fin", "pay", &amount(1)).exits(3).says("could not be delivered");
    shop.call_as("mo", "pay", &amount(1)).exits(3);
    assert_eq!(delivered(), json!(["mo was denied"]));
    shop.run(&["doctor"]).says("1 message not yet delivered");

    shop.run(&["audit", "erase", "--principal", "fin"]).exits(0);
    shop.call_as("alice", "pay", &amount(1)).exits(0);
    assert_eq!(delivered(), json!(["mo was denied", null]));
}
