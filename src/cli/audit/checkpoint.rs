//! `seamgate audit checkpoint`.

use serde_json::json;

use crate::auditor;
use crate::cli::output::{Exit, say_json, write_exactly};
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
    let signed =
        if args.publish { block_on(context.operate()?.1.publish())? } else { auditor::checkpoint(&store)? };
    if context.json {
        let (size, root) = (signed.tree.size(), hex::encode(signed.tree.root()));
        say_json(&json!({"checkpoint": signed.text, "size": size, "root": root}));
    } else {
        write_exactly(signed.text);
    }
    Ok(Exit::Success)
}
