//! Which decisions in the log would change under other policies.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::audit::{Entry, Kind, Record};
use crate::auditor::{ParsedRecord, Scan};
use crate::chain::{Claim, Decision, Finding, combine};
use crate::contract::{Error, Principal, Result, Seam, Verdict, lock};
use crate::gate::replay_decision::{self, LoggedDecision};
use crate::gate::{ClearState, DecisionPayload, Gate, Rules, Settings};
use crate::store::Store;

/// One decision that would come out otherwise.
#[derive(Serialize)]
pub(crate) struct Change {
    pub seq: u64,
    pub time: String,
    pub seam: Seam,
    pub tool: Option<String>,
    pub run: Option<String>,
    pub principal: String,
    pub args: Value,
    pub before: Verdict,
    pub after: Verdict,
    pub loosened: bool,
    pub before_reasons: Vec<String>,
    pub before_rules: Vec<String>,
    pub after_reasons: Vec<String>,
    pub after_rules: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Diff {
    /// Loosened verdicts first, and then in the order of the log.
    pub changes: Vec<Change>,
    pub decided: u64,
    /// Decisions whose input has been erased.
    pub erased: u64,
    /// Decisions on a tool that now has a look-up whose result the log lacks.
    pub without_lookups: u64,
    /// Decisions on a value that policies had edited. The log does not keep the original.
    pub edited: u64,
}

/// Replays the whole log in `store` under `rules`, and reports on the decisions from `since` on.
pub(crate) fn diff(
    store: &Store,
    rules: Rules,
    settings: Settings,
    since: Option<DateTime<Utc>>,
) -> Result<Diff> {
    let now = Arc::new(Mutex::new(DateTime::UNIX_EPOCH));
    let clock = Arc::clone(&now);
    let scratch = Store::in_memory()?.with_clock(move || *lock(&clock));
    let mut history = History {
        gate: Gate::new(Arc::new(scratch), Arc::new(rules), settings),
        finished: None,
        steps: BTreeSet::new(),
    };
    let mut diff = Diff::default();
    Scan::whole(store)?.visit(store, |logged| {
        let ParsedRecord { record, body, .. } = ParsedRecord::read(&logged)?;
        let unreadable = |cause: &dyn std::fmt::Display| {
            Error::failed(format!("record {}: {cause}; run `seamgate audit verify`", record.seq))
        };
        let time: DateTime<Utc> = record.time.parse().map_err(|error| unreadable(&error))?;
        *lock(&now) = time;
        let reported = since.is_none_or(|since| time >= since);
        match record.entry.kind {
            Kind::Outcome => history.outcome(&record.entry)?,
            Kind::State => {
                if let Some(cleared) = body.get("cleared").and_then(|what| ClearState::deserialize(what).ok())
                {
                    history.gate.clear_state(&cleared, &Principal::new("operator"), "")?;
                }
            }
            Kind::Decision if body.is_null() => diff.erased += u64::from(reported),
            Kind::Decision => {
                let logged = DecisionPayload::deserialize(body).map_err(|error| unreadable(&error))?;
                let after = history.decide(&record.entry, &logged).map_err(|error| unreadable(&error))?;
                match after {
                    Some(after) if reported => diff.add(record, logged, after),
                    None if reported && logged.asked => diff.without_lookups += 1,
                    _ => {}
                }
            }
            _ => {}
        }
        Ok(true)
    })?;
    diff.changes.sort_by_key(|change| (!change.loosened, change.seq));
    Ok(diff)
}

impl Diff {
    fn add(&mut self, Record { seq, time, entry, .. }: Record, logged: DecisionPayload, after: Decision) {
        self.decided += 1;
        self.edited += u64::from(!logged.edits.is_empty());
        let Some(before) = entry.verdict.filter(|before| *before != after.verdict) else { return };
        self.changes.push(Change {
            seq,
            time,
            seam: after.seam,
            tool: entry.tool,
            run: entry.run,
            principal: logged
                .input
                .pointer("/principal/id")
                .and_then(Value::as_str)
                .unwrap_or_default()
                .into(),
            args: logged.input.get("args").cloned().unwrap_or_default(),
            before,
            after: after.verdict,
            loosened: after.verdict < before,
            before_reasons: logged.reasons,
            before_rules: entry.rules,
            after_reasons: after.reasons,
            after_rules: after.rules,
        });
    }
}

/// The state that the log so far would have built up under the new policies.
struct History {
    gate: Gate,
    /// The call that has just finished, whose result is judged next.
    finished: Option<String>,
    /// The steps of runs whose messages have already been observed. A retried step is judged again, but its
    /// messages count once.
    steps: BTreeSet<(String, Option<u32>)>,
}

impl History {
    fn outcome(&mut self, entry: &Entry) -> Result<()> {
        match (entry.status.as_deref(), &entry.call) {
            (Some("done"), call) => self.finished.clone_from(call),
            (Some("did_not_happen" | "suspended"), Some(call)) => replay_decision::refund(&self.gate, call)?,
            _ => {}
        }
        Ok(())
    }

    /// `None` for a call about which no policy was asked, or whose look-ups the log lacks.
    fn decide(&mut self, entry: &Entry, logged: &DecisionPayload) -> Result<Option<Decision>> {
        let Some(seam) = entry.seam.filter(|_| logged.asked) else { return Ok(None) };
        let plan = entry.status.as_deref().unwrap_or("dispatch");
        let is_news = match seam {
            Seam::AfterTool => self.finished.take_if(|call| Some(&*call) == entry.call.as_ref()).is_some(),
            // A task from another agent does not count as something that the user said.
            Seam::BeforeModel if entry.parent.is_some() || plan == "aside" => false,
            Seam::BeforeModel => entry.run.clone().is_none_or(|run| self.steps.insert((run, entry.step))),
            _ => false,
        };
        let findings = replay_decision::judge_again(
            &self.gate,
            &LoggedDecision {
                seam,
                input: &logged.input,
                dispatch: entry.call.as_deref().filter(|_| seam == Seam::BeforeTool && plan == "dispatch"),
                went_ahead: entry.verdict == Some(Verdict::Allow),
                is_news,
                is_resend: plan == "resend",
                token: logged.token.as_ref(),
            },
        )?;
        let Some(mut findings) = findings else { return Ok(None) };
        findings
            .extend(logged.findings.iter().filter(|finding| self.is_carried_over(seam, finding)).cloned());

        // Nothing runs for a repeat, so nothing needs approval.
        let runs = seam != Seam::BeforeTool || ["dispatch", "resend"].contains(&plan);
        let approved = findings
            .iter()
            .filter(|finding| !runs || was_approved(finding, logged))
            .filter_map(Finding::pause_key)
            .collect();
        Ok(Some(combine(seam, entry.tool.as_deref().unwrap_or_default(), findings, &approved)))
    }

    /// Whether a logged finding must be carried over, because no policy here can reproduce it. That is so for
    /// a halt, a rejection, and a finding of a Rust policy in another program.
    fn is_carried_over(&self, seam: Seam, finding: &Finding) -> bool {
        let repriced = seam == Seam::BeforeTool && finding.is_of_a_budget();
        !repriced && !finding.is_of_rego() && !self.gate.mounts(&finding.policy)
    }
}

/// Whether people gave an approval on the terms that `finding` asks for. The rule's text may differ.
fn was_approved(finding: &Finding, logged: &DecisionPayload) -> bool {
    let terms = |finding: &Finding| match &finding.claim {
        Claim::Pause(pause) => Some(pause.terms()),
        _ => None,
    };
    logged
        .findings
        .iter()
        .filter(|given| given.pause_key().is_some_and(|key| logged.approved.contains(&key)))
        .any(|given| terms(given) == terms(finding))
}
