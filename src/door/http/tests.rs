//! Tests of the lanes against a real server. Each test occupies slots, as requests that never finish would.

use futures_util::FutureExt;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::lanes::holder;
use super::*;
use crate::contract::Principal;
use crate::contract::fair::{Holder, Share};
use crate::ledger::TokenScope::{self, Agent, Approve, Audit, Deployment, Operate};

const CONFIG: &str = r#"
[principals]
alice = {}
zoe.tenant = "other"
maria.roles = ["manager"]
[approvals]
roles = ["manager"]
[tools.pay]
command = ["echo", "paid"]
"#;
const POLICY: &str = r#"package seamgate.before_tool.pay
allow if true
pause contains "it is large" if input.args.large == true
"#;

struct Running {
    _folder: TempDir,
    url: String,
    lanes: Arc<Lanes>,
}

impl Running {
    /// Each principal's token is their name.
    async fn start(store_timeout: Duration) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("policies")).unwrap();
        std::fs::write(folder.path().join("policies/pay.rego"), POLICY).unwrap();
        std::fs::write(folder.path().join("seamgate.toml"), CONFIG).unwrap();
        let project = Project::load(&folder.path().join("seamgate.toml")).unwrap();
        let settings = ServerSettings { store_timeout, ..project.server().unwrap() };
        let mut server = Server::with_settings(project, settings).unwrap();
        let operator: &[TokenScope] = &[Approve, Audit, Operate, Deployment];
        for (name, scopes) in [("alice", &[Agent][..]), ("zoe", &[Agent]), ("maria", operator)] {
            server.auth.admit_by_name(name, scopes);
        }
        let listener = listen("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let lanes = Arc::clone(&server.lanes);
        tokio::spawn(server.serve(listener, CancellationToken::new()));
        Self { _folder: folder, url, lanes }
    }

    /// Takes slots for as long as they are granted at once.
    fn occupy(&self, lane: Lane, holder: impl Fn(usize) -> Holder) -> Vec<Share> {
        let take = |number| self.lanes.enter(lane, holder(number)).now_or_never().map(Result::unwrap);
        (0..).map_while(take).collect()
    }

    fn fill(&self, lane: Lane) -> Vec<Share> {
        self.occupy(lane, |tenant| Holder::new(tenant, ()))
    }

    /// A `GET` if there is no `body`.
    async fn send(&self, who: &str, path: &str, body: Value) -> Value {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let url = format!("{}{path}", self.url);
        let request = if body.is_null() { client.get(url) } else { client.post(url).body(body.to_string()) };
        request.bearer_auth(who).send().await.unwrap().text().await.unwrap().parse().unwrap()
    }

    async fn pay(&self, who: &str, run: bool) -> Value {
        self.send(who, "/v1/calls", json!({"tool": "pay", "args": {"large": false}, "run": run})).await
    }
}

fn alice(_: usize) -> Holder {
    holder(&Principal::new("alice"))
}

#[tokio::test]
async fn a_principal_with_its_whole_share_waits_alone() {
    let server = Running::start(Duration::from_secs(600)).await;
    for (lane, run, share, status) in [(Lane::Calls, false, 64, "permitted"), (Lane::Runs, true, 128, "done")]
    {
        let slots = server.occupy(lane, alice);
        assert_eq!(slots.len(), share);
        let mut waiting = Box::pin(server.pay("alice", run));
        tokio::select! {
            biased;
            answer = &mut waiting => panic!("alice went past her share: {answer}"),
            answer = server.pay("zoe", run) => assert_eq!(answer["status"], status),
        }
        drop(slots);
        assert_eq!(waiting.await["status"], status);
    }
}

#[tokio::test]
async fn settlements_answers_and_halts_pass_when_every_other_lane_is_full() {
    let server = Running::start(Duration::from_millis(40)).await;
    let permitted = server.pay("alice", false).await;
    let paused = server.send("alice", "/v1/calls", json!({"tool": "pay", "args": {"large": true}})).await;

    let _slots = [Lane::Calls, Lane::Runs, Lane::Reads, Lane::Searches].map(|lane| server.fill(lane));
    assert_eq!(server.pay("zoe", false).await["error"]["code"], "too_many_requests");

    let settle = format!("/v1/calls/{}/settle", permitted["call"].as_str().unwrap());
    assert_eq!(server.send("alice", &settle, json!({"outcome": "done"})).await["status"], "done");
    let approve = format!("/v1/approvals/{}/approve", paused["approval"].as_str().unwrap());
    assert_eq!(server.send("maria", &approve, json!({})).await["status"], "approved");
    for (path, in_force) in [("/v1/halts", 1), ("/v1/halts/lift", 0)] {
        let halts = server.send("maria", path, json!({"scope": "all"})).await;
        assert_eq!(halts["halts"].as_array().unwrap().len(), in_force);
    }
}

#[tokio::test]
async fn searches_take_no_slot_from_calls_or_short_reads() {
    let server = Running::start(Duration::from_millis(40)).await;
    let _slots = server.fill(Lane::Searches);
    for (path, body) in [
        ("/v1/audit/records", Value::Null),
        ("/v1/audit/runs/any", Value::Null),
        ("/v1/approvals?all=true", Value::Null),
        ("/v1/audit/verify", json!({})),
    ] {
        let refused = server.send("maria", path, body).await;
        assert_eq!(refused["error"]["message"], "too many searches are under way; try again", "{path}");
    }
    assert_eq!(server.pay("alice", false).await["status"], "permitted");
    assert_eq!(server.send("maria", "/v1/approvals", Value::Null).await["approvals"], json!([]));
}
