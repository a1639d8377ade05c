//! `seamgate halt` and `seamgate unhalt`.

use clap::builder::NonEmptyStringValueParser;

use super::Context;
use super::context::flush;
use super::output::{BAD, Exit, PLAIN, WAIT, diagnose, moment, one_line, paint, say, say_json};
use crate::contract::Result;
use crate::harness::Harness;
use crate::harness::config::Project;
use crate::harness::halt_names::{CheckedHalt, checked_halts};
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
pub(super) struct UnhaltArgs {
    #[command(flatten)]
    target: Target,
    /// Only the halt with this id, from `halt --list`. Other operators' halts of its target stay
    #[arg(long, value_name = "ID", conflicts_with = "Target", value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct Target {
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
    let switch = KillSwitch::open(context)?;
    let mut set = None;
    if !args.list {
        let by = context.principal(&switch.project)?;
        set = Some(switch.harness.gate().set_halt(args.target.into(), &by, &args.reason)?.id);
        flush(&switch.harness)?;
    }
    let halts = switch.halts()?;
    let new = halts.iter().find(|checked| Some(&checked.halt.id) == set.as_ref());
    if let Some(warning) = new.and_then(|new| new.warning.as_ref()) {
        diagnose(WAIT, "warning", one_line(warning, 1000));
    }
    list(context, &halts)
}

pub(super) fn unhalt(context: &Context, args: UnhaltArgs) -> Result<Exit> {
    let switch = KillSwitch::open(context)?;
    let gate = switch.harness.gate();
    let by = context.principal(&switch.project)?;
    if let Some(id) = args.id {
        gate.lift_halt(&id, &by)?;
    } else if let lifted @ [_, _, ..] = gate.lift_halts_of(args.target.into(), &by)?.as_slice() {
        let operators: Vec<_> = lifted.iter().map(|halt| halt.by.as_str()).collect();
        let message = format!("this lifted the halts of {}; `--id` lifts only one", operators.join(" and "));
        diagnose(WAIT, "warning", one_line(message, 1000));
    }
    flush(&switch.harness)?;
    list(context, &switch.halts()?)
}

struct KillSwitch {
    project: Project,
    harness: Harness,
    /// Whether the harness has the project's tools and agents.
    knows_names: bool,
}

impl KillSwitch {
    /// The kill switch needs only the store, so nothing else that is broken may disable it.
    fn open(context: &Context) -> Result<Self> {
        match context.operate() {
            Ok((project, harness)) => Ok(Self { project, harness, knows_names: true }),
            Err(error) => {
                let project = context.project()?;
                let harness = Harness::builder().store_at(project.store_location()?).build()?;
                let message = format!("going on with the store alone, so no name is checked: {error}");
                diagnose(WAIT, "warning", message);
                Ok(Self { project, harness, knows_names: false })
            }
        }
    }

    fn halts(&self) -> Result<Vec<CheckedHalt>> {
        let gate = self.harness.gate();
        match self.knows_names {
            true => checked_halts(gate, &self.project.principals()),
            false => Ok(gate.halts()?.into_iter().map(|halt| CheckedHalt { halt, warning: None }).collect()),
        }
    }
}

fn list(context: &Context, halts: &[CheckedHalt]) -> Result<Exit> {
    if halts.is_empty() && !context.json {
        say("Nothing is halted.");
    }
    for checked @ CheckedHalt { halt, warning } in halts {
        if context.json {
            say_json(checked);
            continue;
        }
        let doubt = if warning.is_some() { " (an unknown name, so this may stop nothing)" } else { "" };
        let reason = if halt.reason.is_empty() { String::new() } else { format!(" · {}", halt.reason) };
        let since = moment(halt.at);
        let message = format!("{}{doubt}, by {} since {since} · {}{reason}", halt.target, halt.by, halt.id);
        say(format!("{}  {}", paint(BAD, "halted"), paint(PLAIN, one_line(message, 1000))));
    }
    Ok(Exit::Success)
}
