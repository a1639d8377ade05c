//! The flags that `run` and `chat` share.

use crate::contract::{Error, Principal, Result};
use crate::harness::Harness;

/// What the user says by accepting a plan.
pub(super) const ACCEPTANCE: &str = "I accept the plan. Carry it out.";

#[derive(clap::Args)]
pub(super) struct TaskOptions {
    /// Continue, or start, the session with this name [default: a new one]
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub session: Option<String>,
    /// Continue your latest session
    #[arg(long = "continue", short = 'c', conflicts_with = "session")]
    pub latest: bool,
    /// Use this model of the configured provider
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub model: Option<String>,
    /// Allow only reading in this session, until you accept the agent's plan
    #[arg(long)]
    pub plan: bool,
}

impl TaskOptions {
    /// The session that was asked for, if any was.
    pub(super) fn session(&self, harness: &Harness, principal: &Principal) -> Result<Option<String>> {
        if !self.latest {
            return Ok(self.session.clone());
        }
        let latest = harness.sessions(principal)?.into_iter().next().map(|info| info.id);
        latest.map(Some).ok_or_else(|| {
            Error::usage(format!("{} has no session to continue; leave out --continue", principal.id))
        })
    }
}
