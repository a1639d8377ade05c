//! `policy diff`, over a log that real calls and runs have written.

use serde_json::{Value, json};

use crate::support::shop::{GRANT, OVER_100, amount, order, shop};
use crate::support::{Project, Ran};

impl Project {
    /// Writes the shop's grant and `rules` to the folder `new`.
    fn propose(&self, rules: &str) -> &Self {
        self.write("new/grant.rego", format!("package seamgate.before_tool.grant\n{GRANT}"));
        self.write("new/limit.rego", format!("package seamgate.before_tool.limit\n{rules}"))
    }

    fn diff(&self, more: &[&str]) -> Ran {
        self.run(&[&["policy", "diff", "new", "--json"], more].concat())
    }
}

/// Each change as its amount and its two verdicts.
fn changes(ran: &Ran) -> Vec<Value> {
    ran.lines()
        .iter()
        .map(|change| json!([change["args"]["amount"], change["before"], change["after"]]))
        .collect()
}

#[test]
fn the_same_policies_change_nothing_whatever_people_and_the_gate_did() {
    let shop = shop();
    let approved = shop.ask("refund", &order("A", 4000));
    shop.approve(&approved, "maria").exits(0);
    shop.call_as("alice", "refund", &order("A", 4000)).exits(0);
    shop.call_as("bob", "refund", &order("A", 4000)).exits(0);
    shop.call_as("alice", "refund", &order("A", 5)).exits(3);
    shop.call_as("alice", "pay", &amount(2000)).exits(3).says("budget");
    shop.reject(&shop.ask("pay", &amount(200)), "maria").exits(0);
    shop.call_as("alice", "pay", &amount(200)).exits(3);
    shop.call_as("alice", "nothing", &json!({})).exits(3);
    shop.script(&[&[("pay", amount(10))]]).task().exits(0);
    shop.run(&["halt"]).exits(0);
    shop.call_as("alice", "pay", &amount(1)).exits(3);

    let before = shop.log();
    // The wording of a rule is no change either.
    shop.propose(&OVER_100.replace("over $100", "large"));
    assert_eq!(changes(&shop.diff(&[]).exits(0)), Vec::<Value>::new());
    assert_eq!(shop.log(), before);
}

#[test]
fn loosened_verdicts_come_first_and_set_the_exit_code() {
    let shop = shop();
    shop.call_as("alice", "pay", &amount(13)).exits(0);
    shop.ask("pay", &amount(150));
    let thirteen = r#"deny contains "unlucky" if object.get(input.args, "amount", 0) == 13"#;

    let ran = shop.propose(thirteen).diff(&[]).exits(1);
    assert_eq!(changes(&ran), [json!([150, "pause", "allow"]), json!([13, "allow", "deny"])]);
    assert_eq!(shop.log()[ran.last()["seq"].as_u64().unwrap() as usize]["verdict"], "allow");
    shop.diff(&["--fail-on", "loosened"]).exits(1);
    shop.diff(&["--since", "2999-01-01"]).exits(0);
    shop.run(&["policy", "diff", "new"]).exits(1).says("now unlucky").says("1 loosened, 1 tightened");

    shop.propose(&format!("{thirteen}\n{OVER_100}")).diff(&["--fail-on", "loosened"]).exits(0);
}

#[test]
fn new_rules_see_the_state_that_they_would_have_built() {
    let shop = shop();
    shop.call_in("s", "read", &json!({"order": "A"})).exits(0);
    shop.call_in("s", "refund", &order("A", 1)).exits(0);
    shop.call_in("s", "refund", &order("B", 2)).exits(0);
    shop.call_in("t", "pay", &amount(3)).exits(0);
    shop.call_in("s", "pay", &amount(4)).exits(0);
    shop.propose(
        r#"remember contains {"collection": "seen", "key": input.args.order, "value": true} if input.tool.name == "read"
deny contains "look it up first" if {
	input.tool.name == "refund"
	not input.session.state.seen[input.args.order]
}
deny contains "read something first" if {
	input.tool.name == "pay"
	not input.session.tools.read
}"#,
    );
    assert_eq!(changes(&shop.diff(&[]).exits(1)), [json!([2, "allow", "deny"]), json!([3, "allow", "deny"])]);
}

#[test]
fn dropping_a_charge_shows_what_its_budget_had_stopped() {
    let shop = shop();
    shop.replace("seamgate.toml", "limit = 5000", "limit = 100");
    shop.call_as("alice", "pay", &amount(60)).exits(0);
    shop.call_as("alice", "pay", &amount(70)).exits(3);
    shop.write("new/all.rego", "package seamgate.before_tool.all\nallow := true");
    assert_eq!(changes(&shop.diff(&[]).exits(1)), [json!([70, "deny", "allow"])]);
}

#[test]
fn policies_that_are_missing_or_do_not_load_are_a_usage_error() {
    let shop = shop();
    shop.call_as("alice", "pay", &amount(1)).exits(0);
    shop.diff(&[]).exits(2).says("there is no new");
    shop.propose("allow if input.tool.nmae").diff(&[]).exits(2).says("did you mean `name`");
}
