//! Profiles, and agents as the tools of other agents, with scripted models and real processes.

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::shop::{amount, order, script, shop, text};

/// A shop whose agent hands its task to `clerk`, who makes `turns`.
fn with_clerk(turns: &[&[(&str, Value)]]) -> Project {
    let shop = shop();
    shop.set("agents.clerk", r#"model = { provider = "script", script = "clerk.json" }"#);
    shop.write("clerk.json", script(turns)).script(&[&[("clerk", json!({"task": "See to it"}))]]);
    shop
}

#[test]
fn a_profile_refuses_whatever_policies_allow() {
    let cases = [
        (r#"status = "retired""#, "the agent shop is retired"),
        (r#"status = "suspended""#, "the agent shop is suspended"),
        ("expires = 2020-01-01", "expired at 2020-01-01T00:00:00Z"),
        (r#"expires = "2020-01-01T02:00:00+01:00""#, "expired at 2020-01-01T01:00:00Z"),
        ("tools = [\"read\"]\nmodels = [\"other\"]", "the agent shop may not use"),
    ];
    for (profile, reason) in cases {
        let shop = shop();
        shop.set("agent", profile).call_as("alice", "pay", &amount(1)).exits(3).says(reason);
        shop.task().exits(3).says(reason);
        assert!(shop.sent().is_empty());
    }
    let shop = shop();
    shop.set("agent", "expires = 2999-01-01\ntools = [\"pay\"]").call_as("alice", "pay", &amount(1)).exits(0);
    shop.replace("seamgate.toml", "[\"pay\"]", "[\"pya\"]").task().exits(2).says("did you mean `pay`");
}

#[test]
fn a_delegate_has_only_the_rights_that_its_whole_chain_has() {
    let shop =
        with_clerk(&[&[("mail", json!({})), ("pay", amount(1)), ("read", json!({})), ("upsert", json!({}))]]);
    shop.policy(
        "before_tool",
        "grant",
        r#"allow if input.tool.name in {"shop": ["clerk", "mail", "read", "upsert"], "clerk": ["pay", "read", "upsert"]}[input.agent.id]
deny contains "not for the shop" if { input.agent.id == "shop"; input.tool.name == "upsert" }"#,
    );
    let end = shop.task().exits(0).says("no policy allows mail").says("not for the shop");
    let end = end.says("no policy allows pay to the agent shop, which delegated this task").last();
    assert_eq!(shop.effects(), ["read"]);

    let log = shop.log();
    assert!(log.iter().all(|record| record["run"] == end["run"]));
    let handed = log.iter().find(|record| record["tool"] == "clerk").unwrap();
    let read = log.iter().find(|record| record["tool"] == "read").unwrap();
    assert_eq!(
        [&read["agent"], &read["parent"], &read["principal"]],
        [&json!("clerk"), &handed["call"], &handed["principal"]]
    );
    shop.replay(&[]).exits(0);
}

#[test]
fn a_cycle_stops_at_the_depth_limit_and_a_halt_reaches_down() {
    let shop = with_clerk(&[&[("read", json!({})), ("clerk", json!({"task": "Again"}))]]);
    shop.set("agent", "max_depth = 2").task().exits(0).says("at most 2 deep");
    assert_eq!(shop.effects(), ["read", "read"]);
    shop.run(&["halt", "--agent", "clerk"]).exits(0);
    shop.task().exits(0).says("an operator has halted the agent clerk");
    assert_eq!(shop.sent().len(), 2);
}

#[test]
fn the_budget_of_a_run_is_shared_and_a_task_is_not_the_word_of_the_user() {
    let shop = with_clerk(&[&[("pay", amount(60))]]);
    shop.replace("seamgate.toml", "limit = 5000", "limit = 100\nscope = \"run\"");
    shop.policy(
        "before_tool",
        "heard",
        r#"deny contains "heard" if "See to it" in input.session.user_messages"#,
    );
    shop.script(&[&[("pay", amount(50))], &[("clerk", json!({"task": "See to it"}))]]);
    let answer = text(&shop.task().exits(0).last()["answer"]);
    assert!(answer.contains("has 50 left") && !answer.contains("heard"), "{answer}");
}

#[test]
fn a_pause_and_a_crash_inside_a_delegate_repeat_nothing() {
    let shop = with_clerk(&[&[("mail", json!({}))], &[("refund", order("A", 500))]]);
    shop.set("tools.refund", crate::support::shop::WITH_PROBE);
    let (run, requests) = shop.paused_task();
    shop.resume(&run).exits(4);
    assert!(shop.unknown().is_empty());
    shop.approve(&requests[0], "maria").exits(0);
    assert_eq!(shop.crash("after").resume(&run).code, -1);
    shop.orphan();

    assert_eq!(shop.resume(&run).exits(0).last()["answer"], "Told: Told: found it");
    assert_eq!(shop.effects(), ["mail", "refund 500"]);
    shop.replay(&[]).exits(0);
    shop.run(&["audit", "erase", "--run", &run]).exits(0);
    let left = |table| {
        shop.store().query_row(&format!("SELECT COUNT(*) FROM {table}"), [], |row| row.get::<_, i64>(0))
    };
    assert_eq!(["entries", "runs"].map(|table| left(table).unwrap()), [0, 0]);
}

#[test]
fn a_new_message_closes_what_a_delegate_waits_for() {
    let shop = with_clerk(&[&[("pay", amount(500))]]);
    let say = |task| shop.run(&["run", task, "--as=alice", "--session=s", "--json"]);
    let request = text(&say("Pay").exits(4).last()["approvals"][0]);
    shop.script(&[]);
    say("Never mind").exits(0);
    assert_eq!(shop.status_of(&request), "closed");
}

#[test]
fn an_agent_that_is_called_directly_is_resumed_as_its_own_run() {
    let shop = with_clerk(&[&[("pay", amount(500))]]);
    let paused = shop.call_as("alice", "clerk", &json!({"task": "Pay"})).exits(4).last();
    shop.approve(&text(&paused["approval"]), "maria").exits(0);
    shop.resume(text(&paused["message"]).rsplit(' ').next().unwrap()).exits(0);
    assert_eq!(shop.effects(), ["pay 500"]);
}

#[test]
fn a_misspelt_control_setting_or_tool_is_refused() {
    let cases = [
        ("[controls.role]", "did you mean `roles`"),
        ("[controls.roles]\ngrant = {}", "did you mean `grants`"),
        ("[controls.roles]\ngrants = []", "takes an object for `grants`"),
        ("[controls.roles.grants]\nstaff = [\"raed\"]", "did you mean `read`"),
    ];
    for (config, message) in cases {
        Project::new(&format!("[tools.read]\n{config}")).run(&["policy", "check"]).exits(2).says(message);
    }
    Project::new("[tools.read]\n[controls.roles]").run(&["policy", "check", "--strict"]).exits(0);
}

#[test]
fn notes_are_one_persons_own_and_carry_what_their_writer_had_read() {
    let shop = shop();
    shop.set("agent", "memory = true");
    let exposed =
        r#"deny contains "exposed" if { input.tool.name == "pay"; input.provenance.untrusted_read }"#;
    shop.policy("before_tool", "exposed", exposed);
    let note =
        |session, name| shop.call_in(session, "memory_write", &json!({"name": name, "text": "Jot"})).exits(0);
    note("one", "clean");
    shop.call_in("one", "read", &json!({})).exits(0);
    note("one", "planted");

    shop.call_in("two", "memory_read", &json!({"query": "CLEAN jot"})).exits(0).says("Jot");
    shop.call_in("two", "pay", &amount(1)).exits(0);
    shop.call_in("three", "memory_read", &json!({})).exits(0).says("planted");
    shop.call_in("three", "pay", &amount(1)).exits(3).says("exposed");

    let notes = |who| text(&shop.call_as(who, "memory_read", &json!({})).exits(0).last()["message"]);
    assert!(!notes("bob").contains("Jot"));
    shop.call_as("bob", "memory_delete", &json!({"name": "clean"})).says("no such note");
    shop.replace("seamgate.toml", "alice.roles", "alice.tenant = \"other\"\nalice.roles");
    assert!(!notes("alice").contains("Jot"));
    shop.replace("seamgate.toml", "alice.tenant = \"other\"\n", "");
    assert!(notes("alice").contains("Jot"));
    shop.run(&["audit", "erase", "--principal", "alice"]).exits(0);
    assert!(!notes("alice").contains("Jot"));
}
