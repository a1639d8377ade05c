//! A whole durable call, beside two bare commits, and from many callers at once.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use anyhow::{Result, anyhow, bail, ensure};
use rusqlite::Connection;
use seamgate::{Admission, CallRequest, CallStatus, Harness, Principal, ToolResult};

use crate::report::Target::{self, AtLeast, AtMost};
use crate::report::{heading, mean, median, quantile, targets, timed, times};
use crate::workload::{self, ALLOWED, ENGINEER, Project, RULES};
use crate::{Scale, process};

pub(crate) const MANY: u64 = 64;
const CALLS_IN_A_SESSION: u64 = 100;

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

    /// The seconds of each of `calls` calls, one after the other, in sessions of their own.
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

    /// Shares at least `calls` among `callers` threads, and returns the calls a second.
    pub(crate) fn at_once(&self, callers: u64, calls: u64) -> Result<f64> {
        let each = calls.div_ceil(callers);
        let (seconds, ()) = timed(|| {
            thread::scope(|scope| {
                let threads: Vec<_> = (0..callers).map(|_| scope.spawn(|| self.in_turn(each))).collect();
                threads
                    .into_iter()
                    .try_for_each(|thread| thread.join().map_err(|_| anyhow!("a caller panicked"))?.map(drop))
            })
        })?;
        Ok((each * callers) as f64 / seconds)
    }

    /// Prints the calls a second of one caller and of many, and returns their ratio.
    pub(crate) fn throughput(&self, rounds: usize, calls: u64) -> Result<f64> {
        let (mut alone, mut together) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            alone.push(self.at_once(1, calls)?);
            together.push(self.at_once(MANY, calls * 4)?);
        }
        let (alone, together) = (median(&alone), median(&together));
        heading("Callers | Calls a second");
        println!("| 1 | {alone:.0} |\n| {MANY} | {together:.0} |");
        Ok(together / alone)
    }

    /// Fails unless the log verifies and has every call. Returns how many records it has.
    pub(crate) fn finish(self) -> Result<u64> {
        let found = verified_records(&self.harness)?;
        let expected = self.first + self.made.into_inner() * self.records_per_call;
        ensure!(found == expected, "the log has {found} records, not {expected}");
        Ok(found)
    }
}

/// The least that a durable call could cost.
struct Floor(Connection);

impl Floor {
    fn new(folder: &Path) -> Result<Self> {
        let connection = Connection::open(folder.join("bare.db"))?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             CREATE TABLE records (seq INTEGER PRIMARY KEY, line BLOB NOT NULL)",
        )?;
        Ok(Self(connection))
    }

    /// The seconds of each of `pairs` pairs of commits.
    fn in_turn(&self, pairs: u64) -> Result<Vec<f64>> {
        let (mut insert, line) = (self.0.prepare("INSERT INTO records (line) VALUES (?1)")?, [b'x'; 600]);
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

    let gain = caller.throughput(scale.pick(7, 1), calls)?;
    let records_per_call = caller.records_per_call as f64;
    caller.finish()?;
    targets(&[
        ("A call against two commits, by median", ours[0] / bare[0], AtMost(2.0)),
        ("A call against two commits, by mean", ours[1] / bare[1], AtMost(2.0)),
        (&format!("{MANY} callers against one"), gain, AtLeast(4.0)),
        ("Records for each call", records_per_call, Target::None),
    ]);
    Ok(())
}
