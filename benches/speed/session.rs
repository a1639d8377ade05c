//! What a step costs early and late in one session, and how the store grows.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use seamgate::{
    DeltaSink, Effect, EntryContent, Harness, Model, ModelError, ModelRequest, Principal, Reply, Session,
    StopReason, Tool, ToolCall, async_trait,
};
use serde_json::Value;

use crate::report::heading;
use crate::{Scale, process};

const EARLY: usize = 20;
/// How many steps on each side of the early and the late one are measured with them.
const AROUND: usize = 15;
const POLICY: &str = r#"package seamgate.before_tool.bench
allow if input.tool.name == "look"
deny contains "not after a payment" if input.session.tools.pay"#;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    OneRun,
    RunPerPrompt,
}

/// A model that answers at once, and notes when it is asked.
struct Instantly {
    shape: Shape,
    late: usize,
    text: String,
    store: PathBuf,
    notes: Arc<Mutex<Notes>>,
}

#[derive(Clone, Default)]
struct Notes {
    asked: Vec<Instant>,
    megabytes: Vec<f64>,
}

#[async_trait]
impl Model for Instantly {
    fn name(&self) -> &str {
        "instant"
    }

    async fn reply(&self, request: &ModelRequest<'_>, _: &DeltaSink<'_>) -> Result<Reply, ModelError> {
        if request.messages.last().is_some_and(|last| last.text().contains("Summarise the conversation")) {
            return Ok(Reply::new(&self.text));
        }
        let mut notes = self.notes.lock().map_err(|_| ModelError::new("poisoned"))?;
        notes.asked.push(Instant::now());
        if weighed(self.late).contains(&notes.asked.len()) {
            notes.megabytes.push(size(&self.store).map_err(|error| ModelError::new(error.to_string()))?);
        }
        Ok(match notes.asked.len() {
            step if self.shape == Shape::RunPerPrompt || step == steps(self.late) => Reply::new(&self.text),
            step => Reply::new("").call(ToolCall::new("call", "look", format!(r#"{{"page": {step}}}"#))),
        })
    }
}

fn steps(late: usize) -> usize {
    late + AROUND + 1
}

/// The steps at which the store's size is taken.
fn weighed(late: usize) -> [usize; 3] {
    [late / 4, late / 2, late]
}

/// Takes a session through all of its steps.
async fn play(store: &Path, shape: Shape, late: usize, bytes: usize) -> Result<(Session, Notes)> {
    let (text, notes) = ("some words".repeat(bytes / 10), Arc::default());
    let model = Instantly { shape, late, text: text.clone(), store: store.into(), notes: Arc::clone(&notes) };
    let look = Tool::new("look", "", move |_: Value, _| std::future::ready(Ok(text.clone())));
    let harness = Harness::builder()
        .model(model)
        .tool(look.effect(Effect::Read))
        .tool(Tool::declared("pay", ""))
        .rego("bench.rego", POLICY)
        .store(store)
        .max_steps(u32::MAX)
        .timeout(Duration::from_secs(3600))
        .build()?;
    let session = harness.session(Principal::new("alice"), "long");
    for prompt in 0..if shape == Shape::OneRun { 1 } else { steps(late) } {
        let result = session.prompt(format!("Tell me about page {prompt}")).await?;
        ensure!(result.stop_reason == StopReason::Finished, "{:?}", result.message);
    }
    let notes = notes.lock().ok().context("the model panicked")?.clone();
    ensure!(notes.asked.len() == steps(late), "it took {} steps", notes.asked.len());
    Ok((session, notes))
}

/// The median, in milliseconds, from one request to the next.
fn cost(asked: &[Instant], step: usize) -> Result<f64> {
    let near = asked.get(step - 1 - AROUND..=step + AROUND).context("too few steps")?;
    let mut times: Vec<_> = near.iter().zip(near.iter().skip(1)).map(|(this, next)| *next - *this).collect();
    times.sort();
    Ok(times.get(AROUND).context("too few steps")?.as_secs_f64() * 1e3)
}

/// In megabytes, with what is still in the write-ahead log.
fn size(store: &Path) -> Result<f64> {
    let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    Ok(rusqlite::Connection::open(store)?.query_row(sql, [], |row| row.get::<_, i64>(0))? as f64 / 1e6)
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(scale: Scale) -> Result<()> {
    let last = scale.pick(2000, 60);
    let [quarter, half, _] = weighed(last);
    heading(&format!(
        "Session | Text | Summaries | Step {EARLY} | Step {last} | Ratio | Store at {quarter} | {half} | {last}"
    ));
    for (name, shape) in [("One run", Shape::OneRun), ("A run for each prompt", Shape::RunPerPrompt)] {
        // Short texts are never compacted, so the conversation is at its longest.
        for bytes in [100, 1000] {
            let scratch = process::scratch()?;
            let store = scratch.path().join("store.db");
            let (session, Notes { asked, megabytes }) = play(&store, shape, last, bytes).await?;
            let entries = session.load()?.entries;
            let summaries =
                entries.iter().filter(|entry| matches!(entry.content, EntryContent::Summary { .. }));
            let (early, late) = (cost(&asked, EARLY)?, cost(&asked, last)?);
            let sizes = megabytes.iter().map(|size| format!("{size:.1} MB")).collect::<Vec<_>>().join(" | ");
            println!(
                "| {name} | {bytes} B | {} | {early:.2} ms | {late:.2} ms | {:.2} | {sizes} |",
                summaries.count(),
                late / early
            );
        }
    }
    Ok(())
}
