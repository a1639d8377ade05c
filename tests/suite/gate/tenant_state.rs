//! What policies remember for a tenant, across its sessions.

use std::time::Duration;

use seamgate::{Admission, CallRequest, Finding, Findings, Input, Policy, Tool};
use serde_json::{Value, json};

use crate::support::Project;
use crate::support::scripted::{alice, on_disk, permissive};
use crate::support::shop::finish;

const CONFIG: &str = r#"
[principals.alice]
[principals.bob]
[principals.zoe]
tenant = "other"

[tools.claim]
command = ["sh", "-c", "cat >> claims"]

[tools.pay]
command = ["cat"]
key = ["id"]
"#;
const CLAIM_ONCE: &str = r#"allow := true
deny contains "taken" if input.state.claims[input.args.id]
remember contains {"scope": "tenant", "collection": "claims", "key": input.args.id, "value": input.principal.id, "for": "7d"} if {
    input.tool.name == "claim"
}"#;

fn project(rules: &str) -> Project {
    let project = Project::new(CONFIG);
    project.policy("before_tool", "rules", rules);
    project
}

/// How many of `processes` racing calls ran.
fn race(project: &Project, processes: u32, args: impl Fn(u32) -> Value) -> usize {
    let calls: Vec<_> =
        (0..processes).map(|number| project.start_call("alice", "claim", &args(number))).collect();
    let codes: Vec<_> = calls.into_iter().map(|call| finish(call).code).collect();
    assert!(codes.iter().all(|code| [0, 3].contains(code)), "{codes:?}");
    project.replays();
    project.read("claims").lines().count()
}

#[test]
fn of_racing_processes_only_one_acts_on_the_old_value() {
    assert_eq!(race(&project(CLAIM_ONCE), 12, |number| json!({"id": 7, "by": number})), 1);
}

#[test]
fn a_rule_that_reads_a_whole_collection_is_judged_again_when_another_key_changes() {
    let rules = CLAIM_ONCE.replace("input.state.claims[input.args.id]", "count(input.state.claims) >= 3");
    assert_eq!(race(&project(&rules), 12, |number| json!({"id": number})), 3);
}

#[test]
fn threads_that_add_to_one_counter_lose_no_update() {
    struct Counter;
    impl Policy for Counter {
        fn name(&self) -> &str {
            "counter"
        }

        fn before_tool(&self, input: &Input) -> Findings {
            let count = input.recall_for_tenant("calls", "all").and_then(Value::as_u64).unwrap_or(0);
            let next =
                Finding::remember_for_tenant("calls", "all", count + 1, Some(Duration::from_secs(3600)));
            Ok(vec![if count < 100 { next } else { Finding::deny("enough") }])
        }
    }
    let harness = permissive().tool(Tool::declared("go", "")).policy(Counter).build().unwrap();
    let is_permitted = |number: usize| {
        let request =
            CallRequest::new(alice(), "go", json!({"n": number})).session(format!("s{}", number % 3));
        matches!(harness.gate().admit(request), Admission::Permitted(..))
    };
    let permitted: usize = std::thread::scope(|scope| {
        let calls = |thread: usize| move || (0..10).filter(|call| is_permitted(thread * 10 + call)).count();
        let threads: Vec<_> = (0..16).map(|thread| scope.spawn(calls(thread))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(permitted, 100);
}

#[test]
fn state_crosses_sessions_and_people_but_not_tenants_and_it_expires() {
    let scenario = "
as: alice
scenarios:
  - name: claims
    steps:
      - {call: claim, args: {id: 7}, expect: allow}
      - {call: claim, args: {id: '7'}, as: bob, session: other, expect: {verdict: deny, reasons: taken}}
      - {call: claim, args: {id: 7}, as: zoe, expect: allow}
      - wait: 6days 23h 59m
      - {call: pay, args: {id: 7}, expect: {verdict: deny, reasons: taken}}
      - wait: 1m
      - {call: pay, args: {id: 7}, expect: allow}
";
    project(CLAIM_ONCE).write("policies/claims_test.yaml", scenario).run(&["policy", "test"]).exits(0);
}

#[test]
fn an_effect_is_counted_once_however_many_requests_it_answers() {
    let count = |collection: &str| {
        format!(
            r#"remember contains {{"scope": "tenant", "collection": "{collection}", "key": "all",
                "value": object.get(input.state.{collection}, "all", 0) + 1}} if input.tool.name == "pay""#
        )
    };
    let tell = r#"deny contains sprintf("%v and %v", [input.state.asked.all, input.state.paid.all]) if input.tool.name == "claim""#;
    let project = project(&format!("allow := true\n{}\n{tell}", count("asked")));
    project.policy("after_tool", "results", &count("paid"));
    for (session, id) in [("a", 1), ("b", 1), ("a", 1), ("b", 2)] {
        project.call_in(session, "pay", &json!({"id": id})).exits(0);
    }
    project.call_as("bob", "pay", &json!({"id": 2})).exits(0);
    project.call_as("bob", "claim", &json!({})).exits(3).says("2 and 2");
    project.replays();

    // The history of the state is rebuilt from the log in the same way.
    let stricter = "package seamgate.before_tool.stricter\ndeny contains \"more\" if object.get(input.state.asked, \"all\", 0) > 2";
    project.write("more/stricter.rego", stricter);
    project.run(&["policy", "diff", "policies", "more"]).exits(0);
    project.replace("more/stricter.rego", "> 2", "> 1");
    project.run(&["policy", "diff", "policies", "more"]).exits(1).says("1 tightened");
}

#[test]
fn erasure_takes_the_key_and_the_value_and_lifts_no_restriction() {
    let project = project(&CLAIM_ONCE.replace("input.principal.id", "input.args.note"));
    project.call_as("alice", "claim", &json!({"id": 7, "note": "Jane's address"})).exits(0);
    project.call_as("bob", "pay", &json!({"id": 7})).exits(3);
    project.call_as("bob", "pay", &json!({"id": 8})).exits(0);
    project.run(&["audit", "erase", "--principal", "alice"]).exits(0);
    assert!(!on_disk(&project.path(".seamgate"), "Jane's address"));
    let log = project.run(&["audit", "show", "--json"]).lines();
    assert!(log.iter().any(|record| record["body"]["input"]["args"]["id"] == 8));
    project.call_as("bob", "pay", &json!({"id": 7})).exits(3).says("state clear claims --erased");
}

#[test]
fn an_erased_entry_denies_every_rule_that_reads_it_until_an_operator_clears_it() {
    let remember = CLAIM_ONCE.split_once("remember").unwrap().1;
    for test in
        ["input.state.claims[input.args.id] == \"alice\"", "input.args.id in object.keys(input.state.claims)"]
    {
        let deny = format!("deny if {{ input.tool.name == \"pay\"; {test} }}");
        let project = project(&format!("allow := true\n{deny}\nremember{remember}"));
        let pay = || project.call_as("bob", "pay", &json!({"id": "7"}));
        project.call_as("alice", "claim", &json!({"id": "7"})).exits(0);
        project.call_as("bob", "claim", &json!({"id": "8"})).exits(0);
        project.call_as("zoe", "claim", &json!({"id": "7"})).exits(0);
        project.run(&["audit", "erase", "--principal", "alice"]).exits(0);
        pay().exits(3).says("was erased");
        project.run(&["state", "show", "claims"]).exits(0).says("(erased)").says("claims[8]");
        project.run(&["state", "clear", "claims"]).exits(2);
        project
            .run(&["state", "clear", "claims", "--erased", "--reason", "she left"])
            .exits(0)
            .says("1 entry");
        pay().exits(0);
        project.run(&["state", "clear", "claims", "8"]).exits(0).says("1 entry");
        project.run(&["state", "clear", "claims", "--all"]).exits(0).says("0 entries");
        project.run(&["state", "show", "--tenant", "other"]).exits(0).says("claims[7]");
        project.run(&["audit", "show"]).exits(0).says("she left");
        project.run(&["policy", "diff", "policies", "--fail-on", "never"]).exits(0);
    }
}

#[test]
fn state_that_only_a_shadow_policy_cannot_read_denies_nothing() {
    let project = project(CLAIM_ONCE);
    project.policy("before_tool", "trial", "deny if count(input.state.claims) > 5");
    project.set("policy", "shadow = [\"seamgate.before_tool.trial\"]");
    project.call_as("alice", "claim", &json!({"id": 7})).exits(0);
    project.run(&["audit", "erase", "--principal", "alice"]).exits(0);
    project.call_as("bob", "pay", &json!({"id": 8})).exits(0).says("was erased");
    project.call_as("bob", "pay", &json!({"id": 7})).exits(3);
    project.run(&["audit", "verify", "--replay", "--waive", "erased"]).exits(0);
}

#[test]
fn a_resend_remembers_again() {
    let project = project("allow := true\ndeny if { input.tool.name == \"pay\"; input.state.changed.bank }
        remember contains {\"scope\": \"tenant\", \"collection\": \"changed\", \"key\": \"bank\", \"value\": true, \"for\": \"7d\"} if input.tool.name == \"change\"");
    project.set("tools.change", "effect = \"idempotent\"");
    let steps = "[{call: change, outcome: unknown, expect: {status: unknown}}, {wait: 8d}, \
        {call: change, expect: {ran: true}}, {call: pay, args: {id: 1}, expect: deny}]";
    project
        .write("policies/a_test.yaml", format!("as: alice\nscenarios: [{{name: resend, steps: {steps}}}]"));
    project.run(&["policy", "test"]).exits(0);
}

#[test]
fn policy_check_finds_the_mistakes_in_rules_about_the_tenants_state() {
    for (old, new, problem) in [
        ("input.state.claims", "input.state.cliams", "did you mean `claims`"),
        ("input.state.claims", "input.session.state.claims", "has no field `claims`"),
        ("\"tenant\"", "\"global\"", "not `global`"),
        ("\"scope\": \"tenant\", ", "", "`for` needs"),
        ("\"7d\"", "\"a week\"", "a length of time"),
    ] {
        project(&CLAIM_ONCE.replace(old, new)).run(&["policy", "check"]).exits(2).says(problem);
    }
}
