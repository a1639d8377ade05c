//! Pending approvals, rates, connections, and input past a limit under a cap on memory.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::served::Answer;
use crate::support::shop::{amount, finish, shop, text, wait_until};
use crate::support::{Project, Ran};

const ENDLESS: &str = "/dev/zero";

/// The binary, after the shell has run `ulimit` with `limit`.
fn limited(project: &Project, limit: &str, words: &[&str]) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit {limit} && exec \"$0\" \"$@\""), env!("CARGO_BIN_EXE_seamgate")]);
    command.args(words).current_dir(project.path("")).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Runs a command with 256 MiB for its heap and stacks, and the file `stdin`.
fn capped(project: &Project, line: &str, stdin: &str) -> Ran {
    let words: Vec<_> = line.split(' ').collect();
    let stdin = File::open(project.path(stdin)).unwrap();
    finish(limited(project, "-d 262144", &words).stdin(stdin).spawn().unwrap())
}

#[test]
fn a_requester_with_a_full_queue_is_denied_and_nobody_else_is() {
    let shop = shop();
    shop.set("approvals", "max_pending = 2");
    let (first, second) = (shop.ask("pay", &amount(201)), shop.ask("pay", &amount(202)));
    let denied = shop.call_as("alice", "pay", &amount(203)).exits(3).last();
    assert!(text(&denied["message"]).contains("the limit of 2 pending"), "{denied}");
    assert_eq!(shop.ask("pay", &amount(202)), second);
    shop.call_as("alice", "pay", &amount(5)).exits(0);
    shop.call_as("bob", "pay", &amount(203)).exits(4);
    shop.approve(&first, "maria").exits(0);
    shop.ask("pay", &amount(203));
    shop.call_as("alice", "pay", &amount(201)).exits(0);
    shop.replays();
    shop.replace("seamgate.toml", "max_pending = 2", "max_pending = 0").ask("pay", &amount(204));
}

#[test]
fn requests_that_have_expired_leave_the_queue() {
    let shop = shop();
    let lapsed = shop.set("approvals", "max_pending = 1\nexpires_after = '1ms'").ask("pay", &amount(201));
    wait_until(|| shop.status_of(&lapsed) == "expired");
    shop.replace("seamgate.toml", "'1ms'", "'never'").ask("pay", &amount(202));
    shop.call_as("alice", "pay", &amount(203)).exits(3);
}

#[test]
fn a_caller_past_the_rate_is_told_when_to_come_back_and_can_still_settle() {
    let shop = shop();
    let (alice, bob) = (shop.token("alice"), shop.token("bob"));
    let served = shop.set("server", "requests_per_second = 1").serve();
    let permitted = served.with(&alice).call("pay", &amount(5));
    let ask = |_| {
        let mut answer = String::new();
        served.with(&alice).start("GET", "/v1/approvals/x", "A: b", "").read_to_string(&mut answer).unwrap();
        answer
    };
    let refused = (0..1000).map(ask).find(|answer| !answer.starts_with("HTTP/1.1 404")).unwrap();
    for part in ["HTTP/1.1 429", "retry-after: 1\r\n", "too_many_requests", "server.requests_per_second"] {
        assert!(refused.contains(part), "{refused}");
    }
    served.with(&alice).settle(&permitted, "done", "paid").ok();
    assert_eq!(served.with(&bob).call("pay", &amount(5))["status"], "permitted");
}

#[test]
fn an_address_that_keeps_failing_is_slowed_but_a_good_token_passes() {
    let shop = shop();
    let maria = shop.token("maria --scope approve");
    let served = shop.set("server", "auth_failures_per_second = 1").serve();
    let mut answers = (0..1000).map(|_| served.with("wrong").get("/v1/approvals"));
    answers.find(|answer| answer.status != 401).unwrap().fails(429, "too often");
    let mut pages = (0..1000).map(|_| served.visitor().post("/console/sign-in", &[("token", "wrong")]));
    assert_eq!(pages.find(|page| page.status != 403).unwrap().is(429).header("retry-after"), "1");
    served.with(&maria).get("/v1/approvals").ok();
    served.signed_in(&maria).get("/console").is(200);
}

#[test]
fn requests_that_share_a_token_all_pass_and_all_see_its_revocation() {
    let shop = shop();
    let maria = shop.token("maria --scope approve");
    let served = shop.set("server", "auth_failures_per_second = 0").serve();
    let at_once = || {
        let start = |_| served.with(&maria).start("GET", "/v1/approvals", "Accept: */*", "");
        let streams: Vec<_> = (0..40).map(start).collect();
        streams.into_iter().map(|stream| Answer::read(stream).status).collect::<Vec<_>>()
    };
    assert_eq!(at_once(), [200; 40]);
    let id = text(&shop.run(&["tokens", "list", "--json"]).last()["id"]);
    shop.run(&["tokens", "revoke", &id]).exits(0);
    assert_eq!(at_once(), [401; 40]);
}

#[test]
fn large_bodies_that_never_arrive_hold_up_only_their_sender() {
    let shop = shop();
    let (alice, bob) = (shop.token("alice"), shop.token("bob"));
    let served = shop.set("server", "client_timeout = '1h'").serve();
    let large = "x ".repeat(10_000);
    let permitted = served.with(&alice).call("pay", &amount(5));
    let stall = |_| served.with(&alice).start("POST", "/v1/calls", "Content-Length: 16777216", &large);
    let _stalled: Vec<_> = (0..8).map(stall).collect();
    assert_eq!(served.with(&bob).call("mail", &json!({"text": large}))["status"], "permitted");
    assert_eq!(served.with(&alice).settle(&permitted, "done", large).ok()["status"], "done");
}

#[test]
fn a_server_raises_its_own_limit_on_open_files() {
    let shop = shop();
    let mut server = limited(&shop, "-S -n 64", &["serve", "--child"]).stdin(Stdio::piped()).spawn().unwrap();
    let hello = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let url = text(&hello.parse::<Value>().unwrap()["url"]);
    let open = |_| {
        let mut stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
        // Less than the time after which the server would close an idle one.
        stream.set_read_timeout(Some(std::time::Duration::from_secs(20))).unwrap();
        stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
        stream
    };
    drop((0..100).map(open).collect::<Vec<_>>());
    finish(server).exits(0);
}

#[test]
fn the_list_of_requests_goes_on_after_a_place_in_the_log() {
    let shop = shop();
    let (first, second) = (shop.ask("pay", &amount(201)), shop.ask("pay", &amount(202)));
    let (maria, served) = (shop.token("maria --scope approve"), shop.serve());
    let opened = shop.log().into_iter().find(|record| record["approval"] == *first).unwrap();
    for all in [true, false] {
        let page = served.with(&maria).get(&format!("/v1/approvals?all={all}&after={}", opened["seq"])).ok();
        assert_eq!((&page["approvals"][0]["id"], &page["next"]), (&json!(second), &Value::Null));
    }
}

#[test]
fn endless_input_is_refused_under_a_cap() {
    let shop = shop();
    shop.set("tools.endless", "command = ['yes']");
    for (line, code, said) in [
        ("call pay --as=alice", 0, "pay ok"),
        ("call endless --as=alice", 5, "printed more than"),
        ("call pay --args -", 2, "more than 4194304 bytes"),
        ("run -", 2, "more than 4194304 bytes"),
        ("policy eval", 2, "longer than 8388608 bytes"),
        ("policy replay /dev/zero", 2, "more than 67108864 bytes"),
        ("sessions import -", 2, "more than 67108864 bytes"),
        ("hook claude-code", 2, "larger than 33554432 bytes"),
        ("--config /dev/stdin budgets", 2, "larger than 16777216 bytes"),
        ("--config /dev/zero budgets", 2, "it is a device"),
    ] {
        capped(&shop, line, ENDLESS).exits(code).says(said);
    }
}

#[test]
fn input_that_is_short_but_costly_is_refused_under_a_cap() {
    let shop = shop();
    shop.write("many.json", format!(r#"{{"rows": [{}1]}}"#, r#"{"a":1},"#.repeat(500_001)));
    capped(&shop, "call pay --as=alice --args -", "many.json").exits(3).says("more than 100000 objects");
    capped(&shop, "policy replay many.json", ENDLESS).exits(2).says("more than 500000 objects");

    shop.set("tools.rows", "command = ['cat', 'rows.json']");
    shop.write("rows.json", format!("[{}1]", r#"{"a":1},"#.repeat(100_001)));
    capped(&shop, "call rows --as=alice", ENDLESS).says("more than 100000 objects and was dropped");

    let (alice, served) = (shop.token("alice"), shop.serve());
    served.with(&alice).send("POST", "/v1/calls", &shop.read("many.json")).fails(413, "500000 objects");

    shop.write("policies/deep.yaml", "[".repeat(1_000_000));
    capped(&shop, "policy check", ENDLESS).exits(2).says("more than 1000 brackets");
}

#[test]
fn shell_words_that_nest_without_brackets_overflow_no_stack() {
    let shop = shop();
    shop.set("tools.shell", "facts = { line = 'shell' }");
    shop.policy(
        "before_tool",
        "shell",
        r#"deny contains "not parsed" if { input.tool.name == "shell"; not input.facts.line.parsed }"#,
    );
    for (opener, times) in [
        ("! ", 100_000),
        ("if ", 80_000),
        ("i\\\nf ", 50_000),
        ("if ", 4000),
        ("{ '}'; ", 1000),
        ("$[']'", 40_000),
    ] {
        let start = if opener == "! " { "[[ " } else { "" };
        let args = json!({"line": start.to_owned() + &opener.repeat(times)}).to_string();
        shop.run_with_input(&["call", "shell", "--as=alice", "--args", "-"], &args)
            .exits(3)
            .says("not parsed");
    }
}

#[test]
fn arguments_that_are_too_costly_to_check_are_denied_with_a_remedy() {
    let project = Project::new("[tools.t]\ncommand = ['true']\nparameters = 't.json'");
    let branch = serde_json::json!({"type": "array", "items": {"$ref": "#/properties/tree"}});
    let properties = serde_json::json!({"tree": {"anyOf": [branch, branch]}, "text": {"pattern": "(?=.*[0-9])(?=.*[A-Z])"}});
    project.write("t.json", serde_json::json!({"type": "object", "properties": properties}).to_string());
    project.policy("before_tool", "grant", "allow := true");
    let call = |args: &str| project.run_with_input(&["call", "t", "--args", "-"], args);
    let tree = |leaf| format!(r#"{{"tree": {}{leaf}{}}}"#, "[".repeat(50), "]".repeat(50));

    call(&tree("")).exits(0);
    call(&tree("1")).exits(3).says("do not match the tool's schema").says("send a smaller part");
    call(r#"{"text": "A1"}"#).exits(0);
    call(r#"{"text": "a"}"#).exits(3).says("`text` does not match");
    let ran = call(&format!(r#"{{"text": "{}"}}"#, "a".repeat(4_000_000)));
    assert!(!ran.exits(3).says("took more than 2s; send shorter").stderr.contains("panicked"));
}
