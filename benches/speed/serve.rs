//! The memory of `seamgate serve`, while many open sessions keep making calls.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use crate::Scale;
use crate::calls::verified_records;
use crate::process::{self, Dialogue, megabytes};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{heading, median, quantile, targets, time, timed};
use crate::workload::{self, Project, RULES, text};

const SESSIONS_OF_A_PRINCIPAL: usize = 10;
/// Between the calls of one session.
const PACE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(30);
const SAMPLES: u32 = 200;

/// One connection. A client library would open another if it was closed, and so hide that.
struct Connection<'a> {
    stream: BufReader<TcpStream>,
    address: &'a str,
    token: &'a str,
}

impl<'a> Connection<'a> {
    fn open(address: &'a str, token: &'a str) -> Result<Self> {
        let stream = TcpStream::connect_timeout(&address.parse()?, PATIENCE)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { stream: BufReader::new(stream), address, token })
    }

    fn post(&mut self, path: &str, body: &Value) -> Result<Value> {
        let (Self { stream, address, token }, body) = (self, body.to_string());
        let request = format!(
            "POST {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.get_mut().write_all(request.as_bytes())?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(stream.read_line(&mut head).context("no answer came")? > 0, "the connection was closed");
        }
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut answer = vec![0; length.context("the answer has no length")?.parse()?];
        stream.read_exact(&mut answer)?;
        Ok(serde_json::from_slice(&answer)?)
    }

    fn call(&mut self, session: usize, number: u64) -> Result<()> {
        let arguments = workload::fresh_arguments(number);
        let call = json!({"tool": "read_file", "args": arguments, "session": format!("session-{session}")});
        let admitted = self.post("/v1/calls", &call)?;
        ensure!(admitted["status"] == "permitted", "the call got {admitted}");
        let path = format!("/v1/calls/{}/settle", text(&admitted["call"])?);
        let settled = self.post(&path, &json!({"outcome": "done", "result": workload::result()}))?;
        ensure!(settled["status"] == "done", "the result got {settled}");
        Ok(())
    }
}

fn wait_until(moment: Instant) {
    thread::sleep(moment.saturating_duration_since(Instant::now()));
}

/// Calls from `start` to `end`, or to its first error. Returns the seconds of each call, and that error.
fn converse(
    address: &str,
    token: &str,
    session: usize,
    start: Instant,
    end: Instant,
) -> (Vec<f64>, Result<()>) {
    let mut seconds = Vec::new();
    let mut talk = || {
        wait_until(start);
        let (mut connection, mut next) = (Connection::open(address, token)?, start);
        while Instant::now() < end {
            seconds.push(timed(|| connection.call(session, seconds.len() as u64))?.0);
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
    let create = |name: &String| {
        let (_, stdout) = process::measure(&mut project.command(&["tokens", "create", name, "--json"]))?;
        Ok(text(&serde_json::from_str::<Value>(&stdout)?["token"])?.to_owned())
    };
    let tokens = names.iter().map(create).collect::<Result<Vec<_>>>()?;
    let log = File::create(scratch.path().join("serve.log"))?;
    let mut server =
        Dialogue::start(project.command(&["serve", "--listen", "127.0.0.1:0", "--json"]).stderr(log))?;
    let listening = server.hear()?;
    let address = text(&listening["url"])?.trim_start_matches("http://");
    let idle = megabytes(server.id(), "VmRSS:")?;

    let started = Instant::now();
    let (resident, ends) = thread::scope(|scope| {
        let begin = |session: usize| {
            let token = &tokens[session / SESSIONS_OF_A_PRINCIPAL];
            let start = started + PACE.mul_f64(session as f64 / sessions as f64);
            scope.spawn(move || converse(address, token, session, start, started + soak))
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
