//! What ten times the input costs, under a cap on memory.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::Scale;
use crate::process::{self, Cost};
use crate::report::{heading, time};

const MOST_RATIO: f64 = 15.0;

const CONFIG: &str = r#"
[policy]
time_limit = "60s"
[redact]
kinds = ["secrets", "emails"]
[tools.put]
command = ["sh", "-c", "cat > /dev/null; cat result.json"]
sensitive = { value = "recipient" }
trusted = ["id"]
"#;
const BEFORE: &str = r#"package seamgate.before_tool.put
allow if input.tool.name == "put"
deny contains "empty" if count(object.get(input.args, "value", "none")) == 0"#;
const AFTER: &str = r#"package seamgate.after_tool.put
deny contains "empty" if count(input.result.json.value) == 0"#;

/// Makes a value of about so many bytes.
type Shape = fn(usize) -> Value;

const SHAPES: [(&str, Shape); 2] = [
    ("text", |bytes| (0..bytes / 12).map(|word| format!("word{word:07} ")).collect::<String>().into()),
    ("rows", |bytes| {
        let row = |row| json!({"id": format!("row-{row:07}"), "to": format!("user{row:07}@example.com")});
        (0..bytes / 52).map(row).collect()
    }),
];

struct Door {
    name: &'static str,
    words: &'static str,
    /// Where the input goes. The command's stdin is `input.json`.
    file: &'static str,
    wrap: fn(Value) -> Value,
    /// What the command prints only if it has taken the input.
    proof: &'static str,
}

const DOORS: [Door; 5] = [
    Door { name: "Arguments", words: "call put --args -", file: "input.json", wrap: |it| it, proof: "small" },
    Door { name: "Result", words: "call put", file: "result.json", wrap: |it| it, proof: "0000001" },
    Door { name: "Hook event", words: "hook claude-code", file: "input.json", wrap: event, proof: "" },
    Door {
        name: "Transcript",
        words: "policy replay input.json --json",
        file: "input.json",
        wrap: transcript,
        proof: r#""verdict":"allow""#,
    },
    Door { name: "Data file", words: "call put", file: "policies/list.json", wrap: |it| it, proof: "small" },
];

fn event(args: Value) -> Value {
    json!({"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "put", "tool_input": args})
}

fn transcript(result: Value) -> Value {
    let call = json!({"id": "1", "type": "function", "function": {"name": "put", "arguments": "{}"}});
    json!({"messages": [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": result.to_string()},
    ]})
}

fn run_once(folder: &Path, door: &Door, input: &str) -> Result<Cost> {
    fs::create_dir(folder.join("policies"))?;
    for (name, text) in [
        ("seamgate.toml", CONFIG),
        ("policies/before.rego", BEFORE),
        ("policies/after.rego", AFTER),
        ("input.json", "{}"),
        ("result.json", r#"{"value": "small"}"#),
        (door.file, input),
    ] {
        fs::write(folder.join(name), text)?;
    }
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"ulimit -d 1048576 && exec "$0" "$@" 2>&1"#])
        .arg(process::seamgate().get_program());
    command.args(door.words.split(' ')).current_dir(folder).stdin(File::open(folder.join("input.json"))?);
    let (cost, said) = process::measure(&mut command)?;
    ensure!(said.contains(door.proof) && !said.contains("DENIED"), "{} got {said:.300}", door.name);
    Ok(cost)
}

pub(crate) fn run(scale: Scale) -> Result<()> {
    let (largest, rounds) = scale.pick((4_000_000, 11), (1_000_000, 1));
    let sizes = [1000, 100, 10, 1].map(|share| largest / share);
    let columns: Vec<_> = sizes[1..].iter().map(|bytes| format!("{} KB", bytes / 1000)).collect();
    heading(&format!("Input | {} | Ratio | Met", columns.join(" | ")));
    for (door, (shape, make)) in DOORS.iter().flat_map(|door| SHAPES.map(|shape| (door, shape))) {
        let inputs = sizes.map(|bytes| (door.wrap)(json!({"value": make(bytes)})).to_string());
        let mut costs = sizes.map(|_| Vec::new());
        for _ in 0..rounds {
            for (input, costs) in inputs.iter().zip(&mut costs) {
                costs.push(run_once(process::scratch()?.path(), door, input)?);
            }
        }
        let [start, more @ ..] = costs.map(|costs| Cost::typical(&costs).cpu);
        let added = more.map(|cpu| cpu.saturating_sub(start).as_secs_f64());
        let ratio = added[2] / added[1];
        let met = if ratio <= MOST_RATIO { "yes" } else { "**no**" };
        println!("| {}, {shape} | {} | {ratio:.1} | {met} |", door.name, added.map(time).join(" | "));
    }
    Ok(())
}
