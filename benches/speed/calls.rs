//! A whole durable call, beside two bare commits, and from many callers at once.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, anyhow, bail, ensure};
use rusqlite::Connection;
use seamgate::{Admission, CallRequest, CallStatus, Harness, Principal, ToolResult};

use crate::load::{CALLS_IN_A_SESSION, Load, MANY, in_rounds};
use crate::report::Target::{self, AtLeast, AtMost};
use crate::report::{heading, mean, median, quantile, targets, timed, times};
use crate::workload::{self, ALLOWED, ENGINEER, Project, RULES};
use crate::{Scale, process};

/// How many records a log has, if it verifies.
pub(crate) fn verified_records(harness: &Harness) -> Result<u64> {
    let verification = harness.verify()?;
    ensure!(verification.ok, "the log does not verify: {verification:?}");
    Ok(verification.records)
}

/// Makes the workload's allowed call, and keeps count.
pub(crate) struct Caller {
    harness: Harness,
    principal: Principal,
    /// Above the number of any call that the store already had.
    first: u64,
    made: AtomicU64,
    /// How many records the log had after the first call, and how many each further call adds.
    pub records: u64,
    pub records_per_call: u64,
}

impl Caller {
    pub(crate) fn new(harness: Harness) -> Result<Self> {
        let (first, principal) =
            (verified_records(&harness)?, workload::principal(&workload::input(ALLOWED)?)?);
        let mut caller = Self { harness, principal, first, made: 0.into(), records: 0, records_per_call: 0 };
        caller.in_turn(1)?;
        caller.records = verified_records(&caller.harness)?;
        caller.records_per_call = caller.records - first;
        ensure!(caller.records_per_call >= 2, "a call left no record of its admission or of its outcome");
        Ok(caller)
    }

    /// Fails unless the log verifies and has every call. Returns how many records it has.
    pub(crate) fn finish(self) -> Result<u64> {
        let found = verified_records(&self.harness)?;
        let expected = self.first + self.made.into_inner() * self.records_per_call;
        ensure!(found == expected, "the log has {found} records, not {expected}");
        Ok(found)
    }
}

impl Load for Caller {
    /// The calls are in sessions of their own.
    fn in_turn(&self, calls: u64) -> Result<Vec<f64>> {
        let (gate, start) = (self.harness.gate(), self.first + self.made.fetch_add(calls, Relaxed));
        let call = |index: u64| {
            let arguments = workload::fresh_arguments(start + index);
            let request = CallRequest::new(self.principal.clone(), "read_file", arguments)
                .session(format!("session-{start}-{}", index / CALLS_IN_A_SESSION));
            let result = ToolResult::new(workload::result());
            let (seconds, settled) = timed(|| match gate.admit(request) {
                Admission::Permitted(_, ticket) => Ok(gate.settle(ticket, Ok(result))),
                other => bail!("the call was not admitted: {other:?}"),
            })?;
            ensure!(settled.status == CallStatus::Done, "the call was not settled: {settled:?}");
            Ok(seconds)
        };
        (0..calls).map(call).collect()
    }
}

/// The least that a durable call could cost.
pub(crate) struct Floor(Mutex<Connection>);

impl Floor {
    pub(crate) fn new(folder: &Path) -> Result<Self> {
        let connection = Connection::open(folder.join("bare.db"))?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             CREATE TABLE records (seq INTEGER PRIMARY KEY, line BLOB NOT NULL)",
        )?;
        Ok(Self(connection.into()))
    }
}

impl Load for Floor {
    /// Each call is a pair of commits.
    fn in_turn(&self, pairs: u64) -> Result<Vec<f64>> {
        let connection = self.0.lock().map_err(|_| anyhow!("a caller panicked"))?;
        let mut insert = connection.prepare("INSERT INTO records (line) VALUES (?1)")?;
        let line = [b'x'; 600];
        let mut commit = || insert.execute([line.as_slice()]);
        (0..pairs).map(|_| Ok(timed(|| Ok((commit()?, commit()?)))?.0)).collect()
    }
}

pub(crate) fn run(scale: Scale) -> Result<()> {
    let scratch = process::scratch()?;
    let caller = Caller::new(Project::write(scratch.path(), RULES, &[ENGINEER])?.builder()?.build()?)?;
    let floor = Floor::new(scratch.path())?;
    // A write-ahead log is slower while it grows, which it does until its first checkpoint.
    let calls = scale.pick(1000, 50);
    caller.in_turn(calls)?;
    floor.in_turn(calls)?;

    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for _ in 0..scale.pick(9, 3) {
        ours.push(caller.in_turn(calls)?);
        bare.push(floor.in_turn(calls)?);
    }
    let statistics: [fn(&[f64]) -> f64; 3] = [median, mean, |round| quantile(round, 0.99)];
    let [ours, bare] = [ours, bare].map(|rounds| {
        statistics.map(|statistic| median(&rounds.iter().map(|round| statistic(round)).collect::<Vec<_>>()))
    });
    heading("Work | Median | Mean | 99th percentile");
    times("Admit and settle", ours);
    times("Two bare commits", bare);

    let [pairs, alone, together] = in_rounds(
        scale.pick(7, 1),
        [&|| floor.at_once(1, calls), &|| caller.at_once(1, calls), &|| caller.at_once(MANY, calls * 8)],
    )?;
    heading("Work | A second");
    println!(
        "| Pairs of bare commits | {pairs:.0} |\n| 1 caller | {alone:.0} |\n| {MANY} callers | {together:.0} |"
    );
    let records_per_call = caller.records_per_call as f64;
    caller.finish()?;
    targets(&[
        ("A call against two commits, by median", ours[0] / bare[0], AtMost(2.0)),
        ("A call against two commits, by mean", ours[1] / bare[1], AtMost(2.0)),
        (&format!("{MANY} callers against one"), together / alone, AtLeast(4.0)),
        (&format!("{MANY} callers against pairs of bare commits"), together / pairs, AtLeast(1.5)),
        ("Records for each call", records_per_call, Target::None),
    ]);
    Ok(())
}
