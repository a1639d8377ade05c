//! The hook's answer, and how it is rendered in each host's JSON format.

use serde_json::{Value, json};

use super::event::{Event, Kind};
use super::output::withheld;
use super::stop;
use crate::harness::config::Host;

const UNCHECKED: &str = "DENIED by policy: Seamgate could not check this";

pub(crate) enum Answer {
    /// The hook prints nothing, and the host continues as usual.
    Pass,
    /// The call may run. `args` is set if a policy changed the model's arguments.
    Run { args: Option<Value>, consent: Consent },
    /// The prompt or the call is refused, or the result withheld.
    Block(String),
    /// The model reads `text` instead of the result. `response` is the same text in the tool's own output
    /// format.
    Replace { text: String, response: Option<Value> },
    /// A note that the model reads together with a failed tool's output.
    Remark(String),
    /// The hook itself failed, which blocks as `Block` does. The cause is shown to the user, not to the
    /// model.
    Failure(String),
}

/// Whether the host shows its own permission prompt for the call.
pub(crate) enum Consent {
    AsUsual,
    Skip,
    Ask(String),
}

impl Answer {
    /// What to print, if anything.
    pub(crate) fn render(self, event: &Event) -> Option<Value> {
        let specific = |mut fields: Value| {
            set(&mut fields, "hookEventName", event.text("hook_event_name").into());
            json!({"hookSpecificOutput": fields})
        };
        Some(match (self, event.host, event.kind()?) {
            (.., Kind::BatchEnd) => stop::at_batch_end(event)?,
            (Self::Pass | Self::Run { args: None, consent: Consent::AsUsual }, ..) => return None,
            (Self::Failure(cause), _, kind) => {
                let ran = matches!(kind, Kind::AfterTool | Kind::ToolFailed);
                let ran = if ran { ". The tool ran, and its result is withheld." } else { "" };
                let mut answer = Self::Block(format!("{UNCHECKED}{ran}")).render(event)?;
                set(&mut answer, "systemMessage", format!("Seamgate: {cause}").into());
                answer
            }

            (Self::Run { args, consent }, Host::Gemini, _) => {
                let mut answer = args.map_or_else(|| json!({}), |args| specific(json!({"tool_input": args})));
                if let Consent::Ask(reason) = consent {
                    set(&mut answer, "decision", "ask".into());
                    set(&mut answer, "systemMessage", reason.into());
                }
                answer
            }
            // Codex ignores new arguments unless they come with an allow. An allow does not skip its own
            // prompt.
            (Self::Run { args, .. }, Host::Codex, _) => {
                let mut fields = permission("allow", "edited by policy");
                set(&mut fields, "updatedInput", args?);
                specific(fields)
            }
            (Self::Run { args, consent }, ..) => {
                let mut fields = match consent {
                    Consent::AsUsual => json!({}),
                    Consent::Skip => permission("allow", "allowed by policy"),
                    Consent::Ask(reason) => permission("ask", &reason),
                };
                args.into_iter().for_each(|args| set(&mut fields, "updatedInput", args));
                specific(fields)
            }
            (Self::Remark(remark), ..) => specific(json!({"additionalContext": remark})),

            // After a tool, Gemini and Codex show the model the reason in place of the result.
            (Self::Block(text) | Self::Replace { text, .. }, Host::Gemini, _) => refusal("deny", &text),
            (Self::Block(reason), _, Kind::BeforeTool) => specific(permission("deny", &reason)),
            (Self::Block(_) | Self::Replace { .. }, _, Kind::ToolFailed) => stop::request(event),
            (Self::Replace { response: Some(response), .. }, Host::ClaudeCode, _) => {
                specific(json!({"updatedToolOutput": response}))
            }
            (Self::Block(text) | Self::Replace { text, .. }, Host::ClaudeCode, Kind::AfterTool) => {
                let tool = event.text("tool_name").unwrap_or_default();
                let Some(empty) = withheld(&tool, event.value("tool_response").ok(), &text) else {
                    return Some(stop::request(event));
                };
                // Some output formats have no field for the text, so it is also given as the reason.
                let mut answer = specific(json!({"updatedToolOutput": empty}));
                set(&mut answer, "decision", "block".into());
                set(&mut answer, "reason", text.into());
                answer
            }
            (Self::Block(text) | Self::Replace { text, .. }, ..) => refusal("block", &text),
        })
    }
}

fn permission(decision: &str, reason: &str) -> Value {
    json!({"permissionDecision": decision, "permissionDecisionReason": reason})
}

/// Codex ignores a refusal whose reason is blank.
fn refusal(decision: &str, reason: &str) -> Value {
    json!({"decision": decision, "reason": if reason.trim().is_empty() { "(no output)" } else { reason }})
}

fn set(object: &mut Value, name: &str, value: Value) {
    object.as_object_mut().map(|fields| fields.insert(name.into(), value));
}
