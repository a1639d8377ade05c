//! Budgets that have an account for each key.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::scripted::on_disk;
use crate::support::shop::text;
use crate::support::{Project, Ran};

const CONFIG: &str = r#"
[principals.alice]
[principals.bob]
[principals.zoe]
tenant = "other"

[budgets.capped]
scope = "key"
limit = 10

[budgets.open]
scope = "key"

[budgets.plain]
limit = 5

[tools.spend]
command = ["sh", "-c", "! grep -q fail"]
did_not_happen = [1]
"#;

fn project() -> Project {
    let project = Project::new(CONFIG);
    project.policy(
        "before_tool",
        "rules",
        "allow := true\ncharge contains each if some each in input.args.charges",
    );
    project
}

fn spend(project: &Project, who: &str, charges: Value) -> Ran {
    project.call_as(who, "spend", &json!({"charges": charges}))
}

fn listed(project: &Project, words: &[&str]) -> Ran {
    project.run(&[&["budgets", "--json"], words].concat()).exits(0)
}

#[test]
fn the_lower_limit_applies_to_each_key_of_each_tenant() {
    let project = project();
    let capped = |key: Value, amount: f64, limit: f64| json!([{"budget": "capped", "key": key, "amount": amount, "limit": limit}]);
    spend(&project, "alice", capped(json!(7), 3.3, 4.4)).exits(0);
    let refused = spend(&project, "bob", capped(json!("7"), 1.11, 4.4)).exits(3).last();
    assert_eq!(
        refused["message"],
        "DENIED by policy: the budget capped does not have enough left for this call"
    );
    spend(&project, "bob", capped(json!("7"), 1.1, 4.4)).exits(0);
    spend(&project, "bob", capped(json!("7"), 5.61, 100.0)).exits(3);
    spend(&project, "zoe", capped(json!("7"), 10.0, 100.0)).exits(0);
    spend(&project, "alice", capped(json!("8"), 10.0, 100.0)).exits(0);

    let found = listed(&project, &["--key", "7"]).lines();
    let found: BTreeSet<_> =
        found.iter().map(|row| ["holder", "used", "limit"].map(|name| text(&row[name]))).collect();
    assert_eq!(found, [["7", "4.4", "4.4"], ["other/7", "10", "10"]].map(|row| row.map(String::from)).into());
    project.replays();
}

#[test]
fn a_call_draws_on_all_of_its_keys_or_none_and_gives_them_back() {
    let project = project();
    let charge = |key: &str, amount: u32| json!({"budget": "capped", "key": key, "amount": amount});
    spend(&project, "alice", json!([charge("a", 10), charge("b", 11)])).exits(3).says("has 10 left of 10");
    spend(&project, "alice", json!([charge("a", 6), charge("a", 5)])).exits(3).says("this needs 11");
    spend(&project, "alice", json!([charge("a", 10), charge("fail", 1)])).exits(1);
    spend(&project, "alice", json!([charge("a", 10), charge("b", 10)])).exits(0);
}

#[test]
fn a_charge_that_cannot_be_held_to_a_limit_denies() {
    let project = project();
    for (charge, cause) in [
        (json!({"budget": "open", "key": "a", "amount": 0}), "has no limit"),
        (json!({"budget": "capped", "key": "a", "amount": 1, "limit": null}), "must be a number, not null"),
        (json!({"budget": "capped", "key": "a", "amount": 1, "limit": "5"}), "not a string"),
        (json!({"budget": "capped", "key": "a", "amount": 1, "limit": -1}), "must not be negative"),
        (json!({"budget": "capped", "amount": 1}), "needs a `key`"),
        (json!({"budget": "capped", "key": null, "amount": 1}), "needs a `key`"),
        (json!({"budget": "capped", "key": "", "amount": 1}), "from 1 to 512 bytes"),
        (json!({"budget": "capped", "key": ["a"], "amount": 1}), "a key is a string"),
        (json!({"budget": "plain", "key": "a", "amount": 1}), "[budgets.plain]"),
    ] {
        spend(&project, "alice", json!([charge])).exits(3).says(cause);
    }
    let many = (0..1001).map(|key| json!({"budget": "capped", "key": key, "amount": 1}));
    spend(&project, "alice", many.collect()).exits(3).says("at most 1000 accounts");

    project.policy("before_tool", "more", r#"charge contains {"budget": "open", "amount": 1} if true"#);
    project.run(&["policy", "check"]).exits(2).says("needs a `key`");
    project.replace("seamgate.toml", "limit = 5", "").run(&["budgets"]).exits(2).says("needs a `limit`");
}

#[test]
fn the_pages_of_the_list_have_each_key_once() {
    let project = project();
    for (who, budget, keys) in [("alice", "capped", 6), ("zoe", "capped", 2), ("alice", "open", 5)] {
        let charges = (0..keys).map(|key| json!({"budget": budget, "key": key, "amount": 1, "limit": 2}));
        spend(&project, who, charges.collect()).exits(0);
    }
    for limit in ["1", "4", "13"] {
        let mut page = listed(&project, &["--limit", limit]);
        let mut rows = page.lines();
        while let Some((_, next)) = page.stderr.trim().split_once("--after ") {
            page = listed(&project, &["--limit", limit, "--after", next.trim_matches('\'')]);
            assert!((1..=limit.parse().unwrap()).contains(&page.lines().len()));
            rows.extend(page.lines());
        }
        let distinct: BTreeSet<_> = rows.iter().map(Value::to_string).collect();
        assert_eq!((rows.len(), distinct.len()), (14, 14), "pages of {limit}");
    }
    assert_eq!(listed(&project, &["open", "--key", "3"]).lines().len(), 1);
    project.run(&["budgets", "opne"]).exits(2).says("did you mean `open`");
    project.run(&["budgets", "--after", "x"]).exits(2).says("the page before");

    #[cfg(feature = "server")]
    {
        let (served, token) = (project.serve(), project.token("zoe --scope audit"));
        let first = served.with(&token).get("/v1/budgets?budget=capped&limit=1").ok();
        let path = format!("/v1/budgets?budget=capped&limit=1&after={}", text(&first["next"]["after"]));
        let second = served.with(&token).get(&path).ok();
        let holders = [&first, &second].map(|page| text(&page["budgets"][0]["holder"]));
        assert_eq!(BTreeSet::from(holders), ["other/0".into(), "other/1".into()].into());
        assert_eq!(second["next"], Value::Null);
        assert_eq!(served.with(&token).get("/v1/budgets?key=4").ok()["budgets"], json!([]));
        served.signed_in(&token).get("/console/budgets?key=1").is(200).reads("for other/1");
    }
}

#[test]
fn erasure_takes_the_key_and_leaves_the_account_as_full() {
    let project = project();
    let charge = json!([{"budget": "capped", "key": "jane@example.com", "amount": 10}]);
    spend(&project, "alice", charge.clone()).exits(0);
    project.run(&["audit", "erase", "--principal", "alice"]).exits(0);
    assert!(!on_disk(&project.path(".seamgate"), "jane@example.com"));
    let row = listed(&project, &["--key", "jane@example.com"]).last();
    assert_eq!((&row["holder"], &row["used"]), (&json!("(erased)"), &json!("10")));
    spend(&project, "bob", charge).exits(3).says("has 0 left");
}
