//! `seamgate policy schema`.

use serde_json::Value;

use crate::cli::Context;
use crate::cli::output::{Exit, PLAIN, paint, say, say_json};
use crate::contract::text::did_you_mean;
use crate::contract::{Error, Result, Seam};
use crate::policy::{ToolShape, input_schema};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The seam
    #[arg(default_value = "before_tool", value_parser = Seam::ALL.map(Seam::name))]
    seam: String,
    /// Fill in this tool's arguments and facts
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let seam = Seam::ALL.into_iter().find(|seam| seam.name() == args.seam).unwrap_or(Seam::BeforeTool);
    let tool = args.tool.as_ref().map(|name| shape(context, name)).transpose()?;
    let mut schema = input_schema(seam, tool.as_ref());
    // Give the tool's schema its own `$id`, so that its `#/…` references still resolve inside ours.
    if let Some(Value::Object(parameters)) = schema.pointer_mut("/properties/args") {
        parameters.entry("$id").or_insert("urn:seamgate:args".into());
    }
    if let Value::Object(keywords) = &mut schema {
        keywords.insert("$schema".into(), "https://json-schema.org/draft/2020-12/schema".into());
    }
    if context.json {
        say_json(&schema)
    } else {
        say(paint(PLAIN, format!("{schema:#}")))
    }
    Ok(Exit::Success)
}

fn shape(context: &Context, name: &str) -> Result<ToolShape> {
    let mut tools = context.project()?.builder()?.catalog()?.shapes();
    let hint = did_you_mean(name, tools.keys().map(String::as_str));
    tools.remove(name).ok_or_else(|| Error::usage(format!("there is no tool `{name}`{hint}")))
}
