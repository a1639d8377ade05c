//! `seamgate audit checkpoint`.

use serde_json::json;

use crate::auditor::{self, Signed};
use crate::cli::output::{Exit, WAIT, diagnose, say_json, write_exactly};
use crate::cli::{Context, block_on};
use crate::contract::Result;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Also publish it, as the configuration says
    #[arg(long)]
    publish: bool,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let store = context.existing_store()?;
    let signed = match args.publish {
        true => block_on(context.operate()?.1.publish())?,
        false => cosigned(context)?.map_or_else(|| auditor::checkpoint(&store), Ok)?,
    };
    if context.json {
        let size = signed.tree.size();
        let root = hex::encode(signed.tree.root());
        say_json(&json!({"checkpoint": signed.text, "size": size, "root": root}));
    } else {
        write_exactly(signed.text);
    }
    Ok(Exit::Success)
}

/// If witnesses are configured, signs a new checkpoint and collects as many cosignatures as possible.
pub(super) fn cosigned(context: &Context) -> Result<Option<Signed>> {
    let witnessing = context.project()?.witnessing()?;
    if !witnessing.is_on() {
        return Ok(None);
    }
    let harness = context.operate()?.1;
    let cosigned = block_on(witnessing.cosign(harness.gate()))?;
    cosigned.shortfall.iter().for_each(|why| diagnose(WAIT, "warning", why));
    Ok(Some(cosigned.signed))
}
