//! The seams over HTTP, and calls that a host runs itself.

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::served::Answer;
use crate::support::shop::{amount, count, order, shop, text, wait_until};

#[test]
fn a_child_serves_its_parent_until_stdin_closes() {
    let shop = shop();
    let mut served = shop.serve_with(&["--child", "--as", "alice"]);
    let token = text(&served.hello["token"]);
    let agent = served.with(&token);

    let permitted = agent.call("refund", &order("A", 40));
    assert_eq!((&permitted["status"], &permitted["args"]), (&json!("permitted"), &order("A", 40)));
    assert_eq!(agent.call("refund", &order("A", 40))["status"], "unknown", "it is in flight");
    for _ in 0..2 {
        let settled = agent.settle(&permitted, "done", json!({"ref": 7})).ok();
        assert_eq!((&settled["status"], &settled["message"]), (&json!("done"), &json!(r#"{"ref":7}"#)));
    }
    let repeat = agent.call("refund", &order("A", 40));
    assert_eq!((&repeat["message"], &repeat["repeat"]), (&json!(r#"{"ref":7}"#), &json!(true)));

    let for_one = |name: &str| agent.post("/v1/calls", json!({"tool": "mail", "principal": name}));
    assert_eq!(for_one("fin").ok()["message"], shop.call_as("fin", "mail", &json!({})).last()["message"]);
    for_one("zed").fails(403, "may not act for zed");
    for_one("stranger").fails(403, "may not act for stranger");

    assert_eq!(served.wait(), Some(0));
    assert!(shop.effects().is_empty() && shop.used("refunds") == "40");
    assert_eq!(
        (&shop.log()[0]["mode"], &shop.log()[0]["identity"]),
        (&json!("delegated"), &json!("asserted"))
    );
    shop.serve().with(&token).get("/v1/budgets").fails(401, "unknown");
    shop.replays();
}

#[test]
fn a_pause_is_announced_and_its_retry_gets_the_edited_arguments_once() {
    let shop = shop();
    shop.set("approvals", "allow_asserted = false\nnotify.command = ['sh', '-c', 'cat >> announced']");
    let (alice, maria, served) = (shop.token("alice"), shop.token("maria --scope approve"), shop.serve());
    let (agent, manager) = (served.with(&alice), served.with(&maria));
    let paused = agent.call("pay", &amount(400));
    let (id, path) = (text(&paused["approval"]), format!("/v1/approvals/{}", text(&paused["approval"])));
    assert_eq!(paused["message"], format!("PAUSED for approval {id}: over $100"));
    wait_until(|| shop.read("announced").contains(&id));

    assert_eq!(manager.get("/v1/approvals").ok()["approvals"][0]["id"], id);
    assert_eq!(manager.get(&path).ok(), shop.run(&["approvals", "show", &id, "--json"]).last());
    let approve = format!("{path}/approve");
    manager.send("POST", &approve, r#"{"args": {"amount": 1, "amount": 2}}"#).fails(400, "duplicate key");
    manager.post(&approve, json!({"args": amount(300)})).ok();
    manager.post(&approve, json!({})).fails(409, "already approved");
    assert_eq!(agent.get(&path).ok()["status"], "approved");

    let permitted = agent.call("pay", &amount(400));
    assert_eq!(permitted["args"], amount(300));
    assert!(
        text(&agent.settle(&permitted, "done", "paid").ok()["message"]).starts_with("An approver changed")
    );
    let again = text(&agent.call("pay", &amount(400))["approval"]);
    manager.post(&format!("/v1/approvals/{again}/reject"), json!({"reason": "once is enough"})).ok();
    assert!(text(&agent.call("pay", &amount(400))["message"]).ends_with("once is enough"));
    shop.replays();
}

#[test]
fn a_host_that_asks_again_after_a_crash_is_not_permitted_a_second_write() {
    let shop = shop();
    let token = shop.token("alice");
    let ask = |tool: &str| {
        // Each from a server that is then killed.
        shop.serve().with(&token).post("/v1/calls", json!({"tool": tool, "args": amount(5), "id": "1"})).ok()
    };
    let (first, second) = (ask("pay"), ask("pay"));
    assert_eq!((&second["status"], &second["call"]), (&json!("unknown"), &first["call"]));
    for harmless in ["upsert", "read"] {
        let (first, second) = (ask(harmless), ask(harmless));
        assert_eq!(
            (&second["status"], &second["idempotency_key"]),
            (&json!("permitted"), &first["idempotency_key"])
        );
    }
    shop.serve().with(&token).settle(&first, "done", "late").ok();
    assert_eq!((ask("pay")["message"].clone(), shop.used("refunds")), (json!("late"), "15".into()));
    shop.replays();
}

#[test]
fn when_a_lease_ends_only_a_call_with_a_key_or_a_charge_goes_to_a_person() {
    let shop = shop();
    shop.set("server", "lease = '50ms'");
    let (alice, mo, served) = (shop.token("alice"), shop.token("mo --scope operate"), shop.serve());
    let (agent, operator) = (served.with(&alice), served.with(&mo));
    let mail = agent.call("mail", &json!({}));
    let (refund, pay) = (agent.call("refund", &order("A", 40)), agent.call("pay", &amount(2)));
    let unknown = || operator.get("/v1/effects").ok()["effects"].as_array().unwrap().len();
    wait_until(|| unknown() == 2);
    assert_eq!(count(&shop.log(), "outcome", "unsettled"), 1);
    assert_eq!(agent.call("refund", &order("A", 40))["status"], "unknown");

    let resolve = format!("/v1/effects/{}/resolve", text(&refund["call"]));
    operator.post(&resolve, json!({"happened": false})).ok();
    operator.post(&resolve, json!({"happened": true})).fails(409, "cannot be resolved");
    for _ in 0..2 {
        assert_eq!(agent.settle(&pay, "did_not_happen", "no").ok()["message"], "FAILED, with no effect: no");
    }
    assert_eq!(agent.settle(&mail, "error", "bounced").ok()["status"], "failed");
    assert_eq!((unknown(), shop.used("refunds")), (0, "0".into()));
    let anew = agent.call("refund", &order("A", 40));
    assert_eq!(agent.settle(&anew, "unknown", "timed out").ok()["status"], "unknown");
    assert_eq!(unknown(), 1);
    shop.replays();
}

#[test]
fn a_host_that_ran_what_a_person_wrote_off_raises_an_alert() {
    let shop = shop();
    shop.set("server", "lease = '50ms'");
    let (token, served) = (shop.token("alice"), shop.serve());
    let refund = served.with(&token).call("refund", &order("A", 40));
    shop.run(&["effects", "resolve", &shop.orphan(), "--did-not-happen", "--as", "mo"]).exits(0);
    assert_eq!(served.with(&token).settle(&refund, "done", "refunded").ok()["message"], "refunded");
    shop.run(&["audit", "show"]).says("seamgate:late").says("check the other system");
    shop.replays();
}

#[test]
fn racing_hosts_get_one_permit_and_racing_answers_one_outcome() {
    let shop = shop();
    let (token, served) = (shop.token("alice"), shop.serve());
    let race = |ask: &(dyn Fn() -> Value + Sync)| {
        std::thread::scope(|threads| [(); 8].map(|()| threads.spawn(ask)).map(|racer| racer.join().unwrap()))
    };
    let answers = race(&|| served.with(&token).call("refund", &order("A", 40)));
    let permitted: Vec<_> = answers.iter().filter(|answer| answer["status"] == "permitted").collect();
    assert_eq!(permitted.len(), 1);
    race(&|| served.with(&token).settle(permitted[0], "done", "ok").body);
    assert_eq!(count(&shop.log(), "outcome", "done"), 1);
    shop.replays();
}

#[test]
fn a_held_result_is_masked_and_kept_from_the_agent_until_it_is_approved() {
    let shop = shop();
    shop.set("redact", "kinds = ['secrets']").policy("after_tool", "hold", r#"pause contains "look first""#);
    let (alice, bob, served) = (shop.token("alice"), shop.token("bob"), shop.serve());
    let (agent, result) = (served.with(&alice), format!("private {bob}"));
    let permitted = agent.call("read", &json!({}));
    served.with(&bob).settle(&permitted, "done", "forged").fails(404, "has no call");
    let id = text(&agent.settle(&permitted, "done", result.as_str()).ok()["approval"]);
    assert!(!agent.get(&format!("/v1/approvals/{id}")).ok().to_string().contains("private"));
    served.with(&bob).get(&format!("/v1/approvals/{id}")).fails(404, "no request");
    shop.approve(&id, "maria").exits(0);
    let released = text(&agent.settle(&permitted, "done", "another").ok()["message"]);
    assert!(released.starts_with("private ") && !released.contains(&bob), "{released}");
    shop.replays();
}

#[test]
fn with_no_tools_declared_any_name_is_judged_and_the_guards_hold() {
    let project = Project::new("");
    let rules = "allow if input.tool.name == \"pay\"\ndeny contains \"too much\" if input.args.amount > 100";
    project.policy("before_tool", "limit", rules);
    project.policy(
        "before_tool",
        "cents",
        "deny contains \"cents\" if { input.args.c; to_number(input.args.c) > 1 }",
    );
    let (token, served) = (project.token("alice"), project.serve());
    let ask = |tool: &str, args: &str| {
        served
            .with(&token)
            .send("POST", "/v1/calls", &format!(r#"{{"tool": "{tool}", "args": {args}}}"#))
            .ok()
    };
    assert_eq!(ask("pay", r#"{"amount": 5}"#)["status"], "permitted");
    assert_eq!(ask("pay", r#""{\"amount\": 5}""#)["args"], amount(5));
    let deep = format!(r#"{{"amount": 5, "a": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    for (tool, args, reason) in [
        ("pay", r#"{"amount": 500}"#, "too much"),
        ("pay", r#"{"amount": 500, "amount": 5}"#, "duplicate key"),
        ("pay", "{}", "DENIED"),
        ("pay", r#"{"amount": null}"#, "DENIED"),
        ("pay", r#"{"amount": false}"#, "DENIED"),
        ("pay", "[]", "must be an object"),
        ("pay", &deep, "nested deeper"),
        ("other", r#"{"amount": 5}"#, "no policy allows other"),
        ("a b", r#"{"amount": 5}"#, "unknown tool"),
    ] {
        let answer = ask(tool, args);
        assert!(answer["status"] == "denied" && text(&answer["message"]).contains(reason), "{answer}");
    }
    let fault = ask("pay", r#"{"amount": 5, "c": "quoted"}"#);
    assert_eq!(fault["message"], "DENIED by policy: policy error in seamgate.before_tool.cents");
    assert!(!fault.to_string().contains("could not parse") && project.replays().code == 0, "{fault}");
    project.policy("before_tool", "cents", r#"pause contains "look""#);
    wait_until(|| served.said().contains("reloaded"));
    project.edit(&text(&ask("pay", r#"{"amount": 5}"#)["approval"]), "maria", &amount(4)).exits(0);
    assert_eq!(ask("pay", r#"{"amount": 5}"#)["args"], amount(4));
    project.run(&["audit", "show", "--json"]).says("could not parse");
}

#[test]
fn the_model_seams_edit_pause_and_charge_once_and_events_raise_alerts() {
    let shop = shop();
    shop.set("redact", "kinds = ['secrets']").set("budgets.tokens", "limit = 1000\ncounts = 'tokens'");
    shop.policy("before_model", "models", r#"deny contains "not that model" if input.model.name == "cheap""#);
    shop.policy(
        "after_model",
        "promises",
        r#"pause contains "a promise" if contains(input.response.text, "swear")"#,
    );
    shop.policy(
        "on_event",
        "crash",
        r#"alert contains input.event.message if input.event.name == "crashed""#,
    );
    let (token, served) = (shop.token("alice"), shop.serve());
    let agent = served.with(&token);
    let messages = json!([{"role": "user", "text": format!("use {token}")}, {"role": "tool", "tool": "read", "text": "x"}]);
    let before = |model| {
        agent.post("/v1/before-model", json!({"model": model, "messages": messages, "session": "s"})).ok()
    };
    let sent = before("good")["request"]["messages"].clone();
    assert!(sent[1] == messages[1] && text(&sent[0]["text"]).starts_with("use ") && sent[0] != messages[0]);
    assert!(!sent.to_string().contains(&token));
    let denied = before("cheap");
    assert_eq!(
        (&denied["message"], &denied["request"]),
        (&json!("DENIED by policy: not that model"), &Value::Null)
    );

    let calls = json!([{"name": "pay", "args": amount(1)}, {"name": "pay", "args": "{broken"}]);
    let usage = json!({"input_tokens": 7, "output_tokens": 3});
    let reply = json!({"model": "good", "text": "I swear", "tool_calls": calls, "usage": usage});
    let paused = agent.post("/v1/after-model", reply.clone()).ok();
    assert_eq!((&paused["verdict"], &paused["response"]), (&json!("pause"), &Value::Null));
    shop.approve(&text(&paused["approval"]), "maria").exits(0);
    assert_eq!(agent.post("/v1/after-model", reply).ok()["response"]["tool_calls"], calls);
    assert_eq!(shop.used("tokens"), "10");

    agent.post("/v1/events", json!({"name": "crashed", "message": format!("node 3 lost {token}")})).ok();
    let alert = shop.run(&["audit", "show", "--tail", "1"]).says("alert").says("node 3 lost");
    assert!(!alert.stdout.contains(&token), "{alert:?}");
    shop.replays();
}

#[test]
fn a_tool_that_the_server_runs_outlives_its_client_and_a_termination() {
    let shop = shop();
    let (token, mut served) = (shop.token("alice"), shop.serve());
    let body = |id: &str| json!({"tool": "pay", "args": amount(5), "run": true, "id": id}).to_string();
    for _ in 0..2 {
        assert_eq!(served.with(&token).send("POST", "/v1/calls", &body("0")).ok()["status"], "done");
    }
    let own = json!({"call": shop.sent()[0].call});
    served.with(&token).settle(&own, "did_not_happen", "").fails(404, "has no call");

    shop.write("before.sh", "echo >> started; while [ ! -f go ]; do sleep 0.02; done");
    let start = |id| {
        served.with(&token).start(
            "POST",
            "/v1/calls",
            &format!("Content-Length: {}", body(id).len()),
            &body(id),
        )
    };
    let (waiting, leaving, _idle) = (start("1"), start("2"), served.connect().unwrap());
    wait_until(|| shop.read("started").len() == 2);
    drop(leaving);
    served.terminate();
    wait_until(|| served.connect().is_err());
    shop.write("go", "");
    assert_eq!(Answer::read(waiting).ok()["status"], "done");
    assert_eq!(served.wait(), Some(0));
    assert!(shop.effects().len() == 3 && shop.unknown().is_empty() && !served.said().contains("in time"));
    let status = shop.run(&["audit", "status", "--json"]).last();
    assert_eq!(status["signed"], status["records"]);
    shop.replays();
}

#[test]
fn policies_are_reloaded_while_it_serves() {
    let shop = shop();
    let (token, served) = (shop.token("alice"), shop.serve());
    shop.policy("before_tool", "closed", r#"deny contains "closed""#);
    wait_until(|| served.said().contains("reloaded"));
    assert_eq!(served.with(&token).call("mail", &json!({}))["message"], "DENIED by policy: closed");
}

#[test]
fn an_approver_sees_what_the_user_asked_and_a_new_turn_closes_the_request() {
    let shop = shop();
    let (served, alice, bob) = (shop.serve(), shop.token("alice"), shop.token("bob"));
    let say = |token: &str, session: &str, words: &str, new_turn: bool| {
        let prompt = json!({"model": "m", "messages": [{"role": "user", "text": words}], "session": session, "new_turn": new_turn});
        assert_eq!(served.with(token).post("/v1/before-model", prompt).ok()["verdict"], "allow");
    };
    say(&alice, "desk", "Refund my kettle", true);
    let call = json!({"tool": "pay", "args": {"amount": 500}, "session": "desk"});
    let request = text(&served.with(&alice).post("/v1/calls", call).ok()["approval"]);
    shop.run(&["approvals", "show", &request]).exits(0).says("Refund my kettle");

    say(&alice, "desk", "A prompt for a sub-agent", false);
    say(&alice, "other", "Hello", true);
    say(&bob, "desk", "Hello", true);
    assert_eq!(shop.status_of(&request), "pending");
    say(&alice, "desk", "Never mind", true);
    assert_eq!(shop.status_of(&request), "closed");
}

#[test]
fn a_rule_about_the_json_of_a_result_does_not_pass_one_that_should_have_been_json() {
    let shop = shop();
    shop.set("tools.read", "returns = { type = 'object' }").set("tools.upsert", "result_format = 'text'");
    shop.policy(
        "after_tool",
        "cards",
        r#"remove contains "result.json.card" if input.tool.name in {"pay", "read", "upsert"}"#,
    );
    let (served, token) = (shop.serve(), shop.token("alice"));
    let alice = served.with(&token);
    let (repr, withheld) = ("{'card': '4111', 'total': Decimal('80')}", "DENIED by policy: the result of");
    for (tool, result, told) in [
        ("pay", r#"{"card": "4111", "note": "cut \ud83d"}"#, "{\"note\":\"cut \u{fffd}\"}"),
        ("pay", repr, withheld),
        ("pay", "{ card: '4111' }", withheld),
        ("pay", r#"[{"card": "4111", "total": NaN}]"#, withheld),
        ("read", "card='4111' total=80", withheld),
        ("pay", "[info] {paid}", "[info] {paid}"),
        ("mail", repr, repr),
        ("upsert", repr, repr),
    ] {
        let message = text(&alice.settle(&alice.call(tool, &json!({})), "done", result).ok()["message"]);
        assert!(message.starts_with(told), "{tool} {result}: {message}");
    }
    shop.replays();
}
