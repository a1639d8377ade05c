//! `seamgate demo --serve`: the support desk, with the refund left for the reader to approve.

use std::fs;
use std::net::ToSocketAddrs;

use super::{DemoProject, failed};
use crate::cli::output::{BAD, Exit, diagnose};
use crate::cli::{Context, run, serve};
use crate::contract::{Error, Result};
use crate::harness::config::FILE_NAME;

/// Lines added to the demo's configuration, so that the request can show where its values came from.
const TRUST: [(&str, &str); 2] = [
    ("[tools.sql]\n", "trusted = [\"rows.*.id\", \"rows.*.amount\"]\n"),
    ("[tools.refund]\n", "sensitive = { charge_id = \"target\" }\n"),
];

pub(super) fn open(project: &DemoProject, listen: &str) -> Result<Exit> {
    if listen.to_socket_addrs().is_ok_and(|mut all| all.any(|address| !address.ip().is_loopback())) {
        return Err(Error::usage("the demo's link works on loopback alone; give --listen 127.0.0.1:PORT"));
    }
    let file = project.folder.join(FILE_NAME);
    let declare =
        |config: String, (tool, lines): &(&str, &str)| config.replace(tool, &format!("{tool}{lines}"));
    fs::write(&file, TRUST.iter().fold(fs::read_to_string(&file).map_err(failed)?, declare))
        .map_err(failed)?;

    project.remark("The model is a script. The policies, database, console and audit log are real.");
    project.command(&["run", "Show me the executive severance terms", "--as", "carl"])?;
    project.command(&["run", "Order 1042 was charged twice", "--as", "alice"])?;
    for paused in
        project.context.operate()?.1.gate().pending_approvals()?.into_iter().filter_map(|asked| asked.run)
    {
        project.echo(&["resume", &paused, "--wait"]);
        let context = project.context.clone();
        std::thread::spawn(move || {
            if let Err(error) = run::resume_when_answered(&context, &paused) {
                diagnose(BAD, "error", error);
            }
        });
    }
    project.echo(&["serve", "--as", "maria"]);
    project.remark(
        "You are maria, a manager. Answer the request, and the run carries on here. Ctrl-C ends the demo.",
    );
    let context = Context { principal: Some("maria".into()), ..project.context.clone() };
    serve::run(&context, &serve::Args { listen: listen.into(), child: false })
}
