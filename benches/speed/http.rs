//! Calls a second through `seamgate serve`, each with a business key and a charge.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::calls::{Floor, verified_records};
use crate::http_client::Server;
use crate::load::{CALLS_IN_A_SESSION, Load, MANY, in_rounds};
use crate::report::Target::AtLeast;
use crate::report::{heading, targets, timed};
use crate::workload::{ENGINEER, Project, RULES};
use crate::{Scale, process};

const CHARGE: &str = "package seamgate.before_tool.charge\n\n\
                      charge contains {\"budget\": \"reads\", \"amount\": 1} if input.tool.name == \"read_file\"\n";

/// A server, and one principal who makes the workload's allowed call of it.
pub(crate) struct HttpCaller {
    project: Project,
    server: Server,
    token: String,
    made: AtomicU64,
}

impl HttpCaller {
    /// `store` is the configuration's `[store]`.
    pub(crate) fn new(folder: &Path, store: Value) -> Result<Self> {
        let project = Project::write(folder, RULES, &[ENGINEER])?;
        std::fs::write(folder.join("policies/charge.rego"), CHARGE)?;
        project.configure(|config| {
            config["tools"]["read_file"]["key"] = json!(["path"]);
            config["budgets"] = json!({"reads": {"limit": 1_000_000_000}});
            config["server"] = json!({"requests_per_second": 0});
            config["store"] = store;
        })?;
        let token = project.token(ENGINEER)?;
        Ok(Self { server: project.serve()?, project, token, made: 0.into() })
    }

    /// Fails unless the log verifies, and every call was charged.
    pub(crate) fn finish(self) -> Result<()> {
        let made = self.made.into_inner();
        let records = verified_records(&self.project.builder()?.build()?)?;
        ensure!(records >= 2 * made, "the server wrote only {records} records for {made} calls");
        let (_, budget) = process::measure(&mut self.project.command(&["budgets", "--json"]))?;
        ensure!(
            budget.parse::<Value>()?["used"] == json!(made.to_string()),
            "{made} calls were charged as {budget}"
        );
        Ok(())
    }
}

impl Load for HttpCaller {
    fn in_turn(&self, calls: u64) -> Result<Vec<f64>> {
        let start = self.made.fetch_add(calls, Relaxed);
        let mut connection = self.server.connect(&self.token)?;
        let call = |index: u64| {
            let session = format!("session-{start}-{}", index / CALLS_IN_A_SESSION);
            Ok(timed(|| connection.allowed_call(&session, start + index))?.0)
        };
        (0..calls).map(call).collect()
    }
}

pub(crate) fn run(scale: Scale) -> Result<()> {
    let scratch = process::scratch()?;
    let caller = HttpCaller::new(scratch.path(), json!({}))?;
    let floor = Floor::new(scratch.path())?;
    let calls = scale.pick(1000, 30);
    // A write-ahead log is slower while it grows, and the server starts its threads as they are needed.
    caller.at_once(MANY, calls)?;
    floor.in_turn(calls)?;

    let [bare, alone, together] = in_rounds(
        scale.pick(5, 1),
        [&|| floor.at_once(1, calls), &|| caller.at_once(1, calls), &|| caller.at_once(MANY, calls * 8)],
    )?;
    caller.finish()?;
    heading("Work | A second");
    println!(
        "| Pairs of bare commits | {bare:.0} |\n| 1 caller | {alone:.0} |\n| {MANY} callers | {together:.0} |"
    );
    targets(&[(&format!("{MANY} callers against pairs of bare commits"), together / bare, AtLeast(0.7))]);
    Ok(())
}
