//! The four engines, each loaded with the workload and asked in the same way.

use std::collections::BTreeSet;
use std::fs;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use seamgate::{Decision, Harness};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{self, Dialogue};
use crate::report::{median, timed};
use crate::workload::{self, ENGINEER, Project};

pub(crate) const NAMES: [&str; 4] = ["Seamgate", "OPA", "agent-control-spec", "Cedar"];

/// A program that `benches/run` installs.
fn peer(program: &str) -> Result<Command> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/peers").join(program);
    ensure!(path.exists(), "{} is missing; `benches/run` installs it", path.display());
    Ok(Command::new(path))
}

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Answer {
    pub verdict: String,
    /// Those of the verdict alone. Cedar has none.
    #[serde(default)]
    pub reasons: BTreeSet<String>,
}

pub(crate) struct Engines {
    pub rules: usize,
    pub ours: Ours,
    pub opa: Opa,
    pub acs: Driver,
    pub cedar: Driver,
    /// Seconds, in the order of [`NAMES`].
    pub load: [f64; 4],
    _folder: TempDir,
}

impl Engines {
    pub(crate) fn load(rules: usize) -> Result<Self> {
        let scratch = process::scratch()?;
        let folder = scratch.path();
        let opa = Opa::new(folder, rules)?;
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/acs.py");
        let (acs_load, acs) = Driver::start(peer("acs/bin/python")?.arg(script).arg(&opa.policies))?;
        let policies = workload::write_cedar(folder, rules)?;
        let (cedar_load, cedar) = Driver::start(peer("cedar/release/cedar-peer")?.arg(policies))?;
        let project = Project::write(folder, rules, &[ENGINEER])?;
        let (our_load, harness) = timed(|| Ok(project.builder()?.build()?))?;
        let load = [our_load, opa.load()?, acs_load, cedar_load];
        Ok(Self { rules, ours: Ours(harness), opa, acs, cedar, load, _folder: scratch })
    }

    /// Each engine's seconds for one decision, in the order of [`NAMES`].
    pub(crate) fn time(&mut self, input: &Value, times: usize) -> Result<[f64; 4]> {
        Ok([
            self.ours.time(input, times)?,
            self.opa.time(input)?,
            self.acs.time(input, times)?,
            self.cedar.time(input, times)?,
        ])
    }
}

pub(crate) struct Ours(Harness);

impl Ours {
    pub(crate) fn decide(&self, input: &Value) -> Result<Decision> {
        Ok(self.0.gate().preview(&workload::request(input)?)?)
    }

    fn time(&self, input: &Value, times: usize) -> Result<f64> {
        let (request, gate) = (workload::request(input)?, self.0.gate());
        let once = |_| {
            let request = request.clone();
            Ok(timed(|| Ok(black_box(gate.preview(&request)?).verdict))?.0)
        };
        Ok(median(&(0..times).map(once).collect::<Result<Vec<_>>>()?))
    }
}

pub(crate) struct Opa {
    policies: PathBuf,
    input: PathBuf,
}

impl Opa {
    pub(crate) fn new(folder: &Path, rules: usize) -> Result<Self> {
        Ok(Self::with_policies(folder, workload::write_plain(folder, rules)?))
    }

    /// `policies` must define `data.main.decision`.
    pub(crate) fn with_policies(folder: &Path, policies: PathBuf) -> Self {
        Self { policies, input: folder.join("input.json") }
    }

    /// The command that asks for the workload's decision on `input`. It is good until the next is made.
    pub(crate) fn command(&self, words: &[&str], input: &Value) -> Result<Command> {
        fs::write(&self.input, input.to_string())?;
        let mut command = Command::new("opa");
        command.args(words).arg("--format=json").arg("--data").arg(&self.policies);
        command.arg("--input").arg(&self.input).arg("data.main.decision");
        Ok(command)
    }

    pub(crate) fn run(&self, words: &[&str], input: &Value) -> Result<Value> {
        Ok(serde_json::from_str(&process::measure(&mut self.command(words, input)?)?.1)?)
    }

    /// The answer in what `opa eval` printed.
    pub(crate) fn answer(printed: &Value) -> Result<Answer> {
        let decision = &printed["result"][0]["expressions"][0]["value"];
        let verdict = workload::text(&decision["verdict"])?;
        let reasons: Option<_> = serde_json::from_value(decision[verdict].clone())?;
        Ok(Answer { verdict: verdict.into(), reasons: reasons.unwrap_or_default() })
    }

    pub(crate) fn decide(&self, input: &Value) -> Result<Answer> {
        Self::answer(&self.run(&["eval"], input)?)
    }

    fn load(&self) -> Result<f64> {
        let metrics = &self.run(&["eval", "--metrics"], &json!({}))?["metrics"];
        Ok((number(metrics, "timer_rego_load_files_ns")? + number(metrics, "timer_rego_module_compile_ns")?)
            / 1e9)
    }

    /// `opa bench` gives a median only with its metrics, which have a cost. So it gets the better of
    /// that median and its mean without them.
    pub(crate) fn time(&self, input: &Value) -> Result<f64> {
        let plain = self.run(&["bench", "--benchmem=false", "--metrics=false"], input)?;
        let metered = self.run(&["bench", "--benchmem=false"], input)?;
        let median = number(&metered["Extra"], "histogram_timer_rego_query_eval_ns_median")?;
        Ok(median.min(number(&plain, "T")? / number(&plain, "N")?) / 1e9)
    }
}

fn number(object: &Value, field: &str) -> Result<f64> {
    object[field].as_f64().with_context(|| format!("OPA reported no {field} in {object}"))
}

/// A peer behind a small program of ours, which first prints the seconds that it took to load. Then it
/// answers each line of `{input, times}` with an [`Answer`] and the `seconds` of that many decisions.
pub(crate) struct Driver(Dialogue);

impl Driver {
    fn start(command: &mut Command) -> Result<(f64, Self)> {
        let mut dialogue = Dialogue::start(command)?;
        Ok((serde_json::from_value(dialogue.hear()?)?, Self(dialogue)))
    }

    pub(crate) fn decide(&mut self, input: &Value) -> Result<Answer> {
        Ok(serde_json::from_value(self.0.ask(&json!({"input": input, "times": 0}))?)?)
    }

    fn time(&mut self, input: &Value, times: usize) -> Result<f64> {
        let answer = self.0.ask(&json!({"input": input, "times": times}))?;
        Ok(median(&Vec::deserialize(&answer["seconds"])?))
    }
}
