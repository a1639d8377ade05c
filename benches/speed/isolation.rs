//! One tenant's calls through `seamgate serve`, while another tenant keeps it busy.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, anyhow, ensure};
use serde_json::json;

use crate::http_client::{Connection, Server};
use crate::report::Target::AtMost;
use crate::report::{heading, median, quantile, targets, time, timed};
use crate::workload::{self, Project};
use crate::{Scale, process};

const CONFIG: &str = r#"
[principals]
quiet.tenant = "quiet"
noisy.tenant = "noisy"
[server]
requests_per_second = 0
[tools.pay]
key = ["invoice"]
[tools.order]
parameters = { type = "object", required = ["items"], properties.items.type = "array" }
[tools.fetch]
effect = "read"
private = true
"#;
/// Its cost is quadratic in `items`, so a long list takes it to the time limit of 2 s.
const POLICY: &str = r#"package seamgate.before_tool.shop

allow := true

deny contains "an item is repeated" if {
	input.tool.name == "order"
	some i, a in input.args.items
	some j, b in input.args.items
	i < j
	a == b
}
"#;
const ITEMS: u64 = 10_000;
const RESULT_BYTES: usize = 256 * 1024;
/// Between the quiet tenant's calls.
const PAUSE: Duration = Duration::from_millis(2);

/// What the noisy tenant does again and again, given a number that it has not had before.
type Noise = fn(&mut Connection, u64) -> Result<()>;

fn overrun_the_policy(connection: &mut Connection, _: u64) -> Result<()> {
    let args = json!({"items": (0..ITEMS).collect::<Vec<_>>()}).to_string();
    let (seconds, answer) = timed(|| connection.admit("order", &args, "orders"))?;
    ensure!(
        seconds >= 2.0 && answer.message.contains("policy error"),
        "the policy did not overrun: {answer:?}"
    );
    Ok(())
}

/// No word comes twice, so provenance has as much as possible to mark.
fn settle_a_large_result(connection: &mut Connection, number: u64) -> Result<()> {
    let words = (0..).flat_map(|word| format!("w{number}x{word} ").into_bytes());
    let result = String::from_utf8(words.take(RESULT_BYTES).collect())?;
    connection.call("fetch", "{}", &format!("reading-{number}"), &result)
}

struct Tenants {
    server: Server,
    quiet_token: String,
    noisy_token: String,
    numbers: AtomicU64,
    duration: Duration,
}

impl Tenants {
    /// The seconds of each of the quiet tenant's calls.
    fn quiet_calls(&self) -> Result<Vec<f64>> {
        let mut connection = self.server.connect(&self.quiet_token)?;
        let started = Instant::now();
        let mut seconds = Vec::new();
        while started.elapsed() < self.duration {
            thread::sleep(PAUSE);
            let args = json!({"invoice": self.numbers.fetch_add(1, Relaxed)}).to_string();
            seconds.push(timed(|| connection.call("pay", &args, "payments", &workload::result()))?.0);
        }
        Ok(seconds)
    }

    fn quiet_calls_during(&self, noise: Noise) -> Result<Vec<f64>> {
        let is_over = AtomicBool::new(false);
        let mut connection = self.server.connect(&self.noisy_token)?;
        thread::scope(|scope| {
            let noisy = scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    noise(&mut connection, self.numbers.fetch_add(1, Relaxed))?;
                }
                Ok(())
            });
            let seconds = self.quiet_calls();
            is_over.store(true, Relaxed);
            noisy.join().map_err(|_| anyhow!("the noisy tenant panicked"))?.and(seconds)
        })
    }
}

pub(crate) fn run(scale: Scale) -> Result<()> {
    let scratch = process::scratch()?;
    let project = Project { config: scratch.path().join("seamgate.toml") };
    fs::write(&project.config, CONFIG)?;
    fs::create_dir(scratch.path().join("policies"))?;
    fs::write(scratch.path().join("policies/shop.rego"), POLICY)?;
    let tenants = Tenants {
        quiet_token: project.token("quiet")?,
        noisy_token: project.token("noisy")?,
        server: project.serve()?,
        numbers: 0.into(),
        duration: Duration::from_secs(scale.pick(4, 1)),
    };
    // A write-ahead log is slower while it grows.
    tenants.quiet_calls()?;

    let [mut idle, mut slow_policy, mut large_results] = [const { Vec::new() }; 3];
    for _ in 0..scale.pick(3, 1) {
        idle.extend(tenants.quiet_calls()?);
        slow_policy.extend(tenants.quiet_calls_during(overrun_the_policy)?);
        large_results.extend(tenants.quiet_calls_during(settle_a_large_result)?);
    }
    heading("The other tenant | Calls | Median | 99th percentile | Longest");
    let [idle, slow_policy, large_results] = [
        ("Is idle", idle),
        ("Keeps a policy busy for 2 s", slow_policy),
        ("Settles 256 KB results with provenance", large_results),
    ]
    .map(|(label, seconds)| {
        let slow = quantile(&seconds, 0.99);
        let times = [median(&seconds), slow, seconds.iter().copied().fold(0.0, f64::max)].map(time);
        println!("| {label} | {} | {} |", seconds.len(), times.join(" | "));
        slow
    });
    targets(&[
        ("99th percentile during a 2 s policy, against idle", slow_policy / idle, AtMost(10.0)),
        ("99th percentile during 256 KB results, against idle", large_results / idle, AtMost(10.0)),
    ]);
    Ok(())
}
