//! Tool definitions, as they are sent to either provider or listed by an MCP server.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::contract::ToolSpec;
use crate::contract::text::clipped;

/// The tools in a list, or in the `tools` of an object such as a request.
pub(crate) fn definitions(document: &Value) -> Result<Vec<ToolSpec>, String> {
    let tools = document.get("tools").unwrap_or(document).as_array();
    let tools = tools.ok_or("it must be a list of tool definitions, in OpenAI's format or Anthropic's")?;
    let mut specs = Vec::new();
    let mut names = BTreeSet::new();
    for (index, tool) in tools.iter().enumerate() {
        let function = tool.get("function").unwrap_or(tool);
        let text = |name| function.get(name).and_then(Value::as_str);
        let name = match (text("name"), text("type")) {
            (Some(name), _) => name,
            // Skip a tool that the provider runs itself.
            (None, Some(kind)) if kind != "function" => continue,
            (None, _) => return Err(format!("tool {index} has no `name`")),
        };
        if !names.insert(name) {
            return Err(format!("two tools are called `{}`; remove one", clipped(name, 128)));
        }
        let schema = ["parameters", "input_schema", "inputSchema"].iter().find_map(|key| function.get(key));
        specs.push(ToolSpec {
            name: name.into(),
            description: text("description").unwrap_or_default().into(),
            parameters: schema.filter(|schema| !schema.is_null()).cloned(),
            ..ToolSpec::default()
        });
    }
    Ok(specs)
}
