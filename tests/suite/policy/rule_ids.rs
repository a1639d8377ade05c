//! Rules' ids and titles, and reasons that are objects.

use serde_json::{Value, json};

use crate::support::Project;

const CONFIG: &str = "[principals.alice]\n[principals.maria]\n[tools.pay]\ncommand = ['cat']\n";
const NAMED: &str = r#"allow := true

# METADATA
# title: Large <b>payments</b>
# custom:
#   id: pay-limit
deny contains "too large" if input.args.amount > 1000

deny contains {"msg": "no gifts", "id": input.args.kind, "severity": 3} if input.args.amount == 13

pause contains {"reason": "ask first", "id": "pay-review"} if input.args.amount == 500"#;

fn project(rules: &str) -> Project {
    let project = Project::new(CONFIG);
    project.policy("before_tool", "p", rules);
    project
}

fn pay(project: &Project, amount: u32) -> crate::support::Ran {
    let args = json!({"amount": amount, "kind": "pay-review"}).to_string();
    project.run(&["call", "pay", "--args", &args, "--as", "alice"])
}

fn findings(project: &Project) -> Value {
    let line = r#"{"tool": "pay", "args": {"amount": 1}}"#;
    project.run_with_input(&["policy", "eval", "--json"], line).exits(0).last()["findings"].take()
}

#[test]
fn names_show_beside_the_file_and_line() {
    let project = project(NAMED);
    let alert = "# METADATA\n# title: Watch\n# custom: {id: on-limit}\nalert contains \"hit\" if \"pay-limit\" in input.event.rule_ids";
    project.policy("on_event", "watch", alert);
    let (label, alert) =
        ("policies/p.rego:8 [pay-limit: Large <b>payments</b>]", "policies/watch.rego:5 [on-limit: Watch]");
    pay(&project, 2000).exits(3).says(label).says(alert);
    pay(&project, 500).exits(4).says("policies/p.rego:12 [pay-review]");
    project.run(&["audit", "show"]).says(label).says(alert);
    let record = project.run(&["audit", "show", "--json"]).lines().remove(0);
    assert_eq!(record["rules"], json!(["policies/p.rego:8"]));
    assert_eq!(record["rule_ids"], json!({"policies/p.rego:8": ["pay-limit"]}));
    assert!(
        record.get("title").is_none() && record["body"]["findings"][1]["title"] == "Large <b>payments</b>"
    );
    let request = project.run(&["approvals", "list", "--json"]).last();
    project.run(&["approvals", "show", request["id"].as_str().unwrap()]).says("[pay-review]");
    project.replays();
}

#[test]
fn an_id_that_the_model_could_choose_is_left_out() {
    let project = project(NAMED);
    project.run(&["policy", "check", "--strict"]).exits(1).says("this `id` is left out").says("p.rego:10");
    pay(&project, 13).exits(3).says("DENIED by policy: no gifts");
    let record = project.run(&["audit", "show", "--json"]).last();
    assert_eq!((&record["rules"], &record["rule_ids"]), (&json!(["policies/p.rego:10"]), &Value::Null));
}

#[cfg(feature = "server")]
#[test]
fn ids_reach_callers_metrics_and_the_console() {
    let project = project(&NAMED.replace("deny contains \"too large\"", "pause contains \"too large\""));
    let (served, token) = (project.serve(), project.token("alice"));
    let paused = served.with(&token).call("pay", &json!({"amount": 2000}));
    assert_eq!(paused["decisions"][0]["rule_ids"], json!({"policies/p.rego:8": ["pay-limit"]}));
    served.with(&token).call("pay", &json!({"amount": 13, "kind": "chosen"}));
    let metrics = crate::http::operations::scrape(&served);
    assert!(metrics.contains(r#"verdict="pause",rule="policies/p.rego:8",id="pay-limit"} 1"#), "{metrics}");
    assert!(metrics.contains(r#"verdict="deny",rule="policies/p.rego:10"} 1"#), "{metrics}");

    let maria = served.signed_in(&project.token("maria --scope approve,audit"));
    for page in [&format!("/console/requests/{}", paused["approval"].as_str().unwrap()), "/console/log"] {
        let shown = maria.get(page).is(200);
        assert!(shown.body.contains("[pay-limit: Large &lt;b&gt;payments"), "{page}: {}", shown.body);
    }
}

#[test]
fn an_approval_outlives_the_naming_of_its_rule() {
    let rule = "pause contains \"ask first\" if input.args.amount > 100";
    let project = project(&format!("allow := true\n{rule}"));
    pay(&project, 500).exits(4);
    let request = project.run(&["approvals", "list", "--json"]).last();
    project.policy(
        "before_tool",
        "p",
        &format!("allow := true\n# METADATA\n# custom: {{id: review}}\n{rule}"),
    );
    project.run(&["approvals", "approve", request["id"].as_str().unwrap(), "--as", "maria"]).exits(0);
    pay(&project, 500).exits(0).says("[review]");
    project.replays();
}

#[test]
fn reasons_and_ids_are_taken_as_opa_users_write_them() {
    for (rules, expected) in [
        (r#"deny contains {"reason": "no", "id": "a"}"#, json!(["deny", "no", "a"])),
        (r#"deny contains {"msg": "no", "details": {"n": [1]}}"#, json!(["deny", "no", null])),
        (r#"pause contains {"message": "no", "quorum": 2, "id": "a"}"#, json!(["pause", "no", "a"])),
        (
            "deny contains v if some v in found\nfound contains {\"msg\": \"no\", \"id\": \"a\"}",
            json!(["deny", "no", "a"]),
        ),
        (
            "# METADATA\n# custom: {id: b}\ndeny contains {\"msg\": \"no\", \"id\": \"a\"}",
            json!(["deny", "no", "a"]),
        ),
        (
            "# METADATA\n# custom:\n#  id: 17\n\n# A remark: not YAML: at all\ndeny contains \"no\"",
            json!(["deny", "no", "17"]),
        ),
        (
            "# METADATA\n# custom: {id: b}\nyes := true\ndeny contains \"no\" if yes",
            json!(["deny", "no", null]),
        ),
    ] {
        let project = project(rules);
        project.run(&["policy", "check", "--strict"]).exits(0);
        let finding = &findings(&project)[0];
        assert_eq!(json!([finding["kind"], finding["reason"], finding["id"]]), expected, "{rules}");
    }
}

#[test]
fn a_mistake_in_a_reason_never_allows_and_one_in_a_name_is_a_warning() {
    for (rules, code, cause) in [
        (r#"deny contains {"why": "no"}"#, 2, "needs the key `reason`"),
        (r#"pause contains {"msg": "no", "quorom": 2}"#, 2, "has no key `quorom`"),
        (r#"deny contains {"msg": "no", "id": "a \"b\""}"#, 1, "ASCII letters"),
        ("# METADATA\n# title: a: b\ndeny contains \"no\"", 1, "not valid YAML"),
        ("# METADATA\n# id: a\ndeny contains \"no\"", 1, "under `custom:`"),
    ] {
        project(rules).run(&["policy", "check", "--strict"]).exits(code).says(cause);
    }
    for rules in [
        r#"deny contains {"msg": input.args.amount}"#,
        r#"deny contains {"msg": "no", "note": input.args.absent}"#,
    ] {
        assert_eq!(findings(&project(rules))[0]["kind"], "fault", "{rules}");
    }
}
