//! The memory of `seamgate serve`, while many open sessions keep making calls.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};

use crate::Scale;
use crate::calls::verified_records;
use crate::http_client::Server;
use crate::process::{self, megabytes};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{heading, median, quantile, targets, time, timed};
use crate::workload::{Project, RULES};

const SESSIONS_OF_A_PRINCIPAL: usize = 10;
/// Between the calls of one session.
const PACE: Duration = Duration::from_secs(5);
const SAMPLES: u32 = 200;

fn wait_until(moment: Instant) {
    thread::sleep(moment.saturating_duration_since(Instant::now()));
}

/// Calls from `start` to `end`, or to its first error. Returns the seconds of each call, and that error.
fn converse(
    server: &Server,
    token: &str,
    session: usize,
    start: Instant,
    end: Instant,
) -> (Vec<f64>, Result<()>) {
    let mut seconds = Vec::new();
    let name = format!("session-{session}");
    let mut talk = || {
        wait_until(start);
        let (mut connection, mut next) = (server.connect(token)?, start);
        while Instant::now() < end {
            seconds.push(timed(|| connection.allowed_call(&name, seconds.len() as u64))?.0);
            next += PACE;
            wait_until(next.min(end));
        }
        Ok(())
    };
    let ended = talk();
    (seconds, ended)
}

pub(crate) fn run(scale: Scale) -> Result<()> {
    let (sessions, soak) = (scale.pick(1000, 100), Duration::from_secs(scale.pick(600, 20)));
    let scratch = process::scratch()?;
    let names: Vec<_> =
        (0..sessions / SESSIONS_OF_A_PRINCIPAL).map(|number| format!("user-{number}")).collect();
    let project = Project::write(scratch.path(), RULES, &names)?;
    let tokens = names.iter().map(|name| project.token(name)).collect::<Result<Vec<_>>>()?;
    let server = &project.serve()?;
    let idle = megabytes(server.id(), "VmRSS:")?;

    let started = Instant::now();
    let (resident, ends) = thread::scope(|scope| {
        let begin = |session: usize| {
            let token = &tokens[session / SESSIONS_OF_A_PRINCIPAL];
            let start = started + PACE.mul_f64(session as f64 / sessions as f64);
            scope.spawn(move || converse(server, token, session, start, started + soak))
        };
        let threads: Vec<_> = (0..sessions).map(begin).collect();
        let sample = |number| {
            wait_until(started + soak * number / SAMPLES);
            megabytes(server.id(), "VmRSS:")
        };
        let resident: Result<Vec<_>> = (0..SAMPLES).map(sample).collect();
        let ends = threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a session panicked")));
        (resident, ends.collect::<Result<Vec<_>>>())
    });
    let (resident, peak) = (resident?, megabytes(server.id(), "VmHWM:")?);
    let (seconds, ends): (Vec<_>, Vec<_>) = ends?.into_iter().unzip();
    let (seconds, errors) = (seconds.concat(), ends.into_iter().filter_map(Result::err).collect::<Vec<_>>());

    // The first tenth is the warm-up.
    let warm = &resident[resident.len() / 10..];
    let (first, last) = (median(&warm[..warm.len() / 3]), median(&warm[warm.len() * 2 / 3..]));
    heading("Sessions | Calls | Median call | 99th percentile | Idle | First third | Last third");
    let (calls, typical, slow) = (seconds.len(), time(median(&seconds)), time(quantile(&seconds, 0.99)));
    println!("| {sessions} | {calls} | {typical} | {slow} | {idle:.1} MB | {first:.1} MB | {last:.1} MB |");
    let due = sessions as f64 * soak.div_duration_f64(PACE);
    targets(&[
        ("Peak memory, in MB", peak, AtMost(100.0)),
        ("Last third against first", last / first, AtMost(1.1)),
        ("Calls made against calls due", calls as f64 / due, AtLeast(0.99)),
        ("Errors", errors.len() as f64, AtMost(0.0)),
    ]);
    if let Some(error) = errors.first() {
        return Err(anyhow!("{} sessions ended in an error, such as: {error:#}", errors.len()));
    }
    let records = verified_records(&project.builder()?.build()?)?;
    ensure!(records >= 2 * calls as u64, "the server wrote only {records} records");
    Ok(())
}
