//! `seamgate sessions`.

use std::collections::BTreeSet;

use clap::builder::NonEmptyStringValueParser;

use super::Context;
use super::context::{flush, open_input, read_all};
use super::output::{
    DIM, Exit, NAME, PLAIN, WAIT, field, moment, one_line, paint, say, say_json, write_exactly,
};
use crate::agent::{Session, SessionStatus, SessionTree};
use crate::contract::limits::{NAME_BYTES, SESSION_FILE_BYTES};
use crate::contract::text::shell_word;
use crate::contract::{EntryContent, Error, Message, Result, SessionEntry, SessionInfo};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List your sessions, latest first
    List,
    /// Show a session's active branch, with the id of each entry
    Show {
        /// The session's name
        id: String,
        /// Show the entries of every branch
        #[arg(long)]
        tree: bool,
    },
    /// Have the next message follow another entry. Nothing is deleted, undone or run again
    Fork {
        /// The session's name
        id: String,
        /// The entry's id, or 0 to begin again
        entry: u64,
    },
    /// Print a session, with all of its branches, as JSONL
    Export {
        /// The session's name
        id: String,
    },
    /// Make a new session from an export. None of its calls is made again
    Import {
        /// The export, or - to read it from stdin
        file: String,
        /// The new session's name [default: the one in the file]
        #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
        session: Option<String>,
    },
}

pub(super) fn run(context: &Context, command: Command) -> Result<Exit> {
    // Only an import is judged, so the rest work even if the policies do not load.
    let (project, harness) = match command {
        Command::Import { .. } => {
            let project = context.project()?;
            let harness = project.builder()?.build()?;
            (project, harness)
        }
        _ => context.operate()?,
    };
    let principal = context.principal(&project)?;
    let open = |id: String| harness.session(principal.clone(), id);
    match command {
        Command::List => list(context, &principal.id, &harness.session_statuses(&principal)?),
        Command::Show { id, tree } if context.json => say_json(&open(id).load()?.shown(tree)),
        Command::Show { id, tree } => show(context, &open(id).load()?, tree),
        Command::Export { id } => write_exactly(open(id).export()?),
        Command::Fork { id, entry } => {
            let session = open(id);
            session.fork((entry > 0).then_some(entry))?;
            changed(context, "Forked", &session.standing()?);
            flush(&harness)?;
        }
        Command::Import { file, session } => {
            let jsonl = read_all(
                open_input(file.as_ref())?,
                if file == "-" { "stdin" } else { &file },
                SESSION_FILE_BYTES,
            )?;
            let session = open(session.map_or_else(|| name_in(&jsonl), Ok)?);
            let imported = session.import(&jsonl);
            // Flush before returning any error, because a refused import is logged too.
            flush(&harness)?;
            imported?;
            changed(context, "Imported", &session.standing()?);
        }
    }
    Ok(Exit::Success)
}

fn name_in(jsonl: &str) -> Result<String> {
    let name = Session::name_in(jsonl)?;
    if !(1..=NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
        return Err(Error::usage("the name in the file cannot be used; give one with --session"));
    }
    Ok(name)
}

fn list(context: &Context, who: &str, sessions: &[SessionStatus]) {
    if context.json {
        return sessions.iter().for_each(say_json);
    }
    if sessions.is_empty() {
        say(paint(PLAIN, format!("{who} has no sessions.")));
    }
    for SessionStatus { info, unfinished_run } in sessions {
        heading(info, unfinished_run.is_some());
    }
}

fn heading(info: &SessionInfo, unfinished: bool) {
    let state = if unfinished { format!("  {}", paint(WAIT, "unfinished")) } else { String::new() };
    let (name, title) = (one_line(&info.id, NAME_BYTES), one_line(&info.title, 100));
    say(format!("{}{state}  {}", paint(NAME, name), paint(PLAIN, title)));
    let noun = if info.entries == 1 { "entry" } else { "entries" };
    say(paint(DIM, format!("    {} · {} {noun}", moment(info.updated), info.entries)));
}

fn show(context: &Context, tree: &SessionTree, whole: bool) {
    heading(&tree.info, tree.unfinished_run.is_some());
    let active: BTreeSet<_> = tree.branch().iter().map(|entry| entry.id).collect();
    for entry in tree.chosen(whole) {
        if whole && entry.parent.unwrap_or(0) + 1 != entry.id {
            let from = entry.parent.map_or_else(|| "the start".into(), |parent| parent.to_string());
            say(paint(DIM, format!("a branch from {from}:")));
        }
        let mark = if whole && active.contains(&entry.id) { "*" } else { "" };
        field(&format!("{mark}{}", entry.id), describe(entry));
    }
    if tree.unfinished_run.is_some() {
        next(context, "resume", &tree.info.id);
    }
}

fn describe(entry: &SessionEntry) -> String {
    let said = match &entry.content {
        EntryContent::Summary { text, keeps } => format!("summary of all before {keeps}: {text}"),
        EntryContent::Message { message: Message::User { text } } => format!("user: {text}"),
        EntryContent::Message { message: Message::Tool { tool, text, is_error, .. } } => {
            format!("{} of {tool}: {text}", if *is_error { "error" } else { "result" })
        }
        EntryContent::Message { message: Message::Assistant(reply) } => {
            let words =
                (!reply.text.is_empty() || reply.calls.is_empty()).then(|| format!("model: {}", reply.text));
            let calls = reply.calls.iter().map(|call| format!("call: {} {}", call.name, call.arguments));
            return words.into_iter().chain(calls).map(|part| indented(&part)).collect::<Vec<_>>().join("\n");
        }
    };
    indented(&said)
}

/// Indents later lines, so that none can be mistaken for a call.
fn indented(text: &str) -> String {
    text.trim_end().replace('\n', "\n  ")
}

fn changed(context: &Context, verb: &str, standing: &SessionStatus) {
    if context.json {
        return say_json(standing);
    }
    let SessionInfo { id, leaf, .. } = &standing.info;
    let place = leaf.map_or_else(|| "starts a new branch".into(), |leaf| format!("follows entry {leaf}"));
    say(paint(PLAIN, format!("{verb} {}. Its next message {place}.", one_line(id, NAME_BYTES))));
    next(context, "run TASK", id);
}

fn next(context: &Context, command: &str, session: &str) {
    let who =
        context.principal.as_ref().map(|name| format!(" --as {}", shell_word(name))).unwrap_or_default();
    field("next", format!("seamgate {command} --session {}{who}", shell_word(session)));
}
