//! Who may approve, what an approval is bound to, and how long it lasts.

use serde_json::{Value, json};

use crate::support::shop::{amount, count, finish, order, shop, text, wait_until};

const QUORUM: &str =
    r#"pause contains {"reason": "big", "quorum": 2} if object.get(input.args, "amount", 0) > 100"#;
const CONFIRM: &str = r#"pause contains {"reason": "sure?", "confirm": true} if true"#;

#[test]
fn only_another_person_with_the_role_and_tenant_approves() {
    let shop = shop();
    let id = text(&shop.call_as("maria", "pay", &amount(500)).exits(4).last()["approval"]);
    shop.approve(&id, "maria").exits(3).says("nobody approves their own request");
    shop.approve(&id, "bob").exits(3).says("none of the roles");
    shop.reject(&id, "bob").exits(3);
    shop.approve(&id, "zed").exits(3).says("another tenant");
    shop.approve("apr_0", "mo").exits(2).says("there is no request");
    shop.call_as("maria", "pay", &amount(500)).exits(4).says(&format!("PAUSED for approval {id}: over $100"));
    shop.approve(&id, "mo").exits(0);
    shop.call_as("maria", "pay", &amount(500)).exits(0);
    assert_eq!((shop.effects(), shop.status_of(&id)), (vec!["pay 500".into()], "used".into()));
}

#[test]
fn asserted_approvers_can_be_refused() {
    let shop = shop();
    let id = shop.set("approvals", "allow_asserted = false").ask("pay", &amount(500));
    shop.approve(&id, "maria").exits(3).says("only asserted");
}

#[test]
fn every_rule_gets_its_own_roles_and_quorum() {
    let shop = shop();
    shop.policy("before_tool", "limit", QUORUM);
    shop.policy(
        "before_tool",
        "books",
        r#"pause contains {"reason": "books", "roles": ["finance"]} if true"#,
    );
    let id = shop.ask("pay", &amount(500));
    shop.approve(&id, "maria").exits(0).says("one more person with the role manager");
    shop.approve(&id, "maria").exits(3).says("already approved");
    shop.approve(&id, "mo").exits(0).says("someone else with the role finance");
    assert_eq!(shop.ask("pay", &amount(500)), id);
    shop.approve(&id, "fin").exits(0);
    shop.call_as("alice", "pay", &amount(500)).exits(0);
}

#[test]
fn a_requester_confirms_only_what_asks_for_confirmation() {
    let shop = shop();
    let small = shop.policy("before_tool", "sure", CONFIRM).ask("pay", &amount(5));
    shop.approve(&small, "alice").exits(0);
    shop.call_as("alice", "pay", &amount(5)).exits(0);
    let big = shop.ask("pay", &amount(500));
    shop.approve(&big, "alice").exits(0);
    assert_eq!(shop.ask("pay", &amount(500)), big);
}

#[test]
fn a_requester_cannot_change_what_someone_else_is_about_to_approve() {
    let shop = shop();
    let id = shop.policy("before_tool", "sure", CONFIRM).ask("pay", &amount(101));
    shop.edit(&id, "alice", &amount(4000)).exits(3).says("cannot edit");
    shop.approve(&id, "maria").exits(0);
    shop.call_as("alice", "pay", &amount(101)).exits(0);
    assert_eq!(shop.effects(), ["pay 101"]);
}

#[test]
fn a_request_expires_unless_it_never_does() {
    let shop = shop();
    let lasting = shop.set("approvals", r#"expires_after = "never""#).ask("pay", &amount(200));
    shop.run(&["approvals", "show", &lasting]).says("expires never");
    let brief = shop.replace("seamgate.toml", "never", "1ms").ask("pay", &amount(500));
    shop.approve(&brief, "maria").exits(1).says("already expired");
    assert_ne!(shop.ask("pay", &amount(500)), brief);
    shop.approve(&lasting, "maria").exits(0);
}

#[test]
fn an_approval_and_a_rejection_lapse_with_their_request() {
    let shop = shop();
    shop.set("approvals", r#"expires_after = "5s""#);
    let rejected = shop.ask("pay", &amount(200));
    shop.reject(&rejected, "alice").exits(0);
    let approved = shop.ask("pay", &amount(500));
    shop.approve(&approved, "maria").exits(0);
    wait_until(|| {
        std::thread::sleep(std::time::Duration::from_millis(500));
        shop.status_of(&approved) == "expired"
    });
    assert_ne!(shop.ask("pay", &amount(500)), approved);
    assert_ne!(shop.ask("pay", &amount(200)), rejected);
}

#[test]
fn an_approval_is_for_one_principal_tool_session_and_value() {
    let shop = shop();
    shop.approve(&shop.ask("pay", &amount(500)), "maria").exits(0);
    shop.call_as("bob", "pay", &amount(500)).exits(4);
    shop.call_as("alice", "mail", &amount(500)).exits(4);
    shop.call_as("alice", "pay", &amount(501)).exits(4);
    shop.call_in("elsewhere", "pay", &amount(500)).exits(4);
    shop.script(&[&[("pay", amount(500))]]).task().exits(4);
    shop.call_as("alice", "pay", &json!({"amount": 500.0})).exits(0);
    assert_eq!(shop.sent().len(), 1);
}

#[test]
fn an_approval_is_for_one_definition_and_the_rules_that_paused() {
    let shop = shop();
    let mut id = shop.ask("pay", &amount(500));
    for (file, old, new) in [
        ("seamgate.toml", "[tools.pay]", "[tools.pay]\nenv.BANK = 'another'"),
        ("policies/limit.rego", "> 100", "> 200"),
        ("policies/grant.rego", "allow if", "pause contains \"new\" if true\nallow if"),
        ("seamgate.toml", "[approvals]\nroles = [", "[approvals]\nroles = ['finance', "),
    ] {
        shop.approve(&id, "maria").exits(0);
        let next = shop.replace(file, old, new).ask("pay", &amount(500));
        assert_eq!(shop.status_of(&std::mem::replace(&mut id, next)), "closed", "{new}");
    }
    shop.approve(&id, "maria").exits(0);
    shop.replace("policies/limit.rego", "pause", "# Moved down.\n\npause");
    shop.call_as("alice", "pay", &amount(500)).exits(0);
}

#[test]
fn one_approval_lets_one_of_eight_racing_processes_through() {
    let shop = shop();
    shop.approve(&shop.ask("pay", &amount(500)), "maria").exits(0);
    let mut codes =
        [(); 8].map(|()| shop.start_call("alice", "pay", &amount(500))).map(|call| finish(call).code);
    codes.sort_unstable();
    assert_eq!(codes, [0, 4, 4, 4, 4, 4, 4, 4]);
    assert_eq!(shop.effects(), ["pay 500"]);
    assert_eq!(count(&shop.log(), "approval", "requested"), 2);
}

#[test]
fn an_edit_is_validated_and_judged() {
    let shop = shop();
    shop.policy(
        "before_tool",
        "cap",
        r#"deny contains "too big" if object.get(input.args, "amount", 0) > 900"#,
    );
    let id = shop.ask("refund", &order("A", 500));
    shop.edit(&id, "maria", &amount(50)).exits(2).says("`order` is required");
    shop.edit(&id, "maria", &order("A", 1000)).exits(3).says("too big");
    shop.edit(&id, "maria", &order("A", 800)).exits(0);
    shop.replace("policies/cap.rego", "900", "700")
        .call_as("alice", "refund", &order("A", 500))
        .exits(3)
        .says("too big");
    assert!(shop.effects().is_empty());
}

#[test]
fn an_edit_needs_the_whole_quorum_again() {
    let shop = shop();
    let id = shop.policy("before_tool", "limit", QUORUM).ask("refund", &order("A", 500));
    shop.approve(&id, "maria").exits(0);
    shop.edit(&id, "mo", &order("A", 50)).exits(0);
    assert_eq!(shop.ask("refund", &order("A", 500)), id);
    shop.approve(&id, "maria").exits(0);
    for repeat in [false, true] {
        assert_eq!(shop.call_as("alice", "refund", &order("A", 500)).exits(0).last()["repeat"], repeat);
    }
    assert_eq!(shop.effects(), ["refund 50"]);
}

#[test]
fn an_approval_is_given_back_when_the_tool_certainly_did_nothing() {
    let shop = shop();
    shop.set("tools.pay", "did_not_happen = [7]").approve(&shop.ask("pay", &amount(500)), "maria").exits(0);
    shop.once("before", "exit 7").call_as("alice", "pay", &amount(500)).exits(1);
    shop.call_as("alice", "pay", &amount(500)).exits(0);

    // The model tries again, and then once too often.
    let turn: &[_] = &[("pay", amount(200))];
    let (run, ids) = shop.script(&[turn; 3]).paused_task();
    shop.approve(&ids[0], "maria").exits(0);
    assert_ne!(shop.once("before", "exit 7").resume(&run).exits(4).last()["approvals"][0], ids[0]);
    assert_eq!(shop.effects(), ["pay 500", "pay 200"]);
}

#[test]
fn a_requester_cannot_win_an_approval_back_by_their_own_word() {
    for (resolver, code) in [("alice", 4), ("maria", 0)] {
        let shop = shop();
        shop.approve(&shop.ask("pay", &amount(500)), "maria").exits(0);
        shop.crash("before").call_as("alice", "pay", &amount(500)).exits(-1);
        shop.run(&["effects", "resolve", &shop.orphan(), "--did-not-happen", "--as", resolver]).exits(0);
        shop.call_as("alice", "pay", &amount(500)).exits(code);
    }
}

#[test]
fn an_approval_is_not_spent_on_finding_that_another_call_is_unknown() {
    let shop = shop();
    let refund = order("A", 500);
    let second = text(&shop.call_in("second", "refund", &refund).exits(4).last()["approval"]);
    let (run, third) = shop.script(&[&[("refund", refund.clone())]]).paused_task();
    shop.approve(&shop.ask("refund", &refund), "maria").exits(0);
    shop.approve(&second, "maria").exits(0);
    shop.crash("before").call_as("alice", "refund", &refund).exits(-1);
    let unknown = shop.orphan();
    shop.call_in("second", "refund", &refund).exits(5);
    // A run does not come back to its call, so its request must not stay in the queue.
    shop.resume(&run).exits(5);
    assert_eq!(shop.status_of(&third[0]), "closed");
    shop.run(&["effects", "resolve", &unknown, "--did-not-happen", "--as", "maria"]).exits(0);
    shop.call_in("second", "refund", &refund).exits(0);
    assert_eq!(shop.effects(), ["refund 500"]);
}

#[test]
fn a_call_is_not_sent_again_to_a_changed_tool_on_the_old_approval() {
    let shop = shop();
    shop.approve(&shop.ask("upsert", &amount(500)), "maria").exits(0);
    shop.once("after", "exit 1").call_as("alice", "upsert", &amount(500)).exits(5);
    let id = shop.set("tools.upsert", "env.BANK = 'another'").ask("upsert", &amount(500));
    shop.approve(&id, "maria").exits(0);
    shop.once("after", "exit 1").call_as("alice", "upsert", &amount(500)).exits(5);
    shop.call_as("alice", "upsert", &amount(500)).exits(0);
}

#[test]
fn a_pause_at_any_other_seam_holds_a_run_until_it_is_answered() {
    for (seam, condition, ran_before) in [
        ("before_model", "input.run.step == 1", 0),
        ("after_model", "input.run.step == 1", 0),
        ("after_model", "input.run.step == 2", 1),
        ("after_tool", "true", 1),
    ] {
        let shop = shop();
        shop.policy(seam, "look", &format!(r#"pause contains "look" if {condition}"#));
        let (run, ids) = shop.script(&[&[("pay", amount(5))]]).paused_task();
        assert!(!shop.resume(&run).exits(4).says(&ids[0]).stdout.contains("Told"), "{seam}");
        assert_eq!(shop.sent().len(), ran_before, "{seam}");
        shop.edit(&ids[0], "maria", &amount(1)).exits(2).says("no arguments to edit");
        shop.approve(&ids[0], "maria").exits(0);
        assert_eq!(shop.resume(&run).exits(0).last()["answer"], "Told: pay ok", "{seam}");
        assert_eq!(shop.sent().len(), 1, "{seam}");

        let (run, ids) = shop.paused_task();
        shop.reject(&ids[0], "maria").exits(0);
        let refused = shop.resume(&run).exits(if seam == "after_tool" { 0 } else { 3 }).says("too much");
        assert!(!refused.stdout.contains("pay ok"), "{seam}");
        assert_eq!(shop.sent().len(), 1 + ran_before, "{seam}");
    }
}

#[test]
fn repeating_a_call_whose_result_is_held_does_not_run_it_again() {
    let shop = shop();
    shop.policy("after_tool", "look", r#"pause contains "look" if true"#);
    let id = shop.ask("pay", &amount(5));
    let held = shop.call_as("alice", "pay", &amount(5)).exits(4).says("The tool ran").says(&id);
    assert!(!held.stdout.contains("pay ok"));
    shop.run(&["approvals", "show", &id]).says("pay ok");
    shop.approve(&id, "maria").exits(0);
    assert_eq!(shop.call_as("alice", "pay", &amount(5)).exits(0).last()["message"], "pay ok");
    shop.reject(&shop.ask("pay", &amount(6)), "maria").exits(0);
    assert!(!shop.call_as("alice", "pay", &amount(6)).exits(3).stdout.contains("pay ok"));
    assert_eq!(shop.effects(), ["pay 5", "pay 6"]);
}

#[test]
fn show_gives_who_what_why_the_task_and_the_steps_before() {
    let shop = shop();
    let args = json!({"amount": 500, "note": "\u{1b}[2Jfine"});
    let (_, ids) = shop.script(&[&[("read", json!({"page": 7}))], &[("pay", args.clone())]]).paused_task();
    let mut shown = shop.run(&["approvals", "show", &ids[0]]).exits(0);
    for part in ["alice (support", "Do the job", r#"pay {"amount":500"#, "over $100", "limit.rego", "read ok"]
    {
        shown = shown.says(part);
    }
    assert!(!shown.says("role manager").stdout.contains('\u{1b}'));
    let listed = shop.run(&["approvals", "list", "--json"]).last();
    assert_eq!([&listed["id"], &listed["tool"], &listed["args"]], [&json!(ids[0]), &json!("pay"), &args]);
}

#[test]
fn a_command_hears_of_each_request_once_and_its_failure_loses_nothing() {
    let shop = shop();
    shop.set("approvals", r#"notify.command = ["sh", "notify.sh"]"#);
    shop.write(
        "notify.sh",
        "read -r it\ncase $it in *'\"amount\":666'*) exit 1; esac\necho \"$it\" >> heard\n",
    );
    let refused = shop.call_as("alice", "pay", &amount(666)).exits(4).says("could not be announced").last();
    // One that the receiver refuses does not hold up those behind it.
    let later = shop.ask("pay", &amount(500));
    assert!(shop.read("heard").contains(&later));
    shop.run(&["approvals", "announce"]).exits(1);
    shop.replace("notify.sh", "exit 1", ":").run(&["approvals", "announce"]).exits(0).says("1 request");
    shop.run(&["approvals", "announce"]).exits(0).says("0 requests");
    let heard: Vec<_> =
        shop.read("heard").lines().map(|line| line.parse::<Value>().unwrap()["id"].take()).collect();
    assert_eq!(heard, [json!(later), refused["approval"].clone()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_that_fails_is_tried_again_and_its_secret_is_not_shown() {
    use crate::support::model_provider::{Mock, status};
    let hook = Mock::start([status(500, &[], ""), status(204, &[], "")]).await;
    let shop = shop();
    let notify = format!(r#"notify = {{ url = "{}/${{TOKEN}}", headers.x-key = "${{TOKEN}}" }}"#, hook.url);
    shop.set("approvals", &notify).script(&[&[("pay", amount(500))]]);
    let run = |words: &[&str]| finish(shop.command(words).env("TOKEN", "s3cret-token").spawn().unwrap());
    let failed = run(&["run", "Pay", "--as", "alice"]).exits(4).says("HTTP 500");
    assert!(!failed.stderr.contains("s3cret"));
    run(&["approvals", "announce"]).exits(0);
    let seen = hook.seen();
    assert_eq!((seen.len(), seen[1].uri.as_str()), (2, "/s3cret-token"));
    assert_eq!(seen[1].headers["x-key"], "s3cret-token");
    assert_eq!((&seen[1].body["type"], &seen[1].body["args"]), (&json!("approval_requested"), &amount(500)));
}
