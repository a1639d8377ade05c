//! One policy for a fleet: publishing to the store, and what a node shows of the policies in force.

use serde_json::{Value, json};

use crate::http::operations::scrape;
use crate::support::Project;
use crate::support::served::Served;
use crate::support::shop::{text, wait_until};

const CONFIG: &str =
    "[principals.alice]\n[policy]\nsource = \"store\"\n[tools.refund]\ncommand = [\"cat\"]\n";

fn limit(project: &Project, most: u32) -> &Project {
    project.policy("before_tool", "rules", &format!("allow if input.args.amount <= {most}"))
}

fn publish(project: &Project, words: &[&str]) -> String {
    text(&project.run(&[&["policy", "publish", "--json"], words].concat()).exits(0).last()["bundle"])
}

fn status(served: &Served, token: &str, amount: u32) -> Value {
    served.with(token).call("refund", &json!({"amount": amount}))["status"].take()
}

#[test]
fn no_node_decides_by_an_older_bundle_once_another_is_published() {
    let project = Project::new(CONFIG);
    let (token, nodes) = (limit(&project, 100).token("alice"), [project.serve(), project.serve()]);
    project
        .call_as("alice", "refund", &json!({"amount": 1}))
        .exits(3)
        .says("no policies have been published");
    nodes[0].with("").get("/readyz").fails(503, "no published policy bundle");
    nodes[0].will_say("seamgate policy publish");

    let mut digests = Vec::new();
    for (most, expected) in [(100, "permitted"), (10, "denied"), (200, "permitted"), (20, "denied")] {
        digests.push(publish(limit(&project, most), &[]));
        assert_eq!(nodes.each_ref().map(|node| status(node, &token, 50)), [expected; 2]);
    }
    // The files are only what would be published next.
    limit(&project, 1000).call_as("alice", "refund", &json!({"amount": 50})).exits(3);
    assert_eq!(publish(&project, &["--bundle", &digests[0], "--reason", "roll back"]), digests[0]);
    assert_eq!(status(&nodes[1], &token, 50), "permitted");
    wait_until(|| nodes[0].with("").get("/readyz").ok()["bundle"] == digests[0]);

    let (mut published, mut decisions) = (Value::Null, 0);
    for record in project.log() {
        if record["kind"] == "policy" {
            published = record["bundle"].clone();
        } else if record["kind"] == "decision" && !published.is_null() {
            assert_eq!(record["bundle"], published);
            decisions += 1;
        }
    }
    assert_eq!(decisions, 10);
    project.run(&["audit", "show"]).exits(0).says("roll back");
    project.run(&["audit", "export", "out", "--payloads"]).exits(0);
    project.run(&["audit", "verify", "out", "--replay"]).exits(0);
}

#[test]
fn the_result_of_a_call_in_flight_is_judged_by_the_newer_bundle() {
    let project = Project::new(CONFIG);
    publish(limit(&project, 100), &[]);
    let (token, node) = (project.token("alice"), project.serve());
    let permitted = node.with(&token).call("refund", &json!({"amount": 5}));
    publish(project.policy("after_tool", "results", "mask contains \"result.text\""), &[]);
    assert!(
        !text(&node.with(&token).settle(&permitted, "done", "private").ok()["message"]).contains("private")
    );
}

#[test]
fn what_does_not_load_or_fails_its_tests_is_not_published() {
    let project = Project::new(CONFIG);
    project.run(&["policy", "publish"]).exits(2).says("no policy files");
    publish(limit(&project, 100), &[]);
    project.policy("before_tool", "rules", "alow := true").run(&["policy", "publish"]).exits(2).says("alow");
    let test = "{as: alice, scenarios: [{name: small ones pass, steps: [{call: refund, args: {amount: 50}, expect: allow}]}]}";
    limit(&project, 10).write("policies/a_test.yaml", test);
    project.run(&["policy", "publish"]).exits(1).says("small ones pass").says("nothing was published");
    project.run(&["policy", "publish", "--bundle", "abc"]).exits(2).says("has no bundle abc");
    project.call_as("alice", "refund", &json!({"amount": 50})).exits(0);
}

#[test]
fn a_node_that_cannot_load_the_published_bundle_denies_and_is_not_ready() {
    let project = Project::new(CONFIG);
    let first = publish(limit(&project, 100), &[]);
    let (token, node) = (project.token("alice"), project.serve());
    let permitted = node.with(&token).call("refund", &json!({"amount": 5}));
    project.set("budgets.new", "limit = 1");
    publish(project.policy("before_tool", "more", r#"charge contains {"budget": "new", "amount": 0}"#), &[]);

    assert_eq!(status(&node, &token, 6), "denied");
    node.with(&token).settle(&permitted, "done", "ok").ok();
    assert!(project.log().iter().any(|record| record["kind"] == "outcome" && record["status"] == "done"));
    node.with("").get("/readyz").fails(503, "no published policy bundle");
    assert!(scrape(&node).contains("seamgate_policy_reload_failed 1"));
    node.will_say("there is no budget `new`");
    publish(&project, &["--bundle", &first]);
    assert_eq!(status(&node, &token, 7), "permitted");
    project.replays();
}

#[test]
fn a_node_with_files_shows_its_bundle_and_a_failed_reload() {
    let project = Project::new(&CONFIG.replace("store", "files"));
    let digest = text(&limit(&project, 100).run(&["policy", "check", "--json"]).exits(0).last()["bundle"]);
    let node = project.serve();
    let shows = |failed: bool| {
        let expected = json!({"status": "ok", "bundle": digest, "reload_failed": failed});
        wait_until(|| node.with("").get("/readyz").ok() == expected);
        let metrics = scrape(&node);
        assert!(metrics.contains(&format!("seamgate_policy_reload_failed {}\n", u8::from(failed))));
        assert!(metrics.contains(&format!("seamgate_policy_bundle_info{{digest=\"{digest}\"}} 1")));
    };
    shows(false);
    project.policy("before_tool", "rules", "denny contains \"stop\" if true");
    shows(true);
    limit(&project, 100);
    shows(false);
}

#[test]
fn a_node_keeps_its_own_redaction_and_its_doctor_reads_the_published_bundle() {
    let project = Project::new(CONFIG);
    project.run(&["doctor"]).says("none have been published");
    let digest = publish(limit(&project, 100), &[]);
    project.set("redact", "kinds = [\"cards\"]");
    let paid = project.call_as("alice", "refund", &json!({"amount": 1, "card": "4111 1111 1111 1111"}));
    assert!(text(&paid.exits(0).last()["message"]).contains("[masked:card]"));
    std::fs::remove_dir_all(project.path("policies")).unwrap();
    project.run(&["doctor"]).says(&format!("1 rule in the published bundle {digest}"));
}
