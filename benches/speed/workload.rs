//! The rules and inputs of `benches/workload`, grown to a size and laid out for each engine.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use seamgate::{CallRequest, HarnessBuilder, Principal};
use serde_json::{Map, Value, json};

/// How many `deny` and `pause` rules it has before any are added.
pub(crate) const RULES: usize = 30;
pub(crate) const INPUTS: [&str; 4] = ["1_refund_pause", ALLOWED, DENIED, "4_email_pause"];
pub(crate) const ALLOWED: &str = "2_read_allow";
pub(crate) const DENIED: &str = "3_shell_deny";
/// The principal of both of those, in every project.
pub(crate) const ENGINEER: &str = "engineer";
const RULES_IN_A_FILE: usize = 10;

pub(crate) fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/workload").join(name)
}

fn read_json(name: &str) -> Result<Value> {
    Ok(serde_json::from_str(&fs::read_to_string(path(name))?)?)
}

/// An input, as the peers get it.
pub(crate) fn input(name: &str) -> Result<Value> {
    read_json(&format!("inputs/{name}.json"))
}

/// The JSON Schema of each tool.
pub(crate) fn schemas() -> Result<Map<String, Value>> {
    Ok(serde_json::from_value(read_json("tools.json")?)?)
}

/// Arguments for the allowed call that no other number has.
pub(crate) fn fresh_arguments(number: u64) -> Value {
    json!({"path": format!("/workspace/app/src/handlers/orders_{number}.rs"), "offset": 0, "limit": 2000})
}

/// What the tool answers, in every part that settles a call.
pub(crate) fn result() -> String {
    "some words".repeat(10)
}

/// The input's principal as a `[principals]` section. What has no place in our input is in `attrs`.
pub(crate) fn profile(input: &Value) -> Value {
    let principal = &input["principal"];
    let attrs = json!({
        "session": input["session"], "context": input["context"], "agent": input["agent"],
        "name": principal["name"], "mfa": principal["mfa"], "suspended": principal["suspended"],
    });
    json!({"roles": principal["roles"], "tenant": principal["tenant"], "attrs": attrs})
}

pub(crate) fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("{value} is not text"))
}

pub(crate) fn principal(input: &Value) -> Result<Principal> {
    let profile = profile(input);
    let mut principal = Principal::new(text(&input["principal"]["id"])?).tenant(text(&profile["tenant"])?);
    principal.roles = serde_json::from_value(profile["roles"].clone())?;
    principal.attrs = serde_json::from_value(profile["attrs"].clone())?;
    Ok(principal)
}

pub(crate) fn request(input: &Value) -> Result<CallRequest> {
    let request = CallRequest::new(principal(input)?, text(&input["tool"])?, &input["args"]);
    Ok(request.session(text(&input["session"]["id"])?))
}

/// The tool that guards an added rule, and the reason with which it denies an amount over its number.
pub(crate) fn added(number: usize) -> (String, String) {
    (format!("tool_{number}"), format!("the amount is over {number}"))
}

/// Copies a folder of the workload, and adds rules until there are `rules`.
fn write_rego(from: &str, to: &Path, rules: usize, package: fn(usize) -> String, name: &str) -> Result<()> {
    fs::create_dir_all(to)?;
    for file in fs::read_dir(path(from))? {
        let file = file?;
        fs::copy(file.path(), to.join(file.file_name()))?;
    }
    for first in (RULES..rules).step_by(RULES_IN_A_FILE) {
        let mut source = format!("package {}\n", package(first));
        for number in first..rules.min(first + RULES_IN_A_FILE) {
            let (tool, reason) = added(number);
            source += &format!(
                "\ndeny contains {reason:?} if {{\n\t{name} == {tool:?}\n\tinput.args.amount > {number}\n}}\n"
            );
        }
        fs::write(to.join(format!("added_{first}.rego")), source)?;
    }
    Ok(())
}

/// Writes the Rego of OPA and agent-control-spec, and returns its folder.
pub(crate) fn write_plain(folder: &Path, rules: usize) -> Result<PathBuf> {
    let plain = folder.join("plain");
    // OPA indexes the rules of one package, so joining one that `main` already reads suits it best.
    write_rego("plain", &plain, rules, |_| "shell".into(), "input.tool")?;
    Ok(plain)
}

/// Writes Cedar's policies, and returns their file.
pub(crate) fn write_cedar(folder: &Path, rules: usize) -> Result<PathBuf> {
    let mut source = fs::read_to_string(path("policies.cedar"))?;
    for number in RULES..rules {
        let action = format!("Action::{:?}", added(number).0);
        source += &format!(
            "forbid(principal, action == {action}, resource) when {{ context.args.amount > {number} }};\n"
        );
    }
    let file = folder.join("policies.cedar");
    fs::write(&file, source)?;
    Ok(file)
}

/// A Seamgate project with the workload's rules, and a SQLite store in its folder.
pub(crate) struct Project {
    pub config: PathBuf,
}

impl Project {
    /// Each of `engineers` is a principal who may make the allowed call.
    pub(crate) fn write(folder: &Path, rules: usize, engineers: &[impl AsRef<str>]) -> Result<Self> {
        let package = |first| format!("seamgate.before_tool.added_{first}");
        write_rego("seamgate", &folder.join("policies"), rules, package, "input.tool.name")?;

        let amount =
            json!({"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"]});
        let schemas =
            schemas()?.into_iter().chain((RULES..rules).map(|rule| (added(rule).0, amount.clone())));
        let tools: Map<_, _> = schemas.map(|(name, schema)| (name, json!({"parameters": schema}))).collect();
        let profile = profile(&input(ALLOWED)?);
        let principals: Map<_, _> =
            engineers.iter().map(|name| (name.as_ref().into(), profile.clone())).collect();

        let config = folder.join("seamgate.toml");
        fs::write(&config, toml::to_string(&json!({"tools": tools, "principals": principals}))?)?;
        Ok(Self { config })
    }

    /// Changes the configuration, as JSON.
    pub(crate) fn configure(&self, change: impl FnOnce(&mut Value)) -> Result<()> {
        let mut config = toml::from_str(&fs::read_to_string(&self.config)?)?;
        change(&mut config);
        Ok(fs::write(&self.config, toml::to_string(&config)?)?)
    }

    pub(crate) fn builder(&self) -> Result<HarnessBuilder> {
        Ok(HarnessBuilder::from_config(&self.config)?)
    }

    /// `seamgate`, with this configuration.
    pub(crate) fn command(&self, words: &[&str]) -> std::process::Command {
        let mut command = crate::process::seamgate();
        command.arg("--config").arg(&self.config).args(words);
        command
    }
}
