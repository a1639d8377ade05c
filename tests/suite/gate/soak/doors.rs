//! One try at a refund through each front door, whose process may be killed at any moment.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use serde_json::{Value, json};

use super::killer::{Pipes, Process};
use super::{Job, Worker};
use crate::support::mcp::{self, Era, Server};
use crate::support::shop::{text, wait_until};
use crate::support::{Project, Ran};

/// What the tool is given in place of an id that its door does not pass on.
pub(super) const NOT_GIVEN: &str = "-";

#[derive(Debug, Clone, Copy)]
pub(super) enum Door {
    Call,
    Run,
    Rpc,
    /// `POST /v1/calls` with `"run": true`.
    ServeRun,
    /// `POST /v1/calls`, after which the worker runs the tool and settles.
    ServeHosted,
    Hook,
    Mcp,
}

pub(super) enum Reply {
    /// The process was killed, or there is nothing to do but to ask again.
    None,
    Paused(String),
    Unknown,
    OverCap,
    Refunded,
}

impl Door {
    /// The doors through which two workers may race for one order. A run would end at a host's
    /// unknown outcome, and an MCP server's tool is another tool.
    pub(super) const RIVALS: [&[Self]; 5] = [
        &[Self::Call, Self::Run, Self::Rpc, Self::ServeRun],
        &[Self::ServeHosted, Self::Hook],
        &[Self::Mcp],
        &[Self::Run, Self::Rpc],
        &[Self::ServeHosted, Self::Hook, Self::Call, Self::ServeRun],
    ];
}

impl Reply {
    /// Every door tells the model the same words. `pointer` says where they are in its answer.
    fn of(answer: &Value, pointer: &str) -> Self {
        let message = answer.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        if let Some(rest) = message.strip_prefix("PAUSED for approval ") {
            Self::Paused(rest.split(':').next().unwrap().into())
        } else if message.starts_with("OUTCOME UNKNOWN") {
            Self::Unknown
        } else if message.contains("the budget cap has") {
            Self::OverCap
        } else {
            assert!(message.ends_with("refund ok") || message.ends_with("found it"), "{answer}");
            Self::Refunded
        }
    }

    fn of_run(end: &Value) -> Self {
        end.pointer("/approvals/0").map_or_else(|| Self::of(end, "/answer"), |id| Self::Paused(text(id)))
    }
}

/// A server whose `mcp_refund` runs the shop's tool. While it lives, it keeps its worker's pipe open.
pub(super) fn add_mcp_server(shop: &Project) {
    shop.set("tools.mcp_refund", r#"key = ["order"]"#);
    let refund = format!(
        r#"printf '%s\n' "$line" | sed 's/.*"arguments":\({{[^}}]*}}\).*/\1/' | (
    cd .. && SEAMGATE_TOOL=refund SEAMGATE_IDEMPOTENCY_KEY={NOT_GIVEN} SEAMGATE_CALL={NOT_GIVEN} sh tool.sh > /dev/null
)
result '{}'"#,
        mcp::text("refund ok")
    );
    let tools = json!({"tools": [{"name": "mcp_refund", "inputSchema": {"type": "object"}}]});
    Server::new(shop, "server", Era::Handshake, &[]).answers("tools_list", tools).on("mcp_refund", &refund);
    shop.write("mcp.sh", "#!/bin/sh\nexec server/server.sh 3<> \"$SOAK_PIPE\"\n");
}

impl Worker<'_> {
    pub(super) fn ask(&mut self, door: Door, job: &mut Job) -> Reply {
        match door {
            Door::Call => self.call(job),
            Door::Run => self.run(job),
            Door::Rpc => self.rpc(job),
            Door::ServeRun => {
                let answer = self.post("serve: run", "/v1/calls", &call_request(job, true));
                answer.map_or(Reply::None, |answer| Reply::of(&answer, "/message"))
            }
            Door::ServeHosted => self.hosted(job),
            Door::Hook => self.hook(job),
            Door::Mcp => self.mcp(job),
        }
    }

    fn command(&self, words: &[&str]) -> Command {
        self.soak.shop.command(&[&["--config", &format!("{}.toml", self.name)], words].concat())
    }

    pub(super) fn run_command(&mut self, door: &'static str, words: &[&str], input: &str) -> Ran {
        let process = Process::start(&mut self.command(words));
        let (stdout, ran) = self.killer.during(door, process, |pipes| {
            pipes.write(input);
            pipes.stdin = None;
            std::io::read_to_string(&mut pipes.stdout).unwrap()
        });
        Ran { stdout, ..ran }
    }

    /// What `talk` heard from a door that stays open. Only a kill may leave it with no answer.
    fn converse(
        &mut self,
        door: &'static str,
        process: Process,
        talk: impl FnOnce(&mut Pipes) -> Option<Value>,
    ) -> Option<Value> {
        let (answer, ran) = self.killer.during(door, process, talk);
        assert!(ran.code == -1 || (ran.code == 0 && answer.is_some()), "{door}: {ran:?}");
        answer
    }

    fn call(&mut self, job: &Job) -> Reply {
        let args = job.args.to_string();
        let words = ["call", "refund", "--args", &args, "--as=alice", "--session", &job.session, "--json"];
        match self.run_command("call", &words, "") {
            Ran { code: -1, .. } => Reply::None,
            ran => Reply::of(&ran.last(), "/message"),
        }
    }

    fn run(&mut self, job: &mut Job) -> Reply {
        let ran = match &job.run {
            None => self.run_command(
                "run",
                &["run", "Refund", "--as=alice", "--session", &job.session, "--json"],
                "",
            ),
            Some(run) => self.run_command("resume", &["resume", run, "--json"], ""),
        };
        let first = ran.stdout.lines().next().and_then(|line| line.parse::<Value>().ok());
        job.run = job.run.take().or(first.and_then(|event| event["run"].as_str().map(String::from)));
        match ran.code {
            -1 => Reply::None,
            2 if !job.is_approved && ran.stderr.contains("there is no run") => {
                job.run = None;
                Reply::None
            }
            0 | 3 | 4 => Reply::of_run(&ran.last()),
            _ => panic!("{ran:?}"),
        }
    }

    fn rpc(&mut self, job: &mut Job) -> Reply {
        const NOTHING_TO_CONTINUE: [i32; 2] = [-32001, -32602];
        let (method, params) = match job.run.replace(job.session.clone()) {
            None => ("prompt", json!({"text": "Refund", "session": job.session})),
            Some(_) => ("continue", json!({"session": job.session})),
        };
        let mut process = Process::start(&mut self.command(&["rpc", "--as=alice"]));
        process.greet(|pipes| json_rpc(pipes, "abort", json!({})));
        let Some(answer) = self.converse("rpc", process, |pipes| json_rpc(pipes, method, params)) else {
            return Reply::None;
        };
        let Some(error) = answer.get("error") else { return Reply::of_run(&answer["result"]) };
        // The run never started, or it ended and its answer was lost. The client starts afresh.
        assert!(
            method == "continue" && NOTHING_TO_CONTINUE.iter().any(|code| error["code"] == *code),
            "{error}"
        );
        job.session.push('+');
        job.run = None;
        job.is_approved = false;
        Reply::None
    }

    fn mcp(&mut self, job: &Job) -> Reply {
        let pipe = self.soak.shop.path(&format!("{}.pipe", self.name));
        assert!(pipe.exists() || Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let mut command = self.command(&["mcp", "--as=alice", "--session", &job.session, "--", "./mcp.sh"]);
        let mut process = Process::start(command.env("SOAK_PIPE", &pipe));
        let client = json!({"name": "soak", "version": "1"});
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
        process.greet(|pipes| json_rpc(pipes, "initialize", hello));
        process.pipes.write("{\"jsonrpc\": \"2.0\", \"method\": \"notifications/initialized\"}\n");
        let call = json!({"name": "mcp_refund", "arguments": job.args});
        let answer = self.converse("mcp", process, |pipes| json_rpc(pipes, "tools/call", call));

        // The server may outlive its proxy, and nobody can say what happened until it has gone.
        let mut pipe = File::from(
            rustix::fs::open(pipe, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
                .unwrap(),
        );
        wait_until(|| pipe.read(&mut [0]).is_ok());
        answer.map_or(Reply::None, |answer| Reply::of(&answer, "/result/content/0/text"))
    }

    /// One request, to a server of its own.
    fn post(&mut self, door: &'static str, path: &str, body: &Value) -> Option<Value> {
        let mut process = Process::start(&mut self.command(&["serve", "--child", "--as=alice"]));
        let hello = process.greet(Pipes::read_json);
        let body = body.to_string();
        let request = format!(
            "POST {path} HTTP/1.0\r\nAuthorization: Bearer {}\r\nContent-Length: {}\r\n\r\n{body}",
            text(&hello["token"]),
            body.len()
        );
        self.converse(door, process, |_| {
            let mut stream = TcpStream::connect(text(&hello["url"]).trim_start_matches("http://")).ok()?;
            stream.write_all(request.as_bytes()).ok()?;
            let answer = std::io::read_to_string(stream).ok()?;
            let (head, body) = answer.split_once("\r\n\r\n")?;
            assert!(head.starts_with("HTTP/1.0 200"), "{path}: {answer}");
            body.parse().ok()
        })
    }

    /// Sends a settlement until it is answered, so that many arrive more than once.
    fn settle(&mut self, (path, body): &(String, Value)) -> Value {
        std::iter::repeat_with(|| self.post("serve: settle", path, body)).flatten().next().unwrap()
    }

    fn hosted(&mut self, job: &mut Job) -> Reply {
        let Some(permit) = self.post("serve: admit", "/v1/calls", &call_request(job, false)) else {
            return Reply::None;
        };
        if permit["status"] != "permitted" {
            return Reply::of(&permit, "/message");
        }
        let settlement = |outcome: &str, result: &str| {
            let mut body = json!({"outcome": outcome, "result": result});
            if let Some(attempt) = permit.get("attempt") {
                body["attempt"] = attempt.clone();
            }
            (format!("/v1/calls/{}/settle", text(&permit["call"])), body)
        };
        match &job.given_up {
            // A late copy of the last attempt's settlement must not free the key of this one.
            Some(late) => drop(self.settle(late)),
            None if self.killer.pick(3) == 0 => {
                self.settle(job.given_up.insert(settlement("did_not_happen", "")));
                return Reply::None;
            }
            None => {}
        }
        let result =
            self.run_tool(&permit["args"], &text(&permit["idempotency_key"]), &text(&permit["call"]));
        Reply::of(&self.settle(&settlement("done", &result)), "/message")
    }

    fn hook(&mut self, job: &Job) -> Reply {
        let event = |name: &str, field: &str, value: &str| {
            json!({"hook_event_name": name, "session_id": job.session, "tool_use_id": format!("use{}", job.tries),
                   "tool_name": "refund", "tool_input": job.args, field: value})
        };
        let Some(answer) = self.tell_hook("hook: before", &event("PreToolUse", "permission_mode", "default"))
        else {
            // The call may have been admitted. The host blocks it, and reports it as failed.
            self.tell_hook_until_heard(&event("PostToolUseFailure", "error", "the hook was killed"));
            return Reply::None;
        };
        if !answer.is_null() {
            return Reply::of(&answer, "/hookSpecificOutput/permissionDecisionReason");
        }
        let result = self.run_tool(&job.args, NOT_GIVEN, NOT_GIVEN);
        assert_eq!(self.tell_hook_until_heard(&event("PostToolUse", "tool_response", &result)), Value::Null);
        Reply::Refunded
    }

    /// Null if the hook has no objection.
    fn tell_hook(&mut self, door: &'static str, event: &Value) -> Option<Value> {
        let words = ["hook", "claude-code", "--as=alice", "--deadline=60s"];
        let ran = self.run_command(door, &words, &event.to_string());
        (ran.code != -1).then(|| ran.exits(0).lines().pop().unwrap_or_default())
    }

    fn tell_hook_until_heard(&mut self, event: &Value) -> Value {
        std::iter::repeat_with(|| self.tell_hook("hook: after", event)).flatten().next().unwrap()
    }

    /// Runs the shop's tool, as a host does.
    fn run_tool(&self, args: &Value, key: &str, call: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-c", r#"printf '%s\n' "$0" | sh tool.sh"#, &args.to_string()]);
        command.envs([
            ("SEAMGATE_TOOL", "refund"),
            ("SEAMGATE_IDEMPOTENCY_KEY", key),
            ("SEAMGATE_CALL", call),
        ]);
        Ran::from(command.current_dir(self.soak.shop.path("")).output().unwrap())
            .exits(0)
            .stdout
            .trim()
            .into()
    }
}

/// Its `id` makes each try of one job the same call.
fn call_request(job: &Job, run: bool) -> Value {
    json!({"tool": "refund", "args": job.args, "session": job.session, "id": job.session, "run": run})
}

/// The answer to one request, past any notifications.
fn json_rpc(pipes: &mut Pipes, method: &str, params: Value) -> Option<Value> {
    pipes
        .write(&format!("{}\n", json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params})));
    std::iter::from_fn(|| pipes.read_json()).find(|message| message["id"] == method)
}
