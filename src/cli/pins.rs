//! `seamgate mcp pins`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::context::flush;
use super::output::{BAD, DIM, Exit, GOOD, MARGIN, NAME, WAIT, diagnose, paint, say, say_json};
use super::{Context, block_on, mcp_servers};
use crate::admin::pins;
use crate::contract::Result;
use crate::contract::text::shell_word;
use crate::harness::Harness;
use crate::harness::mcp::Servers;
use crate::store::Pin;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the pinned tools, and show how each held one has changed
    List,
    /// Ask the servers for their tools now, as the proxy does when it starts, and list the pins
    Fetch {
        /// The server to start [default: those in `[mcp.*]`]
        #[arg(last = true, value_name = "COMMAND")]
        command: Vec<String>,
    },
    /// Accept held definitions. A running proxy then offers them
    Accept {
        /// The tools whose new definitions you have read
        #[arg(required_unless_present = "all")]
        tools: Vec<String>,
        /// Accept all that are held
        #[arg(long, conflicts_with_all = ["tools", "digest"])]
        all: bool,
        /// Refuse unless the held definition is still the one that `list` showed with this digest
        #[arg(long)]
        digest: Option<String>,
    },
}

pub(super) fn run(context: &Context, command: Command) -> Result<Exit> {
    match command {
        Command::List => list(context),
        Command::Fetch { command } => {
            let project = context.project()?;
            let servers = mcp_servers::select(&project, command)?;
            let principal = context.principal(&project)?;
            let is_incomplete = block_on(async {
                let servers = Servers::new(&project, servers, principal)?;
                let reviewed = servers.review(false, None).await;
                servers.close().await;
                let listing = reviewed?;
                listing.warnings.iter().for_each(|warning| diagnose(WAIT, "warning", warning));
                Ok(listing.is_incomplete)
            })?;
            list(context).map(|exit| if is_incomplete { Exit::Failed } else { exit })
        }
        Command::Accept { tools, all, digest } => accept(context, tools, all, digest.as_deref()),
    }
}

fn list(context: &Context) -> Result<Exit> {
    let pins = context.existing_store()?.read(|tx| tx.pins())?;
    for pin in &pins {
        show(context, pin, if pin.held.is_some() { "held" } else { "pinned" });
    }
    if pins.is_empty() {
        diagnose(DIM, "note", "nothing is pinned yet; `seamgate mcp pins fetch` asks the servers");
    }
    for (pin, digest) in pins.iter().filter_map(|pin| Some((pin, pin.digest()?))).filter(|_| !context.json) {
        diagnose(
            DIM,
            "next",
            format!("seamgate mcp pins accept {} --digest {digest}", shell_word(&pin.tool)),
        );
    }
    Ok(Exit::Success)
}

fn accept(context: &Context, mut tools: Vec<String>, all: bool, digest: Option<&str>) -> Result<Exit> {
    let project = context.project()?;
    // Tool declarations and policies may be written for the new definition, and fail to load until it is
    // accepted. In that case, fall back to a harness without them.
    let configured = project.builder()?;
    let mut bare = Harness::builder()
        .store_at(project.store_location()?)
        .approvals(configured.settings.approvals.clone());
    bare.outbox = configured.outbox.clone();
    let harness = configured.build().or_else(|_| bare.build())?;
    if all {
        tools = pins::list(harness.gate())?
            .into_iter()
            .filter(|pin| pin.held.is_some())
            .map(|pin| pin.tool)
            .collect();
    }
    if tools.is_empty() {
        diagnose(DIM, "note", "nothing is held");
    }
    let by = context.principal(&project)?;
    for tool in tools {
        show(context, &pins::accept(harness.gate(), &tool, digest, &by)?, "accepted");
    }
    flush(&harness).map(|()| Exit::Success)
}

fn show(context: &Context, pin: &Pin, status: &str) {
    if context.json {
        let Pin { tool, server, accepted, held } = pin;
        return say_json(&json!({
            "tool": tool, "server": server, "status": status, "pinned": accepted, "held": held, "digest": pin.digest(),
        }));
    }
    let status = paint(if status == "held" { WAIT } else { GOOD }, format!("{status:>MARGIN$}"));
    say(format!("{status}  {}  {}", paint(NAME, &pin.tool), paint(DIM, &pin.server)));
    let [before, after] = [&pin.accepted, &pin.held].map(|definition| {
        let mut found = BTreeMap::new();
        definition
            .iter()
            .filter(|_| pin.held.is_some())
            .for_each(|definition| leaves("", definition, &mut found));
        found
    });
    let paths: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    for path in paths.into_iter().filter(|path| before.get(*path) != after.get(*path)) {
        for (sign, style, side) in [('-', BAD, &before), ('+', GOOD, &after)] {
            if let Some(value) = side.get(path) {
                say(paint(style, visible(&format!("{sign:>MARGIN$}  {path}: {value}"))));
            }
        }
    }
}

/// Each value that is not an object, by its JSON pointer.
fn leaves<'a>(path: &str, value: &'a Value, found: &mut BTreeMap<String, &'a Value>) {
    match value.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => fields.iter().for_each(|(name, field)| {
            leaves(&format!("{path}/{}", name.replace('~', "~0").replace('/', "~1")), field, found);
        }),
        None => drop(found.insert(path.into(), value)),
    }
}

/// Escapes characters that a terminal would not show. A model reads them, so the reviewer must see them too.
fn visible(line: &str) -> String {
    let shown = |c: char| match c.is_ascii_graphic() || c == ' ' || (c.is_alphanumeric() && !is_filler(c)) {
        true => c.to_string(),
        false => c.escape_unicode().to_string(),
    };
    line.chars().map(shown).collect()
}

/// The Hangul fillers, which count as letters but are drawn as blanks.
fn is_filler(letter: char) -> bool {
    matches!(letter, '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}')
}
