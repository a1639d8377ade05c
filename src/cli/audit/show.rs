//! `seamgate audit show`.

use crate::auditor::Told;
use crate::cli::Context;
use crate::cli::output::{BOLD, DIM, Exit, PLAIN, one_line, paint, say, say_json, verdict_style};
use crate::contract::Result;
use crate::store::Logged;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Only this run's story
    #[arg(long, value_name = "ID")]
    run: Option<String>,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let mut shown = 0_u64;
    let show = |logged: Logged<'_>| {
        let told = Told::read(&logged)?;
        if context.json {
            say_json(&told)
        } else {
            say(line(&told))
        }
        shown += 1;
        Ok(true)
    };
    context.existing_store()?.read(|tx| match &args.run {
        Some(run) => tx.records_of_run(run, show),
        None => tx.records_from(0, show),
    })?;
    if shown == 0 && !context.json {
        say("No record matches.");
    }
    Ok(Exit::Success)
}

fn line(told: &Told) -> String {
    let (place, outcome) = told.heading();
    let time = told.record.time.get(..19).unwrap_or_default().replace('T', " ");
    let outcome = paint(told.record.entry.verdict.map_or(BOLD, verdict_style), format!("{outcome:9}"));
    let start = paint(DIM, format!("{:>4}  {time}  {place:12}", told.record.seq));
    format!("{start}  {outcome}  {}", paint(PLAIN, one_line(told.sentence(), 400)))
}
