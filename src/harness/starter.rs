//! The files of a new project for an MCP server, generated from its list of tools.
//!
//! The list is untrusted. A name is used only if the gate accepts it, which means that it contains nothing
//! that needs escaping. Descriptions and schemas are written only through a serialiser that escapes them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Harness;
use super::config::{FILE_NAME, Project};
use crate::admin::pins::{Offer, review_offers};
use crate::contract::text::{clipped, printable};
use crate::contract::{Error, Principal, Result, ToolSpec};
use crate::gate::Catalog;
use crate::tool::mcp::{Definition, GET_PROMPT, READ_RESOURCE, Role, Server, Upstream};
use crate::validation::Schema;

/// How deep the made-up arguments of a scenario may nest.
const EXAMPLE_DEPTH: usize = 8;

pub(crate) struct Starter {
    /// Each file's path and text.
    pub files: Vec<(String, String)>,
    pub tools: Vec<String>,
    /// Why each of the other tools was left out.
    pub left_out: Vec<Error>,
    server: Server,
    offers: Vec<Offer>,
}

struct Listed {
    name: String,
    description: String,
    schema: Value,
    claim: &'static str,
}

impl Starter {
    /// Starts `command` as the proxy would, asks what it offers, and ends it.
    pub(crate) async fn from_server(command: &[String]) -> Result<Self> {
        let server = Server::wrapping(command.into());
        let upstream = Upstream::new(server.clone(), tokio::sync::broadcast::channel(1).0)?;
        let definitions = upstream.definitions(false).await;
        upstream.close().await;
        Self::new(server, command, &definitions?)
    }

    /// Pins the definitions that the files were generated from, so that a tool is held even if it changes
    /// before its first use.
    pub(crate) fn pin(&self, project: &Project, by: &Principal) -> Result<()> {
        let harness = Harness::builder().store_at(project.store_location()?).build()?;
        review_offers(harness.gate(), &self.server.name, &self.server.identity(), &self.offers, by)
    }

    fn new(server: Server, command: &[String], definitions: &[Definition]) -> Result<Self> {
        let mut tools = Vec::new();
        let mut left_out = Vec::new();
        let mut taken = BTreeSet::new();
        // Lists need no permission. Completions are requested on each keystroke, which is too often to
        // confirm.
        let is_callable = |definition: &&Definition| {
            definition.role == Role::Tool || [READ_RESOURCE, GET_PROMPT].contains(&definition.name.as_str())
        };
        for definition in definitions.iter().filter(is_callable) {
            match Listed::new(&definition.listed) {
                // Each tool's schema file is named after the tool, and some file systems ignore case.
                Ok(tool) if !taken.insert(tool.name.to_lowercase()) => {
                    left_out.push(Error::config(format!("two tools are called `{}`", tool.name)))
                }
                Ok(tool) => tools.push(tool),
                Err(problem) => left_out.push(problem),
            }
        }
        if tools.is_empty() {
            let cause =
                left_out.first().map_or_else(String::new, |problem| format!(" that can be used: {problem}"));
            return Err(Error::failed(format!(
                "there is nothing to declare, as the server lists no tools{cause}"
            )));
        }
        let granted: String =
            tools.iter().map(|tool| format!("\t{},{}\n", json!(tool.name), tool.claim)).collect();
        let mut files = vec![
            (FILE_NAME.into(), config(command, &tools)),
            (
                "policies/tools.rego".into(),
                include_str!("../../templates/mcp/tools.rego").replace("{granted}", &granted),
            ),
            ("policies/tools_test.yaml".into(), scenarios(&tools)),
        ];
        files.extend(tools.iter().map(|tool| (tool.schema_file(), format!("{:#}\n", tool.schema))));
        let tools: Vec<_> = tools.into_iter().map(|tool| tool.name).collect();
        let offers = definitions
            .iter()
            .filter(|definition| definition.role == Role::Instructions || tools.contains(&definition.name))
            .map(|Definition { name, listed, .. }| Offer {
                tool: name.clone(),
                definition: listed.clone(),
                ours: false,
            })
            .collect();
        Ok(Self { files, tools, left_out, server, offers })
    }
}

impl Listed {
    fn new(definition: &Value) -> Result<Self> {
        let text = |key: &str| definition.get(key).and_then(Value::as_str).unwrap_or_default();
        let hint = |name: &str| definition.pointer(&format!("/annotations/{name}")).and_then(Value::as_bool);
        let name = clipped(text("name"), 128);
        let schema = definition.get("inputSchema").cloned().unwrap_or_default();
        Catalog::new([ToolSpec {
            name: name.clone(),
            parameters: Some(schema.clone()),
            ..ToolSpec::default()
        }])?;
        let claim = match (hint("readOnlyHint"), hint("destructiveHint")) {
            (_, Some(true)) => " # says that it may destroy data",
            (Some(true), _) => " # says that it only reads",
            (Some(false), _) => " # says that it changes things",
            _ => "",
        };
        Ok(Self { name, description: printable(text("description")), schema, claim })
    }

    fn schema_file(&self) -> String {
        format!("schemas/{}.schema.json", self.name.replace('/', "+"))
    }
}

fn config(command: &[String], tools: &[Listed]) -> String {
    let mut text = include_str!("../../templates/mcp/seamgate.toml")
        .replace("{command}", &toml::Value::from(command.to_vec()).to_string());
    for tool in tools {
        let key = if tool.name.contains('.') { json!(tool.name).to_string() } else { tool.name.clone() };
        let description = toml::Value::from(tool.description.as_str());
        text += &format!(
            "\n[tools.{key}]\ndescription = {description}\nparameters = \"{}\"\n",
            tool.schema_file()
        );
    }
    text
}

fn scenarios(tools: &[Listed]) -> String {
    let mut text = String::from(
        "# What the rules do. `seamgate policy test` checks it, and starts no server.\nscenarios:\n",
    );
    let mut unlisted = String::from("a_new_tool");
    while tools.iter().any(|tool| tool.name == unlisted) {
        unlisted.push('_');
    }
    text += &format!(
        "  - name: a tool that is not granted is denied\n    steps:\n      \
         - {{call: {unlisted}, expect: {{verdict: deny, contains: {unlisted}}}}}\n"
    );
    for tool in tools {
        let args = example(&tool.schema, &tool.schema, EXAMPLE_DEPTH);
        // JSON is valid YAML except for some characters outside printable ASCII, so only printable ASCII is
        // used.
        let plain = args.to_string().bytes().all(|byte| (b' '..=b'~').contains(&byte));
        if args.is_object() && plain && Schema::new(&tool.schema).is_ok_and(|schema| schema.accepts(&args)) {
            text += &format!(
                "\n  - name: {}\n    steps:\n      - {{call: {}, args: {args}, expect: pause}}\n",
                json!(format!("{} waits for a confirmation", tool.name)),
                json!(tool.name)
            );
        }
    }
    text
}

/// A small value that is likely to satisfy `schema`, a part of `root`.
fn example(root: &Value, schema: &Value, depth: usize) -> Value {
    let Some(deeper) = depth.checked_sub(1) else { return Value::Null };
    if let Some(given) = ["/const", "/enum/0"].iter().find_map(|path| schema.pointer(path)) {
        return given.clone();
    }
    let referred = schema.get("$ref").and_then(|target| root.pointer(target.as_str()?.strip_prefix('#')?));
    if let Some(other) =
        referred.or_else(|| ["/anyOf/0", "/oneOf/0"].iter().find_map(|path| schema.pointer(path)))
        && schema.get("properties").is_none()
    {
        // A schema can recurse only through this branch, so the remaining depth is cut short here.
        return example(root, other, deeper.min(3));
    }
    let part = |part: Option<&Value>| example(root, part.unwrap_or(&Value::Null), deeper);
    match schema.pointer("/type/0").or(schema.get("type")).and_then(Value::as_str) {
        Some("object") => {
            let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
            let names = required.filter_map(Value::as_str).take(16);
            names
                .map(|name| (name, part(schema.get("properties").and_then(|known| known.get(name)))))
                .collect()
        }
        Some("array") => json!([part(schema.get("items"))]),
        Some("integer" | "number") => schema.get("minimum").cloned().unwrap_or(json!(1)),
        Some("boolean") => json!(false),
        _ => json!("example"),
    }
}
