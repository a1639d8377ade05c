//! Several agents on one gate, told apart by their tokens.

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::scripted::on_disk;
use crate::support::served::Served;
use crate::support::shop::text;

const CONFIG: &str = r#"
[principals.alice]
[principals.maria]
roles = ["manager"]
[approvals]
roles = ["manager"]

[agent]
tools = ["refund", "pay"]

[agents.support]
owner = "care team"
tools = ["refund"]

[budgets.calls]
scope = "agent"
counts = "calls"
limit = 2

[tools.refund]
command = ["cat"]
[tools.pay]
[tools.wipe]
"#;
const RULES: &str = r#"allow if input.agent.id in {"support", "payables"}
pause contains "large" if object.get(input.args, "amount", 0) > 100"#;

/// With the tokens of a declared agent and of one that only its token names.
fn served() -> (Project, Served, [String; 2]) {
    let project = Project::new(CONFIG);
    project.policy("before_tool", "rules", RULES);
    let tokens =
        ["support", "payables"].map(|id| project.token(&format!("{id}-bot --agent {id} --acts-for alice")));
    let served = project.serve();
    (project, served, tokens)
}

fn ask(served: &Served, token: &str, tool: &str, args: Value) -> Value {
    served
        .with(token)
        .post("/v1/calls", json!({"tool": tool, "args": args, "principal": "alice", "id": "1"}))
        .ok()
}

#[test]
fn policies_profiles_budgets_and_halts_tell_agents_apart() {
    let (project, served, [support, payables]) = served();
    let told = |token: &str, tool: &str, number: u32| {
        let answer = ask(&served, token, tool, json!({"n": number}));
        text(&answer["status"]) + " " + &text(&answer["message"])
    };
    assert!(told(&project.token("other --acts-for alice"), "refund", 0).contains("no policy allows"));
    assert!(told(&support, "pay", 1).contains("the agent support may not use pay"));
    assert!(told(&payables, "wipe", 1).contains("the agent payables may not use wipe"));

    assert!(
        !project.run(&["halt", "--agent", "payables"]).exits(0).stderr.contains("not in this configuration")
    );
    assert!(told(&payables, "pay", 2).contains("halted the agent payables"));
    assert_eq!([3, 4].map(|number| told(&support, "refund", number)), ["permitted "; 2]);
    assert!(told(&support, "refund", 5).contains("the budget calls has 0 left"));
    project.run(&["unhalt", "--agent", "payables"]).exits(0);
    assert_eq!(told(&payables, "refund", 5), "permitted ");
    project.replays();
    project.run(&["policy", "diff", "policies"]).exits(0);
    project
        .run(&["tokens", "create", "maria", "--scope", "approve", "--agent", "x"])
        .exits(2)
        .says("only an agent's");
}

#[test]
fn one_agent_can_neither_use_anothers_approval_nor_settle_its_call() {
    let (project, served, [support, payables]) = served();
    let large = json!({"amount": 500});
    let id = text(&ask(&served, &support, "refund", large.clone())["approval"]);
    project.run(&["approvals", "show", &id]).exits(0).says("support");
    project.approve(&id, "maria").exits(0);
    assert_eq!(ask(&served, &payables, "refund", large.clone())["status"], "paused");

    let path = format!("/v1/calls/{}/settle", text(&ask(&served, &support, "refund", large)["call"]));
    let settlement = json!({"outcome": "did_not_happen", "principal": "alice"});
    served.with(&payables).post(&path, settlement.clone()).fails(404, "no call");
    // A token that has been replaced is still the same agent's.
    let renewed = project.token("support-bot --agent support --acts-for alice");
    assert_eq!(served.with(&renewed).post(&path, settlement).ok()["status"], "failed");
}

#[test]
fn an_agent_that_resends_anothers_call_needs_its_own_approval() {
    let project = Project::new(&CONFIG.replace("[tools.refund]", "[tools.refund]\neffect = \"idempotent\""));
    project.policy("before_tool", "rules", RULES);
    let [support, payables] =
        ["support", "payables"].map(|agent| project.token(&format!("alice --agent {agent}")));
    let (served, large) = (project.serve(), json!({"amount": 500}));
    project.approve(&text(&served.with(&support).call("refund", &large)["approval"]), "maria").exits(0);
    let permitted = served.with(&support).call("refund", &large);
    served.with(&support).settle(&permitted, "unknown", "").ok();
    assert_eq!(served.with(&payables).call("refund", &large)["status"], "paused");
}

#[test]
fn every_record_of_a_call_names_the_token_that_acted_until_its_holder_is_erased() {
    let (project, served, [support, _]) = served();
    let manager = project.token("maria --scope approve");
    let call = json!({"tool": "refund", "args": {"amount": 500}, "principal": "alice", "run": true});
    let id = text(&served.with(&support).post("/v1/calls", call.clone()).ok()["approval"]);
    served.with(&manager).post(&format!("/v1/approvals/{id}/approve"), json!({})).ok();
    assert_eq!(served.with(&support).post("/v1/calls", call).ok()["status"], "done");

    let tokens = project.run(&["tokens", "list", "--json"]).exits(0).lines();
    let shown = project.run(&["audit", "show", "--tool", "refund", "--json"]).exits(0).says("support-bot");
    let acted = |record: &Value| {
        let token = tokens.iter().find(|token| token["id"] == record["token"]).unwrap();
        (text(&token["principal"]), record["agent"] == "support")
    };
    let (bot, maria) = (("support-bot".to_owned(), true), ("maria".to_owned(), false));
    let expected = [&bot, &bot, &maria, &bot, &bot, &bot].map(Clone::clone);
    assert_eq!(shown.lines().iter().map(acted).collect::<Vec<_>>(), expected);

    drop(served);
    project.run(&["audit", "erase", "--principal", "support-bot"]).exits(0);
    assert!(!on_disk(&project.path(".seamgate"), "support-bot"));
}
