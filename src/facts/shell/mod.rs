//! What a shell command line would do. Nothing here runs any of it.

mod ambiguity;
mod builtins;
mod command;
mod expansion;
mod files;
mod git;
mod hidden;
mod operands;
mod options;
mod scripts;
mod search;
mod source;
mod state;
mod store_search;
mod text_expansion;
mod variables;
mod walk;
mod word;
mod wrappers;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::path::PathFacts;
use super::workspace::Site;
use crate::contract::stack::on_stack_for;

const MAX_BYTES: usize = 256 * 1024;
/// The parser backtracks, so a short line can take very long.
const TIME_LIMIT: Duration = Duration::from_secs(3);
/// A parse cannot be interrupted, so no new one is started while this many are past the time limit.
const MAX_OVERDUE: usize = 4;

#[derive(Debug, Default, Serialize, JsonSchema)]
pub(super) struct ShellFacts {
    parsed: bool,
    /// Whether `commands` and `paths` are all that the line itself runs and names.
    known: bool,
    commands: Vec<CommandFacts>,
    redirections: Vec<Redirection>,
    paths: Vec<Touched>,
    /// The variables that it reads from the environment.
    variables: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Serialize, JsonSchema)]
struct CommandFacts {
    /// Without its folder. Empty for assignments alone.
    program: String,
    /// `program`, or the path as written if that is not where programs are installed.
    name: String,
    /// After expansion and quote removal. A part that is not known stays as written.
    words: Vec<String>,
    /// The words after the program and git's global options, joined by spaces. Space in a word is `_`.
    arguments: String,
    /// For git.
    subcommand: String,
    force_push: bool,
    /// Its assignments, as `NAME=value`.
    env: Vec<String>,
    /// Whether it runs another command, which is listed too.
    wraps: bool,
}

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
struct Redirection {
    operator: String,
    target: String,
}

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
struct Touched {
    access: Access,
    #[serde(flatten)]
    file: PathFacts,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Access {
    // Reads the file's name, size and other metadata, but not its content.
    List,
    Read,
    // A word that may be a path, given to a program whose behaviour is not known.
    Use,
    Write,
    Delete,
}

pub(super) fn facts(site: Site, line: Option<&str>) -> ShellFacts {
    static OVERDUE: AtomicUsize = AtomicUsize::new(0);
    let line = line.filter(|line| line.len() <= MAX_BYTES && !line.contains('\0'));
    let Some(line) = line.filter(|_| OVERDUE.load(Ordering::Relaxed) < MAX_OVERDUE).map(String::from) else {
        return ShellFacts::default();
    };
    // The channel has no buffer, so a send fails exactly when the receiver has stopped waiting.
    let (sender, receiver) = mpsc::sync_channel(0);
    let work = move || {
        if sender.send(on_stack_for(source::stack_cost(&line), || walk::Walk::through(&site, &line))).is_err()
        {
            OVERDUE.fetch_sub(1, Ordering::Relaxed);
        }
    };
    if std::thread::Builder::new().spawn(work).is_err() {
        return ShellFacts::default();
    }
    let facts = receiver.recv_timeout(TIME_LIMIT).inspect_err(|_| {
        OVERDUE.fetch_add(1, Ordering::Relaxed);
    });
    facts.ok().flatten().unwrap_or_default()
}

/// Whether `word` is in the space-separated `list`.
fn is_listed(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}
