//! With the store in PostgreSQL: the round trips of one call, and how calls scale with callers.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use seamgate::PostgresStore;
use serde_json::json;

use crate::calls::Caller;
use crate::http::HttpCaller;
use crate::load::{Load, MANY, in_rounds};
use crate::postgres_server::Postgres;
use crate::proxy::Proxy;
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{heading, median, targets};
use crate::workload::{ENGINEER, Project, RULES};
use crate::{Scale, process};

const LATENCY: Duration = Duration::from_millis(5);

/// One way to reach the database, and how much work to measure it with.
struct Link {
    name: &'static str,
    url: String,
    rounds: usize,
    calls_alone: u64,
    calls_together: u64,
    least_gain: f64,
}

impl Link {
    /// Prints the calls a second of one caller and of many, and returns their ratio.
    fn gain(&self, door: &str, load: &impl Load) -> Result<f64> {
        let [alone, together] = in_rounds(
            self.rounds,
            [&|| load.at_once(1, self.calls_alone), &|| load.at_once(MANY, self.calls_together)],
        )?;
        println!("| {door}, {} | {alone:.0} | {together:.0} |", self.name);
        Ok(together / alone)
    }

    fn gain_in_library(&self, schema: &str) -> Result<f64> {
        let scratch = process::scratch()?;
        let store = PostgresStore::new(&self.url).schema(schema).key_file(scratch.path().join("audit.key"));
        let builder = Project::write(scratch.path(), RULES, &[ENGINEER])?.builder()?;
        let caller = Caller::new(builder.store_in_postgres(store).build()?)?;
        let gain = self.gain("Library", &caller)?;
        caller.finish().map(|_| gain)
    }

    fn over_http<T>(&self, schema: &str, measure: impl FnOnce(&HttpCaller) -> Result<T>) -> Result<T> {
        let scratch = process::scratch()?;
        let caller = HttpCaller::new(scratch.path(), json!({"url": self.url, "schema": schema}))?;
        // The first calls open connections and prepare statements.
        caller.in_turn(3)?;
        let measured = measure(&caller)?;
        caller.finish().map(|()| measured)
    }
}

pub(crate) fn run(scale: Scale) -> Result<()> {
    let server = Postgres::with_fsync(true);
    let fsync: String = server.connect().query_one("SHOW fsync", &[])?.try_get(0)?;
    ensure!(fsync == "on", "the server does not wait for the disk");
    let address = *url::Url::parse(&server.url())?.socket_addrs(|| None)?.first().context("no address")?;
    let proxy = Proxy::start(address, LATENCY)?;

    let direct = Link {
        name: "direct",
        url: server.url(),
        rounds: scale.pick(3, 1),
        calls_alone: scale.pick(500, 10),
        calls_together: scale.pick(4000, MANY),
        least_gain: 5.0,
    };
    let distant = Link {
        name: "with 5 ms added",
        url: server.url().replace(&address.to_string(), &proxy.address.to_string()),
        rounds: scale.pick(3, 1),
        calls_alone: scale.pick(30, 3),
        calls_together: scale.pick(20 * MANY, MANY),
        least_gain: 15.0,
    };

    let round_trips = distant.over_http("round_trips", |caller| {
        let count = |_| {
            let before = proxy.round_trips();
            caller.in_turn(1).map(|_| (proxy.round_trips() - before) as f64)
        };
        // The median leaves out what the server does on a timer, such as probing its store.
        Ok(median(&(0..scale.pick(31, 5)).map(count).collect::<Result<Vec<_>>>()?))
    })?;
    let mut results = vec![("Round trips for a call over HTTP".to_owned(), round_trips, AtMost(8.0))];

    heading(&format!("Calls a second | 1 caller | {MANY} callers"));
    for (number, link) in [direct, distant].iter().enumerate() {
        let library = link.gain_in_library(&format!("library_{number}"))?;
        let http = link.over_http(&format!("http_{number}"), |caller| link.gain("HTTP", caller))?;
        for (door, gain) in [("in the library", library), ("over HTTP", http)] {
            let measure = format!("{MANY} callers against one, {door}, {}", link.name);
            results.push((measure, gain, AtLeast(link.least_gain)));
        }
    }
    targets(
        &results.iter().map(|(measure, result, target)| (&**measure, *result, *target)).collect::<Vec<_>>(),
    );
    Ok(())
}
