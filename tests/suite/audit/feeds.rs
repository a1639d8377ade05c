//! The log in other systems: OCSF for a SIEM, spans over OTLP, and the Rust library.

use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::StatusCode;
use seamgate::{CallRequest, Export, HarnessBuilder, Principal};
use serde_json::{Value, json};

use crate::audit::search::quarter;
use crate::support::shop::{amount, order, shop, wait_until};
use crate::support::{Project, Ran};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";

fn follow(shop: &Project, more: &[&str]) -> Ran {
    shop.run(&[&["audit", "follow", "--once"], more].concat())
}

/// Runs one of the checks in `tests/interop/feeds.py` on `file`.
fn check(what: &str, shop: &Project, file: &str) -> Ran {
    let mut command = Command::new("feeds-python");
    command
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/feeds.py"))
        .arg(what)
        .arg(shop.path(file));
    command.output().unwrap().into()
}

#[test]
fn following_goes_on_from_its_cursor_and_notices_another_log() {
    let shop = quarter();
    let seqs = |ran: Ran| -> Vec<Value> {
        ran.lines().iter().map(|it| it["metadata"]["sequence"].clone()).collect()
    };
    let first = follow(&shop, &["--cursor", "siem"]).exits(0);
    assert!(!first.stdout.contains("A-2") && follow(&shop, &["--payloads"]).stdout.contains("A-2"));
    let size = shop.log().len();
    assert_eq!(seqs(first), Vec::from_iter(0..size));
    shop.call_as("fin", "pay", &amount(1)).exits(3);
    let next = follow(&shop, &["--cursor", "siem"]).exits(0);
    assert_eq!([&next.last()["action"], &next.last()["actor"]["user"]["name"]], ["Denied", "fin"]);
    assert_eq!(seqs(next), [size]);
    assert_eq!(follow(&shop, &["--cursor", "siem"]).exits(0).stdout, "");

    let other = quarter();
    other.call_as("fin", "pay", &amount(1)).exits(3);
    follow(other.write("siem", shop.read("siem")), &["--cursor", "siem"]).exits(1).says("another log");
    follow(&shop, &["--cursor", "seamgate.toml"]).exits(2).says("not a cursor");
}

#[test]
#[ignore = "needs Python with ocsf-json-schema"]
fn every_kind_of_event_fits_the_ocsf_schema() {
    let shop = quarter();
    shop.set("tools.pay", "evidence = ['args.amount']")
        .script(&[&[("pay", amount(5))], &[("made_up", json!({}))]]);
    shop.task().exits(0);
    shop.crash("after").call_as("bob", "refund", &order("A-5", 55));
    shop.orphan();
    shop.token("bob");
    for words in
        ["halt --tool mail", "audit key --rotate", "audit erase --principal maria", "audit hold --all"]
    {
        shop.run(&words.split(' ').collect::<Vec<_>>()).exits(0);
    }
    let events = follow(&shop, &[]).exits(0).stdout + &follow(&shop, &["--payloads"]).exits(0).stdout;
    assert_eq!(check("ocsf", shop.write("events", &events), "events").exits(0).last(), 2 * shop.log().len());
    check("ocsf", shop.write("events", events.replace("severity_id", "severity_no")), "events").exits(1);
}

/// A loopback mock of a collector, which refuses everything while `requests` is `None`.
struct Collector {
    url: String,
    requests: Arc<Mutex<Option<Vec<u8>>>>,
    _server: tokio::runtime::Runtime,
}

impl Collector {
    fn start() -> Self {
        let requests = Arc::new(Mutex::new(Some(Vec::new())));
        let kept = Arc::clone(&requests);
        let receive = move |body: Bytes| async move {
            kept.lock().unwrap().as_mut().map(|all| all.extend(body)).ok_or(StatusCode::SERVICE_UNAVAILABLE)
        };
        let server =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new().route("/v1/traces", axum::routing::post(receive));
        server.spawn(async { axum::serve(listener, routes).await });
        Self { url, requests, _server: server }
    }

    /// Protobuf messages that follow one another decode as one.
    fn received(&self) -> Vec<u8> {
        self.requests.lock().unwrap().clone().unwrap_or_default()
    }

    fn count(&self, part: impl AsRef<[u8]>) -> usize {
        self.received().windows(part.as_ref().len()).filter(|found| *found == part.as_ref()).count()
    }
}

fn call_in_trace(shop: &Project, who: &str, args: &Value) -> Ran {
    let mut command = shop.command(&["call", "refund", "--args", &args.to_string(), "--as", who]);
    command.env("TRACEPARENT", format!("00-{TRACE}-{PARENT}-01")).output().unwrap().into()
}

#[test]
fn spans_wait_for_a_collector_that_is_down_and_have_no_arguments_unless_asked() {
    let (shop, collector) = (shop(), Collector::start());
    shop.set("telemetry", &format!("url = '{}'", collector.url));
    *collector.requests.lock().unwrap() = None;
    call_in_trace(&shop, "bob", &order("order-of-ada", 5)).exits(0);
    *collector.requests.lock().unwrap() = Some(Vec::new());

    let (served, token) = (shop.serve(), shop.token("fin"));
    let body = json!({"tool": "pay", "args": {"to": "order-of-ada"}}).to_string();
    let headers = format!("traceparent: 00-{TRACE}-{PARENT}-01\r\nContent-Length: {}", body.len());
    let _answer = served.with(&token).start("POST", "/v1/calls", &headers, &body);
    wait_until(|| collector.count("execute_tool pay") == 1);
    assert_eq!(
        [collector.count("execute_tool refund"), collector.count(hex::decode(TRACE).unwrap())],
        [1, 2]
    );
    assert_eq!(collector.count("order-of-ada"), 0);
    drop(served);

    shop.set("telemetry", "arguments = true");
    call_in_trace(&shop, "bob", &order("asked-for", 5)).exits(0);
    assert_eq!(collector.count("asked-for"), 1);
}

#[test]
#[ignore = "needs Python with opentelemetry-proto"]
fn spans_decode_with_opentelemetrys_own_definitions() {
    let (shop, collector) = (shop(), Collector::start());
    shop.set("telemetry", &format!("url = '{}'\nservice = 'shop-gate'", collector.url));
    call_in_trace(&shop, "bob", &order("A-1", 5)).exits(0);
    call_in_trace(&shop, "fin", &order("A-2", 5)).exits(3);
    shop.once("before", "exit 1").call_as("bob", "read", &json!({}));
    let spans = check("otlp", shop.write("spans", collector.received()), "spans").exits(0).lines();
    let told = |span: &Value| {
        json!([
            span["name"],
            span["trace"] == TRACE,
            span["parent"],
            span["seamgate.verdict"],
            span["is_error"]
        ])
    };
    assert_eq!(
        spans.iter().map(told).collect::<Vec<_>>(),
        [
            json!(["execute_tool refund", true, PARENT, "allow", false]),
            json!(["execute_tool refund", true, PARENT, "deny", false]),
            json!(["execute_tool read", false, "", "allow", true]),
        ]
    );
    assert_eq!([&spans[0]["service.name"], &spans[0]["seamgate.record"]], [&json!("shop-gate"), &json!(0)]);
    assert!(spans[0]["nanoseconds"].as_u64() > Some(0));
}

#[tokio::test]
async fn a_rust_program_exports_reads_and_verifies() {
    let shop = shop();
    let harness = HarnessBuilder::from_config(shop.path("seamgate.toml")).unwrap().build().unwrap();
    let request = CallRequest::new(Principal::new("alice").role("support"), "pay", amount(5));
    harness.call(request).await;
    let export = harness.export(shop.path("out"), true).await.unwrap().key(harness.verifier_key().unwrap());
    assert!(export.verify().unwrap().trusted);
    let mut read = Vec::new();
    export.read(|record| read.push(record)).unwrap();
    assert_eq!(read[0].body["input"]["args"], amount(5));
    assert_eq!(harness.records(1, 100).unwrap(), read[1..]);

    shop.replace("out/payloads.jsonl", "alice", "alina");
    assert!(!Export::at(shop.path("out")).verify().unwrap().ok);
    assert!(export.read(|_| panic!("a damaged export was read")).is_err());
}
