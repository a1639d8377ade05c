//! `seamgate policy prove`, and `policy diff --prove`.

use std::time::Duration;

use serde_json::json;

use crate::cli::Context;
use crate::cli::output::{
    BAD, DIM, Exit, GOOD, MARGIN, PLAIN, WAIT, diagnose, field, one_line, paint, say, say_json,
};
use crate::contract::text::counted;
use crate::contract::{Error, Principal, Result};
use crate::harness::HarnessBuilder;
use crate::replay::prove::{Conclusion, Policies, Proof, Z3};

#[derive(clap::Args)]
#[group(skip)]
pub(in crate::cli) struct Args {
    /// How long the solver may take over one claim for one tool
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let policies = load(&context.project()?.builder()?)?;
    // A claim that skips some calls is still proved, so its author must see the checker's warnings here.
    policies.warnings_about_claims().for_each(|warning| diagnose(WAIT, "warning", warning));
    if !policies.has_claims() {
        return Err(Error::usage(
            "there are no claims to prove; write `never contains \"…\" if { … }` in a package such as `seamgate.prove.limits`",
        ));
    }
    Ok(report(context, &policies.prove(&mut Z3::start(args.timeout)?, &declared(context)?)?))
}

/// Proves that the policies of `new` loosen nothing.
pub(super) fn compare(context: &Context, new: &HarnessBuilder, args: &Args) -> Result<Exit> {
    let old = load(&context.project()?.builder()?)?;
    let new = load(new)?;
    Ok(report(context, &[old.compare(&new, &mut Z3::start(args.timeout)?, &declared(context)?)?]))
}

fn load(builder: &HarnessBuilder) -> Result<Policies> {
    let catalog = builder.catalog()?.open_if_empty();
    Policies::new(builder.bundle(&catalog)?, catalog, &builder.settings)
}

fn declared(context: &Context) -> Result<Vec<Principal>> {
    let project = context.project()?;
    Ok(project.principal_names().map(|name| project.principal(name)).collect())
}

fn report(context: &Context, proofs: &[Proof]) -> Exit {
    let proved = proofs.iter().filter(|proof| proof.is_proved()).count();
    let refuted = proofs.iter().filter(|proof| proof.is_refuted()).count();
    let claims = counted(proofs.len(), "claim");
    if context.json {
        proofs.iter().for_each(say_json);
    } else {
        proofs.iter().for_each(show);
        say(match proofs.len() - proved {
            0 => format!("{} {claims} proved", paint(GOOD, "OK:")),
            others => format!(
                "{} of {claims}, {refuted} refuted and {} unknown",
                paint(BAD, "FAILED:"),
                others - refuted
            ),
        });
    }
    if proved == proofs.len() { Exit::Success } else { Exit::Failed }
}

fn show(Proof { claim, rule, result }: &Proof) {
    let (style, word) = match result {
        Conclusion::Proved => (GOOD, "proved"),
        Conclusion::Refuted { .. } => (BAD, "refuted"),
        Conclusion::Unknown { .. } => (WAIT, "unknown"),
    };
    let place =
        rule.as_ref().map(|rule| format!("  {}", paint(DIM, one_line(rule, 200)))).unwrap_or_default();
    say(format!(
        "{}  never {}{place}",
        paint(style, format!("{word:>MARGIN$}")),
        paint(PLAIN, one_line(claim, 200))
    ));
    match result {
        Conclusion::Proved => {}
        Conclusion::Refuted { example, reason } => {
            field("example", json!(example));
            field("", one_line(reason, 1000));
        }
        Conclusion::Unknown { reason, .. } => field("", one_line(reason, 1000)),
    }
}
