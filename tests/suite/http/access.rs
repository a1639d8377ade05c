//! Who may use which route, what tenants see, and requests that are refused.

use std::io::{Read, Write};

use serde_json::{Value, json};

use crate::support::served::{Answer, Client};
use crate::support::shop::{amount, shop, text, wait_until};

#[test]
fn every_documented_route_exists_and_takes_exactly_its_documented_scopes() {
    let shop = shop();
    let tokens = ["agent", "approve", "audit", "operate"].map(|scope| {
        let wide = if scope == "agent" { "vouch" } else { "deployment" };
        (scope, shop.token(&format!("maria --scope {scope},{wide}")))
    });
    let served = shop.serve();
    let mut checked = 0;
    for (route, item) in served.document["paths"].as_object().unwrap() {
        let path = route.replace(['{', '}'], "");
        for (method, operation) in item.as_object().unwrap() {
            let send = |token| served.with(token).send(&method.to_uppercase(), &path, "");
            if !route.starts_with("/v1/") {
                send("").ok();
                continue;
            }
            send("").fails(401, "Bearer");
            send("sgt_wrong").fails(401, "unknown");
            for (scope, token) in &tokens {
                let (answer, may) =
                    (send(token), operation["x-scopes"].as_array().unwrap().contains(&json!(scope)));
                let is_served = !answer.body.to_string().contains("no such route");
                assert!(
                    may == [200, 400, 404, 409].contains(&answer.status) && is_served,
                    "{route} {scope}: {answer:?}"
                );
                assert_eq!(may, answer.status != 403);
            }
            assert!(
                include_str!("../../../docs/http.md")
                    .contains(&format!("`{} {route}`", method.to_uppercase())),
                "{route}"
            );
            checked += 1;
        }
    }
    assert!(checked > 20);
    served.with("").get("/v1/nothing").fails(404, "no such route");
    served.with("").get("/v1/calls").fails(405, "another method");
}

#[test]
fn a_token_acts_only_for_those_it_is_entitled_to_and_never_approves_for_them() {
    let shop = shop();
    let tokens = ["alice --acts-for maria", "bot --scope agent,delegate", "bot --scope agent,vouch"];
    let ([listed, delegate, vouch], served) = (tokens.map(|words| shop.token(words)), shop.serve());
    let ask = |token, whom: Value| {
        served.with(token).post("/v1/calls", json!({"tool": "pay", "args": amount(400), "principal": whom}))
    };
    let identity = || shop.log().pop().unwrap()["identity"].clone();
    let id = text(&ask(&listed, Value::Null).ok()["approval"]);
    assert_eq!(identity(), "authenticated");
    assert_eq!(
        (ask(&listed, json!("maria")).ok()["status"].clone(), identity()),
        (json!("paused"), json!("asserted"))
    );
    let approve = format!("/v1/approvals/{id}/approve");
    served.with(&listed).post(&approve, json!({"principal": "maria"})).fails(403, "cannot be an agent's");
    served
        .with(&shop.token("alice --scope approve"))
        .post(&approve, json!({}))
        .fails(403, "their own request");

    ask(&listed, json!("bob")).fails(403, "may not act for bob");
    assert_eq!(ask(&delegate, json!("bob")).ok()["status"], "paused");
    assert_eq!(ask(&delegate, json!("stranger")).ok()["status"], "denied");
    ask(&delegate, json!({"id": "bot", "roles": ["support"]})).fails(403, "`vouch`");
    assert_eq!(ask(&vouch, json!({"id": "sam", "roles": ["support"]})).ok()["status"], "paused");
    ask(&vouch, json!({"id": "sam", "identity": "authenticated"})).fails(400, "must be a name");
    ask(&vouch, json!({"id": "bot", "tenant": "other"})).fails(403, "same tenant");
    ask(&vouch, json!("zed")).fails(403, "same tenant");
    shop.run(&["tokens", "create", "maria", "--scope", "agent,approve"]).exits(2).says("make two tokens");
    shop.run(&["tokens", "create", "alice", "--acts-for", "zed"]).exits(2).says("tenant");
}

#[test]
fn a_token_is_stored_hashed_and_ends_when_it_is_revoked_expires_or_is_erased() {
    let shop = shop();
    let served = shop.serve();
    served.will_say("no tokens yet");
    let made = shop.run(&["tokens", "create", "mo", "--scope", "audit", "--json"]).last();
    let (secret, erased) = (text(&made["token"]), shop.token("wilhelmina --scope audit"));
    let status = |token: &str| served.with(token).get("/v1/budgets").status;
    let is_stored = |needle: &str| {
        let files = ["store.db", "store.db-wal"].map(|name| std::fs::read(shop.path(".seamgate").join(name)));
        files.iter().flatten().any(|bytes| String::from_utf8_lossy(bytes).contains(needle))
    };
    assert!(
        status(&secret) == 200
            && status(&erased) == 200
            && !is_stored(&secret[4..])
            && is_stored("wilhelmina")
    );
    shop.run(&["tokens", "list"]).says(&text(&made["id"]));
    shop.run(&["tokens", "revoke", &text(&made["id"])]).exits(0);
    shop.run(&["audit", "erase", "--principal", "wilhelmina", "--reason", "left"]).exits(0);
    assert!(!is_stored("wilhelmina"));
    let brief = shop.token("mo --scope audit --expires 1ms");
    assert_eq!([&secret, &erased, &brief].map(|token| status(token)), [401; 3]);
    shop.replays();
}

#[test]
fn tenants_see_nothing_of_each_other_and_an_operator_sees_all() {
    let shop = shop();
    shop.set("server", "lease = '20ms'")
        .set("budgets.own", "limit = 99\ncounts = 'calls'\nscope = 'principal'");
    shop.policy(
        "on_event",
        "lost",
        r#"alert contains input.principal.id if input.event.status == "unknown""#,
    );
    shop.script(&[&[("read", json!({}))]]);
    let run = format!("/v1/audit/runs/{}", text(&shop.task().exits(0).last()["run"]));
    let all = "--scope approve,audit,operate";
    let [alice, zed, mo, yan, ops] = [
        "alice".into(),
        "zed".into(),
        format!("mo {all}"),
        format!("yan --tenant other {all}"),
        format!("ops --tenant other {all},deployment"),
    ]
    .map(|words| shop.token(&words));
    let served = shop.serve();
    let [alice, zed, mo, yan, ops] = [&alice, &zed, &mo, &yan, &ops].map(|token| served.with(token));
    let approval = format!("/v1/approvals/{}", text(&alice.call("pay", &amount(400))["approval"]));
    let lost = alice.call("pay", &amount(7));
    // The other tenant's calls are what notice that the lease has ended.
    wait_until(|| zed.call("pay", &amount(500))["status"] == "paused" && served.said().contains(" alert "));
    let records = shop.run(&["audit", "show", "--json"]).exits(0).lines();
    assert_eq!(records.iter().find(|record| record["kind"] == "alert").unwrap()["body"]["message"], "alice");
    zed.call("pay", &amount(8));
    wait_until(|| ops.get("/v1/effects").ok()["effects"][1].is_object());

    for path in ["/v1/approvals?all=true", "/v1/effects", "/v1/budgets", "/v1/audit/records?limit=1000"] {
        let sees =
            |client: Client| ["alice", "zed"].map(|name| client.get(path).ok().to_string().contains(name));
        assert_eq!([mo, yan, ops].map(sees), [[true, false], [false, true], [true, true]], "{path}");
    }
    let resolve = format!("/v1/effects/{}/resolve", text(&lost["call"]));
    yan.get(&approval).fails(404, "no request");
    zed.get(&approval).fails(404, "no request");
    yan.post(&format!("{approval}/approve"), json!({})).fails(404, "no request");
    yan.post(&format!("{approval}/reject"), json!({})).fails(404, "no request");
    ops.post(&format!("{approval}/approve"), json!({})).fails(403, "another tenant");
    yan.post(&resolve, json!({"happened": true})).fails(404, "no call");
    zed.settle(&lost, "done", "").fails(404, "no call");
    yan.get(&run).fails(404, "no run");
    assert!(mo.get(&run).ok()["story"].to_string().contains("Do the job"));
    yan.get("/v1/audit/records?tenant=default").fails(403, "deployment");
    assert_eq!(yan.get("/v1/audit/records?principal=alice").ok()["records"], json!([]));
    for path in ["/v1/halts", "/v1/audit/status"] {
        yan.get(path).fails(403, "deployment");
    }
    let halt = json!({"scope": "principal", "name": "alice"});
    yan.post("/v1/halts", halt.clone()).fails(403, "deployment");
    assert_eq!(ops.post("/v1/halts", halt.clone()).ok()["halts"][0]["by"], "ops");
    assert!(text(&alice.call("mail", &json!({}))["message"]).contains("halted"));
    ops.post("/v1/halts/lift", halt.clone()).ok();
    ops.post("/v1/halts/lift", halt).fails(409, "no halt");
    ops.post(&resolve, json!({"happened": false})).ok();
    let theirs = yan.get("/v1/audit/records?limit=1000").ok().to_string();
    assert!(
        !theirs.contains("alice")
            && !theirs.contains(&text(&lost["call"]))
            && !theirs.contains(&approval[14..])
    );
    assert!(!yan.get("/v1/budgets").ok().to_string().contains("global"));
    shop.replays();
}

#[test]
fn the_log_is_searched_in_pages_and_verified() {
    let shop = shop();
    let (fin, auditor, served) = (shop.token("fin"), shop.token("mo --scope audit,deployment"), shop.serve());
    let auditor = served.with(&auditor);
    (0..5).for_each(|_| drop(served.with(&fin).call("mail", &json!({}))));
    let (mut found, mut query) = (Vec::new(), Some(String::new()));
    while let Some(more) = query {
        let page = auditor.get(&format!("/v1/audit/records?verdict=deny,pause&tool=mail&limit=2{more}")).ok();
        found.extend(page["records"].as_array().unwrap().clone());
        query = page["next"]["after"].as_u64().map(|seq| format!("&after={seq}"));
    }
    assert!(found.len() == 5 && found == shop.run(&["audit", "show", "--verdict", "deny", "--json"]).lines());
    for query in ["limit=1001", "limit=1&tail=1", "verdict=maybe", "since=soon", "verdikt=deny"] {
        auditor.get(&format!("/v1/audit/records?{query}")).fails(400, "");
    }
    let (key, signed) = (auditor.get("/v1/audit/key").ok(), auditor.get("/v1/audit/checkpoint").ok());
    let asked = json!({"replay": true, "key": key["key"], "checkpoints": [signed["checkpoint"]]});
    let report = auditor.post("/v1/audit/verify", asked.clone()).ok();
    assert!(report["trusted"] == true && report["replay"].is_object(), "{report}");
    let store = rusqlite::Connection::open(shop.path(".seamgate/store.db")).unwrap();
    store.execute("DELETE FROM records WHERE seq = 3", []).unwrap();
    assert_eq!(auditor.post("/v1/audit/verify", asked).ok()["ok"], false);

    // A broken store denies, and only the operator is told how it is broken.
    store.execute("DROP TABLE halts", []).unwrap();
    let denied = served.with(&fin).call("mail", &json!({}));
    assert!(denied["status"] == "denied" && !denied.to_string().contains("halts"), "{denied}");
    let asked = json!({"model": "m", "messages": []});
    served.with(&fin).post("/v1/before-model", asked).fails(503, "its own output");
    served.will_say("no such table: halts");
}

#[test]
fn bad_large_and_slow_requests_are_refused() {
    let shop = shop();
    let (token, served) = (shop.token("alice"), shop.serve());
    let agent = served.with(&token);
    for (body, words) in [
        ("{", "EOF"),
        (r#"["mail"]"#, "JSON object"),
        (r#"{"tool": "read", "tool": "pay"}"#, "duplicate field"),
        (r#"{"tool": "read", "sesion": "s"}"#, "unknown field"),
        (r#"{"tool": "read", "session": ""}"#, "1 to 512"),
    ] {
        agent.send("POST", "/v1/calls", body).fails(400, words);
    }
    let size = 16 * 1024 * 1024 + 1;
    let start = |client: Client, header: &str, body: &str| {
        Answer::read(client.start("POST", "/v1/calls", header, body))
    };
    start(agent, &format!("Content-Length: {size}"), "").fails(413, "larger than");
    start(agent, "Transfer-Encoding: chunked", &format!("{size:x}\r\n{}", " ".repeat(size)))
        .fails(413, "larger than");
    start(served.with(""), "Content-Length: 100", "").fails(401, "Bearer");
    assert_eq!(start(agent, &format!("Padding: {}", "x".repeat(200_000)), "").status, 431);

    let served = shop.set("server", "client_timeout = '500ms'").serve();
    let (mut silent, mut deaf) = (served.connect().unwrap(), served.connect().unwrap());
    silent.write_all(b"POST /v1/calls HTTP/1.1\r\n").unwrap();
    start(served.with(&token), "Content-Length: 100", "{").fails(408, "did not arrive");
    silent.read_to_end(&mut Vec::new()).unwrap();
    // It asks and never reads, until the server hangs up.
    deaf.set_write_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    let ask = || deaf.write_all(b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n").err();
    assert_ne!(std::iter::repeat_with(ask).flatten().next().unwrap().kind(), std::io::ErrorKind::WouldBlock);
    served.with("").get("/healthz").ok();
}
