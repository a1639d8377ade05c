//! `seamgate policy publish`.

use serde_json::json;

use super::failure::describe;
use crate::cli::Context;
use crate::cli::context::flush;
use crate::cli::output::{BAD, DIM, Exit, GOOD, WAIT, diagnose, paint, say, say_json};
use crate::contract::text::{clipped, counted};
use crate::contract::{Error, Result};
use crate::gate::Rules;
use crate::harness::HarnessBuilder;
use crate::harness::config::Project;
use crate::policy::Bundle;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Publish a bundle that the store already has, in place of the files. This is how to roll back
    #[arg(long, value_name = "DIGEST")]
    bundle: Option<String>,
    /// Why, for the log
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let project = context.project()?;
    let builder = project.builder()?;
    let (rules, tests) = match &args.bundle {
        Some(digest) => (stored(context, &builder, digest)?, 0),
        None => match tested(&project, &builder)? {
            Some(passed) => passed,
            None => return Ok(Exit::Failed),
        },
    };
    let (_, harness) = context.operate()?;
    let previous = harness.gate().publish_policies(&rules, &context.principal(&project)?, &args.reason)?;

    let digest = &rules.bundle.digest;
    if context.json {
        say_json(
            &json!({"bundle": digest, "previous": previous, "rules": rules.outputs.len(), "tests": tests}),
        );
    } else {
        let tested =
            if tests == 0 { String::new() } else { format!(", after {} passed", counted(tests, "test")) };
        say(format!("{} {}{tested}", paint(GOOD, "Published"), counted(rules.outputs.len(), "rule")));
        say(format!("  bundle {digest}"));
        if let Some(previous) = previous.filter(|previous| previous != digest) {
            say(paint(DIM, format!("  To roll back: seamgate policy publish --bundle {previous}")));
        }
    }
    if !builder.policies.are_published {
        let note = "this configuration enforces its files; a node enforces this bundle once it has `source = \"store\"` in `[policy]`";
        diagnose(WAIT, "note", note);
    }
    flush(&harness)?;
    Ok(Exit::Success)
}

/// The rules in the project's files, and how many tests they passed. `None` if any failed.
fn tested(project: &Project, builder: &HarnessBuilder) -> Result<Option<(Rules, usize)>> {
    let catalog = builder.catalog()?;
    let before = builder.bundle(&catalog)?;
    let rules = Rules::new(before.clone(), &builder.policies.native, catalog.clone(), &builder.settings)?;
    // A node that takes its policies from the store often has no policy files. Publishing an empty bundle
    // from there would deny every call.
    if before.sources.is_empty() {
        return Err(Error::usage(
            "there are no policy files here, so nothing was published; run this where they are",
        ));
    }
    let tests = project.test("", false)?.tests;
    let failures: Vec<_> = tests.iter().filter_map(|test| Some((test, test.failure.as_ref()?))).collect();
    for (test, failure) in &failures {
        diagnose(BAD, "failed", format!("{}\n{}", test.name, describe(test, failure)));
    }
    if !failures.is_empty() {
        diagnose(
            BAD,
            "error",
            format!("{} failed, so nothing was published", counted(failures.len(), "test")),
        );
        return Ok(None);
    }
    if builder.bundle(&catalog)? != before {
        return Err(Error::failed(
            "the policy files changed while they were tested, so nothing was published; try again",
        ));
    }
    if tests.is_empty() {
        diagnose(WAIT, "note", "these policies have no tests");
    }
    Ok(Some((rules, tests.len())))
}

/// A bundle from the store, checked against today's tools and budgets.
fn stored(context: &Context, builder: &HarnessBuilder, digest: &str) -> Result<Rules> {
    let text = context.existing_store()?.read(|tx| tx.bundle_bytes(digest))?.ok_or_else(|| {
        let digest = clipped(digest, 80);
        Error::usage(format!(
            "the store has no bundle {digest}; give a whole digest, as `seamgate audit show` prints it"
        ))
    })?;
    let bundle: Bundle = serde_json::from_slice(&text).map_err(Error::failed)?;
    let native = &builder.policies.native;
    let catalog = builder.catalog()?;
    let settings = &builder.settings;
    let semantics = bundle.semantics;
    Rules::new(Bundle { semantics, ..bundle.for_gate(native, &catalog, settings) }, native, catalog, settings)
}
