//! Searching a large log beside a small one, and calls while most of the large one is erased.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use seamgate::{Admission, CallRequest, Harness, Principal, ToolResult};
use serde_json::{Value, json};

use crate::calls::verified_records;
use crate::http_client::{Connection, Server};
use crate::load::MANY;
use crate::report::Target::AtMost;
use crate::report::{heading, median, quantile, targets, time, timed};
use crate::workload::{self, Project, text};
use crate::{Scale, process};

const CONFIG: &str = r#"
[principals]
live = {}
[server]
requests_per_second = 0
[tools.refund]
key = ["order"]
[tools.rare]
"#;
const RECORDS_PER_CALL: u64 = 3;
/// The calls of the rare tool, by the rare person, in the rare tenant. They are spread over the log.
const RARE_CALLS: u64 = 5;
/// Between the live calls.
const PAUSE: Duration = Duration::from_millis(2);

/// Its name, the parts of its query, and how many records it must find.
type Search = (&'static str, Vec<(&'static str, String)>, usize);

struct Log {
    project: Project,
    server: Server,
    auditor_token: String,
    /// When the call in its middle was made, and that call's number.
    middle: (DateTime<Utc>, u64),
}

fn call(harness: &Harness, number: u64, calls: u64) -> Result<()> {
    let (person, tool) = match number % calls.div_ceil(RARE_CALLS) {
        1 => (Principal::new("rare").tenant("rare"), "rare"),
        _ => (Principal::new(format!("person{}", number % 100)), "refund"),
    };
    let args =
        json!({"order": format!("order-{number}"), "amount": number % 1000, "reason": "charged twice"});
    let request = CallRequest::new(person, tool, &args).session(format!("session-{}", number / 1000));
    let Admission::Permitted(_, ticket) = harness.gate().admit(request) else { bail!("a call was refused") };
    harness.gate().settle(ticket, Ok(ToolResult::new(workload::result())));
    Ok(())
}

impl Log {
    fn fill(folder: &Path, records: u64) -> Result<Self> {
        let project = Project { config: folder.join("seamgate.toml") };
        fs::create_dir_all(folder.join("policies"))?;
        fs::write(&project.config, CONFIG)?;
        fs::write(folder.join("policies/open.rego"), "package seamgate.before_tool.open\n\nallow := true\n")?;
        let (harness, calls) = (&project.builder()?.build()?, records.div_ceil(RECORDS_PER_CALL));
        thread::scope(|scope| {
            let share = |first| {
                (first..calls).step_by(MANY as usize).try_for_each(|number| call(harness, number, calls))
            };
            let callers: Vec<_> = (0..MANY).map(|first| scope.spawn(move || share(first))).collect();
            callers
                .into_iter()
                .try_for_each(|caller| caller.join().map_err(|_| anyhow!("a caller panicked"))?)
        })?;
        ensure!(verified_records(harness)? >= records, "the log is too short");
        let middle = (harness.records(records / 2, 1)?.pop().context("no record")?.time, calls / 2);

        let (indexing, _) = process::measure(&mut project.command(&["audit", "reindex"]))?;
        println!("\nIndexing {records} records took {}.", time(indexing.wall.as_secs_f64()));
        let words = ["tokens", "create", "auditor", "--scope", "audit,deployment", "--json"];
        let token: Value = serde_json::from_str(&process::measure(&mut project.command(&words))?.1)?;
        let server = project.serve()?;
        Ok(Self { auditor_token: text(&token["token"])?.into(), project, server, middle })
    }

    fn searches(&self) -> [Search; 6] {
        let (at, number) = self.middle;
        let since = (at - TimeDelta::microseconds(1)).to_rfc3339_opts(SecondsFormat::Micros, true);
        let rare = (RARE_CALLS * RECORDS_PER_CALL) as usize;
        [
            ("An exact value", vec![("value", format!("order-{number}"))], 2),
            ("A rare tenant", vec![("tenant", "rare".into())], rare),
            ("A rare person", vec![("principal", "rare".into())], rare),
            ("A rare tool", vec![("tool", "rare".into())], rare),
            ("A busy person's latest 50", vec![("principal", "person7".into()), ("tail", "50".into())], 50),
            ("50 from a time in the middle", vec![("since", since), ("limit", "50".into())], 50),
        ]
    }

    /// The seconds that a search takes in the server, and as a command.
    fn search(&self, auditor: &mut Connection, which: usize) -> Result<[f64; 2]> {
        let (name, parts, expected) = &self.searches()[which];
        let query: Vec<_> = parts.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let (served, answer) = timed(|| auditor.get(&format!("/v1/audit/records?{}", query.join("&"))))?;
        let found = serde_json::from_slice::<Value>(answer)?["records"].as_array().map(Vec::len);
        let mut command = self.project.command(&["audit", "show", "--json"]);
        let (cost, lines) = process::measure(
            command.args(query.iter().map(|part| format!("--{part}"))).stderr(Stdio::null()),
        )?;
        ensure!(found == Some(*expected) && lines.lines().count() == *expected, "{name} found {found:?}");
        Ok([served, cost.wall.as_secs_f64()])
    }
}

pub(crate) fn run(scale: Scale) -> Result<()> {
    let scratch = process::scratch()?;
    let small = Log::fill(&scratch.path().join("small"), 10_000)?;
    let large = Log::fill(&scratch.path().join("large"), scale.pick(1_000_000, 20_000))?;

    heading("Search | Server, small log | Large log | Ratio | Command, small log | Large log | Ratio");
    let mut worst = [0.0_f64; 2];
    for (which, (name, ..)) in small.searches().iter().enumerate() {
        let connect = |log: &Log| log.server.connect(&log.auditor_token);
        let (mut to_small, mut to_large) = (connect(&small)?, connect(&large)?);
        let round = |_| Ok([small.search(&mut to_small, which)?, large.search(&mut to_large, which)?]);
        let rounds = (0..scale.pick(51, 3)).map(round).collect::<Result<Vec<_>>>()?;
        let cells = [0, 1].map(|way| {
            let [few, many] = [0, 1].map(|log| median(&Vec::from_iter(rounds.iter().map(|it| it[log][way]))));
            worst[way] = worst[way].max(many / few);
            format!("{} | {} | {:.2}", time(few), time(many), many / few)
        });
        println!("| {name} | {} |", cells.join(" | "));
    }

    let [idle, erasing] = calls_around_an_erasure(&large, Duration::from_secs(scale.pick(10, 1)))?;
    targets(&[
        ("The worst search on the large log against the small, in the server", worst[0], AtMost(2.0)),
        ("As a command", worst[1], AtMost(2.0)),
        ("A call during an erasure against idle, by median", erasing[0] / idle[0], AtMost(10.0)),
        ("By 99th percentile", erasing[1] / idle[1], AtMost(10.0)),
    ]);
    Ok(())
}

/// The median and the 99th percentile of calls before an erasure of all that was there, and during it.
fn calls_around_an_erasure(log: &Log, idle_time: Duration) -> Result<[[f64; 2]; 2]> {
    let (mut connection, mut number) = (log.server.connect(&log.project.token("live")?)?, 0);
    let mut calls_until = |is_over: &mut dyn FnMut() -> Result<bool>| {
        let mut seconds = Vec::new();
        while !is_over()? {
            thread::sleep(PAUSE);
            number += 1;
            let args = json!({"order": format!("live-{number}")}).to_string();
            seconds.push(timed(|| connection.call("refund", &args, "live", &workload::result()))?.0);
        }
        Ok::<_, anyhow::Error>(seconds)
    };
    let (cut_off, started) = (Utc::now().to_rfc3339(), Instant::now());
    let idle = calls_until(&mut || Ok(started.elapsed() > idle_time))?;

    let mut command = log.project.command(&["audit", "erase", "--json", "--older-than", &cut_off]);
    let mut erasure = command.stdout(Stdio::piped()).spawn()?;
    let (seconds, erasing) = timed(|| calls_until(&mut || Ok(erasure.try_wait()?.is_some())))?;
    let erased: Value =
        serde_json::from_slice(&erasure.wait_with_output()?.stdout).context("it was not erased")?;
    verified_records(&log.project.builder()?.build()?)?;
    println!("\nErasing {} payloads took {}.", erased["payloads"], time(seconds));

    heading("Calls | Number | Median | 99th percentile | Longest");
    Ok([("Idle", idle), ("During the erasure", erasing)].map(|(label, seconds)| {
        let figures =
            [median(&seconds), quantile(&seconds, 0.99), seconds.iter().copied().fold(0.0, f64::max)];
        println!("| {label} | {} | {} |", seconds.len(), figures.map(time).join(" | "));
        [figures[0], figures[1]]
    }))
}
