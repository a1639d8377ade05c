//! `seamgate policy test`.

use serde_json::{Value, json};

use crate::support::{Project, Ran};

const TEST: [&str; 2] = ["policy", "test"];
const CONFIG: &str = r#"
    [principals.ann]
    roles = ["staff"]
    [principals.boss]
    roles = ["manager"]
    [approvals]
    roles = ["manager"]
    allow_asserted = false
    [policy]
    shadow = ["seamgate.before_tool.trial"]
    [budgets.tokens]
    counts = "tokens"
    limit = 100
    [tools.search]
    command = ["touch", "ran"]
    parameters = { type = "object", additionalProperties = false, properties = { limit = { type = "integer" } } }
    [tools.send]
    command = ["touch", "ran"]
"#;

/// A project with rules at every seam.
fn office() -> Project {
    let project = Project::new(CONFIG);
    let calls = r#"
        allow if "staff" in input.principal.roles
        cap contains {"path": "args.limit", "max": 10} if input.tool.name == "search"
        pause contains "sending needs a manager" if input.tool.name == "send"
        deny contains "nobody asked" if { input.tool.name == "send"; not "send it" in input.session.user_messages }
        deny contains "closed" if startswith(input.now, "2030")
        deny contains "too long" if { input.tool.name == "send"; input.args.size > 5 }"#;
    let prompts = r#"
        mask contains {"path": "request.messages.*.text", "pattern": `sk-\w+`}
        pause contains "from outside" if { some message in input.request.messages; message.tool == "search" }"#;
    project
        .policy("before_tool", "calls", calls)
        .policy("before_tool", "trial", r#"deny contains "on trial" if input.tool.name == "search""#)
        .policy(
            "after_tool",
            "results",
            r#"remove contains "result.json.ssn" if input.tool.name == "search""#,
        )
        .policy("before_model", "prompts", prompts)
        .policy(
            "after_model",
            "replies",
            r#"pause contains "a promise" if contains(input.response.text, "promise")"#,
        )
        .policy("on_event", "alerts", r#"alert contains "denied" if input.event.verdict == "deny""#);
    project
}

/// Writes one scenario of `steps`, and tests the project.
fn play(project: &Project, steps: &str, flags: &[&str]) -> Ran {
    project.write("policies/a_test.yaml", format!("as: ann\nscenarios:\n- name: one\n  steps: [{steps}]"));
    project.run(&[&TEST, flags].concat())
}

#[test]
fn new_projects_pass_with_every_rule_fired() {
    for template in ["support", "payables", "coding"] {
        let project = Project::init(template);
        project.run(&["policy", "test", "--coverage", "100"]).exits(0).says("(100%)");
        assert!(!project.path(".seamgate/store.db").exists() && project.read("bank/payments.log").is_empty());
    }
}

#[test]
fn the_examples_in_the_manual_pass() {
    let block = |language: &str| {
        let rest =
            include_str!("../../../docs/testing.md").split_once(&format!("```{language}\n")).unwrap().1;
        rest.split_once("```").unwrap().0
    };
    let project = Project::init("support");
    project.write("policies/mine_test.yaml", block("yaml")).write("policies/mine_test.rego", block("rego"));
    project.run(&["policy", "test", "MINE_"]).exits(0).says("3 tests passed");
    project.write("policies/refunds.rego", project.read("policies/refunds.rego").replace("> 100", "> 1000"));
    project.run(&["policy", "test", "mine_test.yaml"]).exits(1).says(block("text"));
    project.run(&["policy", "test", "mine_test.yaml", "--fail-fast"]).exits(1).says("and 1 failed");
}

#[test]
fn every_kind_of_step_goes_through_the_gate_and_no_tool_runs() {
    let project = office();
    let steps = r#"
        {call: search, args: {limit: 99}, returns: {name: Dana, ssn: "123"},
         expect: {args: {limit: 10}, result: {name: Dana}, lacks: "123", shadow: deny, alerts: []}},
        {call: search, outcome: did_not_happen, returns: busy, expect: {message: "FAILED, with no effect: busy"}},
        {call: send, args: {size: 1}, expect: {reasons: nobody asked, alerts: denied, seam: before_tool}},
        {user: send it},
        {call: send, args: {size: 1}, session: other, expect: deny},
        {call: send, args: {size: 9}, expect: {reasons: too long}},
        {call: send, args: {size: 2}, expect: {message: "PAUSED for approval <id>: sending needs a manager"}},
        {approve: boss, args: {size: 1}},
        {call: send, args: {size: 2}, expect: {args: {size: 1}}},
        {call: send, args: {size: 3}, expect: pause},
        {reject: boss, reason: not today, expect: rejected},
        {call: send, args: {size: 3}, expect: {verdict: deny, contains: not today}},
        {prompt: my key is sk-abc, expect: {message: "my key is [masked]", tools: [send, search]}},
        {prompt: a page, from: search, expect: pause}, {reject: boss},
        {prompt: a page, from: search, expect: deny},
        {prompt: send it, session: third}, {call: send, args: {size: 1}, session: third, expect: pause},
        {reply: I promise, usage: {output_tokens: 60}, expect: pause}, {approve: boss},
        {reply: I promise, usage: {output_tokens: 60}, expect: {verdict: allow, used: {tokens: 60}}},
        {reply: "", calls: [{tool: send}], usage: {input_tokens: 40}, expect: {calls: [{tool: send, args: {}}]}},
        {prompt: more, expect: {verdict: deny, contains: the budget tokens}},
        {wait: 4years}, {call: search, expect: {reasons: closed}}"#;
    play(&project, steps, &["--coverage", "100"]).exits(0);
    assert!(!project.path("ran").exists() && !project.path(".seamgate").exists());
}

#[test]
fn each_expectation_can_fail() {
    let project = office();
    let wrong = json!({
        "verdict": "deny", "reasons": ["x"], "shadow": "allow", "alerts": ["x"], "used": {"tokens": 1},
        "status": "failed", "seam": "before_tool", "ran": false, "args": {"limit": 99}, "result": {"a": 2},
        "message": "x", "contains": "x", "lacks": "a",
    });
    let step = json!({"call": "search", "args": {"limit": 99}, "returns": {"a": 1}, "expect": wrong});
    let lines = play(&project, &format!("{{user: hello}}, {step}"), &["--json"]).exits(1).lines();
    let mismatches = lines[0]["failure"]["mismatches"].as_array().unwrap();
    let pair =
        |mismatch: &Value| (mismatch["key"].as_str().unwrap().to_owned(), mismatch["expected"].clone());
    assert_eq!(mismatches.iter().map(pair).collect::<Value>(), wrong);
    assert_eq!([&lines[0]["failure"]["step"], &lines[1]["failed"]], [2, 1]);
}

#[test]
fn a_scenario_does_not_pass_by_accident() {
    let project = office();
    for (steps, said) in [
        ("{call: serach, expect: deny}", "did you mean `search`?"),
        ("{call: search, args: {limt: 1}, expect: deny}", "invalid arguments"),
        ("{call: send, args: {size: big}, expect: deny}", "policy error in seamgate.before_tool.calls"),
        ("{call: search, as: boss, expect: {lacks: secret}}", "no policy allows search"),
        ("{call: search, as: boss}, {call: search, expect: allow}", "step 1: call search as boss"),
        ("{approve: boss, expect: refused}", "nothing to answer"),
        ("{reply: I promise, expect: pause}, {approve: ann}", r#"status: "refused""#),
        ("{wait: 9000years}, {call: search, expect: allow}", "wait less"),
    ] {
        play(&project, steps, &[]).exits(1).says(said);
    }
    play(&project, "{call: search, args: '{', expect: {verdict: deny, contains: not valid JSON}}", &[])
        .exits(0);
}

#[test]
fn a_malformed_scenario_is_an_error_that_says_where() {
    let project = office();
    for (steps, said) in [
        (
            "{call: search, expcet: deny}",
            "a_test.yaml: scenario \"one\": step 1: unknown key `expcet`; did you mean `expect`?",
        ),
        ("{cal: search}", "did you mean `call`?"),
        ("{call: search, expect: {verdcit: deny}}", "did you mean `verdict`?"),
        ("{call: search, expect: dney}", "did you mean `deny`?"),
        ("{call: search, expect: {used: {tokns: 1}}}", "did you mean `tokens`?"),
        ("{call: search, as: anne, expect: deny}", "did you mean `ann`?"),
        ("{call: search}", "expects nothing"),
        ("{call: search, expect: {}}", "it is empty"),
        ("{call: search, expect: }", "has no value"),
        ("{call: search, expect: {lacks: []}}", "checks nothing"),
        ("{call: search, expect: deny, expect: allow}", "duplicate"),
        ("{call: search, user: hello}", "both `call` and `user`"),
        ("{reply: hello, expect: {ran: true}}", "unknown key `ran`"),
        ("{wait: 5}", "a length of time"),
        ("", "no `steps`"),
    ] {
        play(&project, steps, &[]).exits(2).says(said);
    }
}

#[test]
fn no_tests_and_low_coverage_fail() {
    let project = office();
    project.run(&TEST).exits(1).says("there are no tests");
    let steps = "{call: search, expect: allow}";
    play(&project, steps, &[]).exits(0).says("Never fired").says("policies/replies.rego:2");
    play(&project, steps, &["two"]).exits(1).says("no test's name or file contains `two`");
    play(&project, steps, &["--coverage", "101"]).exits(2);
    play(&project, steps, &["--coverage", "16"]).exits(0);
    let summary = play(&project, steps, &["--coverage", "17", "--json"]).exits(1).last();
    assert_eq!((&summary["coverage"], summary["never_fired"].as_array().unwrap().len()), (&json!(16.6), 10));
}

#[test]
fn rego_tests_and_scenarios_share_one_junit_report() {
    let project = Project::init("payables");
    let rules = "package t\ntest_holds if 1 < 2\ntest_fails if { print(\"<&\\u0001>\"); 2 < 1 }\n";
    project.write("policies/t_test.rego", rules);
    let junit = ["policy", "test", "--junit", "out/report.xml"];
    project.run(&junit).exits(1).says("policies/t_test.rego:3: its body does not hold");
    let report = project.read("out/report.xml");
    assert!(report.contains(r#"<testsuites name="seamgate" tests="7" failures="1""#), "{report}");
    assert!(report.contains(r"&lt;&amp;\u{1}&gt;"), "{report}");

    project.write("policies/t_test.rego", "package t\ntest_broken if {");
    project.run(&junit).exits(2);
    assert!(project.read("out/report.xml").contains(r#"tests="1" failures="1""#));
}

#[test]
fn json_and_windows_files_read_the_same() {
    let project = Project::init("payables");
    let before = project.run(&TEST).exits(0).stdout;
    let file = "policies/payments_test.yaml";
    project.write(file, format!("\u{feff}\n{}", project.read(file)).replace('\n', "\r\n"));
    assert_eq!(project.run(&TEST).exits(0).stdout, before);
    let step = json!({"call": "pay_invoice", "args": {"invoice": "INV-1", "amount": 1}, "expect": "allow"});
    project.write(
        "policies/b_test.json",
        json!({"as": "priya", "scenarios": [{"name": "n", "steps": [step]}]}).to_string(),
    );
    project.run(&["policy", "test", "b_test"]).exits(0).says("1 test passed");
}
