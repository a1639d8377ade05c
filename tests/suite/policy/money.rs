//! Arithmetic in rules is exact for decimals, and logs that were decided otherwise still replay.

use seamgate::{CallRequest, Tool, Verdict};
use serde_json::json;

use crate::support::Project;
use crate::support::scripted::{alice, permissive, rego};

#[test]
fn decimals_are_exact_in_the_index_and_in_the_interpreter() {
    for holds in [
        "input.args.paid - 80.01 == 19.99",
        "3 * input.args.price == 3.30",
        "input.args.price + 2.2 <= 3.3",
        "12.50 * input.args.price == 13.75",
        "3.3 / input.args.price == 3",
        "sum([input.args.price, 0.1, 0.2, 2.2]) == 3.6",
        "product([input.args.price, 1.1]) == 1.21",
        "round(1.005 * input.args.paid) / 100 == 1.01",
        "sprintf(\"%v\", [input.args.price * 3]) == \"3.3\"",
        "{input.args.price, 2} - {2} == {1.1}",
        "input.args.paid % 7 == 2",
    ] {
        // The index takes no rule with a comprehension, which leaves the second to the interpreter.
        for body in [holds.to_owned(), format!("count([1 | {holds}]) == 1")] {
            let rule = format!("deny contains \"holds\" if {{ {body} }}");
            let harness = rego(permissive().tool(Tool::declared("buy", "")), "before_tool", "money", &rule);
            let request = CallRequest::new(alice(), "buy", r#"{"paid": 100.00, "price": 1.10}"#);
            let decision = harness.build().unwrap().gate().preview(&request).unwrap();
            assert_eq!((decision.verdict, decision.reasons), (Verdict::Deny, vec!["holds".into()]), "{body}");
        }
    }
}

#[test]
fn a_long_sum_loads_and_a_policy_may_have_its_own_function_called_sum() {
    let rules = format!(
        "sum(a, b) := a + b\ndeny contains \"holds\" if {} == sum(2, 0.5)",
        ["input.args.price"; 25].join(" + ")
    );
    let harness =
        rego(permissive().tool(Tool::declared("buy", "")), "before_tool", "money", &rules).build().unwrap();
    let decision = harness.gate().preview(&CallRequest::new(alice(), "buy", json!({"price": 0.1}))).unwrap();
    assert_eq!(decision.reasons, ["holds"]);
}

#[test]
fn a_log_from_before_exact_arithmetic_replays_as_it_was_decided() {
    let project = Project::copy_of("tests/fixtures/binary-arithmetic".as_ref());
    let replay = project.run(&["audit", "verify", "export", "--replay", "--json"]).exits(0).last();
    assert_eq!((&replay["replay"]["matches"], &replay["replay"]["differences"]), (&json!(1), &json!(0)));
    project.run(&["audit", "verify", "export"]).exits(0);
    assert!(project.read("export/records.jsonl").contains(r#""verdict":"deny""#));
    project.call_as("alice", "buy", &json!({"count": 3, "price": 1.10})).exits(0);
}
