//! `seamgate rpc` as a real process, with a scripted model.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::shop::{amount, shop, text, wait_until};

fn request(id: u32, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

struct Client {
    child: Child,
    incoming: Receiver<String>,
    heard: Vec<Value>,
    sent: u32,
}

impl Client {
    fn start(project: &Project, who: &str) -> Self {
        let mut child = project.command(&["rpc", "--as", who]).spawn().unwrap();
        let (lines, (send, incoming)) = (BufReader::new(child.stdout.take().unwrap()).lines(), channel());
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| send.send(line)));
        Self { child, incoming, heard: Vec::new(), sent: 0 }
    }

    fn send(&mut self, method: &str, params: Value) -> u32 {
        self.sent += 1;
        writeln!(self.child.stdin.as_ref().unwrap(), "{}", request(self.sent, method, params)).unwrap();
        self.sent
    }

    fn response(&mut self, id: u32) -> Value {
        loop {
            if let Some(response) = self.heard.iter().find(|message| message["id"] == id) {
                return response.clone();
            }
            self.heard.push(self.incoming.recv_timeout(Duration::from_secs(60)).unwrap().parse().unwrap());
        }
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.response(id)
    }

    #[track_caller]
    fn result(&mut self, method: &str, params: Value) -> Value {
        let response = self.ask(method, params);
        response.get("result").unwrap_or_else(|| panic!("{response}")).clone()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A shop whose next `read` hangs, once it has made the file `waiting`.
fn slow_shop() -> Project {
    let shop = shop();
    shop.script(&[&[("read", json!({}))]]).once("before", "touch waiting; sleep 60");
    shop
}

#[test]
fn piped_prompts_run_in_order_after_stdin_has_closed() {
    let shop = shop();
    shop.write("script.json", r#"[{"say": "{{task}}"}]"#).write("prompts/greet.md", "Greet $1");
    let prompt = |id| request(id, "prompt", json!({"text": format!("/greet {id}"), "session": "s"}));
    let input = (0..5).map(|id| prompt(id).to_string()).collect::<Vec<_>>().join("\r\n");
    let heard = shop.run_with_input(&["rpc", "--as", "alice"], &input).exits(0).lines();
    let answers: Vec<_> = heard.iter().filter_map(|message| message["result"]["answer"].as_str()).collect();
    assert_eq!(answers, ["Greet 0", "Greet 1", "Greet 2", "Greet 3", "Greet 4"]);
    let first = &heard[0]["params"];
    assert_eq!((&first["request"], &first["event"]["type"]), (&json!(0), &json!("run_start")));
}

#[test]
fn bad_lines_get_errors_and_it_goes_on() {
    let cases = [
        ("{".into(), -32700),
        ("[".repeat(100_000), -32700),
        ("x".repeat(17 << 20), -32600),
        ("[]".into(), -32600),
        ("7".into(), -32600),
        (r#"{"id": 1, "method": "abort"}"#.into(), -32600),
        (request(1, "promt", json!({})).to_string(), -32601),
        (request(1, "prompt", json!(["hi"])).to_string(), -32602),
        (request(1, "prompt", json!({"text": "hi", "as": "maria"})).to_string(), -32602),
        (request(1, "prompt", json!({"text": " "})).to_string(), -32602),
        (request(1, "continue", json!({"session": "none"})).to_string(), -32001),
    ];
    let unanswered = json!({"jsonrpc": "2.0", "method": "abort"});
    let batch = json!([request(2, "sessions.list", json!({})), unanswered]);
    let input: String = cases.iter().map(|(line, _)| format!("{line}\n\n{unanswered}\n")).collect();
    let mut heard = shop().run_with_input(&["rpc"], &format!("{input}{batch}\n")).exits(0).lines();
    // A request that runs in the background may be answered after the batch.
    let answered = heard.remove(heard.iter().position(Value::is_array).unwrap());
    assert_eq!(answered, json!([{"jsonrpc": "2.0", "id": 2, "result": {"sessions": []}}]));
    let codes: Vec<_> = heard.iter().map(|response| response["error"]["code"].as_i64().unwrap()).collect();
    assert_eq!(codes, cases.map(|(_, code)| code));
}

#[test]
fn other_requests_are_served_while_a_run_is_going() {
    let shop = slow_shop();
    let (mut client, slow) = (Client::start(&shop, "alice"), json!({"session": "slow"}));
    let [going, queued] = [(); 2].map(|()| client.send("prompt", json!({"text": "Read", "session": "slow"})));
    wait_until(|| shop.path("waiting").exists());
    assert_eq!(client.result("prompt", json!({"text": "Read"}))["answer"], "Told: read ok");
    assert_eq!(client.result("sessions.list", json!({}))["sessions"].as_array().unwrap().len(), 2);
    assert_eq!(client.ask("sessions.fork", json!({"session": "slow", "entry": 0}))["error"]["code"], -32003);

    assert_eq!(client.result("abort", slow.clone())["aborted"], 2);
    assert_eq!(client.response(going)["result"]["status"], "aborted");
    assert_eq!(client.response(queued)["error"]["code"], -32005);
    assert_eq!(client.result("continue", slow.clone())["status"], "completed");
    client.send("sessions.fork", json!({"session": "slow", "entry": 1}));
    assert_eq!(client.result("sessions.load", slow)["entries"].as_array().unwrap().len(), 1);
}

#[test]
fn it_confirms_its_own_calls_and_approves_only_those_of_others() {
    let shop = shop();
    let sure = r#"pause contains {"reason": "sure?", "confirm": true} if input.tool.name == "mail""#;
    shop.policy("before_tool", "sure", sure).script(&[&[("mail", json!({}))], &[("pay", amount(500))]]);
    let (mut maria, session) = (Client::start(&shop, "maria"), json!({"session": "s"}));
    let paused = maria.result("prompt", json!({"text": "Go", "session": "s"}));
    maria.send("approvals.approve", json!({"id": paused["approvals"][0]}));
    let id = text(&maria.result("continue", session.clone())["approvals"][0]);
    assert_eq!(maria.ask("approvals.approve", json!({"id": id}))["error"]["code"], -32002);
    assert_eq!(shop.effects(), ["mail"]);

    for (who, seen) in [("maria", 1), ("mo", 1), ("bob", 0), ("zed", 0)] {
        let listed = Client::start(&shop, who).result("approvals.list", json!({}));
        assert_eq!(listed["approvals"].as_array().unwrap().len(), seen, "{who}");
    }
    Client::start(&shop, "mo").result("approvals.approve", json!({"id": id, "args": amount(400)}));
    assert_eq!(maria.result("continue", session)["status"], "completed");
    assert_eq!(shop.effects(), ["mail", "pay 400"]);
}

#[test]
fn a_requester_is_not_shown_a_result_that_is_held() {
    let shop = shop();
    shop.policy("after_tool", "hold", r#"pause contains "look" if true"#).script(&[&[("read", json!({}))]]);
    let mut alice = Client::start(&shop, "alice");
    let id = alice.result("prompt", json!({"text": "Go"}))["approvals"][0].clone();
    assert!(Client::start(&shop, "mo").result("approvals.list", json!({})).to_string().contains("read ok"));
    alice.result("approvals.list", json!({}));
    assert_eq!(alice.result("approvals.reject", json!({"id": id}))["status"], "rejected");
    assert!(!json!(alice.heard).to_string().contains("read ok"));
}

#[test]
fn a_signal_aborts_the_runs_and_another_process_carries_on() {
    let shop = slow_shop();
    let mut client = Client::start(&shop, "alice");
    let going = client.send("prompt", json!({"text": "Read", "session": "s"}));
    wait_until(|| shop.path("waiting").exists());
    let _still_open = client.child.stdin.take();
    assert!(
        Command::new("sh").args(["-c", &format!("kill {}", client.child.id())]).status().unwrap().success()
    );
    assert_eq!(client.response(going)["result"]["status"], "aborted");
    assert!(client.child.wait().unwrap().success());
    assert_eq!(
        Client::start(&shop, "alice").result("continue", json!({"session": "s"}))["status"],
        "completed"
    );
    shop.run(&["audit", "verify", "--replay"]).exits(0);
}

#[test]
fn it_sees_what_other_processes_do_to_a_session_and_to_the_policies() {
    let shop = shop();
    let (mut client, prompt) = (Client::start(&shop, "alice"), json!({"text": "Go", "session": "s"}));
    client.result("prompt", prompt.clone());
    shop.run(&["run", "Meanwhile", "--session", "s", "--as", "alice"]).exits(0);
    shop.run(&["sessions", "fork", "s", "3", "--as", "alice"]).exits(0);
    client.result("prompt", prompt.clone());
    let fifth = &client.result("sessions.load", json!({"session": "s", "tree": true}))["entries"][4];
    assert_eq!((&fifth["id"], &fifth["parent"]), (&json!(5), &json!(3)));

    shop.policy("before_model", "closed", r#"deny contains "closed" if true"#);
    let client = std::cell::RefCell::new(client);
    wait_until(|| client.borrow_mut().result("prompt", prompt.clone())["stop_reason"] == "denied");
}
