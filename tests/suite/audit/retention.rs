//! Erasing by subject, session and age; evidence; and legal holds.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::scripted::on_disk;
use crate::support::shop::{amount, shop, text, wait_until};
use crate::support::{Project, Ran};

const DECLARED: &str = "subjects = { customer = 'args.customer' }\nevidence = ['args.amount']";

fn refund(customer: &str, amount: u32) -> Value {
    json!({"order": format!("order-of-{customer}-{amount}"), "customer": customer, "amount": amount})
}

fn audit(shop: &Project, words: &str) -> Ran {
    shop.run(&[&["audit"], &words.split(' ').collect::<Vec<_>>()[..], &["--as", "mo", "--json"]].concat())
}

fn calls(shop: &Project) -> Vec<Value> {
    audit(shop, "show --calls").exits(0).lines()
}

fn is_stored(shop: &Project, text: &str) -> bool {
    on_disk(&shop.path(".seamgate"), text)
}

/// A refund of 900 for the customer `lovelace`, which maria approved, and one of 5 for `babbage`.
fn refund_two_customers(shop: &Project) {
    shop.approve(&shop.ask("refund", &refund("lovelace", 900)), "maria").exits(0);
    shop.call_as("alice", "refund", &refund("lovelace", 900)).exits(0);
    shop.call_as("alice", "refund", &refund("babbage", 5)).exits(0);
}

fn now() -> String {
    chrono::Utc::now().to_rfc3339()
}

#[test]
fn the_amount_and_the_approver_outlast_a_customers_erasure() {
    for (is_declared_first, values) in [(true, "evidence"), (false, "restated_evidence")] {
        let shop = shop();
        if is_declared_first {
            shop.set("tools.refund", DECLARED);
        }
        refund_two_customers(&shop);
        if !is_declared_first {
            audit(&shop, "erase --subject customer=lovelace").exits(2).says("no tool declares");
            shop.set("tools.refund", DECLARED);
        }
        shop.call_as("zed", "refund", &json!({"order": "elsewhere", "customer": "LOVELACE-2", "amount": 1}))
            .exits(0);

        let size = shop.log().len();
        let planned = audit(&shop, "erase --subject customer=lovelace --dry-run").exits(0).last();
        assert!(shop.log().len() == size && is_stored(&shop, "lovelace"));
        let erased = audit(&shop, "erase --subject customer=lovelace").exits(0).last();
        assert_eq!(planned["payloads"], erased["payloads"]);
        assert!(!is_stored(&shop, "lovelace") && is_stored(&shop, "order-of-babbage"));
        assert!(audit(&shop, "show --value lovelace").exits(0).lines().is_empty());

        let kept = &calls(&shop)[0];
        assert_eq!([&kept["values"], &kept["verdict"], &kept["outcome"]], [values, "allow", "done"]);
        assert_eq!(kept["args"], amount(900));
        assert_eq!(kept["requests"][0]["answers"][0]["by"]["name"], "maria");
        assert_eq!(audit(&shop, "show --calls --where args.amount>500").exits(0).lines().len(), 1);
        audit(&shop, "verify --replay --waive erased").exits(0);
        shop.call_as("alice", "refund", &refund("lovelace", 900)).exits(0).says("has already run");
        assert_eq!(shop.effects(), ["refund 900", "refund 5", "refund 1"]);

        audit(&shop, "erase --principal maria").exits(0);
        let kept = &calls(&shop)[0];
        assert_eq!(kept["args"], amount(900));
        assert!(kept["requests"][0]["answers"][0]["by"]["name"].is_null() && !is_stored(&shop, "maria"));
    }
}

#[test]
fn a_subjects_erasure_takes_the_conversation_and_stays_in_their_tenant() {
    let shop = shop();
    shop.set("tools.refund", DECLARED).script(&[&[("refund", refund("C1", 5))]]);
    shop.run(&["run", "Ada of Baker Street wants a refund", "--as", "alice"]).exits(0);
    shop.call_as("zed", "refund", &json!({"order": "another-tenants", "customer": "C1"})).exits(0);
    audit(&shop, "erase --subject customer=C1").exits(0);
    assert!(!is_stored(&shop, "Baker Street") && is_stored(&shop, "another-tenants"));
    audit(&shop, "erase --subject customer=C2").exits(1).says("no record");
    audit(&shop, "erase --subject custommer=C1").exits(2).says("customer");
}

#[test]
fn a_session_is_erased_alone() {
    let shop = shop();
    shop.call_in("monday", "mail", &json!({"to": "first-secret"})).exits(0);
    shop.call_in("tuesday", "mail", &json!({"to": "second-secret"})).exits(0);
    shop.run(&["call", "mail", "--args", r#"{"to": "bobs-secret"}"#, "--as=bob", "--session=monday"])
        .exits(0);
    audit(&shop, "erase --session monday").exits(2).says("--principal");
    audit(&shop, "erase --session monday --principal alice").exits(0);
    assert_eq!(
        ["first-secret", "second-secret", "bobs-secret"].map(|it| is_stored(&shop, it)),
        [false, true, true]
    );
    audit(&shop, "verify").exits(0);
}

#[test]
fn erasing_by_age_leaves_what_is_new_open_or_held() {
    let shop = shop();
    shop.set("tools.refund", DECLARED);
    refund_two_customers(&shop);
    let waiting = json!({"amount": 300, "note": "still-waiting"});
    let request = shop.ask("pay", &waiting);
    let hold = text(&audit(&shop, "hold --subject customer=babbage --reason case-4").exits(0).last()["id"]);
    let cut_off = now();
    shop.call_as("bob", "mail", &json!({"to": "newer-mail"})).exits(0);

    assert!(
        audit(&shop, &format!("erase --older-than {cut_off}")).exits(0).last()["held"].as_u64() > Some(0)
    );
    let stored =
        || ["lovelace", "order-of-babbage", "still-waiting", "newer-mail"].map(|it| is_stored(&shop, it));
    assert_eq!(stored(), [false, true, true, true]);
    assert_eq!(calls(&shop)[0]["args"], amount(900));
    assert_eq!(shop.used("refunds"), "905");
    for refused in ["erase --subject customer=babbage", "erase --principal alice"] {
        audit(&shop, refused).exits(1).says(&hold);
    }
    shop.approve(&request, "maria").exits(0);
    shop.call_as("alice", "pay", &waiting).exits(0);

    audit(&shop, &format!("hold --release {hold}")).exits(0);
    assert!(audit(&shop, "hold --list").exits(0).lines().is_empty());
    audit(&shop, &format!("erase --older-than {} --evidence", now())).exits(0);
    assert_eq!(stored(), [false; 4]);
    assert_eq!(calls(&shop)[0]["values"], "erased");
    let rows = |table| {
        shop.store().query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, i64>(0))
    };
    assert_eq!([rows("sessions"), rows("approvals")].map(Result::unwrap), [0, 0]);
    shop.call_as("alice", "refund", &refund("babbage", 5)).exits(0).says("has already run");
    audit(&shop, "verify --replay --waive erased").exits(0);
    audit(&shop, "erase --older-than 2999-01-01").exits(2).says("future");
}

#[test]
fn a_server_applies_the_retention_by_itself() {
    let shop = shop();
    shop.call_as("bob", "refund", &refund("early", 1)).exits(0);
    audit(&shop, "erase --expired").exits(2).says("nothing expires");
    shop.set("audit", "evidence_retention = '1h'").run(&["policy", "check"]).exits(2).says("retention");
    shop.set("audit", "retention = '1s'").set("tools.refund", DECLARED);
    refund_two_customers(&shop);
    let _served = shop.serve();
    wait_until(|| calls(&shop).iter().all(|call| text(&call["values"]).ends_with("evidence")));
    wait_until(|| !is_stored(&shop, "babbage"));
    audit(&shop, "verify").exits(0);
}

#[test]
fn erasures_succeed_while_others_call_and_search() {
    let shop = shop();
    shop.set("tools.refund", DECLARED);
    let (served, is_done) = (shop.serve(), AtomicBool::new(false));
    let (token, auditor) = (shop.token("bob"), shop.token("mo --scope audit"));
    for number in 0..100 {
        served.with(&token).complete("refund", &refund(&format!("gone{}", number % 4), 1 + number / 4));
    }
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                served.with(&token).complete("mail", &json!({}));
                served.with(&auditor).get("/v1/audit/records?value=gone3").ok();
            }
        });
        let erased = (0..4).map(|number| audit(&shop, &format!("erase --subject customer=gone{number}")));
        let erased: Vec<_> = erased.collect();
        is_done.store(true, Ordering::Relaxed);
        erased.into_iter().for_each(|ran| assert_eq!(ran.exits(0).last()["calls"], 25));
    });
    assert!(!is_stored(&shop, "order-of-gone"));
    audit(&shop, "verify").exits(0);
}

#[test]
fn an_erasure_that_is_killed_leaves_a_sound_log_and_the_next_one_finishes_it() {
    let shop = shop();
    let (served, token) = (shop.serve(), shop.token("alice"));
    for _ in 0..40 {
        served.with(&token).complete("mail", &json!({"text": "doomed ".repeat(20_000)}));
    }
    drop(served);
    let store = shop.store();
    let erased = || store.query_row("SELECT count(*) FROM payloads WHERE body IS NULL", [], |row| row.get(0));
    let mut erasure = shop.command(&["audit", "erase", "--principal", "alice"]).spawn().unwrap();
    wait_until(|| erased() != Ok(0));
    erasure.kill().unwrap();
    erasure.wait().unwrap();
    audit(&shop, "verify").exits(0);
    audit(&shop, "erase --principal alice").exits(0);
    assert!(!is_stored(&shop, "doomed"));
    audit(&shop, "verify").exits(0);
}

#[test]
fn a_subject_is_found_through_a_look_up_or_a_result() {
    let office = Project::init("back-office");
    let call = |tool, args: Value| office.call_as("priya", tool, &args).exits(0);
    let database = rusqlite::Connection::open(office.path("office.db")).unwrap();
    database
        .execute(
            "INSERT INTO orders (id, customer, status, paid) VALUES ('O-77', 'lovelace', 'delivered', 50)",
            [],
        )
        .unwrap();
    call("refund", json!({"order": "O-77", "amount": 20}));
    office.policy("before_tool", "reads", r#"allow if input.tool.name == "get_order""#);
    call("get_order", json!({"id": "O-77"}));
    assert_eq!(audit(&office, "erase --subject customer=lovelace").exits(0).last()["calls"], 2);
    assert!(!is_stored(&office, "lovelace"));
    assert_eq!(calls(&office)[0]["args"], json!({"order": "O-77", "amount": 20}));
}

#[test]
fn an_erasure_changes_no_outcome_and_hides_no_call() {
    let shop = shop();
    shop.set("tools.refund", DECLARED).set("agents.billing", "");
    let (served, token) = (shop.serve(), shop.token("zed --agent billing"));
    let zed = served.with(&token);
    zed.settle(&zed.call("refund", &refund("ada", 10)), "error", "card declined").ok();
    let unknown = zed.call("refund", &refund("ada", 20));
    zed.settle(&unknown, "unknown", "timeout").ok();
    let late = zed.call("refund", &refund("ada", 30));
    zed.settle(&late, "did_not_happen", "").ok();
    zed.settle(&late, "done", "paid after all").ok();
    // Enough for the search index to be stored.
    (0..25).for_each(|_| zed.complete("mail", &json!({"amount": 1})));
    audit(&shop, "reindex").exits(0);

    assert_eq!(audit(&shop, "erase --subject customer=ada --tenant other").exits(0).last()["unresolved"], 1);
    shop.run(&["effects", "list"]).exits(0).says("(erased)");
    shop.run(&["effects", "resolve", &text(&unknown["call"]), "--happened", "--as", "mo"]).exits(0);
    audit(&shop, &format!("erase --older-than {}", now())).exits(0);
    let found = audit(&shop, "show --calls --tenant other --tool refund").exits(0).lines();
    let told =
        |call: &Value| json!([call["args"]["amount"], call["outcome"], call["resolved_by"].is_object()]);
    let expected = [json!([10, "error", false]), json!([20, "done", true]), json!([30, "unknown", false])];
    assert_eq!(found.iter().map(told).collect::<Vec<_>>(), expected);
    let auditor = shop.token("zed --scope audit");
    let story = served.with(&auditor).get(&format!("/v1/audit/calls/{}", text(&unknown["call"]))).ok();
    assert!(story["records"].as_array().unwrap().iter().any(|record| record["by_hand"] == true), "{story}");

    audit(&shop, &format!("erase --older-than {} --evidence", now())).exits(0);
    assert_eq!(audit(&shop, "show --calls --tenant other --principal zed").exits(0).lines().len(), 28);
    audit(&shop, "show --calls --tool mail --where args.amount>0")
        .exits(0)
        .says("25 calls could not be tested");
    shop.write("bank.csv", "Amount\n");
    audit(&shop, "reconcile bank.csv --tool mail --tenant other --match amount=Amount --where args.amount>0")
        .exits(1);
}

#[test]
fn a_subject_is_still_found_by_their_evidence_once_their_payloads_have_expired() {
    let shop = shop();
    shop.set("tools.refund", DECLARED).script(&[&[("refund", refund("C1", 5))], &[], &[]]);
    let say = |words| shop.run(&["run", words, "--as", "alice", "--session", "desk"]).exits(0);
    say("Ada of Baker Street wants a refund");
    let cut_off = now();
    say("Thank you");
    audit(&shop, &format!("erase --older-than {cut_off}")).exits(0);
    assert!(is_stored(&shop, "Baker Street"), "the session is still in use");

    let hold = text(&audit(&shop, "hold --subject customer=C1").exits(0).last()["id"]);
    audit(&shop, &format!("erase --older-than {} --evidence", now())).exits(0);
    audit(&shop, &format!("hold --release {hold}")).exits(0);
    audit(&shop, "erase --subject customer=C1").exits(0);
    assert!(!is_stored(&shop, "Baker Street"));
    assert_eq!(calls(&shop)[0]["args"], amount(5));
    audit(&shop, "erase --subject customer=C1 --evidence").exits(0);
    assert_eq!(calls(&shop)[0]["values"], "erased");
}
