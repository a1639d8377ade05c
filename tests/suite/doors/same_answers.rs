//! One table of calls through every front door. What the model is told must be the same, byte for byte.

use std::io::Write;
use std::process::{Command, Stdio};

use regex::Regex;
use seamgate::{CallRequest, HarnessBuilder, Principal};
use serde_json::{Value, json};

use crate::support::mcp::{self, Client, ERAS, Server};
use crate::support::shop::text;
use crate::support::{Project, Ran};

const BEFORE: &str = r#"
allow if { "clerk" in input.principal.roles; input.tool.name != "wipe" }
deny contains "it is \"unlucky\" — très" if input.args.amount == 13
deny contains "13 is odd" if input.args.amount == 13
deny contains "never" if 1 / (input.args.amount - 7) == 0
pause contains "over 100" if input.args.amount > 100
charge contains {"budget": "cash", "amount": input.args.amount} if input.tool.name == "pay"
"#;
const AFTER: &str = r#"
deny contains "for the board only" if input.tool.name == "minutes"
mask contains {"path": "result.text", "pattern": `PIN \d+`}
"#;

/// Each tool, and what it returns.
const TOOLS: [(&str, &str); 4] =
    [("pay", "paid"), ("wipe", "wiped"), ("minutes", "sell"), ("lookup", "it is PIN 4711")];

/// The tool, its `amount`, whether it runs, and what the model is told.
pub(crate) fn table() -> Vec<(&'static str, Value, bool, &'static str)> {
    vec![
        ("wipe", json!(1), false, "DENIED by policy: no policy allows wipe"),
        ("pay", json!(13), false, "DENIED by policy: 13 is odd; it is \"unlucky\" — très"),
        ("pay", json!(7), false, "DENIED by policy: policy error in seamgate.before_tool.rules"),
        (
            "pay",
            json!("ten"),
            false,
            "DENIED by policy: invalid arguments for pay: `amount` is not of type \"number\"",
        ),
        ("pay", json!(40), true, "paid"),
        (
            "pay",
            json!(30),
            false,
            "DENIED by policy: the budget cash has 10 left of 50 in all, and this needs 30",
        ),
        (
            "minutes",
            json!(1),
            true,
            "DENIED by policy: for the board only. The tool ran, and its result is withheld.",
        ),
        ("lookup", json!(1), true, "it is [masked]"),
        ("lookup", json!(500), false, "PAUSED for approval <id>: over 100"),
    ]
}

/// With `commands` the project runs its tools itself, and notes each in `ran`.
pub(crate) fn project(commands: bool) -> Project {
    let mut config =
        "[model]\nprovider = \"script\"\nscript = \"script.json\"\n[principals.ann]\nroles = [\"clerk\"]\n\
                      [budgets.cash]\nlimit = 50\n"
            .to_owned();
    for (tool, result) in TOOLS {
        config += &format!(
            "[tools.{tool}]\nparameters = {{ type = \"object\", properties.amount.type = \"number\" }}\n"
        );
        if commands {
            config += &format!("command = [\"sh\", \"-c\", \"echo >> ran; printf '{result}'\"]\n");
        }
    }
    let project = Project::new(&config);
    project.policy("before_tool", "rules", BEFORE).policy("after_tool", "results", AFTER).script(&[]);
    project
}

pub(crate) fn returns(tool: &str) -> &'static str {
    TOOLS.iter().find(|(name, _)| *name == tool).unwrap().1
}

/// `call` makes one call, and gives whether the tool ran and what the model was told.
#[track_caller]
pub(crate) fn assert_same(project: &Project, mut call: impl FnMut(&str, Value) -> (bool, String)) {
    let id = Regex::new(r"apr_\w+").unwrap();
    for (tool, amount, runs, told) in table() {
        let (ran, message) = call(tool, json!({"amount": amount}));
        assert_eq!((ran, &*id.replace(&message, "<id>")), (runs, told), "{tool} {amount}");
    }
    project.replays();
}

/// Whether a command tool runs during `call`.
fn watching(project: &Project, call: impl FnOnce() -> String) -> (bool, String) {
    let before = project.read("ran");
    let message = call();
    (project.read("ran") != before, message)
}

#[test]
fn the_library() {
    let project = project(true);
    let harness = HarnessBuilder::from_config(project.path("seamgate.toml")).unwrap().build().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    assert_same(&project, |tool, args| {
        let request = CallRequest::new(Principal::new("ann").role("clerk"), tool, args);
        watching(&project, || runtime.block_on(harness.call(request)).message)
    });
}

#[test]
fn our_own_loop() {
    let project = project(true);
    assert_same(&project, |tool, args| {
        watching(&project, || {
            let events = project.script(&[&[(tool, args)]]).run(&["run", "Go", "--as=ann", "--json"]).lines();
            text(&events.iter().find(|event| event["type"] == "tool_result").unwrap()["text"])
        })
    });
}

#[test]
fn the_mcp_proxy() {
    for era in ERAS {
        let project = project(false);
        let server = Server::new(&project, "server", era, &TOOLS.map(|(tool, _)| tool));
        for (tool, result) in TOOLS {
            server.answers(tool, mcp::text(result));
        }
        let mut client = Client::start(&project, era, &["mcp", "--as=ann", "--", "server/server.sh"]);
        assert_same(&project, |tool, args| {
            let before = server.received("tools/call");
            let answer = client.ask("tools/call", json!({"name": tool, "arguments": args}));
            (server.received("tools/call") > before, text(&answer["content"][0]["text"]))
        });
    }
}

#[test]
fn mcp_for_a_team() {
    let project = project(false);
    let server = Server::new(&project, "server", ERAS[0], &TOOLS.map(|(tool, _)| tool));
    for (tool, result) in TOOLS {
        server.answers(tool, mcp::text(result));
    }
    let served = project.set("mcp.shop", "command = ['server/server.sh']").serve();
    let ann = crate::mcp::team::Member::join(&served, project.token("ann"));
    assert_same(&project, |tool, args| {
        let before = server.received("tools/call");
        let told = ann.call(tool, args);
        (server.received("tools/call") > before, told)
    });
}

#[test]
fn the_hook() {
    let project = project(false);
    assert_same(&project, |tool, args| {
        let ask = |event| {
            let input = json!({"hook_event_name": event, "session_id": "s", "tool_use_id": "t", "tool_name": tool,
                               "tool_input": args, "tool_response": returns(tool)});
            let ran =
                project.run_with_input(&["hook", "claude-code", "--as=ann"], &input.to_string()).exits(0);
            ran.lines().pop().unwrap_or_default()["hookSpecificOutput"].clone()
        };
        match ask("PreToolUse")["permissionDecisionReason"].as_str() {
            Some(reason) => (false, reason.into()),
            None => (true, ask("PostToolUse")["updatedToolOutput"].as_str().unwrap_or(returns(tool)).into()),
        }
    });
}

#[test]
fn http() {
    let project = project(false);
    let (token, served) = (project.token("ann"), project.serve());
    let client = served.with(&token);
    assert_same(&project, |tool, args| match client.call(tool, &args) {
        permitted if permitted["status"] == "permitted" => {
            (true, text(&client.settle(&permitted, "done", returns(tool)).ok()["message"]))
        }
        answered => (false, text(&answered["message"])),
    });
}

#[test]
#[ignore = "needs the frameworks, from .ci/install.d/python-adapters"]
fn the_python_frameworks() {
    let whole = ["langchain", "agent-framework", "openai-agents", "pydantic-ai"].map(|name| (name, None));
    for (framework, flag) in whole.into_iter().chain([("pydantic-ai", Some("--stream"))]) {
        let project = project(false);
        let mut driver = Command::new("adapters-python");
        driver
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/doors.py"))
            .arg(framework)
            .arg(project.path("seamgate.toml"))
            .args(flag);
        driver
            .env("SEAMGATE_BIN", env!("CARGO_BIN_EXE_seamgate"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut driver = driver.spawn().unwrap();
        for (tool, amount, ..) in table() {
            let call = json!({"tool": tool, "args": {"amount": amount}, "principal": "ann", "session": "s", "returns": returns(tool)});
            writeln!(driver.stdin.as_ref().unwrap(), "{call}").unwrap();
        }
        driver.stdin.take();
        let mut answers = Ran::from(driver.wait_with_output().unwrap()).exits(0).lines().into_iter();
        assert_same(&project, |_, _| {
            let answer = answers.next().unwrap();
            (answer["ran"] == true, text(&answer["message"]))
        });
    }
}
