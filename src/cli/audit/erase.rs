//! `seamgate audit erase`.

use crate::admin::erase::{Erase, erase};
use crate::cli::Context;
use crate::cli::context::{flush, person};
use crate::cli::output::{Exit, GOOD, PLAIN, paint, say, say_json};
use crate::contract::text::counted;
use crate::contract::{Error, Result};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub(in crate::cli) struct Args {
    /// Erase what one run asked, said and saw, and forget its session
    #[arg(long, value_name = "ID", group = "what")]
    run: Option<String>,
    /// Erase all that one person asked, saw and answered, and their name
    #[arg(long = "principal", value_name = "NAME", group = "what")]
    person: Option<String>,
    /// The person's tenant [default: the one in the configuration]
    #[arg(long, value_name = "NAME", requires = "person")]
    tenant: Option<String>,
    /// Why, for the log. Leave out what is being erased
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    context.existing_store()?;
    let (project, harness) = context.operate()?;
    let person = person(&project, args.person.as_deref().unwrap_or_default(), args.tenant.as_deref());
    let (what, named) = match &args.run {
        Some(run) => (Erase::Run(run), format!("the run {run}")),
        None => (
            Erase::Principal(&person),
            format!("the principal {} of the tenant {}", person.id, person.tenant),
        ),
    };
    let erased = erase(harness.gate(), &what, &context.principal(&project)?, &args.reason)?;
    if erased.records == 0 {
        return Err(Error::failed(format!(
            "the log has no record of {named}; `seamgate audit show` lists what it has"
        )));
    }
    flush(&harness)?;
    if context.json {
        say_json(&erased);
    } else {
        let (payloads, sessions) = (counted(erased.payloads, "payload"), counted(erased.sessions, "session"));
        say(format!("{} {payloads} and {sessions} of {}", paint(GOOD, "Erased"), paint(PLAIN, named)));
        say("Exports and backups that were made earlier still hold them.");
    }
    Ok(Exit::Success)
}
