//! Where retries meet settlements, results, sessions, probes and folders.

use serde_json::{Value, json};

use crate::hooks::events::{after, allowing, answer, bash, denial, with};
use crate::support::Project;
use crate::support::served::Client;
use crate::support::shop::{WITH_PROBE, count, order, shop, text};

fn ask(client: Client<'_>, tool: &str, args: &Value, more: Value) -> Value {
    let mut body = json!({"tool": tool, "args": args});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    client.post("/v1/calls", body).ok()
}

/// Settles the attempt that `permitted` names.
fn settle(client: Client<'_>, permitted: &Value, outcome: &str, result: &str) -> Value {
    let body = json!({"attempt": permitted["attempt"], "outcome": outcome, "result": result});
    client.post(&format!("/v1/calls/{}/settle", text(&permitted["call"])), body).ok()
}

/// A shop whose `upsert` has a business key, and whose mail is denied in a session that read a secret.
fn shop_with_secrets() -> Project {
    let shop = shop();
    shop.set("tools.upsert", "key = ['doc']");
    let note = r#"remember contains {"collection": "seen", "key": "secret", "value": true} if contains(input.result.text, "SECRET")"#;
    let deny =
        r#"deny contains "saw a secret" if { input.tool.name == "mail"; input.session.state.seen.secret }"#;
    shop.policy("after_tool", "note", note).policy("before_tool", "quiet", deny);
    shop
}

#[test]
fn a_repeated_failure_of_one_attempt_frees_nothing_of_the_next() {
    for is_numbered in [true, false] {
        let shop = shop();
        let (token, served, args) = (shop.token("alice"), shop.serve(), order("A", 10));
        let alice = served.with(&token);
        let fail = |permitted: &Value| match is_numbered {
            true => settle(alice, permitted, "did_not_happen", "refused"),
            false => alice.settle(permitted, "did_not_happen", "refused").ok(),
        };
        let first = ask(alice, "refund", &args, json!({"id": "x"}));
        assert_eq!((&first["attempt"], &fail(&first)["status"]), (&json!(1), &json!("failed")));
        let second = ask(alice, "refund", &args, json!({"id": "x"}));
        assert_eq!((&second["call"], &second["attempt"]), (&first["call"], &json!(2)));

        let repeated = fail(&first);
        assert_eq!(repeated["status"], if is_numbered { "failed" } else { "unknown" });
        assert_eq!(text(&repeated["message"]).contains("has been sent again since"), is_numbered);
        assert_eq!(ask(alice, "refund", &args, json!({"id": "y"}))["status"], "unknown");
        assert_eq!(shop.used("refunds"), "10");

        // With its number, the second attempt's own failure does free the key and the budget.
        assert_eq!(settle(alice, &second, "did_not_happen", "refused")["status"], "failed");
        assert_eq!(shop.used("refunds"), "0");
        assert_eq!(ask(alice, "refund", &args, json!({"id": "y"}))["status"], "permitted");
        shop.replays();
    }
}

#[test]
fn an_attempt_is_settled_only_by_its_requester_and_a_late_success_raises_an_alert() {
    let shop = shop();
    let (tokens, served) = (["alice", "bob"].map(|name| shop.token(name)), shop.serve());
    let [alice, bob] = [served.with(&tokens[0]), served.with(&tokens[1])];
    let first = ask(alice, "refund", &order("A", 10), json!({"id": "x"}));
    let path = format!("/v1/calls/{}/settle", text(&first["call"]));
    bob.post(&path, json!({"attempt": 1, "outcome": "did_not_happen"})).fails(404, "attempt 1");
    alice.post(&path, json!({"attempt": 2, "outcome": "did_not_happen"})).fails(404, "attempt 2");

    settle(alice, &first, "did_not_happen", "refused");
    let second = ask(alice, "refund", &order("A", 10), json!({"id": "x"}));
    assert_eq!(settle(alice, &first, "done", "paid after all")["message"], "paid after all");
    assert_eq!((count(&shop.log(), "alert", "raised"), count(&shop.log(), "outcome", "done")), (1, 0));
    assert_eq!(settle(alice, &second, "done", "paid")["message"], "paid");
}

#[test]
fn what_a_resent_call_returns_is_remembered_in_the_session_that_sent_it() {
    let shop = shop_with_secrets();
    let (token, served, doc) = (shop.token("alice"), shop.serve(), json!({"doc": "1"}));
    let alice = served.with(&token);
    let mails =
        || ["s1", "s2"].map(|name| text(&ask(alice, "mail", &json!({}), json!({"session": name}))["status"]));
    let first = ask(alice, "upsert", &doc, json!({"session": "s1"}));
    settle(alice, &first, "unknown", "timed out");
    settle(alice, &ask(alice, "upsert", &doc, json!({"session": "s2"})), "done", "SECRET");
    assert_eq!(mails(), ["permitted", "denied"]);

    // The first attempt's answer turns up, and it is the first session that reads it.
    assert_eq!(settle(alice, &first, "done", "SECRET too")["message"], "SECRET too");
    assert_eq!(mails(), ["denied", "denied"]);
    shop.replays();
}

#[test]
fn a_retry_by_the_first_requester_does_not_end_the_attempt_of_the_second() {
    let shop = shop_with_secrets();
    let (tokens, served, doc) =
        (["alice", "bob"].map(|name| shop.token(name)), shop.serve(), json!({"doc": "1"}));
    let [alice, bob] = [served.with(&tokens[0]), served.with(&tokens[1])];
    settle(alice, &ask(alice, "upsert", &doc, json!({"id": "a"})), "unknown", "timed out");
    assert_eq!(ask(bob, "upsert", &doc, json!({"id": "b"}))["attempt"], 2);
    assert_eq!(ask(alice, "upsert", &doc, json!({"id": "a"}))["status"], "unknown");
    let third = ask(bob, "upsert", &doc, json!({"id": "b"}));
    assert_eq!(third["attempt"], 3);
    assert_eq!(bob.settle(&third, "done", "stored").ok()["message"], "stored");
    assert_eq!(ask(alice, "upsert", &doc, json!({"id": "a"}))["message"], "stored");
}

#[test]
fn a_result_that_was_withheld_stays_withheld_when_someone_else_may_read_it() {
    let shop = shop();
    shop.policy(
        "after_tool",
        "managers",
        r#"deny contains "only managers" if not "manager" in input.principal.roles"#,
    );
    let (tokens, served) = (["alice", "maria"].map(|name| shop.token(name)), shop.serve());
    let run = |token| ask(served.with(token), "refund", &order("A", 10), json!({"id": "x", "run": true}));
    let decisions = || shop.log().iter().filter(|record| record["seam"] == "after_tool").count();
    assert_eq!(run(&tokens[0])["status"], "denied");
    assert_eq!(run(&tokens[1])["message"], "refund ok");
    let again = run(&tokens[0]);
    assert!(again["status"] == "denied" && !again.to_string().contains("refund ok"), "{again}");
    assert_eq!((decisions(), shop.effects().len()), (3, 1));
}

#[test]
fn a_probe_is_logged_and_obeys_every_halt_that_covers_it() {
    let shop = shop();
    shop.set("tools.refund", WITH_PROBE)
        .write("probe.sh", "echo ran >> probes.log; exit 1")
        .once("after", "exit 1");
    let (token, served) = (shop.token("alice"), shop.serve());
    let retry = || ask(served.with(&token), "refund", &order("A", 10), json!({"id": "x", "run": true}));
    let probes = || (shop.read("probes.log").lines().count(), count(&shop.log(), "event", "probe"));
    assert_eq!((retry()["status"].as_str(), probes()), (Some("unknown"), (1, 1)));

    for target in [&[][..], &["--tool", "refund"], &["--principal", "alice"], &["--agent", "shop"]] {
        shop.run(&[&["halt"], target].concat()).exits(0);
        assert_eq!((retry()["status"].as_str(), probes()), (Some("unknown"), (1, 1)), "{target:?}");
        shop.run(&[&["unhalt"], target].concat()).exits(0);
    }
    served.will_say("was not run: an operator has halted");
    // The probe would run in alice's name, whoever asks.
    shop.run(&["halt", "--principal", "alice"]).exits(0);
    shop.call_as("bob", "refund", &order("A", 10)).exits(5);
    shop.run(&["unhalt", "--principal", "alice"]).exits(0);
    assert_eq!((retry()["status"].as_str(), probes()), (Some("unknown"), (2, 2)));
    shop.replays();
}

#[test]
fn an_approval_is_for_one_folder_and_says_which() {
    let project = allowing(
        "[hooks]\nhosts = ['claude-code']",
        r#"pause contains "a removal" if input.tool.name == "Bash""#,
    );
    project.write("scratch/data", "").write("customers/data", "");
    let remove_in = |folder: &str| {
        let event = with(bash("rm data"), "cwd", project.path(folder).to_str().unwrap());
        answer(project.run_with_input(&["hook", "claude-code", "--as", "dev"], &event.to_string()))
    };
    assert!(denial(&remove_in("scratch")).contains("PAUSED"));
    let request = project.run(&["approvals", "list", "--json"]).exits(0).last();
    assert!(text(&request["folder"]).ends_with("/scratch"), "{request}");
    project.run(&["approvals", "show", &text(&request["id"])]).exits(0).says("/scratch");
    project.approve(&text(&request["id"]), "maria").exits(0);

    for elsewhere in ["customers", ""] {
        assert!(denial(&remove_in(elsewhere)).contains("PAUSED"), "{elsewhere}");
    }
    assert_eq!(remove_in("customers/../scratch"), Value::Null);
}

#[test]
fn a_nul_in_a_name_is_no_failure_of_the_store() {
    let shop = shop();
    shop.set("budgets.per_session", "limit = 10\nscope = 'session'\ncounts = 'calls'");
    let (token, served) = (shop.token("alice"), shop.serve());
    assert_eq!(
        ask(served.with(&token), "mail", &json!({}), json!({"session": "a\0b"}))["status"],
        "permitted"
    );
    served.with(&token).get("/v1/approvals/a%00b").fails(404, "there is no request");
}

#[test]
fn a_command_whose_result_is_held_does_not_run_again_from_another_folder() {
    let project = allowing("[hooks]\nhosts = ['claude-code']", "");
    project.policy("after_tool", "hold", r#"pause contains "read it first" if true"#).write("sub/file", "");
    let send = |event: &Value| {
        answer(project.run_with_input(&["hook", "claude-code", "--as", "dev"], &event.to_string()))
    };
    let deploy_in =
        |folder: &str| with(bash("cd sub; ./deploy"), "cwd", project.path(folder).to_str().unwrap());
    let first = deploy_in("");
    assert_eq!(send(&first), Value::Null);
    send(&after(&first, json!({"stdout": "deployed"})));
    let request = project.run(&["approvals", "list", "--json"]).exits(0).last();
    project.approve(&text(&request["id"]), "maria").exits(0);
    assert!(denial(&send(&deploy_in("sub"))).contains("already run"));
}

#[test]
fn a_server_ends_lapsed_leases_and_raises_their_alerts_when_another_host_asks() {
    let shop = shop();
    shop.set("server", "lease = '1s'");
    shop.policy("on_event", "lapse", r#"alert contains "lapsed" if input.event.status == "unknown""#);
    let (tokens, served) = (["alice", "bob"].map(|name| shop.token(name)), shop.serve());
    assert_eq!(ask(served.with(&tokens[0]), "refund", &order("A", 10), json!({}))["status"], "permitted");
    crate::support::shop::wait_until(|| {
        let permitted = ask(served.with(&tokens[1]), "mail", &json!({}), json!({}));
        settle(served.with(&tokens[1]), &permitted, "done", "sent");
        count(&shop.log(), "alert", "raised") == 1
    });
}
