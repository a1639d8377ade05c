//! Parsing the events that a host sends to the hook.

use std::path::PathBuf;

use serde_json::Value;

use super::fields::Fields;
use crate::contract::limits::HOOK_EVENT_BYTES;
use crate::contract::{Error, Result, json};
use crate::gate::HostId;
use crate::harness::config::Host;

/// The member that marks an event from `doctor`.
pub(super) const SELF_TEST: &str = "seamgate_self_test";

/// The events that are judged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Prompt,
    BeforeTool,
    AfterTool,
    /// Claude Code's event for a tool that failed. Its output cannot be replaced.
    ToolFailed,
    /// Claude Code's last event before its model reads the results of one reply's calls.
    BatchEnd,
}

/// The names that `host` uses for the events that are judged.
pub(super) fn events(host: Host) -> &'static [(&'static str, Kind)] {
    const PROMPT: (&str, Kind) = ("UserPromptSubmit", Kind::Prompt);
    const BEFORE: (&str, Kind) = ("PreToolUse", Kind::BeforeTool);
    const AFTER: (&str, Kind) = ("PostToolUse", Kind::AfterTool);
    match host {
        Host::ClaudeCode => &[
            PROMPT,
            BEFORE,
            AFTER,
            ("PostToolUseFailure", Kind::ToolFailed),
            ("PostToolBatch", Kind::BatchEnd),
        ],
        Host::Codex => &[PROMPT, BEFORE, AFTER],
        Host::Gemini => {
            &[("BeforeAgent", Kind::Prompt), ("BeforeTool", Kind::BeforeTool), ("AfterTool", Kind::AfterTool)]
        }
    }
}

pub(crate) struct Event {
    pub(super) host: Host,
    fields: Fields,
    /// Why the event cannot be judged. The members parsed before the error still tell which kind of answer
    /// blocks it.
    pub damage: Option<String>,
}

impl Event {
    pub(crate) fn read(host: Host, bytes: &[u8]) -> Self {
        let mut fields = Fields::default();
        let broken = fields.read(bytes).err();
        let mut event = Self { host, fields, damage: None };
        let name = event.text("hook_event_name");
        let is_named_by = |host| events(host).iter().any(|(known, _)| Some(*known) == name.as_deref());
        event.damage = match broken {
            _ if bytes.len() > HOOK_EVENT_BYTES => {
                Some(format!("the event is larger than {HOOK_EVENT_BYTES} bytes"))
            }
            Some(error) => Some(format!("the event is not valid JSON: {error}")),
            None if name.is_none() => Some("the event has no `hook_event_name`".into()),
            // An unknown event from a later host version is ignored, but this text cannot be an event's name.
            None if !name.as_deref().is_some_and(is_word) => {
                Some("the event's `hook_event_name` is not a name".into())
            }
            // The event belongs to another host. Ignoring it as unknown would let every call run.
            None if !is_named_by(host) && [Host::Codex, Host::Gemini].into_iter().any(is_named_by) => {
                Some(format!("the event is not one of {}'s; name the right host", json::word(&host)))
            }
            None => None,
        };
        event
    }

    /// `None` for an event that Seamgate does not judge.
    pub(crate) fn kind(&self) -> Option<Kind> {
        let name = self.text("hook_event_name")?;
        events(self.host).iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind)
    }

    /// Parses a member for inspection. Numbers may be rounded, so the value must not be passed on as the one
    /// that was judged.
    pub(super) fn value(&self, name: &str) -> Result<Value> {
        let raw = self.fields.raw(name).ok_or_else(|| Error::usage(format!("the event has no `{name}`")))?;
        let parsed = json::parse_rounding(&json::whole_characters(raw));
        parsed.map_err(|_| {
            Error::usage(format!(
                "the event's `{name}` nests too deeply, holds too many values, or repeats a key"
            ))
        })
    }

    pub(super) fn text(&self, name: &str) -> Option<String> {
        self.value(name).ok()?.as_str().map(String::from)
    }

    pub(super) fn required(&self, name: &str) -> Result<String> {
        self.text(name).ok_or_else(|| Error::usage(format!("the event has no text for `{name}`")))
    }

    /// A member's original JSON text, or `null` if it is missing.
    pub(super) fn raw(&self, name: &str) -> &str {
        self.fields.raw(name).unwrap_or("null")
    }

    pub(super) fn session(&self) -> Option<String> {
        self.text("session_id").filter(|id| !id.is_empty())
    }

    /// The folder that the call's relative paths are resolved against.
    pub(super) fn folder(&self) -> Option<PathBuf> {
        let cwd = self.text("cwd").map(PathBuf::from);
        if self.host != Host::Gemini || self.text("tool_name").as_deref() != Some("run_shell_command") {
            return cwd;
        }
        let args = self.value("tool_input").unwrap_or_default();
        let chosen = ["dir_path", "directory"].iter().find_map(|name| args.get(name)?.as_str());
        Some(cwd.unwrap_or_default().join(chosen.unwrap_or_default()))
    }

    /// The id that matches a result to its call. Gemini gives no id, so its calls are matched by their
    /// arguments.
    pub(super) fn call_id(&self, tool: &str) -> HostId {
        self.text("tool_use_id").map_or(HostId::Arguments, |id| HostId::Label(format!("{tool}/{id}")))
    }

    /// Whether `doctor` sent the event to check that the hook answers.
    pub(super) fn is_self_test(&self) -> bool {
        self.raw(SELF_TEST) == "true"
    }

    /// Whether the host is certain to answer an `ask` by prompting the user or refusing the call.
    pub(super) fn honours_ask(&self) -> bool {
        let prompts = |mode: String| ["default", "acceptEdits", "plan"].contains(&mode.as_str());
        match self.host {
            Host::ClaudeCode => {
                self.fields.raw("permission_mode").is_none()
                    || self.text("permission_mode").is_some_and(prompts)
            }
            // Codex runs the call without prompting.
            Host::Codex => false,
            // A headless Gemini ends the run silently on `ask`. Its events do not say whether it is headless,
            // so look for a terminal.
            Host::Gemini => std::fs::File::open("/dev/tty").is_ok(),
        }
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-.:".contains(letter))
}
