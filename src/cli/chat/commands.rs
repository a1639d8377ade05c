//! What a submitted line means: a built-in command, a prompt template or a message.

use super::block::Block;
use super::state::{Activity, Chat};
use super::text::DIM;
use crate::cli::output::moment;
use crate::contract::text::{clipped, did_you_mean};
use crate::contract::{Error, Result};
use crate::store::new_id;

const COMMANDS: [(&str, &str); 5] = [
    ("help", "List the commands and keys"),
    ("new", "Start a new session"),
    ("resume", "Carry on the last run; with an ID, open that session"),
    ("sessions", "List your latest sessions"),
    ("quit", "Leave; the session is kept"),
];
const KEYS: [(&str, &str); 8] = [
    ("Enter", "Send"),
    ("Ctrl-J", "New line; also Alt-Enter, or \\ and Enter"),
    ("Up, Down", "Earlier messages"),
    ("Tab", "Complete a command"),
    ("Esc", "Cancel the run"),
    ("PgUp, PgDn", "Scroll; also the mouse wheel"),
    ("Ctrl-O", "Show results and thinking in full"),
    ("Ctrl-D", "Leave"),
];
const SESSIONS_LISTED: usize = 15;

impl Chat {
    /// Each command and template, with what it does. A template cannot replace a command.
    fn commands(&self) -> Vec<(String, String)> {
        let mut all: Vec<_> =
            COMMANDS.iter().map(|(name, about)| (format!("/{name}"), about.to_string())).collect();
        let templates = self.templates.iter().filter(|(name, _)| COMMANDS.iter().all(|(own, _)| own != name));
        all.extend(templates.map(|(name, about)| (format!("/{name}"), about.to_string())));
        all
    }

    /// The commands that the draft is the start of.
    pub(super) fn completions(&self) -> Vec<(String, String)> {
        let draft = self.draft.text();
        if !draft.starts_with('/') || self.draft.is_recalling() {
            return Vec::new();
        }
        let mut matches = self.commands();
        matches.retain(|(name, _)| name.starts_with(draft));
        matches.sort_by_key(|(name, _)| name != draft);
        matches
    }

    /// The draft is kept if this fails.
    pub(super) fn submit(&mut self) -> Result<()> {
        let line = self.draft.text().trim_end().to_owned();
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((&line, ""));
        match (word, rest.trim()) {
            ("", "") => return Ok(()),
            ("/quit" | "/exit", _) => self.quitting = true,
            ("/help", _) => {
                self.transcript.push(Block::List(self.commands()));
                self.transcript.push(Block::List(KEYS.map(|(key, does)| (key.into(), does.into())).into()));
            }
            ("/sessions", _) => self.list_sessions()?,
            _ if !matches!(self.activity, Activity::Idle) => {
                return Err(Error::usage("a run is under way; wait for it, or press Esc to cancel it"));
            }
            ("/new", _) => self.open(&new_id("session")?)?,
            ("/resume", "") if !self.is_kept && self.session.load().is_err() => {
                return Err(Error::usage("nothing has run in this session; /sessions lists the others"));
            }
            ("/resume", "") => self.follow(self.session.resume()?),
            ("/resume", id) => {
                self.harness.session(self.principal.clone(), id).load()?;
                self.open(id)?;
            }
            // A path is no command.
            _ if word.strip_prefix('/').is_some_and(|name| !name.contains('/')) => {
                self.use_template(word, &line)?
            }
            _ => self.say(line.clone())?,
        }
        self.draft.clear();
        self.transcript.follow();
        Ok(())
    }

    fn use_template(&mut self, word: &str, line: &str) -> Result<()> {
        let commands = self.commands();
        let names = || commands.iter().map(|(name, _)| name.as_str());
        if !names().any(|name| name == word) {
            let hint = did_you_mean(word, names());
            let hint = if hint.is_empty() { "; start with a space to send it as a message" } else { &hint };
            return Err(Error::usage(format!("there is no command {}{hint}", clipped(word, 40))));
        }
        self.say(self.templates.expand(line)?.unwrap_or_else(|| line.into()))
    }

    fn list_sessions(&mut self) -> Result<()> {
        let sessions = self.harness.sessions(&self.principal)?.into_iter().take(SESSIONS_LISTED);
        let items: Vec<_> =
            sessions.map(|info| (info.id, format!("{} · {}", moment(info.updated), info.title))).collect();
        if items.is_empty() {
            self.transcript.note(DIM, "You have no sessions yet.");
        } else {
            self.transcript.note(DIM, "/resume ID opens one of these:");
            self.transcript.push(Block::List(items));
        }
        Ok(())
    }
}
