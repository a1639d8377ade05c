//! Each way in which plain Rego lets a call through, tried on the binary with a schema and without.

use serde_json::{Value, json};

use crate::support::Project;

const TYPED: &str = r#"
[tools.pay.parameters]
type = "object"
properties.amount = { type = "number" }
properties.region = { type = "string" }
properties.note = { type = "string" }
"#;
/// A schema that names the fields, and lets any value into them.
const NAMED: &str = r#"
[tools.pay.parameters]
type = "object"
properties = { amount = {}, region = {}, note = {} }
"#;
const NO_SCHEMA: &str = "[tools.pay]";

fn project(config: &str, rules: &str) -> Project {
    let project = Project::new(config);
    let grant = if rules.contains("allow if") { "" } else { "\nallow if input.tool.name == \"pay\"" };
    project.policy("before_tool", "rules", &format!("{rules}{grant}"));
    project
}

/// What `policy eval` says of each call of `pay`. The arguments are text, so that they can be malformed.
fn decide(project: &Project, arguments: &[&str]) -> Vec<Value> {
    let lines: String =
        arguments.iter().map(|args| format!("{{\"tool\": \"pay\", \"args\": {args}}}\n")).collect();
    let decided = project.run_with_input(&["policy", "eval", "--json"], &lines).exits(0).lines();
    assert_eq!(decided.len(), arguments.len());
    decided
}

/// `good` is allowed, which shows that the policy does not just deny everything.
#[track_caller]
fn allows_only(rules: &str, good: &str, bad: &[&str]) {
    for config in [TYPED, NAMED, NO_SCHEMA] {
        let calls = [&[good], bad].concat();
        for (args, decided) in calls.iter().zip(decide(&project(config, rules), &calls)) {
            let expected = if *args == good { "allow" } else { "deny" };
            assert_eq!(decided["verdict"], expected, "{rules}\n{config}\n{args}\n{decided}");
        }
    }
}

#[test]
fn an_amount_that_is_not_a_number_never_passes_a_limit() {
    let amounts = ["4200", "null", "true", "false", "\"5\"", "[5]", "{}"]
        .map(|amount| format!(r#"{{"amount": {amount}}}"#));
    let bad: Vec<_> =
        amounts.iter().map(String::as_str).chain(["{}", r#"{"amount": 4200, "amount": 5}"#]).collect();
    for rules in [
        r#"deny contains "too big" if input.args.amount > 100"#,
        "allow if input.args.amount <= 100",
        "too_big if input.args.amount > 100\nallow if not too_big",
        "default big := false\nbig if input.args.amount > 100\nallow if big == false",
        "size := \"big\" if input.args.amount > 100\nelse := \"small\"\nallow if size == \"small\"",
        "allow if every amount in [input.args.amount] { amount <= 100 }",
    ] {
        allows_only(rules, r#"{"amount": 5}"#, &bad);
    }
}

#[test]
fn deny_unless_the_region_is_eu_does_not_allow_a_call_with_no_region() {
    let bad = ["{}", r#"{"region": null}"#, r#"{"region": "us"}"#, r#"{"region": ["eu"]}"#];
    for test in [
        r#"input.args.region != "eu""#,
        r#"not input.args.region == "eu""#,
        r#"not input.args.region in {"eu"}"#,
        r#"not startswith(input.args.region, "eu")"#,
        r#"startswith(input.args.region, "eu") == false"#,
        r#"lower(input.args.region) != "eu""#,
    ] {
        allows_only(&format!("deny contains \"EU only\" if {test}"), r#"{"region": "eu"}"#, &bad);
    }
}

#[test]
fn a_blocked_value_does_not_get_through_as_another_type() {
    let bad = [r#"{"region": "us"}"#, r#"{"region": ["us"]}"#, r#"{"region": null}"#];
    for test in [r#"input.args.region = "us""#, "listed[input.args.region]", "table[input.args.region]"] {
        let rules =
            format!("listed := {{\"us\"}}\ntable := {{\"us\": true}}\ndeny contains \"no\" if {test}");
        allows_only(&rules, r#"{"region": "eu"}"#, &bad);
    }
}

#[test]
fn a_misspelt_argument_is_refused_at_load_or_else_denies() {
    for rules in [
        "too_big if input.args.amuont > 100\nallow if not too_big",
        r#"deny contains sprintf("%v is too much", [input.args.amuont]) if input.args.amount > 100"#,
        r#"deny contains m if { input.args.amount > 100; m := sprintf("%v is too much", [input.args.amuont]) }"#,
        r#"pause contains {"reason": sprintf("%v", [input.args.amuont])} if input.args.amount > 100"#,
    ] {
        for config in [TYPED, NAMED] {
            project(config, rules)
                .run(&["call", "pay"])
                .exits(2)
                .says("rules.rego:2")
                .says("did you mean `amount`?");
        }
        let decided = decide(&project(NO_SCHEMA, rules), &[r#"{"amount": 4200}"#]);
        assert_eq!(
            decided[0]["message"], "DENIED by policy: policy error in seamgate.before_tool.rules",
            "{rules}"
        );
    }
}

#[test]
fn a_load_error_has_the_file_the_line_a_caret_and_a_suggestion() {
    for (rule, advice) in [
        (r#"deny contains "no" if input.tool.nmae == "pay""#, "did you mean `name`?"),
        (r#"deny contains "no" if input.result.is_error"#, "it does at after_tool"),
        (r#"deny contains "no" if input.tool.name == "pya""#, "did you mean `pay`?"),
        (r#"deny contains "no" if "pay" in input.tool.name"#, "use `contains(text, part)`"),
        (r#"deny[message] if message := "no""#, "write `deny contains"),
    ] {
        for config in [TYPED, NO_SCHEMA] {
            let project = project(config, rule);
            let checked = project.run(&["policy", "check", "--json"]).exits(2).says(advice).says("^");
            let error = &checked.lines()[0];
            assert_eq!((&error["file"], &error["line"]), (&json!("policies/rules.rego"), &json!(2)));
            project.run(&["call", "pay"]).exits(2).says("policies/rules.rego:2").says(advice);
        }
    }
}

#[test]
fn an_error_in_a_rule_denies_and_only_the_operator_sees_why() {
    for (test, args, detail) in [
        ("to_number(input.args.note) > 100", r#"{"note": "$4,200"}"#, "as number"),
        ("100 / input.args.amount > 1", r#"{"amount": 0}"#, "zero"),
        ("regex.match(input.args.note, \"a\")", r#"{"note": "("}"#, "invalid regular expression"),
        ("count(numbers.range(1, input.args.amount)) < 0", r#"{"amount": 10000000}"#, "limit"),
    ] {
        for config in [TYPED, NO_SCHEMA] {
            let decided =
                decide(&project(config, &format!("deny contains \"no\" if {test}")), &[args]).remove(0);
            assert_eq!(decided["message"], "DENIED by policy: policy error in seamgate.before_tool.rules");
            assert!(decided["findings"].to_string().contains(detail), "{decided}");
        }
    }
}

#[test]
fn a_bare_truth_test_with_no_schema_is_a_warning_that_strict_fails_on() {
    let project = project(NO_SCHEMA, r#"deny contains "no" if input.args.froce"#);
    project.run(&["policy", "check"]).exits(0).says("unchecked");
    project.run(&["policy", "check", "--strict"]).exits(1);
}
