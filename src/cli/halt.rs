//! `seamgate halt` and `seamgate unhalt`.

use clap::builder::NonEmptyStringValueParser;

use super::Context;
use super::context::flush;
use super::output::{BAD, Exit, PLAIN, WAIT, diagnose, moment, one_line, paint, say, say_json};
use crate::admin::tokens;
use crate::contract::Result;
use crate::contract::text::did_you_mean;
use crate::gate::Gate;
use crate::harness::Harness;
use crate::harness::config::Project;
use crate::ledger::HaltTarget;

#[derive(clap::Args)]
pub(super) struct HaltArgs {
    #[command(flatten)]
    target: Target,
    /// Why, for the log. The model is not told
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
    /// Only show what is halted
    #[arg(long, conflicts_with_all = ["Target", "reason"])]
    list: bool,
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub(super) struct Target {
    /// Only the agent with this id
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    agent: Option<String>,
    /// Only this principal
    #[arg(long = "principal", id = "halted_principal", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    principal: Option<String>,
    /// Only this tool
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    tool: Option<String>,
}

impl From<Target> for HaltTarget {
    fn from(Target { agent, principal, tool }: Target) -> Self {
        agent
            .map(Self::Agent)
            .or(principal.map(Self::Principal))
            .or(tool.map(Self::Tool))
            .unwrap_or(Self::All)
    }
}

pub(super) fn halt(context: &Context, args: HaltArgs) -> Result<Exit> {
    let (project, harness) = open(context)?;
    if !args.list {
        let target = args.target.into();
        warn_if_unknown(&project, harness.gate(), &target);
        harness.gate().halt(target, &context.principal(&project)?, &args.reason)?;
        flush(&harness)?;
    }
    list(context, &harness)
}

pub(super) fn unhalt(context: &Context, target: Target) -> Result<Exit> {
    let (project, harness) = open(context)?;
    harness.gate().unhalt(target.into(), &context.principal(&project)?)?;
    flush(&harness)?;
    list(context, &harness)
}

/// The kill switch needs only the store, so nothing else that is broken may disable it.
fn open(context: &Context) -> Result<(Project, Harness)> {
    context.operate().or_else(|error| {
        let project = context.project()?;
        let harness = Harness::builder().store_at(project.store_location()?).build()?;
        diagnose(WAIT, "warning", format!("going on with the store alone: {error}"));
        Ok((project, harness))
    })
}

/// Another project on the same store may know the name, so it is halted all the same.
fn warn_if_unknown(project: &Project, gate: &Gate, target: &HaltTarget) {
    let Ok(builder) = project.builder() else { return };
    let in_workspace = builder.tools_in_workspace();
    let tokens = tokens::list(gate).unwrap_or_default();
    let of_tokens = tokens.iter().filter_map(|token| token.agent.as_ref());
    let (name, known): (_, Vec<&str>) = match target {
        HaltTarget::All => return,
        HaltTarget::Agent(id) => (
            id,
            builder
                .settings
                .delegates
                .keys()
                .chain([&builder.settings.agent])
                .chain(of_tokens)
                .map(String::as_str)
                .collect(),
        ),
        HaltTarget::Principal(id) => (id, project.principal_names().collect()),
        HaltTarget::Tool(name) => {
            (name, builder.tools.iter().chain(&in_workspace).map(|tool| tool.spec().name.as_str()).collect())
        }
    };
    if !known.contains(&name.as_str()) {
        diagnose(
            WAIT,
            "warning",
            format!("{target} is not in this configuration{}", did_you_mean(name, known)),
        );
    }
}

fn list(context: &Context, harness: &Harness) -> Result<Exit> {
    let halts = harness.gate().halts()?;
    if halts.is_empty() && !context.json {
        say("Nothing is halted.");
    }
    for halt in halts {
        if context.json {
            say_json(&halt);
        } else {
            let reason = if halt.reason.is_empty() { String::new() } else { format!(" · {}", halt.reason) };
            let told = format!("{}, by {} since {}{reason}", halt.target, halt.by, moment(halt.at));
            let told = one_line(told, 1000);
            say(format!("{}  {}", paint(BAD, "halted"), paint(PLAIN, told)));
        }
    }
    Ok(Exit::Success)
}
