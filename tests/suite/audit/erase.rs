//! `audit erase`, judged by the bytes that are left in the store's folder.

use serde_json::json;

use crate::support::scripted::on_disk;
use crate::support::shop::{amount, finish, order, shop, text, wait_until};
use crate::support::{Project, Ran};

impl Project {
    fn erase(&self, what: &[&str]) -> Ran {
        self.run(&[&["audit", "erase", "--as", "mo", "--json"], what].concat())
    }
}

#[test]
fn an_erased_person_is_nowhere_in_the_files_and_their_payment_cannot_repeat() {
    let shop = shop();
    shop.set("budgets.refunds", r#"scope = "principal""#);
    shop.policy(
        "before_tool",
        "notes",
        r#"remember contains {"collection": "c", "key": "k", "value": input.args}"#,
    );
    let refund = order("order-of-ada", 500);
    let (run, requests) = shop.script(&[&[("refund", refund.clone())]]).paused_task();
    // While it is open, the write-ahead log is not removed.
    let bystander = shop.store();
    bystander.query_row("SELECT 1 FROM head", [], |_| Ok(())).unwrap();
    shop.approve(&requests[0], "maria").exits(0);
    shop.resume(&run).exits(0);
    shop.call_as("bob", "refund", &refund).exits(0);
    let open = shop.ask("pay", &json!({"amount": 700, "note": "note-on-ada ".repeat(2000)}));
    shop.call_as("bob", "pay", &json!({"amount": 1, "note": "kept-for-bob"})).exits(0);
    shop.run(&["halt", "--principal", "alice", "--as", "mo"]).exits(0);
    shop.run(&["unhalt", "--principal", "alice", "--as", "mo"]).exits(0);
    let secrets = ["alice", "order-of-ada", "note-on-ada", "Do the job"];
    assert!(secrets.iter().all(|secret| on_disk(&shop.path(".seamgate"), secret)));

    shop.erase(&["--principal", "alice", "--reason", "request 17"]).exits(0);
    for secret in secrets {
        assert!(!on_disk(&shop.path(".seamgate"), secret), "{secret} is still there");
    }
    assert!(on_disk(&shop.path(".seamgate"), "kept-for-bob"));
    shop.run(&["audit", "show"]).says("request 17").says("(erased)");
    shop.approve(&open, "maria").exits(2);

    let erased = shop.run(&["audit", "verify", "--json"]).exits(0).last()["erased"].clone();
    shop.run(&["audit", "export", "out", "--payloads"]).exits(0);
    assert_eq!(shop.run(&["audit", "verify", "out", "--json"]).exits(0).last()["erased"], erased);
    shop.replay(&["out"]).exits(1).says("--waive erased");
    assert_eq!(shop.replay(&["out", "--waive", "erased"]).exits(0).last()["replay"]["executions"], 2);

    shop.call_as("alice", "refund", &refund).exits(0).says("has already run");
    shop.call_as("bob", "refund", &order("order-of-ada", 5)).exits(3);
    assert_eq!(shop.effects(), ["refund 500", "pay 1"]);
    assert!(shop.run(&["budgets"]).exits(0).stdout.contains("500"));
}

#[test]
fn erasing_a_run_takes_what_later_decisions_quoted_and_leaves_other_runs() {
    let shop = shop();
    shop.policy(
        "before_tool",
        "asked",
        r#"deny contains "unasked" if count(input.session.user_messages) == 0"#,
    );
    let run = |task, session| {
        shop.script(&[&[("mail", json!({}))], &[], &[("mail", json!({}))]]);
        text(&shop.run(&["run", task, "--as=alice", "--session", session, "--json"]).exits(0).last()["run"])
    };
    let first = run("first-secret", "s");
    shop.call_in("s", "mail", &json!({})).exits(0);
    run("elsewhere", "t");

    assert!(shop.erase(&["--run", &first]).exits(0).last()["payloads"].as_u64() > Some(0));
    assert!(
        !on_disk(&shop.path(".seamgate"), "first-secret") && on_disk(&shop.path(".seamgate"), "elsewhere")
    );
    assert_eq!(shop.erase(&["--run", &first]).exits(0).last()["payloads"], 0);
    shop.erase(&["--run", "run_0"]).exits(1).says("no record of the run");
    shop.run(&["audit", "verify"]).exits(0);
}

#[test]
fn an_erased_approver_loses_their_name_and_their_open_votes() {
    let shop = shop();
    let [spent, waiting] = [200, 300].map(|sum| shop.ask("pay", &amount(sum)));
    shop.approve(&spent, "maria").exits(0);
    shop.approve(&waiting, "maria").exits(0);
    shop.call_as("alice", "pay", &amount(200)).exits(0);
    shop.run(&["halt", "--tool", "mail", "--as", "maria"]).exits(0);

    shop.run(&["audit", "erase", "--principal", "maria", "--as", "maria"]).exits(0);
    assert!(!on_disk(&shop.path(".seamgate"), "maria"));
    assert_eq!([shop.status_of(&spent), shop.status_of(&waiting)], ["used", "pending"]);
    shop.call_as("alice", "mail", &json!({})).exits(3);
}

#[test]
fn an_agents_token_forgets_an_erased_person_and_keeps_the_others() {
    let shop = shop();
    shop.token("robot --acts-for alice --acts-for bob --as mo");
    shop.erase(&["--principal", "alice"]).exits(0);
    assert!(!on_disk(&shop.path(".seamgate"), "alice"));
    assert_eq!(shop.run(&["tokens", "list", "--json"]).exits(0).last()["acts_for"], json!(["bob"]));
}

#[test]
fn nothing_is_erased_while_a_call_is_under_way() {
    let shop = shop();
    shop.once("after", "while [ ! -f go ]; do sleep 0.01; done");
    let call = shop.start_call("alice", "pay", &amount(1));
    wait_until(|| !shop.sent().is_empty());
    shop.erase(&["--principal", "alice"]).exits(1).says("still going");
    shop.write("go", "");
    finish(call).exits(0);
    assert!(on_disk(&shop.path(".seamgate"), "alice"));
}

#[test]
fn a_payload_cannot_pass_for_erased() {
    let shop = shop();
    shop.call_as("alice", "pay", &amount(1)).exits(0);
    shop.call_as("bob", "pay", &amount(2)).exits(0);
    shop.erase(&["--principal", "alice"]).exits(0);
    let erasure = shop.log().iter().position(|record| record["kind"] == "erasure").unwrap() as i64;
    for by in [erasure, erasure - 1, 0, 99] {
        shop.store()
            .execute("UPDATE payloads SET salt = NULL, body = NULL, erased_by = ?1 WHERE seq = 3", [by])
            .unwrap();
        let report = shop.run(&["audit", "verify", "--json"]).exits(1).last();
        assert_eq!((&report["damage"], &report["seq"]), (&json!("payload_missing"), &json!(3)), "by {by}");
    }
}

#[test]
fn a_halt_keeps_the_name_of_a_namesake_in_another_tenant() {
    let shop = crate::support::shop::shop();
    shop.write("other.toml", shop.read("seamgate.toml").replace("mo.roles", "mo.tenant = 'other'\nmo.roles"));
    shop.run(&["halt", "--tool", "pay", "--as", "mo", "--reason", "ours"]).exits(0);
    shop.run(&["halt", "--tool", "mail", "--as", "mo", "--reason", "theirs", "--config", "other.toml"])
        .exits(0);
    shop.run(&["audit", "erase", "--principal", "mo", "--as", "maria"]).exits(0);
    let halts = shop.run(&["halt", "--list", "--json"]).exits(0).lines();
    let setter = |tool: &str| halts.iter().find(|halt| halt["name"] == tool).unwrap()["by"].clone();
    assert_eq!([setter("pay"), setter("mail")], ["(erased)", "mo"]);
}
