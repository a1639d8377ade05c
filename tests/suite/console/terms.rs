//! The terms of a pause in the console: who may answer, how far they may edit, and standing approvals.

use serde_json::json;

use crate::console::answers::offers;
use crate::console::pages::{APPROVE, open, page_of};
use crate::support::Project;
use crate::support::shop::{amount, shop, text};

const STANDING: &str = "/console/standing";

fn shop_that_pauses(terms: &str) -> Project {
    let shop = shop();
    shop.policy(
        "before_tool",
        "limit",
        &format!(r#"pause contains {{"reason": "large", {terms}}} if input.args.amount > 100"#),
    );
    shop
}

#[test]
fn the_page_names_who_may_and_may_not_answer() {
    let shop = shop_that_pauses(
        r#""approvers": ["mo", "maria"], "exclude": ["maria"], "distinct": true, "edits": "none",
        "escalate": {"after": "1h", "roles": ["finance"]}"#,
    );
    let path = page_of(&shop.ask("pay", &amount(400)));
    let (served, maria) = open(&shop);
    let page = maria.get(&path).reads("Named approvers: maria, mo").reads("May not answer: maria");
    let page =
        page.reads("counts for no other").reads("the role finance may answer too").reads("cannot be edited");
    assert!(!offers(&page, "approve") && !offers(&page, "reject"));
    let page = served.signed_in(&shop.token("mo --scope approve")).get(&format!("{path}?edit=1"));
    assert!(offers(&page, "approve") && !offers(&page, "edit") && !offers(&page, "standing"));
    assert!(!page.body.contains(r#"name="value-0""#));
}

#[test]
fn where_edits_may_only_lower_only_quantities_have_a_field() {
    let shop = shop_that_pauses(r#""edits": "lower""#);
    shop.set("tools.pay", "key = ['batch']");
    let args = json!({"amount": 1500, "batch": 7, "to": "acme", "vendor_id": 9});
    let path = page_of(&shop.ask("pay", &args));
    let (_served, maria) = open(&shop);
    let page = maria.get(&format!("{path}?edit=1")).reads("From 0 to 1,500.");
    assert_eq!((page.field("value-0"), page.body.matches(r#"name="value-"#).count()), ("1500".into(), 1));
    let edit = |sum| maria.submit(&path, &[APPROVE, ("edit", "1"), ("value-0", sum)]);
    assert_eq!(edit("1501").is(403).reads("only allow numbers to be lowered").field("value-0"), "1501");
    edit("1200").is(303);
    shop.call_as("alice", "pay", &args).exits(0);
    assert_eq!(shop.effects(), ["pay 1200"]);
}

#[test]
fn a_standing_approval_is_given_listed_and_revoked() {
    let shop = shop_that_pauses(r#""standing": "2h""#);
    let [id, waiting] = [400, 300].map(|sum| shop.ask("pay", &amount(sum)));
    let path = page_of(&id);
    let (served, maria) = open(&shop);
    assert_eq!(maria.get(&path).reads("2 hours").lacks("4 hours").field("max-0"), "400");
    let give =
        |length, most| maria.submit(&path, &[("answer", "standing"), ("for", length), ("max-0", most)]);
    assert_eq!(give("1h", "1,5").is(400).reads("must be a number").field("max-0"), "1,5");
    give("3h", "500").is(403).reads("up to 2h");
    // The second is a double tap.
    give("1h", "500").is(303);
    give("1h", "500").is(303);
    give("1h", "600").is(409);
    maria.get(&page_of(&waiting)).reads("Covered.");

    shop.call_as("alice", "pay", &amount(450)).exits(0);
    shop.call_as("alice", "pay", &amount(501)).exits(4);
    maria.get(&path).reads("with amount up to 500, are approved until");
    maria
        .get(STANDING)
        .reads("pay for alice")
        .reads("amount up to 500")
        .reads("1 later call used it")
        .reads("Revoke");

    let revoke = format!("{STANDING}/{id}");
    let [fin, zed] =
        ["fin", "zed"].map(|name| served.signed_in(&shop.token(&format!("{name} --scope approve"))));
    fin.get(STANDING).reads("pay for alice").lacks("Revoke");
    fin.submit(&revoke, &[]).is(403);
    zed.get(STANDING).lacks("alice");
    zed.submit(&revoke, &[]).is(404);
    for _ in 0..2 {
        maria.submit(&revoke, &[("note", "enough")]).is(303);
    }
    maria.get(STANDING).lacks("pay for alice");
    maria.get(&path).reads("revoked by maria");
    shop.call_as("alice", "pay", &amount(451)).exits(4);
}

#[test]
fn an_offer_that_too_few_approvers_joined_is_not_shown_as_a_standing_approval() {
    let shop = shop_that_pauses(r#""standing": "2h", "quorum": 2"#);
    let id =
        text(&shop.call_as("alice", "pay", &json!({"amount": 400, "fee": {"fixed": 3}})).last()["approval"]);
    let (_served, maria) = open(&shop);
    maria.get(&page_of(&id)).reads("Highest fee.fixed");
    maria
        .submit(&page_of(&id), &[("answer", "standing"), ("for", "15m"), ("max-0", ""), ("max-1", "5")])
        .is(303);
    maria.get(&page_of(&id)).reads("like calls for 15 minutes, with fee.fixed up to 5.");
    shop.approve(&id, "mo").exits(0);
    maria.get(&page_of(&id)).reads("No standing approval began");
    maria.get(STANDING).lacks("pay for alice");
}
