//! Budgets, the stops for an agent that gets nowhere, and the kill switch.

use seamgate::{
    Budget, DeltaSink, HaltTarget, HarnessBuilder, Model, ModelError, ModelRequest, Principal, Reply,
    StopReason, Task, Usage, async_trait,
};
use serde_json::json;

use crate::support::Project;
use crate::support::shop::{amount, count, finish, order, shop, wait_until};

fn capped(lines: &str) -> Project {
    let shop = shop();
    shop.replace("seamgate.toml", "limit = 5000", lines);
    shop
}

#[test]
fn twenty_processes_racing_for_500_with_refunds_of_60_make_eight() {
    let shop = capped("limit = 500");
    let calls: Vec<_> =
        (0..20).map(|n| shop.start_call("alice", "refund", &order(&format!("O{n}"), 60))).collect();
    let mut codes: Vec<_> = calls.into_iter().map(|call| finish(call).code).collect();
    codes.sort_unstable();
    assert_eq!(codes, [[0; 8].as_slice(), &[3; 12]].concat());
    assert_eq!(shop.effects(), ["refund 60"; 8]);
    shop.run(&["budgets"]).exits(0).says("480 used of 500 in all, 20 left");
    shop.run(&["audit", "verify"]).exits(0);
}

#[test]
fn amounts_are_exact_decimals() {
    let shop = capped("limit = 0.3");
    for (charge, code) in [(0.1, 0), (0.2, 0), (1e-9, 3)] {
        shop.call_as("alice", "pay", &json!({"amount": charge})).exits(code);
    }
    assert_eq!(shop.used("refunds"), "0.3");
}

#[test]
fn a_bad_charge_denies() {
    let shop = shop();
    for bad in [json!(-1), json!("60"), json!(null), json!([1]), json!(1e-40)] {
        shop.call_as("alice", "pay", &json!({"amount": bad})).exits(3);
    }
    shop.policy("before_tool", "other", r#"charge contains {"budget": input.args.to, "amount": 1} if true"#);
    shop.call_as("alice", "pay", &json!({"to": "refund"})).exits(3).says("policy error in");
    assert_eq!((shop.sent().len(), shop.used("refunds")), (0, "0".into()));
}

#[test]
fn a_paused_call_reserves_nothing_and_keeps_its_approval_while_the_budget_is_short() {
    let shop = capped("limit = 500");
    shop.approve(&shop.ask("pay", &amount(500)), "maria").exits(0);
    shop.call_as("alice", "pay", &amount(1)).exits(0);
    shop.call_as("alice", "pay", &amount(500)).exits(3).says("has 499 left of 500");
    shop.replace("seamgate.toml", "500", "501").call_as("alice", "pay", &amount(500)).exits(0);
}

#[test]
fn each_scope_has_its_own_holders() {
    // After alice has spent it in one session: the same again, her other session, bob, another tenant.
    for (scope, codes) in [
        ("global", [3, 3, 3, 3]),
        ("tenant", [3, 3, 3, 0]),
        ("principal", [3, 3, 0, 0]),
        ("session", [3, 0, 0, 0]),
    ] {
        let (shop, all) = (capped(&format!("limit = 60\nscope = '{scope}'")), amount(60));
        shop.call_in("one", "pay", &all).exits(0);
        let sessions = ["one", "two"].map(|session| shop.call_in(session, "pay", &all).code);
        let people = ["bob", "zed"].map(|who| shop.call_as(who, "pay", &all).code);
        assert_eq!([sessions, people].concat(), codes, "{scope}");
    }
    let shop = capped("limit = 60\nscope = 'run'");
    shop.script(&[&[("pay", amount(60))], &[("pay", amount(1))]]);
    for _ in 0..2 {
        shop.run(&["run", "Pay", "--as", "alice", "--session", "s"]).exits(0).says("has 0 left");
    }
    assert_eq!(shop.effects(), ["pay 60"; 2]);
}

#[test]
fn a_rolling_window_forgets() {
    let shop = capped("limit = 60\nper = '1h'");
    shop.call_as("alice", "pay", &amount(60)).exits(0);
    shop.call_as("alice", "pay", &amount(60)).exits(3).says("in any 1h");
    shop.replace("seamgate.toml", "1h", "1ms").call_as("alice", "pay", &amount(60)).exits(0);
}

#[test]
fn a_calendar_window_leaves_out_earlier_days() {
    let shop = capped("limit = 60\nper = 'day'\nzone = 'Asia/Tokyo'");
    shop.call_as("alice", "pay", &amount(60)).exits(0);
    let store = rusqlite::Connection::open(shop.path(".seamgate/store.db")).unwrap();
    assert_eq!(store.execute("UPDATE charges SET at = at - 86400 * 1000000", []), Ok(1));
    shop.call_as("alice", "pay", &amount(60)).exits(0);
    assert_eq!(shop.replace("seamgate.toml", "per = 'day'", "").used("refunds"), "120");
}

/// Dates every charge as if the clock had since moved on by `days`, or been set back.
fn move_clock(shop: &Project, days: i64) {
    let store = rusqlite::Connection::open(shop.path(".seamgate/store.db")).unwrap();
    let sql = "UPDATE charges SET at = at - ?1, refunds = refunds - ?1";
    store.execute(sql, [days * 86_400_000_000]).unwrap();
}

#[test]
fn a_budget_renews_after_one_window_and_no_sooner_whatever_the_clock_did() {
    for per in ["day", "24h"] {
        let shop = capped(&format!("limit = 100\nper = '{per}'"));
        let pay = |code| drop(shop.call_as("alice", "pay", &amount(60)).exits(code));
        pay(0);
        // The charge is now dated a year ahead. It counts as made today, even when nothing else is charged.
        move_clock(&shop, -365);
        pay(3);
        for days in [2, 30] {
            move_clock(&shop, days);
            pay(0);
            pay(3);
        }
        assert_eq!(shop.used("refunds"), "60");
    }
}

#[test]
fn a_charge_is_given_back_to_its_own_window_whatever_the_clock_did() {
    let shop = capped("limit = 100\nper = 'day'");
    shop.once("before", "exit 1").call_as("alice", "pay", &amount(70)).exits(5);
    move_clock(&shop, 2);
    shop.call_as("alice", "pay", &amount(60)).exits(0);
    shop.run(&["effects", "resolve", &shop.orphan(), "--did-not-happen", "--as", "maria"]).exits(0);
    assert_eq!(shop.used("refunds"), "60");
    assert_eq!(shop.replace("seamgate.toml", "per = 'day'", "").used("refunds"), "60");
}

#[test]
fn giving_back_an_early_reservation_leaves_later_ones() {
    let shop = shop();
    shop.once("before", "exit 1").call_as("alice", "pay", &amount(1)).exits(5);
    shop.call_as("alice", "pay", &amount(20)).exits(0);
    shop.run(&["effects", "resolve", &shop.orphan(), "--did-not-happen"]).exits(0);
    assert_eq!(shop.used("refunds"), "20");
}

#[test]
fn calls_are_counted_for_the_named_tools() {
    let shop = shop();
    shop.set("budgets.mails", "limit = 2\ncounts = 'calls'\ntools = ['mail']");
    let codes =
        ["mail", "read", "mail", "mail", "read"].map(|tool| shop.call_as("alice", tool, &json!({})).code);
    assert_eq!(codes, [0, 0, 0, 3, 0]);
}

/// A stand-in model that does something, and then answers at a cost of 1,100 tokens.
struct Metered(Box<dyn Fn() + Send + Sync>);

#[async_trait]
impl Model for Metered {
    fn name(&self) -> &str {
        "metered"
    }

    async fn reply(&self, _: &ModelRequest<'_>, _: &DeltaSink<'_>) -> Result<Reply, ModelError> {
        self.0();
        let mut reply = Reply::new("hello");
        reply.usage = Usage::new(1000, 100);
        Ok(reply)
    }
}

#[tokio::test]
async fn tokens_and_cost_stop_the_next_request_to_the_model() {
    let cost = || Budget::new(0.005).unwrap().counting_cost();
    for (budget, priced, answers, used) in [
        (Budget::new(2000).unwrap().counting_tokens(), "metered", 2, "2200"),
        (cost(), "metered", 2, "0.009"),
        (cost(), "another", 0, "0"),
    ] {
        let builder = HarnessBuilder::default().model(Metered(Box::new(|| ()))).store_in_memory();
        let harness = builder.budget("model", budget).price(priced, 3, 15).build().unwrap();
        for run in 0..3 {
            let result = harness.run(Task::new(Principal::new("alice"), "Hi")).unwrap().finish().await;
            assert_eq!(
                result.stop_reason,
                if run < answers { StopReason::Finished } else { StopReason::Denied }
            );
        }
        assert_eq!(harness.gate().budgets().unwrap()[0].used, used);
    }
}

#[test]
fn a_run_that_repeats_itself_or_keeps_being_denied_is_stopped() {
    let shop = shop();
    shop.set("agent", "max_repeats = 2\nmax_denials = 2");
    let (same, other): (&[_], &[_]) = (&[("read", amount(1))], &[("read", amount(2))]);
    shop.script(&[same; 9]).task().exits(3).says("agent.max_repeats");
    assert_eq!(shop.sent().len(), 3);
    shop.script(&[same, same, other, same, same]).task().exits(0);
    let denied: &[_] = &[("nothing", json!({}))];
    shop.script(&[denied, same, denied]).task().exits(0);
    shop.script(&[denied, &[("nor_this", json!({}))], same]).task().exits(3).says("agent.max_denials");
}

#[test]
fn each_kind_of_halt_stops_its_target_alone_and_is_logged() {
    let shop = shop();
    // Alice pays, bob pays, alice mails.
    for (target, codes) in [
        (&[][..], [3, 3, 3]),
        (&["--agent", "shop"], [3, 3, 3]),
        (&["--agent", "another"], [0, 0, 0]),
        (&["--principal", "alice"], [3, 0, 3]),
        (&["--tool", "pay"], [3, 3, 0]),
    ] {
        shop.run(&[&["halt", "--reason", "private"], target].concat()).exits(0).says("halted");
        let calls = [("alice", "pay"), ("bob", "pay"), ("alice", "mail")];
        let calls = calls.map(|(who, tool)| shop.call_as(who, tool, &json!({})));
        assert!(calls.iter().all(|call| !call.stdout.contains("private")));
        assert_eq!(calls.map(|call| call.code), codes, "{target:?}");
        shop.run(&[&["unhalt"], target].concat()).exits(0).says("Nothing is halted");
    }
    shop.run(&["halt", "--tool", ""]).exits(2);
    shop.run(&["unhalt"]).exits(1).says("there is no halt");
    let log = shop.log();
    assert_eq!((count(&log, "halt", "halted"), count(&log, "halt", "lifted")), (5, 5));
}

#[test]
fn a_halt_reaches_a_run_in_another_process() {
    let shop = shop();
    shop.script(&[&[("mail", json!({})), ("pay", amount(1))]])
        .once("after", "until [ -f go ]; do sleep 0.05; done");
    let run = shop.command(&["run", "Go", "--as", "alice"]).spawn().unwrap();
    wait_until(|| shop.sent().len() == 1);
    shop.run(&["halt"]).exits(0);
    shop.write("go", "");
    finish(run).exits(3).says("an operator has halted everything");
    assert_eq!(shop.effects(), ["mail"]);
}

#[tokio::test]
async fn a_halt_while_the_model_replies_stops_the_run_at_that_reply() {
    let shop = shop();
    let builder = || HarnessBuilder::default().store(shop.path("store.db"));
    let operator = builder().build().unwrap();
    let halt = move || operator.gate().halt(HaltTarget::All, &Principal::new("maria"), "").unwrap();
    let harness = builder().model(Metered(Box::new(halt))).build().unwrap();
    let result = harness.run(Task::new(Principal::new("alice"), "Hi")).unwrap().finish().await;
    assert_eq!((result.stop_reason, result.answer), (StopReason::Denied, None));
}

#[test]
fn the_kill_switch_works_when_policies_or_tools_do_not_load() {
    for (file, old, broken) in [
        ("policies/limit.rego", "pause contains", "pause { contains"),
        ("seamgate.toml", "[tools.mail]", "[tools.mail]\nparameters = 'missing.json'"),
    ] {
        let shop = shop();
        shop.replace(file, old, broken).run(&["halt", "--tool", "pay"]).exits(0).says("warning");
        shop.replace(file, broken, old)
            .call_as("alice", "pay", &json!({}))
            .exits(3)
            .says("halted the tool pay");
    }
}

#[test]
fn a_call_that_is_denied_anyway_is_not_told_of_the_budget() {
    let shop = shop();
    shop.policy(
        "before_tool",
        "cap",
        r#"deny contains "too much" if object.get(input.args, "amount", 0) > 8000"#,
    );
    let told = |who, sum| shop.call_as(who, "pay", &amount(sum)).exits(3).last()["message"].clone();
    assert_eq!(told("alice", 9000), "DENIED by policy: too much");
    assert_eq!(told("fin", 6000), "DENIED by policy: no policy allows pay");
    assert!(told("alice", 6000).to_string().contains("5000 left"));
}
