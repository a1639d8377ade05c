//! `seamgate policy`.

mod check;
mod diff;
mod eval;
mod eval_line;
mod explain;
mod failure;
mod junit;
mod prove;
mod publish;
mod replay;
mod schema;
mod suggest;
mod test;
mod watch;

use super::Context;
use super::help::examples;
use super::output::Exit;
use crate::contract::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Find mistakes in the policies, as every load does, and show warnings too
    Check(check::Args),
    /// Run the scenario files and the Rego `test_` rules, and show which rules never fired
    #[command(after_help = examples!("policy test refund --watch", "policy test --coverage 100 --junit report.xml"))]
    Test(test::Args),
    /// Prove the `never` claims for every possible call, or show a call that breaks one. Needs z3
    #[command(after_help = examples!("policy prove --timeout 30s"))]
    Prove(prove::Args),
    /// Print the JSON Schema of `input` at a seam, for editors
    Schema(schema::Args),
    /// Decide calls, results, prompts, replies or events that are given as lines of JSON, and change nothing
    #[command(after_help = examples!("policy eval calls.jsonl --explain"))]
    Eval(eval::Args),
    /// Show which logged decisions would change under new policies, or prove that none could loosen
    #[command(after_help = examples!("policy diff proposed --since 30d --fail-on loosened", "policy diff proposed --prove"))]
    Diff(diff::Args),
    /// Check and test the policies, and put them in force on every node that has `source = "store"`
    #[command(after_help = examples!("policy publish --reason 'Raise the refund limit'"))]
    Publish(publish::Args),
    /// Judge the tool calls in recorded transcripts or agents' session files, and change nothing
    #[command(after_help = examples!("policy replay transcripts.jsonl --tools tools.json"))]
    Replay(replay::Args),
    /// Propose the settings that would have spared a coding agent the most prompts, and change nothing
    #[command(after_help = examples!("policy suggest --since 7d", "policy suggest ~/.claude/projects/-home-ann-app"))]
    Suggest(suggest::Args),
}

pub(super) fn run(context: &Context, command: Command) -> Result<Exit> {
    match command {
        Command::Check(args) => check::run(context, &args),
        Command::Test(args) => test::run(context, &args),
        Command::Prove(args) => prove::run(context, &args),
        Command::Schema(args) => schema::run(context, &args),
        Command::Eval(args) => eval::run(context, &args),
        Command::Diff(args) => diff::run(context, &args),
        Command::Publish(args) => publish::run(context, &args),
        Command::Replay(args) => replay::run(context, &args),
        Command::Suggest(args) => suggest::run(context, &args),
    }
}
