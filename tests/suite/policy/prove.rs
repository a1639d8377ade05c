//! `policy prove` and `policy diff --prove`, as a user runs them.

use serde_json::{Value, json};

use crate::support::Project;

const CONFIG: &str = r#"
[principals.alice]
roles = ["clerk"]

[approvals]
roles = ["manager"]

[budgets.payments]
limit = 9000

[tools.pay]
command = ["cat"]
[tools.pay.parameters]
type = "object"
required = ["amount"]
properties.amount = { type = "number", minimum = 0 }
properties.tip.type = "number"
properties.currency.enum = ["USD", "EUR"]

[tools.mail]
command = ["cat"]
[tools.mail.parameters]
type = "object"
required = ["to", "path"]
properties.to = { type = "array", items.type = "string" }
properties.path.type = "string"
"#;

const PAY: &str = r#"input.tool.name == "pay""#;
const MAIL: &str = r#"input.tool.name == "mail""#;
const ALLOWED: &str = r#"input.decision.verdict == "allow""#;

fn project(rules: &str, claim: &str) -> Project {
    let project = Project::new(CONFIG);
    project.policy("before_tool", "rules", &format!("allow if \"clerk\" in input.principal.roles\n{rules}"));
    project.policy("prove", "claims", &format!("never contains \"it\" if {{ {claim} }}"));
    project
}

fn prove(project: &Project) -> Value {
    let ran = project.run(&["policy", "prove", "--json"]);
    assert!(ran.code < 2, "{ran:?}");
    assert_eq!(ran.code == 0, ran.last()["result"] == "proved", "{ran:?}");
    ran.last()
}

#[test]
#[ignore = "needs z3"]
fn each_template_proves_its_claims_and_notices_a_lost_rule() {
    for (template, file, rule, mistake) in [
        ("support", "refunds", "> 5000", "> 50000"),
        ("payables", "payments", "\"quorum\": 2", "\"quorum\": 1"),
        ("back-office", "payments", "created_by ==", "name =="),
    ] {
        let (project, file) = (Project::init(template), format!("policies/{file}.rego"));
        assert!(project.run(&["policy", "prove", "--json"]).exits(0).lines().len() >= 3);
        project.write(&file, project.read(&file).replace(rule, mistake));
        project.run(&["policy", "prove"]).exits(1).says("1 refuted and 0 unknown");
    }
}

#[test]
#[ignore = "needs z3"]
fn a_claim_is_proved_with_its_rule_and_refuted_with_a_near_miss() {
    let deny = |tool: &str, test: &str| format!("deny contains \"no\" if {{ {tool}; {test} }}");
    let cap = |max| format!("cap contains {{\"path\": \"args.amount\", \"max\": {max}}} if {PAY}");
    let external = r#"some one in input.args.to; not endswith(one, "@a.com")"#;
    for (tool, claim, rule, near_miss) in [
        (
            PAY,
            "input.args.amount >= 100",
            deny(PAY, "input.args.amount * 3 >= 300"),
            deny(PAY, "input.args.amount > 100"),
        ),
        (PAY, "input.args.amount > 100", cap(100), cap(101)),
        (PAY, "not input.args.tip", deny(PAY, "input.args.tip > 5"), deny(PAY, "input.args.tip == 5")),
        (
            PAY,
            r#"input.args.currency != "USD""#,
            deny(PAY, r#"input.args.currency in {"EUR"}"#),
            deny(PAY, r#"input.args.currency in {"USD"}"#),
        ),
        (
            PAY,
            "input.args.amount > 9000",
            format!("charge contains {{\"budget\": \"payments\", \"amount\": input.args.amount}} if {PAY}"),
            format!(
                "charge contains {{\"budget\": \"payments\", \"amount\": input.args.amount / 2}} if {PAY}"
            ),
        ),
        (
            MAIL,
            r#"input.args.to[40] == "x@b.com""#,
            deny(MAIL, external),
            deny(MAIL, r#"some at, one in input.args.to; at < 40; one == "x@b.com""#),
        ),
        (
            MAIL,
            external,
            format!(
                "inside if {{ every one in input.args.to {{ endswith(one, \"@a.com\") }} }}\n{}",
                deny(MAIL, "not inside")
            ),
            deny(MAIL, r#"not endswith(input.args.to[0], "@a.com")"#),
        ),
        (
            MAIL,
            r#"glob.match("/etc/*.conf", ["/"], input.args.path)"#,
            deny(MAIL, "regex.match(`^/etc/|\\bsecret\\b`, input.args.path)"),
            deny(MAIL, "regex.match(`^/etc/\\w*\\.conf$`, input.args.path)"),
        ),
        (
            MAIL,
            r#"input.args.path == "\") (assert false) \\u{41} é""#,
            deny(MAIL, r#"contains(input.args.path, "\"")"#),
            deny(MAIL, r#"contains(input.args.path, "A")"#),
        ),
    ] {
        let claim = format!("{tool}; {claim}; {ALLOWED}");
        let proof = prove(&project(&rule, &claim));
        assert_eq!(proof["result"], "proved", "{claim} with {rule}: {proof}");

        let project = project(&near_miss, &claim);
        let proof = prove(&project);
        assert_eq!(proof["result"], "refuted", "{claim} with {near_miss}: {proof}");
        let repeated = project.run_with_input(&["policy", "eval", "--json"], &proof["example"].to_string());
        assert_eq!(repeated.exits(0).last()["verdict"], "allow", "{proof}");
    }
}

#[test]
#[ignore = "needs z3"]
fn what_has_no_encoding_is_unknown_only_if_it_matters() {
    let rules = format!("deny contains \"no\" if {{ {MAIL}; count(split(input.args.path, \"/\")) > 1 }}");
    let proof = prove(&project(&rules, &format!("{MAIL}; input.args.path == \"a/b\"; {ALLOWED}")));
    assert_eq!([&proof["result"], &proof["at"]], ["unknown", "policies/rules.rego:3"], "{proof}");
    assert_eq!(
        prove(&project(&rules, &format!("count(input.principal.roles) == 0; {ALLOWED}")))["result"],
        "proved"
    );
}

#[test]
#[ignore = "needs z3"]
fn shadow_rules_prove_nothing_and_undeclared_tools_count() {
    let project = project("", &format!("not input.tool.name in {{\"pay\", \"mail\"}}; {ALLOWED}"));
    assert_eq!(prove(&project)["result"], "proved");
    project.write("seamgate.toml", format!("{CONFIG}[policy]\nundeclared_tools = true\n"));
    assert_eq!(prove(&project)["result"], "refuted");
    project.policy("before_tool", "all", "deny contains \"no\" if true");
    assert_eq!(prove(&project)["result"], "proved");
    project
        .write("seamgate.toml", project.read("seamgate.toml") + "shadow = [\"seamgate.before_tool.all\"]\n");
    assert_eq!(prove(&project)["result"], "refuted");
}

#[test]
#[ignore = "needs z3"]
fn a_diff_finds_each_way_of_loosening() {
    let before = format!(
        r#"package seamgate.before_tool.rules
allow := true
deny contains "no" if {{ {PAY}; input.args.amount > 5000 }}
pause contains {{"reason": "wait", "quorum": 2}} if {{ {PAY}; input.args.amount > 100 }}
charge contains {{"budget": "payments", "amount": input.args.amount}} if {PAY}
cap contains {{"path": "args.tip", "max": 20}} if {PAY}"#
    );
    let after = "package seamgate.after_tool.results\nmask contains {\"path\": \"result.text\", \"pattern\": `sk-\\d+`}";
    let project = Project::new(CONFIG);
    project.write("policies/before.rego", &before).write("policies/after.rego", after);
    for (old, new, loosening) in [
        ("> 5000", "> 4000", None),
        ("\"quorum\": 2", "\"quorum\": 3, \"roles\": [\"manager\"]", None),
        ("\"max\": 20", "\"max\": 10", None),
        ("input.args.amount}", "input.args.amount + 1}", None),
        ("> 5000", "> 5001", Some("deny becomes pause")),
        ("> 100", "> 101", Some("pause becomes allow")),
        ("\"quorum\": 2", "\"quorum\": 1", Some("fewer or other people")),
        ("\"quorum\": 2", "\"quorum\": 2, \"roles\": [\"clerk\"]", Some("fewer or other people")),
        (
            "\"quorum\": 2",
            "\"quorum\": 2, \"exclude\": [\"mo\"], \"edits\": \"lower\", \"distinct\": true",
            None,
        ),
        ("\"quorum\": 2", "\"quorum\": 2, \"standing\": \"1h\"", Some("approvers can do more")),
        (
            "\"quorum\": 2",
            "\"quorum\": 2, \"escalate\": {\"after\": \"1h\", \"roles\": [\"manager\"]}",
            Some("fewer or other people"),
        ),
        ("input.args.amount}", "input.args.amount / 2}", Some("the budget payments is charged")),
        ("\"max\": 20", "\"max\": 21", Some("an edit is dropped")),
        ("sk-", "pk-", Some("at after_tool, an edit is dropped")),
    ] {
        project
            .write("new/before.rego", before.replace(old, new))
            .write("new/after.rego", after.replace(old, new));
        let ran =
            project.run(&["policy", "diff", "new", "--prove", "--json"]).exits(loosening.map_or(0, |_| 1));
        assert_eq!(ran.last()["result"], loosening.map_or("proved", |_| "refuted"), "{new}: {ran:?}");
        ran.says(loosening.unwrap_or_default());
    }

    // The pause that stays asks for no less than the one that goes, but two people become one.
    let distinct = "package seamgate.before_tool.rules\nallow := true\npause contains {\"reason\": \"one\", \"distinct\": true}";
    project.write("policies/before.rego", format!("{distinct}\npause contains \"two\""));
    project.write("new/before.rego", distinct).write("new/after.rego", after);
    project.run(&["policy", "diff", "new", "--prove"]).exits(1).says("fewer or other people");
}

#[test]
fn without_z3_it_says_how_to_install_it() {
    let output = project("", ALLOWED).command(&["policy", "prove"]).env("PATH", "").output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("pip install z3-solver"), "{output:?}");
}

#[test]
fn claims_are_checked_at_load() {
    for (rules, problem) in [
        ("never contains \"it\" if input.args.amuont > 1", "did you mean `amount`"),
        ("never contains \"it\" if input.decision.verdict == \"denied\"", "denied"),
        ("never contains \"it\" if input.decision.aprovers < 2", "did you mean `approvers`"),
        ("never if input.args.amount > 1", "wrong shape"),
        ("nevr contains \"it\" if input.args.amount > 1", "did you mean `never`"),
        ("deny contains \"it\" if input.args.amount > 1", "would never apply"),
    ] {
        let project = project("", ALLOWED);
        project.policy("prove", "claims", rules).run(&["policy", "check"]).exits(2).says(problem);
    }
    project("deny contains \"no\" if input.decision.approvers > 1", ALLOWED)
        .run(&["policy", "check"])
        .exits(2);
    let reads_claims = project("deny contains \"no\" if count(data.seamgate.prove.claims.never) > 0", PAY);
    reads_claims.run(&["policy", "check"]).exits(2).says("move it to a library");
}

#[test]
fn a_claim_adds_no_guard_and_no_rule() {
    let project = project("deny contains \"no\" if data.lib.tip == 5", "data.lib.tip > 5");
    project.write("policies/lib.rego", "package lib\ntip := input.args.tip");
    assert_eq!(
        project.run(&["policy", "check", "--json"]).exits(0).says("the claim says nothing").last()["rules"],
        2
    );
    let call = json!({"tool": "pay", "args": {"amount": 1}, "principal": "alice"}).to_string();
    assert_eq!(project.run_with_input(&["policy", "eval", "--json"], &call).last()["verdict"], "allow");
}

#[test]
#[ignore = "needs z3"]
fn a_principal_with_no_roles_refutes_a_claim_and_a_claim_that_passes_over_calls_is_warned_of() {
    let claim = r#"input.tool.name == "pay"; not "manager" in input.principal.roles; input.decision.verdict == "allow""#;
    project("allow if \"manager\" in input.principal.roles\nallow := true", claim)
        .run(&["policy", "prove"])
        .exits(1)
        .says("1 refuted");
    let passing_over = project("", "input.tool.name == \"pay\"; input.args.tip > 5");
    passing_over.run(&["policy", "prove"]).says("the claim says nothing of such a call");
}
