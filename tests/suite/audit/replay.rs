//! `audit verify --replay`, on honest logs and on logs that the key's holder has rewritten.

use seamgate::{CallRequest, Finding, Findings, Harness, Input, Policy, Principal, Seam, Tool};
use serde_json::{Value, json};

use crate::support::forger::Told;
use crate::support::shop::{amount, order, shop, text};
use crate::support::{Project, Ran};

impl Project {
    pub(crate) fn replay(&self, more: &[&str]) -> Ran {
        self.run(&[&["audit", "verify", "--replay", "--json"], more].concat())
    }
}

/// A payment of 200 that maria approved, and one of 300 by someone with no grant.
fn approved_and_denied() -> Project {
    let shop = shop().ready_to_forge();
    shop.approve(&shop.ask("pay", &amount(200)), "maria").exits(0);
    shop.call_as("alice", "pay", &amount(200)).exits(0);
    shop.call_as("fin", "pay", &amount(300)).exits(3);
    shop
}

fn find(log: &[Told], field: &str, value: &str) -> usize {
    log.iter().position(|(record, _)| record[field] == value).unwrap()
}

#[test]
fn an_honest_log_replays_from_the_store_and_offline() {
    let shop = approved_and_denied();
    shop.policy("after_tool", "hold", r#"pause contains "look first" if input.tool.name == "read""#);
    shop.policy(
        "before_tool",
        "once",
        "deny contains \"one mail\" if { input.tool.name == \"mail\"; input.session.tools.mail }",
    );
    shop.edit(&shop.ask("refund", &order("A", 500)), "maria", &order("A", 150)).exits(0);
    shop.call_as("alice", "refund", &order("A", 500)).exits(0);
    shop.call_as("bob", "refund", &order("A", 150)).exits(0);
    shop.reject(&shop.ask("pay", &amount(900)), "maria").exits(0);
    shop.call_as("alice", "pay", &amount(900)).exits(3);
    shop.call_as("alice", "pay", &amount(9000)).exits(3);
    shop.call_as("alice", "nothing", &json!({})).exits(3);
    shop.approve(&shop.ask("read", &json!({})), "maria").exits(0);
    shop.call_as("alice", "read", &json!({})).exits(0);
    shop.script(&[&[("mail", json!({}))], &[("mail", json!({}))]]).task().exits(0).says("one mail");
    // An approved call is killed and sent again under the approval that it had.
    shop.approve(&shop.ask("upsert", &amount(101)), "maria").exits(0);
    shop.crash("after").call_as("alice", "upsert", &amount(101));
    shop.orphan();
    shop.call_as("alice", "upsert", &amount(101)).exits(0);

    let decisions = shop.log().iter().filter(|record| record["kind"] == "decision").count();
    let report = shop.replay(&[]).exits(0).last();
    assert_eq!(report["replay"]["matches"], decisions);
    assert_eq!(report["replay"]["bundles"].as_array().unwrap().len(), 2);

    let auditor = Project::empty();
    shop.run(&["audit", "export", auditor.path("out").to_str().unwrap(), "--payloads"]).exits(0);
    assert_eq!(auditor.replay(&["out"]).exits(0).last()["replay"], report["replay"]);
    shop.run(&["audit", "export", "bare"]).exits(0);
    shop.replay(&["bare", "--waive", "not-replayable"]).exits(1).says("--payloads");
}

#[test]
fn a_result_of_a_tool_that_is_no_longer_declared_replays() {
    let shop = shop();
    let token = shop.token("alice");
    let mail = shop.serve().with(&token).call("mail", &json!({}));
    shop.replace("seamgate.toml", "[tools.mail]", "[tools.post]");
    let served = shop.serve();
    for outcome in ["did_not_happen", "done"] {
        served.with(&token).settle(&mail, outcome, "text").ok();
    }
    shop.replays();
}

#[test]
fn forgeries_by_the_holder_of_the_key_are_caught() {
    type Forgery = fn(&mut Vec<Told>);
    let cases: [(&str, &str, Forgery); 9] = [
        ("verdict_differs", "policies give deny", |log| {
            log.last_mut().unwrap().0["verdict"] = json!("allow")
        }),
        ("verdict_differs", "policies give deny", |log| {
            let (record, body) = log.last_mut().unwrap();
            (record["verdict"], record["rules"]) = (json!("allow"), json!(["policies/grant.rego:2"]));
            body["findings"] =
                json!([{"policy": "seamgate", "rule": "policies/grant.rego:2", "kind": "allow"}]);
        }),
        ("verdict_differs", "no policy was asked", |log| {
            let (record, body) = log.last_mut().unwrap();
            (record["verdict"], body["asked"]) = (json!("allow"), json!(false));
        }),
        ("unauthorised", "never granted", |log| drop(log.remove(find(log, "status", "dispatch")))),
        ("unauthorised", "never granted", |log| log.push(log[find(log, "kind", "outcome")].clone())),
        ("unauthorised", "had not been approved", |log| drop(log.remove(find(log, "status", "approved")))),
        ("unauthorised", "had not been approved", |log| {
            let vote = find(log, "status", "approved");
            log[vote].1["by"]["id"] = json!("alice");
        }),
        ("unauthorised", "used already", |log| log.push(log[find(log, "status", "dispatch")].clone())),
        ("unauthorised", "something else", |log| {
            let allow = find(log, "status", "dispatch");
            log[allow].1["input"]["args"]["amount"] = json!(4000);
        }),
    ];
    for (damage, message, forgery) in cases {
        let shop = approved_and_denied();
        shop.write("held", shop.run(&["audit", "checkpoint"]).stdout);
        let key = shop.run(&["audit", "key"]).stdout;
        shop.forge(forgery).run(&["audit", "export", "out", "--payloads"]).exits(0);

        assert_eq!(
            shop.run(&["audit", "verify", "out", "--key", &key, "--json"]).exits(0).last()["trusted"],
            true
        );
        shop.run(&["audit", "verify", "out", "--key", &key, "--checkpoint", "held"]).exits(1);
        let report = shop.replay(&["out", "--key", &key]).exits(1).says(message).last();
        assert_eq!((&report["damage"], &report["trusted"]), (&json!(damage), &json!(false)), "{report}");
    }
}

#[test]
fn the_auditor_can_name_the_bundles_that_they_trust() {
    let shop = shop();
    let digest = || text(&shop.run(&["policy", "check", "--json"]).exits(0).last()["bundle"]);
    let reviewed = digest();
    shop.call_as("alice", "pay", &amount(1)).exits(0);
    shop.replay(&["--bundle", &reviewed]).exits(0);

    shop.policy("before_tool", "limit", "allow := true").call_as("fin", "pay", &amount(500)).exits(0);
    assert_eq!(shop.replay(&["--bundle", &reviewed]).exits(1).last()["damage"], "untrusted_bundle");
    shop.replay(&["--bundle", &reviewed, "--bundle", &digest()]).exits(0);
}

#[test]
fn an_increment_cannot_vouch_for_an_approval_from_before_it() {
    let shop = shop();
    shop.approve(&shop.ask("pay", &amount(200)), "maria").exits(0);
    shop.run(&["audit", "export", "first"]).exits(0);
    shop.call_as("alice", "pay", &amount(200)).exits(0);
    shop.run(&["audit", "export", "second", "--payloads", "--from", "first/checkpoint"]).exits(0);
    shop.replay(&["second"]).exits(1).says("from before this export");
    shop.replay(&["second", "--waive", "not-replayable"]).exits(0);
}

struct Staff;

impl Policy for Staff {
    fn name(&self) -> &str {
        "staff"
    }

    fn seams(&self) -> &[Seam] {
        &[Seam::BeforeTool]
    }

    fn before_tool(&self, input: &Input) -> Findings {
        Ok(input.principal().has_role("staff").then(Finding::allow).into_iter().collect())
    }
}

#[tokio::test]
async fn an_allow_by_rust_code_replays_only_where_that_code_is() {
    let project = Project::new("");
    let tool = Tool::new("greet", "", |_: Value, _| async { Ok("hello") });
    let harness = Harness::builder()
        .tool(tool)
        .policy(Staff)
        .store(project.path(".seamgate/store.db"))
        .build()
        .unwrap();
    harness.call(CallRequest::new(Principal::new("a").role("staff"), "greet", "{}")).await;

    assert_eq!(harness.verify_with_replay().unwrap().replay.unwrap().matches, 2);
    assert_eq!(project.replay(&[]).exits(1).says("Rust code (staff)").last()["damage"], "not_replayable");
    let replay = &project.replay(&["--waive", "not-replayable"]).exits(0).last()["replay"];
    assert_eq!([&replay["matches"], &replay["not_replayable"], &replay["unproved_allows"]], [1, 1, 1]);
}

#[test]
fn a_business_key_that_was_dispatched_twice_is_caught() {
    let shop = shop();
    let refund = |who, order: Value| shop.call_as(who, "refund", &json!({"order": order, "amount": 1}));
    refund("alice", json!(7)).exits(0);
    // A repeat, another tenant's order, and an order that was given back are all in order.
    refund("bob", json!(7)).exits(0);
    refund("zed", json!(7)).exits(0);
    shop.crash("before");
    refund("alice", json!(8));
    shop.run(&["effects", "resolve", &shop.orphan(), "--did-not-happen", "--as", "maria"]).exits(0);
    refund("alice", json!(8)).exits(0);
    shop.replays();

    shop.store().execute("UPDATE calls SET key = NULL", []).unwrap();
    refund("bob", json!("7")).exits(0);
    shop.run(&["audit", "verify"]).exits(0);
    shop.run(&["audit", "export", "out", "--payloads"]).exits(0);
    for source in [&[][..], &["out"]] {
        let report = shop.replay(source).exits(1).says("business key (order) of record 0").last();
        assert_eq!(
            (&report["damage"], &report["replay"]["unauthorised"]),
            (&json!("unauthorised"), &json!(1))
        );
    }
}
