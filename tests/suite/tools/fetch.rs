//! The fetch tool, against a loopback mock. Every name is resolved by the configuration.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect};
use serde_json::json;

use crate::support::{Project, Ran};

struct Web {
    project: Project,
    port: u16,
    requests: Arc<Mutex<Vec<String>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Web {
    fn new() -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, requests) = (listener.local_addr().unwrap().port(), Arc::new(Mutex::new(Vec::new())));
        let seen = Arc::clone(&requests);
        let app = axum::Router::new().fallback(move |uri: Uri, headers: HeaderMap| {
            let host = headers["host"].to_str().unwrap().split(':').next().unwrap();
            seen.lock().unwrap().push(format!("{host}{}", uri.path()));
            std::future::ready(match (uri.path(), uri.path().strip_prefix("/to/")) {
                (_, Some(host)) => Redirect::to(&format!("http://{host}:{port}/page")).into_response(),
                ("/moved", _) => Redirect::permanent("page").into_response(),
                ("/loop", _) => Redirect::to("/loop").into_response(),
                ("/page", _) => "the page".into_response(),
                _ => (StatusCode::NOT_FOUND, "no such page").into_response(),
            })
        });
        runtime.spawn(async { axum::serve(listener, app).await });
        let project = Project::new(
            r#"
            model = { provider = "script", script = "script.json" }
            principals.boss.roles = ["manager"]
            approvals.roles = ["manager"]
            controls.web = { hosts = ["docs.test", "*.docs.test"], private_hosts = ["127.0.0.1"] }
            [tools.get]
            effect = "read"
            fetch.argument = "url"
            fetch.private_hosts = ["docs.test", "other.test", "new.docs.test"]
            [tools.get.fetch.resolve]
            "docs.test" = "127.0.0.1"
            "other.test" = "127.0.0.1"
            "notdocs.test" = "127.0.0.1"
            "new.docs.test" = "127.0.0.1"
            "inner.docs.test" = "127.0.0.1"
            "#,
        );
        let calls =
            json!([{"tool": "get", "args": {"url": format!("http://docs.test:{port}/to/new.docs.test")}}]);
        project.write("script.json", json!([{"calls": calls}, {"say": "{{result}}"}]).to_string());
        let rules =
            "allow := true\npause contains \"a new site\" if input.facts.url.host == \"new.docs.test\"";
        project.policy("before_tool", "all", rules);
        Self { project, port, requests, _runtime: runtime }
    }

    fn get(&self, host: &str, path: &str) -> Ran {
        let args = json!({"url": format!("http://{host}:{}{path}", self.port)});
        self.project.run(&["call", "get", "--args", &args.to_string()])
    }

    fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

#[test]
fn each_redirect_is_judged_and_logged() {
    let web = Web::new();
    web.get("DOCS.test.", "/moved").exits(0).says("the page");
    assert_eq!(web.requests(), ["docs.test/moved", "docs.test/page"]);
    web.get("notdocs.test", "/page").exits(3);
    web.get("docs.test", "/to/other.test")
        .exits(3)
        .says("DENIED by policy: other.test is not an allowed host");
    assert_eq!(web.requests(), ["docs.test/to/other.test"]);
    web.project.run(&["audit", "export", "out", "--payloads"]).exits(0);
    assert!(web.project.read("out/payloads.jsonl").contains("other.test is not an allowed host"));
    web.project.run(&["audit", "verify", "--replay"]).exits(0);
}

#[test]
fn an_allowed_host_with_a_private_address_is_not_reached() {
    let web = Web::new();
    for (host, path) in
        [("inner.docs.test", "/page"), ("127.1", "/page"), ("docs.test", "/to/inner.docs.test")]
    {
        web.get(host, path).exits(1).says("has a private address");
    }
    assert_eq!(web.requests(), ["docs.test/to/inner.docs.test"]);
}

#[test]
fn a_loop_and_a_missing_page_fail() {
    let web = Web::new();
    web.get("docs.test", "/loop").exits(1).says("gave up after 10 redirects");
    assert_eq!(web.requests().len(), 11);
    web.get("docs.test", "/gone").says("HTTP 404 Not Found: no such page");
}

#[test]
fn a_run_that_paused_at_a_redirect_goes_on_from_there() {
    let web = Web::new();
    let run = web.project.run(&["run", "Read it", "--json"]).exits(4).last();
    let approval = web.project.run(&["approvals", "list", "--json"]).last();
    assert!(approval["args"]["url"].as_str().unwrap().starts_with("http://new.docs.test"));
    web.project.run(&["approvals", "approve", approval["id"].as_str().unwrap(), "--as", "boss"]).exits(0);
    let end = web.project.run(&["resume", run["run"].as_str().unwrap(), "--json"]).exits(0).last();
    assert_eq!(end["answer"], "the page");
    assert_eq!(web.requests(), ["docs.test/to/new.docs.test", "new.docs.test/page"]);
    web.project.run(&["audit", "verify", "--replay"]).exits(0);
}
