//! `seamgate serve`.

use std::io;

use serde_json::json;

use super::Context;
use super::context::cancelled_on_interrupt;
use super::output::{Exit, say, say_json};
use crate::contract::limits::SERVER_THREADS;
use crate::contract::{Error, Result};
use crate::door::http::{Server, listen};

pub(super) const DEFAULT_ADDRESS: &str = "127.0.0.1:7326";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The address and port. Port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    pub listen: String,
    /// Serve the program that started this one: print a URL and a token as JSON, and stop when stdin closes
    #[arg(long, conflicts_with = "listen")]
    pub child: bool,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    let project = context.project()?;
    let parent = args.child.then(|| context.principal(&project)).transpose()?;
    let mut server = Server::new(project)?;
    let token = parent.map(|principal| server.auth.admit_parent(principal)).transpose()?;
    if !context.in_demo && server.auth.admits_nobody()? {
        tracing::warn!(target: "seamgate", "there are no tokens yet; `seamgate tokens create NAME` makes one that works at once");
    }
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.max_blocking_threads(SERVER_THREADS).enable_all().build().map_err(Error::failed)?;
    let served = runtime.block_on(async {
        let wanted = if args.child { "127.0.0.1:0" } else { &args.listen };
        let listener = listen(wanted).await.map_err(|error| {
            let problem = format!("cannot listen on {wanted}: {error}; give --listen a free ADDRESS:PORT");
            if error.kind() == io::ErrorKind::InvalidInput {
                Error::usage(problem)
            } else {
                Error::failed(problem)
            }
        })?;
        let address = listener.local_addr().map_err(Error::failed)?;
        if !address.ip().is_loopback() {
            tracing::warn!(target: "seamgate", "this is plain HTTP beyond loopback; put a proxy with TLS in front of it");
        }
        let (stop, _signals) = cancelled_on_interrupt()?;
        let orphaned = stop.clone();
        let url = format!("http://{address}");
        match token {
            Some(token) => {
                say_json(&json!({"url": url, "token": token}));
                std::thread::spawn(move || {
                    let _ = io::copy(&mut io::stdin(), &mut io::sink());
                    orphaned.cancel();
                });
            }
            None => greet(context, &url, server.open_console(address, context.principal.as_deref())?),
        }
        server.serve(listener, stop).await;
        Ok(Exit::Success)
    });
    // Do not wait for background work, such as a verification whose client has disconnected.
    runtime.shutdown_background();
    served
}

/// The sign-in link is a secret, so it goes only to stdout, and never to the log on stderr.
fn greet(context: &Context, url: &str, link: Option<String>) {
    if context.json {
        return say_json(&json!({"url": url, "sign_in": link}));
    }
    say(format!(
        "Listening on {url}. The console is at {url}/console, and the routes in {url}/openapi.json."
    ));
    if let Some(link) = link {
        say(format!("\nSign in with this link. It works once, within 15 minutes:\n\n  {link}\n"));
    }
}
