//! What a server offers, each under the name that policies and pins know it by.

use std::collections::BTreeSet;

use rmcp::model::ServerPeerInfo;
use serde_json::{Value, json};

// Requests other than tool calls are governed as if they were calls of these tools.
pub(crate) const READ_RESOURCE: &str = "mcp_read_resource";
pub(crate) const GET_PROMPT: &str = "mcp_get_prompt";
pub(crate) const COMPLETE: &str = "mcp_complete";
pub(crate) const LIST: &str = "mcp_list";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Tool,
    /// A synthetic tool that stands for another kind of request. Holds that request's method.
    Request(&'static str),
    /// The server's instructions for the model, which are pinned like a tool's description.
    Instructions,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Definition {
    /// The name, including the server's prefix.
    pub name: String,
    pub role: Role,
    /// The entry of `tools/list`, under the server's own name for it.
    pub listed: Value,
}

/// Builds a server's definitions from its `tools` and capabilities. `prefix` and `identity` are the server's,
/// and `mask_secrets` is applied to its instructions.
pub(super) fn all(
    prefix: &str,
    identity: &str,
    info: &ServerPeerInfo,
    tools: Vec<Value>,
    mask_secrets: impl Fn(String) -> String,
) -> Vec<Definition> {
    let named = |role, listed: Value| {
        let own = listed.get("name").and_then(Value::as_str).unwrap_or_default();
        Definition { name: format!("{prefix}{own}"), role, listed }
    };
    let request = |name: &str, method, properties: Value, required: &[&str]| {
        let schema = json!({"type": "object", "properties": properties, "required": required});
        named(Role::Request(method), json!({"name": name, "inputSchema": schema}))
    };
    let offers = &info.capabilities;
    let text = json!({"type": "string"});
    let object = json!({"type": "object"});
    let resources = offers.resources.is_some();
    let prompts = offers.prompts.is_some();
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
            let owner: String = blake3::hash(identity.as_bytes()).to_hex().chars().take(8).collect();
            let words = mask_secrets(words.clone());
            named(
                Role::Instructions,
                json!({"name": format!("mcp_instructions.{owner}"), "description": words}),
            )
        }),
    ];
    // A server's tool with a reserved name would be allowed by rules that were meant only for reading.
    let is_reserved = |tool: &Value| {
        let name = tool.get("name").and_then(Value::as_str).unwrap_or_default();
        [READ_RESOURCE, GET_PROMPT, COMPLETE, LIST].contains(&name)
    };
    let theirs = tools.into_iter().filter(|tool| !is_reserved(tool)).map(|tool| named(Role::Tool, tool));
    let mut names = BTreeSet::new();
    ours.into_iter().flatten().chain(theirs).filter(|offered| names.insert(offered.name.clone())).collect()
}
