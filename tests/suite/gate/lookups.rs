//! Look-ups: the `read` tools that the gate runs before it decides.

use std::sync::{Arc, Barrier};

use seamgate::{Admission, CallRequest, Effect, Lookup, Tool};
use serde_json::{Value, json};

use crate::support::scripted::{alice, permissive, rego};
use crate::support::shop::text;
use crate::support::{Project, Ran};

const CONFIG: &str = r#"
[principals.alice]
[principals.maria]
roles = ["manager"]
[approvals]
roles = ["manager"]

[tools.get_order]
effect = "read"
command = ["./order.sh"]
returns = "order.schema.json"

[tools.refund]
command = ["sh", "-c", "cat >> refunds"]

[tools.refund.lookups.order]
tool = "get_order"
args = { id = "args.order" }
"#;
const RULES: &str = r#"allow if input.tool.name == "refund"
deny contains "not delivered" if {
    input.tool.name == "refund"
    input.lookups.order.status != "delivered"
}
pause contains "large" if {
    input.tool.name == "refund"
    input.args.amount > 100
}"#;
const PRIVATE: &str = "lives at 7 Rue Imaginaire";

fn orders() -> Project {
    let project = Project::new(CONFIG);
    let schema = json!({"type": "object", "required": ["status"], "properties": {
        "status": {"type": "string"}, "note": {"type": "string"}}});
    project.write("order.schema.json", schema.to_string()).policy("before_tool", "rules", RULES);
    project.write("order.sh", "#!/bin/sh\ncat >> asked\ncat order.json\n");
    set_status(&project, "delivered");
    project
}

fn set_status(project: &Project, status: &str) {
    project.write("order.json", json!({"status": status, "note": PRIVATE}).to_string());
}

fn refund(project: &Project, amount: u32) -> Ran {
    project.call_as("alice", "refund", &json!({"order": "O-1", "amount": amount}))
}

#[test]
fn rules_read_the_record_and_the_log_replays_without_its_source() {
    let project = orders();
    assert!(!refund(&project, 5).exits(0).stdout.contains(PRIVATE));
    set_status(&project, "shipped");
    assert!(!refund(&project, 6).exits(3).says("not delivered").stdout.contains(PRIVATE));
    assert_eq!(project.read("asked"), "{\"id\":\"O-1\"}\n".repeat(2));
    // It needs no grant, and has none.
    project.call_as("alice", "get_order", &json!({"id": "O-1"})).exits(3).says("no policy allows");

    project.write("order.sh", "#!/bin/sh\nexit 1\n");
    assert_eq!(
        project.run(&["audit", "show", "--json"]).lines()[0]["body"]["input"]["lookups"]["order"]["note"],
        PRIVATE
    );
    project.replays();
    let looser =
        format!("package seamgate.before_tool.rules\n{}", RULES.replace("!= \"delivered", "== \"lost"));
    project.write("proposed/rules.rego", looser);
    project.run(&["policy", "diff", "proposed"]).exits(1).says("1 loosened");
    project.set("tools.refund.lookups.other", "tool = \"get_order\"");
    project.run(&["policy", "diff", "proposed"]).exits(1).says("2 decisions could not be made again");
}

#[test]
fn a_lookup_that_fails_in_any_way_denies_and_only_the_operator_is_told_why() {
    let project = orders();
    project.set("tools.get_order", "timeout = \"2s\"");
    for (script, cause) in [
        ("echo the database is down >&2; exit 7", "exit code 7: the database is down"),
        ("sleep 60", "timed out after 2s"),
        ("echo '<html>'", "not JSON"),
        ("true", "not JSON"),
        (r#"echo '{"status": 5}'"#, "does not fit `returns`"),
        ("echo null", "does not fit `returns`"),
        (r#"echo '{"status": "delivered", "status": "lost"}'"#, "duplicate key"),
        (r#"echo '{"status": "delivered", "rows": [], "truncated": true}'"#, "cut short"),
        ("head -c 300000 /dev/zero | tr '\\0' 1", "larger than"),
    ] {
        project.write("order.sh", format!("#!/bin/sh\n{script}\n"));
        let result = refund(&project, 5).exits(3).says(cause).last();
        let told = "DENIED by policy: the look-up `order` failed, so the rules cannot judge this call";
        assert_eq!(result["message"], told);
    }
    project.call_as("alice", "refund", &json!({"amount": 5})).exits(3).says("`args.order` is missing");
    assert_eq!(project.read("refunds"), "");
    project.replays();

    project.write("order.sh", "#!/bin/sh\nprintf '\\357\\273\\277{\"status\": \"delivered\"}\\r\\n'\n");
    refund(&project, 5).exits(0);
}

#[test]
fn a_lookup_is_made_again_after_an_approval_and_for_an_approvers_edit() {
    let project = orders();
    let id = text(&refund(&project, 500).exits(4).last()["approval"]);
    project.run(&["approvals", "show", &id]).exits(0).says(PRIVATE);
    project.edit(&id, "maria", &json!({"order": "O-2", "amount": 400})).exits(0);
    set_status(&project, "charged_back");
    refund(&project, 500).exits(3).says("not delivered");
    assert!(project.read("asked").ends_with("{\"id\":\"O-2\"}\n"));
    set_status(&project, "delivered");
    refund(&project, 500).exits(0);
    project.replays();
}

#[test]
fn an_approval_does_not_cover_a_changed_record_that_the_pause_quotes() {
    let project = orders();
    project.policy(
        "before_tool",
        "quoting",
        "pause contains input.lookups.order.note if input.tool.name == \"refund\"",
    );
    let ask = || text(&refund(&project, 5).exits(4).last()["approval"]);
    let first = ask();
    project.approve(&first, "maria").exits(0);
    project.write("order.json", json!({"status": "delivered", "note": "another account"}).to_string());
    let second = ask();
    assert_ne!(first, second);
    project.approve(&second, "maria").exits(0);
    project.write(
        "order.json",
        json!({"status": "delivered", "note": "another account", "read": 3}).to_string(),
    );
    refund(&project, 5).exits(0);
    project.replays();
}

#[test]
fn a_lookup_that_a_named_tool_lacks_or_that_gives_null_with_no_schema_denies() {
    let project = orders();
    project.set("tools.credit", "command = [\"cat\"]");
    project.policy(
        "before_tool",
        "rules",
        "allow := true
        deny if { input.tool.name in {\"refund\", \"credit\"}; input.lookups.order.status == \"lost\" }",
    );
    project.run(&["policy", "check", "--strict"]).exits(1).says("`credit` has no such look-up");
    project.call_as("alice", "credit", &json!({})).exits(3).says("policy error");
    refund(&project, 5).exits(0);
    project.replace("seamgate.toml", "returns = \"order.schema.json\"", "");
    project.write("order.json", r#"{"status": null}"#);
    refund(&project, 5).exits(3).says("policy error");
}

#[test]
fn the_model_cannot_write_a_lookups_statement_or_read_its_result_in_a_budget() {
    let project = orders();
    project.set("budgets.notes", "limit = 1");
    project.policy(
        "before_tool",
        "more",
        r#"charge contains {"budget": "notes", "amount": count(input.lookups.order.status)}"#,
    );
    assert!(
        text(&refund(&project, 5).exits(3).last()["message"])
            .ends_with("does not have enough left for this call")
    );
    project.replace(
        "seamgate.toml",
        "command = [\"./order.sh\"]",
        "sqlite = { path = \"a.db\", argument = \"id\" }",
    );
    project.run(&["policy", "check"]).exits(2).says("the model's own `args.order`");
}

#[test]
fn rules_judge_the_lookup_of_the_arguments_that_would_run() {
    let project = orders();
    project.write("order.sh", "#!/bin/sh\ngrep -q O-9 && echo '{\"status\": \"lost\"}' || cat order.json\n");
    let rewrite = r#"set contains {"path": "args.order", "value": "O-9"} if {
        input.tool.name == "refund"
        input.lookups.order.status == "delivered"
    }"#;
    project.policy("before_tool", "rewrite", rewrite);
    refund(&project, 5).exits(3).says("not delivered");
}

#[test]
fn nothing_is_looked_up_under_a_halt_or_for_a_retired_agent() {
    let project = orders();
    for target in [&["--tool", "get_order"][..], &["--tool", "refund"], &["--principal", "alice"]] {
        project.run(&[&["halt"], target].concat()).exits(0);
        refund(&project, 5).exits(3).says("an operator has halted");
        project.run(&[&["unhalt"], target].concat()).exits(0);
    }
    project.set("agent", "status = \"retired\"");
    refund(&project, 5).exits(3).says("is retired");
    assert_eq!(project.read("asked"), "");
    project.replays();
}

#[test]
fn a_lookup_has_its_own_credential_which_is_masked_in_the_log() {
    let project = orders();
    project.write("key", "s3cr3t-value").set("credentials.reader", "file = \"key\"\ntools = [\"get_order\"]");
    let script = r#"printf '{"status": "delivered", "note": "%s"}' "${SEAMGATE_CREDENTIAL:?}""#;
    project.write("order.sh", format!("#!/bin/sh\n{script}\n"));
    refund(&project, 5).exits(0);
    assert!(!project.log()[0].to_string().contains("s3cr3t-value"));
    project.set("credentials.reader", "roles = [\"manager\"]");
    refund(&project, 6).exits(3).says("no credential for get_order");
}

#[test]
fn policy_check_finds_the_mistakes_in_lookups_and_in_the_rules_that_read_them() {
    let cycle = "args = { id = \"lookups.other.status\" }\n[tools.refund.lookups.other]\n\
                 tool = \"get_order\"\nargs = { id = \"lookups.order.status\" }";
    for (file, old, new, problem) in [
        ("policies/rules.rego", "order.status", "order.stauts", "did you mean `status`"),
        ("policies/rules.rego", "lookups.order", "lookups.ordre", "has no look-up `ordre`"),
        ("policies/rules.rego", "!= \"delivered\"", "> 5", "compares a string with a number"),
        ("seamgate.toml", "effect = \"read\"", "", "needs effect = \"read\""),
        ("seamgate.toml", "tool = \"get_order\"", "tool = \"get_ordre\"", "did you mean `get_order`"),
        ("seamgate.toml", "args.order", "order", "a path starts with"),
        ("seamgate.toml", "args.order", "principal.name", "a principal has no `name`"),
        ("seamgate.toml", "args.order", "lookups.order.status", "a cycle"),
        ("seamgate.toml", "args = { id = \"args.order\" }", cycle, "`order`, `other`"),
        ("order.schema.json", "\"object\"", "\"thing\"", "invalid JSON Schema in `returns`"),
    ] {
        orders().replace(file, old, new).run(&["policy", "check"]).exits(2).says(problem);
    }
}

#[test]
fn scenarios_and_eval_are_given_the_results_and_run_no_tool() {
    let project = orders();
    let eval = |lookups: Value| {
        let line = json!({"tool": "refund", "args": {"order": "O-1", "amount": 5}, "lookups": lookups});
        project.run_with_input(&["policy", "eval", "--json"], &line.to_string()).exits(0)
    };
    assert_eq!(eval(json!({"order": {"status": "delivered"}})).last()["verdict"], "allow");
    eval(json!({"order": {"status": "lost"}})).says("not delivered");
    assert_eq!(eval(json!({})).says("under `lookups`").last()["verdict"], "deny");

    let test = |lookups: &str| {
        let step = format!("{{call: refund, args: {{order: O-1, amount: 5}}, {lookups} expect: deny}}");
        let file = format!("{{as: alice, scenarios: [{{name: a, steps: [{step}]}}]}}");
        project.write("policies/a_test.yaml", file).run(&["policy", "test"])
    };
    test("lookups: {order: {status: lost}},").exits(0);
    // Each of these is denied too, and none shows that the rule works.
    test("").exits(2).says("give its result under `lookups`");
    test("lookups: {ordre: {status: lost}},").exits(2).says("did you mean `order`");
    test("lookups: {order: {state: lost}},").exits(1).says("does not fit `returns`");
    assert_eq!(project.read("asked"), "");
}

#[test]
fn rust_lookups_run_side_by_side_and_feed_each_other_with_no_runtime_at_hand() {
    // Neither returns until both have started.
    let both = Arc::new(Barrier::new(2));
    let meet = Tool::new("meet", "", move |args: Value, _| {
        let both = Arc::clone(&both);
        async move { Ok(tokio::task::spawn_blocking(move || both.wait()).await.map(|_| args)?) }
    });
    let echo = Tool::new("echo", "", |args: Value, _| async { Ok(args) });
    let refund = Tool::declared("refund", "")
        .lookup("order", Lookup::new("meet").arg("ids", "args.orders"))
        .lookup("user", Lookup::new("meet").arg("id", "principal.id"))
        .lookup(
            "last",
            Lookup::new("echo").arg("order", "lookups.order.ids.1").arg("user", "lookups.user.id"),
        );
    let builder = permissive().tool(meet.effect(Effect::Read)).tool(echo.effect(Effect::Read)).tool(refund);
    let rule = r#"deny contains "wrong" if input.lookups.last != {"order": 8, "user": "alice"}"#;
    let harness = rego(builder, "before_tool", "rules", rule).build().unwrap();
    let admit = |orders| harness.gate().admit(CallRequest::new(alice(), "refund", json!({"orders": orders})));
    assert!(matches!(admit([7, 8]), Admission::Permitted(..)));
    assert!(matches!(admit([8, 7]), Admission::Answered(result) if result.message.ends_with("wrong")));
}

#[cfg(all(feature = "mcp", feature = "server"))]
#[test]
fn a_lookup_on_an_mcp_server_is_made_at_every_front_door() {
    use crate::hooks::events::{answer, denial, event};
    use crate::support::mcp::{self, Client, Era, Server};

    let project = orders();
    project.replace("seamgate.toml", "command = [\"./order.sh\"]", "");
    // The scripted server's tools take only an amount.
    project.replace("seamgate.toml", "id = \"args.order\"", "amount = \"args.amount\"");
    project.set("mcp.shop", "command = [\"server/server.sh\"]");
    project.set("model", "provider = \"script\"\nscript = \"script.json\"");
    let args = json!({"order": "O-1", "amount": 5});
    project.script(&[&[("refund", args.clone())]]);
    let server = Server::new(&project, "server", Era::Handshake, &["get_order"]);
    server.answers("get_order", mcp::text(r#"{"status": "lost"}"#));

    refund(&project, 5).exits(3).says("not delivered");
    project.run(&["run", "refund it", "--as", "alice"]).says("not delivered");
    let asked = event("PreToolUse", "refund", args.clone()).to_string();
    assert!(
        denial(&answer(project.run_with_input(&["hook", "claude-code"], &asked))).contains("not delivered")
    );
    let mut proxy = Client::start(&project, Era::Handshake, &["mcp"]);
    assert!(proxy.refusal("refund", args.clone()).contains("not delivered"));
    let (served, token) = (project.serve(), project.token("alice"));
    assert!(text(&served.with(&token).call("refund", &args)["message"]).contains("not delivered"));

    server.answers("get_order", mcp::text(&json!({"status": "delivered", "note": PRIVATE}).to_string()));
    assert_eq!(served.with(&token).call("refund", &args)["status"], "permitted");
    let paused = served.with(&token).call("refund", &json!({"order": "O-1", "amount": 500}));
    let path = format!("/approvals/{}", text(&paused["approval"]));
    assert!(
        !(paused.to_string() + &served.with(&token).get(&format!("/v1{path}")).ok().to_string())
            .contains(PRIVATE)
    );
    let manager = project.token("maria --scope approve");
    assert_eq!(served.with(&manager).get(&format!("/v1{path}")).ok()["lookups"]["order"]["note"], PRIVATE);
    served.signed_in(&manager).get(&path.replace("/approvals", "/console/requests")).is(200).reads(PRIVATE);
    project.replays();
}
