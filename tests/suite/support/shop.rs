//! A shop whose tools write what they do to `effects.log`, which stands for the other system.

use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Project, Ran};

const CONFIG: &str = r#"
[agent]
id = "shop"
[model]
provider = "script"
script = "script.json"
[principals]
alice.roles = ["support"]
bob.roles = ["support"]
maria.roles = ["support", "manager"]
mo.roles = ["manager"]
fin.roles = ["finance"]
zed = { roles = ["support", "manager"], tenant = "other" }
[approvals]
roles = ["manager"]
[budgets.refunds]
limit = 5000
[tools.refund]
command = ["sh", "tool.sh"]
key = ["order"]
[tools.pay]
command = ["sh", "tool.sh"]
[tools.mail]
command = ["sh", "tool.sh"]
[tools.upsert]
command = ["sh", "tool.sh"]
effect = "idempotent"
[tools.read]
command = ["sh", "tool.sh"]
effect = "read"
"#;

const TOOL: &str = r#"set -e
read -r args
if [ -f before.sh ]; then . ./before.sh; fi
echo "$SEAMGATE_TOOL $SEAMGATE_IDEMPOTENCY_KEY $SEAMGATE_CALL $args" >> effects.log
if [ -f after.sh ]; then . ./after.sh; fi
echo "$SEAMGATE_TOOL ok"
"#;

const PROBE: &str = r#"grep -q " $SEAMGATE_IDEMPOTENCY_KEY " effects.log
case $? in
0) echo '{"happened": true, "result": "found it"}' ;;
1) echo '{"happened": false}' ;;
*) exit 1 ;;
esac
"#;

pub(crate) const GRANT: &str = r#"allow if "support" in input.principal.roles
charge contains {"budget": "refunds", "amount": input.args.amount} if input.args.amount"#;
pub(crate) const OVER_100: &str =
    r#"pause contains "over $100" if object.get(input.args, "amount", 0) > 100"#;
pub(crate) const WITH_PROBE: &str = r#"reconcile = ["sh", "probe.sh"]"#;

/// One line of `effects.log`.
#[derive(Debug)]
pub(crate) struct Sent {
    pub tool: String,
    pub key: String,
    pub call: String,
    pub args: Value,
}

pub(crate) fn shop() -> Project {
    let shop = Project::new(CONFIG);
    shop.write("tool.sh", TOOL).write("probe.sh", PROBE).write("effects.log", "").script(&[]);
    shop.policy("before_tool", "grant", GRANT).policy("before_tool", "limit", OVER_100);
    shop
}

pub(crate) fn amount(amount: u32) -> Value {
    json!({"amount": amount})
}

pub(crate) fn order(order: &str, amount: u32) -> Value {
    json!({"order": order, "amount": amount})
}

/// A script with one reply for each of `turns`, and then an answer that is the last results.
pub(crate) fn script(turns: &[&[(&str, Value)]]) -> String {
    let call = |(tool, args): &(&str, Value)| json!({"tool": tool, "args": args});
    let turns = turns.iter().map(|calls| json!({"calls": calls.iter().map(call).collect::<Value>()}));
    turns.chain([json!({"say": "Told: {{result}}"})]).collect::<Value>().to_string()
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).into()
}

pub(crate) fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never came about");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The log's records, read from the store without the product's help.
pub(crate) fn records(store: &Path) -> Vec<Value> {
    let store = rusqlite::Connection::open(store).unwrap();
    let mut query = store.prepare("SELECT line FROM records ORDER BY seq").unwrap();
    let lines = query.query_map([], |row| Ok(serde_json::from_slice(row.get_ref(0)?.as_bytes()?).unwrap()));
    lines.unwrap().map(Result::unwrap).collect()
}

pub(crate) fn count(records: &[Value], kind: &str, status: &str) -> usize {
    records.iter().filter(|record| record["kind"] == kind && record["status"] == status).count()
}

impl Project {
    /// Adds `lines` to a section of the configuration, which is made if need be.
    pub(crate) fn set(&self, section: &str, lines: &str) -> &Self {
        let (config, header) = (self.read("seamgate.toml"), format!("[{section}]\n"));
        let config = if config.contains(&header) { config } else { config + &header };
        self.write("seamgate.toml", config.replace(&header, &format!("{header}{lines}\n")))
    }

    pub(crate) fn replace(&self, file: &str, old: &str, new: &str) -> &Self {
        assert!(self.read(file).contains(old), "no {old} in {file}");
        self.write(file, self.read(file).replace(old, new))
    }

    pub(crate) fn script(&self, turns: &[&[(&str, Value)]]) -> &Self {
        self.write("script.json", script(turns))
    }

    /// Has the next tool to run do `action`, `"before"` or `"after"` its effect.
    pub(crate) fn once(&self, when: &str, action: &str) -> &Self {
        self.write(&format!("{when}.sh"), format!("rm {when}.sh\n{action}\n"))
    }

    /// Has the next tool to run kill the `seamgate` that started it.
    pub(crate) fn crash(&self, when: &str) -> &Self {
        self.once(when, "kill -s KILL $PPID; sleep 60")
    }

    pub(crate) fn start_call(&self, who: &str, tool: &str, args: &Value) -> Child {
        self.command(&["call", tool, "--args", &args.to_string(), "--as", who, "--json"]).spawn().unwrap()
    }

    pub(crate) fn call_as(&self, who: &str, tool: &str, args: &Value) -> Ran {
        finish(self.start_call(who, tool, args))
    }

    pub(crate) fn call_in(&self, session: &str, tool: &str, args: &Value) -> Ran {
        self.run(&["call", tool, "--args", &args.to_string(), "--as=alice", "--session", session, "--json"])
    }

    /// Makes a call as alice that must pause, and gives the id of its request.
    #[track_caller]
    pub(crate) fn ask(&self, tool: &str, args: &Value) -> String {
        text(&self.call_as("alice", tool, args).exits(4).last()["approval"])
    }

    pub(crate) fn task(&self) -> Ran {
        self.run(&["run", "Do the job", "--as", "alice", "--json"])
    }

    /// Starts a run that must pause, and gives its id and those of its requests.
    #[track_caller]
    pub(crate) fn paused_task(&self) -> (String, Vec<String>) {
        let end = self.task().exits(4).last();
        (text(&end["run"]), end["approvals"].as_array().unwrap().iter().map(text).collect())
    }

    pub(crate) fn resume(&self, run: &str) -> Ran {
        self.run(&["resume", run, "--json"])
    }

    pub(crate) fn approve(&self, id: &str, who: &str) -> Ran {
        self.run(&["approvals", "approve", id, "--as", who])
    }

    pub(crate) fn edit(&self, id: &str, who: &str, args: &Value) -> Ran {
        self.run(&["approvals", "approve", id, "--as", who, "--args", &args.to_string()])
    }

    pub(crate) fn reject(&self, id: &str, who: &str) -> Ran {
        self.run(&["approvals", "reject", id, "--as", who, "--reason", "too much"])
    }

    pub(crate) fn status_of(&self, id: &str) -> String {
        text(&self.run(&["approvals", "show", id, "--json"]).exits(0).last()["status"])
    }

    pub(crate) fn unknown(&self) -> Vec<Value> {
        self.run(&["effects", "list", "--json"]).exits(0).lines()
    }

    /// The id of the call whose process was just killed, once its tool has been stopped too.
    pub(crate) fn orphan(&self) -> String {
        wait_until(|| !self.unknown().is_empty());
        text(&self.unknown()[0]["id"])
    }

    pub(crate) fn used(&self, budget: &str) -> String {
        let uses = self.run(&["budgets", "--json"]).exits(0).lines();
        text(&uses.iter().find(|used| used["budget"] == budget).unwrap()["used"])
    }

    pub(crate) fn sent(&self) -> Vec<Sent> {
        let read = |line: &str| {
            let [tool, key, call, args] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            Sent { tool: tool.into(), key: key.into(), call: call.into(), args: args.parse().unwrap() }
        };
        self.read("effects.log").lines().map(read).collect()
    }

    /// Each effect as its tool and amount, such as `pay 10`.
    pub(crate) fn effects(&self) -> Vec<String> {
        let told = |sent: Sent| format!("{} {}", sent.tool, sent.args["amount"]).replace(" null", "");
        self.sent().into_iter().map(told).collect()
    }

    pub(crate) fn log(&self) -> Vec<Value> {
        match std::env::var_os(crate::support::STORE_VARIABLE) {
            Some(_) => self.run(&["audit", "show", "--json"]).exits(0).lines(),
            None => records(&self.path(".seamgate/store.db")),
        }
    }
}
