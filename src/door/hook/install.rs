//! Adding the hook to a host's settings.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::event::{Kind, events};
use super::fields::Fields;
use crate::contract::{Error, Result, json};
use crate::harness::config::Host;
use crate::harness::files::read_text;
use crate::regular_file;

/// The suffix of the hook's command. Hosts block only on exit code 2 with a reason, so this turns any other
/// failure, such as a missing program, into that. It also identifies a command as ours.
pub(super) const OR_BLOCK: &str = " || { echo 'Blocked, because the Seamgate hook failed.' >&2; exit 2; }";
/// How much longer than our own deadline the host is to wait.
const GRACE: Duration = Duration::from_secs(20);

pub(super) struct Installation {
    pub host: Host,
    /// A shell line that runs the hook.
    pub command: String,
    pub deadline: Duration,
}

/// Whether `command` runs our hook, for any project.
pub(super) fn is_ours(host: Host, command: &str) -> bool {
    command.ends_with(OR_BLOCK) || command == format!("seamgate hook {}", json::word(&host))
}

impl Installation {
    /// Adds the hook to `file`, and returns false if it was already there. It replaces those of our existing
    /// commands that `replaces` accepts. Settings other than `hooks` keep their original text.
    pub(super) fn merge_into(&self, file: &Path, replaces: &dyn Fn(&str) -> bool) -> Result<bool> {
        let malformed = |cause: &dyn std::fmt::Display| {
            Error::config(format!(
                "{} was left as it is: {cause}. Mend it, and install again",
                file.display()
            ))
        };
        let text = if file.symlink_metadata().is_ok() { read_text(file)? } else { String::new() };
        let mut settings = Fields::default();
        if !text.trim().is_empty() {
            let read = settings.read(text.as_bytes());
            read.map_err(|error| malformed(&format!("it is not a plain JSON object ({error})")))?;
        }
        if settings.raw("disableAllHooks") == Some("true") {
            return Err(malformed(&"it sets `disableAllHooks`, so the hook would never run"));
        }
        let before = json::parse(settings.raw("hooks").unwrap_or("{}")).map_err(|error| malformed(&error))?;
        let mut hooks = before.as_object().cloned().ok_or_else(|| malformed(&"`hooks` is not an object"))?;
        self.add_to(&mut hooks, replaces)
            .map_err(|name| malformed(&format!("`hooks.{name}` is not a list")))?;
        if before.as_object() == Some(&hooks) {
            return Ok(false);
        }

        let hooks = format!("{:#}", Value::Object(hooks)).replace('\n', "\n  ");
        let hooks = RawValue::from_string(hooks).map_err(Error::failed)?;
        match settings.0.iter_mut().find(|(name, _)| name == "hooks") {
            Some((_, old)) => *old = hooks,
            None => settings.0.push(("hooks".into(), hooks)),
        }
        let members: Vec<_> =
            settings.0.iter().map(|(name, value)| format!("  {}: {value}", json!(name))).collect();
        let written = fs::create_dir_all(file.parent().unwrap_or(file))
            .and_then(|()| regular_file::replace(file, &format!("{{\n{}\n}}\n", members.join(",\n"))));
        written.map_err(|error| Error::failed(format!("cannot write {}: {error}", file.display())))?;
        Ok(true)
    }

    /// On failure, returns the name of the event whose entry is malformed.
    fn add_to(
        &self,
        hooks: &mut Map<String, Value>,
        replaces: &dyn Fn(&str) -> bool,
    ) -> Result<(), &'static str> {
        let is_replaced = |handler: &mut Value| {
            let command = handler.get("command").and_then(Value::as_str);
            command.is_some_and(|command| is_ours(self.host, command) && replaces(command))
        };
        for (name, kind) in events(self.host) {
            let groups = hooks.entry(*name).or_insert(json!([])).as_array_mut().ok_or(*name)?;
            // A second copy would judge, and charge for, each call twice.
            let mut place = None;
            for (at, group) in groups.iter_mut().enumerate().rev() {
                let Some(handlers) = group.get_mut("hooks").and_then(Value::as_array_mut) else { continue };
                if handlers.extract_if(.., is_replaced).count() > 0 && handlers.is_empty() {
                    *group = Value::Null;
                    place = Some(at);
                }
            }
            groups.insert(place.unwrap_or(groups.len()), self.group(*kind));
            groups.retain(|group| !group.is_null());
        }
        Ok(())
    }

    fn group(&self, kind: Kind) -> Value {
        let command = format!("{}{OR_BLOCK}", self.command);
        let seconds = (self.deadline + GRACE).as_secs();
        let handler = match self.host {
            Host::ClaudeCode => {
                json!({"type": "command", "command": command, "timeout": seconds, "onFailure": "block"})
            }
            Host::Codex => json!({"type": "command", "command": command, "timeout": seconds}),
            Host::Gemini => {
                json!({"type": "command", "command": command, "timeout": seconds * 1000, "name": "seamgate"})
            }
        };
        if matches!(kind, Kind::Prompt | Kind::BatchEnd) {
            json!({"hooks": [handler]})
        } else {
            json!({"matcher": "*", "hooks": [handler]})
        }
    }
}
