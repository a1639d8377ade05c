//! What a host is told, in its own words.

use serde_json::{Value, json};

use super::brake;
use super::event::{Event, Kind};
use super::output::withheld;
use crate::harness::config::Host;

const UNCHECKED: &str = "DENIED by policy: Seamgate could not check this";

pub(crate) enum Answer {
    /// Nothing to say: the host goes on as it would have.
    Pass,
    /// The call may run, with these arguments if they are not the model's.
    Run { args: Option<Value>, consent: Consent },
    /// The prompt or the call is refused, or the result withheld.
    Block(String),
    /// The model is to read `text` for the result. `response` is that, in the tool's own shape.
    Replace { text: String, response: Option<Value> },
    /// The model is to read this beside a failure.
    Remark(String),
    /// Blocks like the others. The cause is for the user, and not for the model.
    Failure(String),
}

/// What becomes of the host's own permission prompt.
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
            (.., Kind::BatchEnd) => brake::check(event)?,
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
            // It ignores new arguments unless they come with an allow, which does not skip its own prompt.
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
            (Self::Block(_) | Self::Replace { .. }, _, Kind::ToolFailed) => brake::pull(event),
            (Self::Replace { response: Some(response), .. }, Host::ClaudeCode, _) => {
                specific(json!({"updatedToolOutput": response}))
            }
            (Self::Block(text) | Self::Replace { text, .. }, Host::ClaudeCode, Kind::AfterTool) => {
                let tool = event.text("tool_name").unwrap_or_default();
                let Some(empty) = withheld(&tool, event.value("tool_response").ok(), &text) else {
                    return Some(brake::pull(event));
                };
                // Not every shape has a place for the text, so it is given as a reason too.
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

/// Codex ignores one whose reason is blank.
fn refusal(decision: &str, reason: &str) -> Value {
    json!({"decision": decision, "reason": if reason.trim().is_empty() { "(no output)" } else { reason }})
}

fn set(object: &mut Value, name: &str, value: Value) {
    object.as_object_mut().map(|fields| fields.insert(name.into(), value));
}
