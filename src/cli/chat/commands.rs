//! What a submitted line means: a built-in command, a prompt template or a message.

use super::block::Block;
use super::state::{Activity, Chat};
use super::text::DIM;
use crate::cli::output::moment;
use crate::cli::task_options::ACCEPTANCE;
use crate::contract::text::{clipped, did_you_mean};
use crate::contract::{EntryContent, Error, Message, Result};
use crate::store::new_id;

const COMMANDS: [(&str, &str); 10] = [
    ("help", "List the commands and keys"),
    ("new", "Start a new session"),
    ("resume", "Carry on the last run; with an ID, open that session"),
    ("sessions", "List your latest sessions"),
    ("compact", "Replace the conversation so far with a summary"),
    ("fork", "List your messages; with a number, go back to before that one"),
    ("model", "Show the model; with a name, use that one"),
    ("plan", "Allow only reading, until you accept the agent's plan"),
    ("accept", "Accept the plan, and have it carried out"),
    ("quit", "Leave; the session is kept"),
];
/// The commands that a template of the same name does not replace.
const RESERVED: [&str; 5] = ["help", "new", "resume", "sessions", "quit"];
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
    /// Each command and template, with what it does.
    fn commands(&self) -> Vec<(String, String)> {
        let templates = self.templates.iter().filter(|(name, _)| !RESERVED.contains(name));
        let templates: Vec<_> =
            templates.map(|(name, about)| (format!("/{name}"), about.to_string())).collect();
        let built_in = COMMANDS.iter().map(|(name, about)| (format!("/{name}"), about.to_string()));
        let built_in: Vec<_> =
            built_in.filter(|(name, _)| templates.iter().all(|(own, _)| own != name)).collect();
        [built_in, templates].concat()
    }

    /// The commands whose names start with the draft.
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
            ("/resume", "") if self.is_planning && !self.session.is_planning()? => {
                return Err(Error::usage(
                    "the last run is not in plan mode, so it could write; send a new message instead",
                ));
            }
            ("/resume", "") if !self.is_stored && self.session.load().is_err() => {
                return Err(Error::usage("nothing has run in this session; /sessions lists the others"));
            }
            ("/resume", "") => self.follow(self.session.resume_with(self.chosen_model.clone())?),
            ("/resume", id) => {
                self.harness.session(self.principal.clone(), id).load()?;
                self.open(id)?;
            }
            _ if !(word == "/accept" && self.is_planning)
                && self.templates.iter().any(|(name, _)| word.strip_prefix('/') == Some(name)) =>
            {
                self.use_template(word, &line)?
            }
            ("/compact", _) => self.follow(self.session.compact_with(self.chosen_model.clone())?),
            ("/fork", "") => self.list_messages()?,
            ("/fork", number) => return self.fork(number),
            ("/model", "") => self.transcript.note(DIM, format!("The model is {}.", self.model)),
            ("/model", name) => self.use_model(name)?,
            ("/plan", task) => {
                self.start_planning();
                if !task.is_empty() {
                    self.say(task.into())?;
                }
            }
            ("/accept", _) if !self.is_planning => {
                return Err(Error::usage("there is no plan to accept; /plan starts one"));
            }
            ("/accept", more) => {
                self.is_planning = false;
                self.say(format!("{ACCEPTANCE} {more}").trim_end().into())?;
            }
            // A word with a second slash is a path, and is sent as a message.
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

    /// The user's messages on the active branch, each with the entry before it.
    fn own_messages(&self) -> Result<Vec<(Option<u64>, String)>> {
        let tree = self.session.load()?;
        let said = tree.branch().into_iter().filter_map(|entry| match &entry.content {
            EntryContent::Message { message: Message::User { text } } => Some((entry.parent, text.clone())),
            _ => None,
        });
        Ok(said.collect())
    }

    fn list_messages(&mut self) -> Result<()> {
        let numbered = (1..)
            .zip(self.own_messages()?)
            .map(|(number, (_, text)): (usize, _)| (number.to_string(), clipped(&text, 200)));
        self.transcript.note(DIM, "/fork NUMBER goes back to before one of these:");
        self.transcript.push(Block::List(numbered.collect()));
        Ok(())
    }

    /// Forks the session before the message with this number, and puts that message in the draft for editing.
    fn fork(&mut self, number: &str) -> Result<()> {
        let place = number.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        let chosen = self.own_messages()?.into_iter().nth(place.unwrap_or(usize::MAX));
        let (before, text) =
            chosen.ok_or_else(|| Error::usage("there is no such message; /fork numbers them"))?;
        self.session.fork(before)?;
        let is_planning = self.is_planning;
        let id = self.session.id().to_owned();
        self.open(&id)?;
        self.is_planning = is_planning;
        self.transcript.note(DIM, "The conversation was forked. Nothing that tools did has been undone.");
        self.draft.clear();
        self.draft.insert(&text);
        Ok(())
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
