//! What the MCP proxy adds to a call.

use std::process::Command;
use std::{env, io};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::Scale;
use crate::calls::verified_records;
use crate::process::{self, Dialogue};
use crate::report::{heading, mean, median, quantile, timed, times};
use crate::workload::{self, ENGINEER, Project, RULES};

const REVISION: &str = "2025-11-25";

/// A server on stdio that offers the workload's tools, and answers at once.
pub(crate) fn serve() -> Result<()> {
    let tools =
        workload::schemas()?.into_iter().map(|(name, schema)| json!({"name": name, "inputSchema": schema}));
    let tools: Vec<_> = tools.collect();
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let Some(id) = request.get("id") else { continue };
        let (field, answer) = match request["method"].as_str() {
            Some("initialize") => {
                let info = json!({"name": "instant", "version": "1"});
                (
                    "result",
                    json!({"protocolVersion": REVISION, "capabilities": {"tools": {}}, "serverInfo": info}),
                )
            }
            Some("tools/list") => ("result", json!({"tools": tools})),
            Some("tools/call") => {
                ("result", json!({"content": [{"type": "text", "text": workload::result()}]}))
            }
            _ => ("error", json!({"code": -32601, "message": "Method not found"})),
        };
        println!("{}", json!({"jsonrpc": "2.0", "id": id, field: answer}));
    }
    Ok(())
}

struct Client {
    server: Dialogue,
    requests: u64,
}

impl Client {
    fn connect(command: &mut Command) -> Result<Self> {
        let mut client = Self { server: Dialogue::start(command)?, requests: 0 };
        let info = json!({"name": "speed", "version": "1"});
        client.ask(
            "initialize",
            json!({"protocolVersion": REVISION, "capabilities": {}, "clientInfo": info}),
        )?;
        client.server.say(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;
        client.ask("tools/list", json!({}))?;
        Ok(client)
    }

    fn ask(&mut self, method: &str, params: Value) -> Result<Value> {
        self.requests += 1;
        let request = json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params});
        let mut answer = self.server.ask(&request)?;
        ensure!(answer["id"] == self.requests && answer["result"].is_object(), "{method} got {answer}");
        Ok(answer["result"].take())
    }

    /// The seconds of one round trip.
    fn call(&mut self) -> Result<f64> {
        let params = json!({"name": "read_file", "arguments": workload::fresh_arguments(self.requests)});
        let (seconds, result) = timed(|| self.ask("tools/call", params))?;
        ensure!(result["content"][0]["text"] == workload::result(), "the call got {result}");
        Ok(seconds)
    }
}

pub(crate) fn run(scale: Scale) -> Result<()> {
    let (scratch, program) = (process::scratch()?, env::current_exe()?);
    let project = Project::write(scratch.path(), RULES, &[ENGINEER])?;
    let mut direct = Client::connect(Command::new(&program).arg("--mcp-server"))?;
    let mut proxy = project.command(&["mcp", "--as", ENGINEER, "--"]);
    let mut proxied = Client::connect(proxy.arg(&program).arg("--mcp-server"))?;

    let (mut straight, mut through) = (Vec::new(), Vec::new());
    for _ in 0..scale.pick(10, 2) {
        for (client, samples) in [(&mut direct, &mut straight), (&mut proxied, &mut through)] {
            for _ in 0..scale.pick(300, 20) {
                samples.push(client.call()?);
            }
        }
    }
    let records = verified_records(&project.builder()?.build()?)?;
    ensure!(records >= 2 * through.len() as u64, "the proxy wrote only {records} records");

    let [straight, through] = [straight, through].map(|all| [median(&all), mean(&all), quantile(&all, 0.99)]);
    heading("Round trip | Median | Mean | 99th percentile");
    times("Straight to the server", straight);
    times("Through the proxy", through);
    times("Added", through.iter().zip(straight).map(|(through, straight)| through - straight));
    Ok(())
}
