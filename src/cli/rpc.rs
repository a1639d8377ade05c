//! `seamgate rpc`.

use std::io;

use super::Context;
use super::context::{cancelled_on_interrupt, with_servers};
use super::logging::log_notice;
use super::output::Exit;
use crate::contract::Result;
use crate::door::rpc::Door;

pub(super) fn run(context: &Context) -> Result<Exit> {
    let project = context.project()?;
    let principal = context.principal(&project)?;
    let templates = project.prompt_templates()?;
    with_servers(&project, &principal, async |harness| {
        let door = Door { harness: harness.clone(), principal: principal.clone(), templates };
        let (stop, _signals) = cancelled_on_interrupt()?;
        tokio::select! {
            served = door.serve(io::stdin(), io::stdout(), stop) => served?,
            never = harness.upkeep(log_notice) => match never {},
        }
        harness.flush().await.into_iter().for_each(|warning| log_notice(Err(warning)));
        Ok(Exit::Success)
    })
}
