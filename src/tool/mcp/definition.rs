//! What a server offers, each under the name that policies and pins know it by.

use std::collections::BTreeSet;

use rmcp::model::ServerPeerInfo;
use serde_json::{Value, json};

use super::Server;
use super::tap::Switchboard;

// Requests other than tool calls are governed as if they were calls of these tools.
pub(crate) const READ_RESOURCE: &str = "mcp_read_resource";
pub(crate) const GET_PROMPT: &str = "mcp_get_prompt";
pub(crate) const COMPLETE: &str = "mcp_complete";
pub(crate) const LIST: &str = "mcp_list";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Tool,
    /// One of the tools that stand for other requests, with that request's method.
    Request(&'static str),
    /// The server's advice to the model, which is pinned like a description.
    Instructions,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Definition {
    /// With the server's prefix.
    pub name: String,
    pub role: Role,
    /// The entry of `tools/list`, under the server's own name for it.
    pub listed: Value,
}

pub(super) fn all(
    server: &Server,
    info: &ServerPeerInfo,
    tools: Vec<Value>,
    board: &Switchboard,
) -> Vec<Definition> {
    let named = |role, listed: Value| {
        let own = listed.get("name").and_then(Value::as_str).unwrap_or_default();
        Definition { name: format!("{}{own}", server.prefix), role, listed }
    };
    let request = |name: &str, method, properties: Value, required: &[&str]| {
        let schema = json!({"type": "object", "properties": properties, "required": required});
        named(Role::Request(method), json!({"name": name, "inputSchema": schema}))
    };
    let (offers, text, object) = (&info.capabilities, json!({"type": "string"}), json!({"type": "object"}));
    let (resources, prompts) = (offers.resources.is_some(), offers.prompts.is_some());
    let ours = [
        resources.then(|| request(READ_RESOURCE, "resources/read", json!({"uri": text}), &["uri"])),
        prompts.then(|| {
            request(
                GET_PROMPT,
                "prompts/get",
                json!({"name": text, "arguments": object}),
                &["name", "arguments"],
            )
        }),
        offers.completions.is_some().then(|| {
            let properties = json!({"ref": object, "argument": object, "context": object});
            request(COMPLETE, "completion/complete", properties, &["ref", "argument"])
        }),
        (resources || prompts).then(|| request(LIST, "", json!({"method": text}), &["method"])),
        info.instructions.as_ref().map(|words| {
            let owner: String = blake3::hash(server.identity().as_bytes()).to_hex().chars().take(8).collect();
            let words = board.scrub_text(words.clone());
            named(
                Role::Instructions,
                json!({"name": format!("mcp_instructions.{owner}"), "description": words}),
            )
        }),
    ];
    // A tool under one of our names would get the grant that was meant for reading.
    let is_reserved = |tool: &Value| {
        let name = tool.get("name").and_then(Value::as_str).unwrap_or_default();
        [READ_RESOURCE, GET_PROMPT, COMPLETE, LIST].contains(&name)
    };
    let theirs = tools.into_iter().filter(|tool| !is_reserved(tool)).map(|tool| named(Role::Tool, tool));
    let mut names = BTreeSet::new();
    ours.into_iter().flatten().chain(theirs).filter(|offered| names.insert(offered.name.clone())).collect()
}
