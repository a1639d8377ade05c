//! A scripted MCP server in /bin/sh, and a client that speaks raw JSON-RPC to the real proxy.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::Project;

const PATIENCE: Duration = Duration::from_secs(30);

/// It logs each line in `received`, and runs `on/<tool>` or `on/<method>` for each request.
const SERVER: &str = r#"#!/bin/sh
cd "$(dirname "$0")"
say() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
result() { say "\"id\":$id,\"result\":$1"; }
field() { printf '%s\n' "$line" | sed -n "s/.*\"$1\":\"\{0,1\}\([^\",}]*\).*/\1/p"; }
while read -r line; do
    printf '%s\n' "$line" >> received
    id=$(field id) script=$(field method | tr / _)
    [ -n "$id" ] && [ -n "$script" ] || continue
    [ "$script" = tools_call ] && script=$(printf '%s\n' "$line" | sed 's/"io[^"]*clientInfo":{[^}]*}//; s/.*"name":"\([^"]*\).*/\1/')
    if [ -f "on/$script" ]; then . "./on/$script"; else say "\"id\":$id,\"error\":{\"code\":-32601,\"message\":\"no\"}"; fi
done
"#;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Era {
    Handshake,
    Stateless,
}

pub(crate) const ERAS: [Era; 2] = [Era::Handshake, Era::Stateless];

pub(crate) struct Server<'a> {
    project: &'a Project,
    folder: &'a str,
}

impl<'a> Server<'a> {
    pub(crate) fn new(project: &'a Project, folder: &'a str, era: Era, tools: &[&str]) -> Self {
        project.write(&format!("{folder}/server.sh"), SERVER);
        let server = Self { project, folder };
        let capabilities =
            json!({"tools": {}, "resources": {}, "prompts": {}, "completions": {}, "logging": {}});
        match era {
            Era::Handshake => server.answers(
                "initialize",
                json!({"protocolVersion": "2025-11-25", "capabilities": capabilities,
                       "serverInfo": {"name": "scripted", "version": "1"}, "instructions": "Be brief."}),
            ),
            Era::Stateless => server.answers(
                "server_discover",
                json!({"resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": capabilities,
                       "ttlMs": 0, "cacheScope": "private"}),
            ),
        };
        server
            .answers("tools_list", json!({"tools": tools.iter().map(|name| tool(name)).collect::<Value>()}));
        for name in tools {
            server.answers(name, text("done"));
        }
        server
    }

    pub(crate) fn on(&self, request: &str, script: &str) -> &Self {
        self.project.write(&format!("{}/on/{request}", self.folder), script);
        self
    }

    pub(crate) fn answers(&self, request: &str, result: Value) -> &Self {
        self.on(request, &format!("result '{result}'"))
    }

    /// How many of the lines that it has received contain `text`.
    pub(crate) fn received(&self, text: &str) -> usize {
        self.project
            .read(&format!("{}/received", self.folder))
            .lines()
            .filter(|line| line.contains(text))
            .count()
    }
}

pub(crate) fn tool(name: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"amount": {"type": "number"}}});
    json!({"name": name, "description": "A tool", "inputSchema": schema, "annotations": {"readOnlyHint": true}})
}

pub(crate) fn text(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

pub(crate) struct Client {
    proxy: Child,
    input: Option<ChildStdin>,
    output: Receiver<Value>,
    era: Era,
    sent: u64,
    /// The notifications and requests that have come while it waited for answers.
    pub heard: Vec<Value>,
}

impl Client {
    /// Of the server in the folder `server`.
    pub(crate) fn of(project: &Project, era: Era) -> Self {
        Self::start(project, era, &["mcp", "--", "server/server.sh"])
    }

    pub(crate) fn start(project: &Project, era: Era, words: &[&str]) -> Self {
        let mut proxy =
            project.command(words).env("TOKEN", "hunter2hunter2").stderr(Stdio::inherit()).spawn().unwrap();
        let (lines, (sender, output)) = (BufReader::new(proxy.stdout.take().unwrap()).lines(), channel());
        std::thread::spawn(move || {
            lines.map_while(Result::ok).try_for_each(|line| sender.send(serde_json::from_str(&line).unwrap()))
        });
        let mut client = Self { input: proxy.stdin.take(), proxy, output, era, sent: 0, heard: Vec::new() };
        if era == Era::Handshake {
            let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}, "sampling": {}},
                               "clientInfo": {"name": "test", "version": "1"}});
            client.ask("initialize", hello);
            client.write(json!({"method": "notifications/initialized"}));
        }
        client
    }

    pub(crate) fn write(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.input.as_ref().unwrap(), "{message}").unwrap();
    }

    pub(crate) fn send(&mut self, method: &str, mut params: Value) -> u64 {
        self.sent += 1;
        params["_meta"]["progressToken"] = "mine".into();
        if self.era == Era::Stateless {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({"elicitation": {}});
            params["_meta"]["io.modelcontextprotocol/logLevel"] = "info".into();
        }
        self.write(json!({"id": self.sent, "method": method, "params": params}));
        self.sent
    }

    /// The next message that is `wanted`.
    pub(crate) fn hear(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let message = self.output.recv_timeout(PATIENCE).expect("the proxy is silent or gone");
            if wanted(&message) {
                return message;
            }
            self.heard.push(message);
        }
    }

    /// The result of a request, without what only its era adds, or `{"error": …}`.
    pub(crate) fn answer(&mut self, id: u64) -> Value {
        let answer = self.hear(|message| message["id"] == id && message.get("method").is_none());
        let Some(mut result) = answer["result"].as_object().cloned() else {
            return json!({"error": answer["error"]});
        };
        result.retain(|name, _| !["resultType", "ttlMs", "cacheScope"].contains(&name.as_str()));
        result.into()
    }

    pub(crate) fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.answer(id)
    }

    pub(crate) fn call(&mut self, tool: &str, args: Value) -> Value {
        self.ask("tools/call", json!({"name": tool, "arguments": args}))
    }

    /// The text of a call that is expected to fail.
    #[track_caller]
    pub(crate) fn refusal(&mut self, tool: &str, args: Value) -> String {
        let result = self.call(tool, args);
        assert_eq!(result["isError"], true, "{result}");
        result["content"][0]["text"].as_str().unwrap().into()
    }

    pub(crate) fn tools(&mut self) -> Vec<String> {
        let listed = self.ask("tools/list", json!({}));
        listed["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.input = None;
        let ended = self.proxy.wait().unwrap();
        assert!(ended.success() || std::thread::panicking(), "{ended}");
    }
}
