//! The figures of docs/performance.md. `benches/run` installs the peers and runs this.
#![allow(clippy::indexing_slicing)]

mod agree;
mod audit;
mod calls;
mod decide;
mod engines;
mod examples;
mod hook;
mod http;
mod http_client;
mod isolation;
mod keys;
mod load;
mod mcp;
mod postgres;
#[allow(dead_code, clippy::expect_used, clippy::panic, clippy::unwrap_used)]
#[path = "../../tests/suite/support/postgres.rs"]
mod postgres_server;
mod process;
mod prove;
mod proxy;
mod report;
mod scaling;
mod serve;
mod session;
mod verify;
mod workload;

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

/// Measures Seamgate beside its peers, and prints Markdown tables
#[derive(Parser)]
struct Args {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// Use small sizes, to check the benchmark itself
    #[arg(long)]
    quick: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
    /// Be the server of the `mcp` part.
    #[arg(long, hide = true)]
    mcp_server: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Decide,
    Examples,
    Calls,
    Keys,
    Http,
    Isolation,
    Hook,
    Serve,
    Mcp,
    Postgres,
    Verify,
    Audit,
    Session,
    Scaling,
    Prove,
}

#[derive(Clone, Copy)]
struct Scale {
    quick: bool,
}

impl Scale {
    fn pick<T>(self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }
}

impl Part {
    fn name(self) -> Result<String> {
        Ok(self.to_possible_value().context("a part has no name")?.get_name().into())
    }

    fn run(self, scale: Scale) -> Result<()> {
        let unfit = scale.quick || cfg!(debug_assertions);
        println!("\n## {}{}", self.name()?, if unfit { " (a trial: small or unoptimised)" } else { "" });
        match self {
            Self::Decide => decide::run(scale),
            Self::Examples => examples::run(scale),
            Self::Calls => calls::run(scale),
            Self::Keys => keys::run(scale),
            Self::Http => http::run(scale),
            Self::Isolation => isolation::run(scale),
            Self::Hook => hook::run(scale),
            Self::Serve => serve::run(scale),
            Self::Mcp => mcp::run(scale),
            Self::Postgres => postgres::run(scale),
            Self::Verify => verify::run(scale),
            Self::Audit => audit::run(scale),
            Self::Session => session::run(scale),
            Self::Scaling => scaling::run(scale),
            Self::Prove => prove::run(scale),
        }
    }
}

fn main() -> Result<()> {
    let Args { parts, quick, mcp_server, .. } = Args::parse();
    let parts = match parts.as_slice() {
        _ if mcp_server => return mcp::serve(),
        [part] => return part.run(Scale { quick }),
        [] => Part::value_variants(),
        several => several,
    };
    // Each has a process of its own, so that it inherits no memory or threads from the last.
    let mut failed = Vec::new();
    for part in parts {
        let mut command = Command::new(env::current_exe()?);
        if !command.arg(part.name()?).args(quick.then_some("--quick")).status()?.success() {
            failed.push(part.name()?);
        }
    }
    ensure!(failed.is_empty(), "these parts failed: {}", failed.join(", "));
    Ok(())
}
