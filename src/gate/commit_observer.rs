//! Reporting each commit to logs and metrics. They receive only records, which hold no free text.

use std::time::{Duration, Instant};

use super::{Gate, Trace};
use crate::audit::{Kind, Record};
use crate::chain::Claim;
use crate::contract::{Seam, json};

/// One committed transaction of the gate.
#[cfg_attr(not(feature = "server"), expect(dead_code))]
pub(crate) struct Committed<'a> {
    pub records: &'a [Record],
    /// The rules that failed, each with its seam.
    pub faults: &'a [(Seam, &'a str)],
    /// From asking for the log's lock until the commit was durable.
    pub took: Duration,
}

/// Is told of each commit. It is called with no lock held, on the thread that waits to act on the decision.
pub(crate) trait CommitObserver: Send + Sync {
    fn count(&self, committed: &Committed<'_>);
}

impl Gate {
    /// Sets the observer. A gate and its clones share one, and only the first that is set counts.
    #[cfg(feature = "server")]
    pub(crate) fn set_commit_observer(&self, observer: std::sync::Arc<dyn CommitObserver>) {
        let _ = self.shared.commit_observer.set(observer);
    }

    /// Makes `other`'s observer count this gate's commits too.
    #[cfg(feature = "mcp")]
    pub(crate) fn share_commit_observer(&self, other: &Self) {
        other
            .shared
            .commit_observer
            .get()
            .into_iter()
            .for_each(|observer| self.set_commit_observer(observer.clone()));
    }

    pub(super) fn note_commit(&self, records: &[Record], trace: &Trace, started: Instant) {
        let took = started.elapsed();
        let deciding = trace.decisions.iter().flat_map(|decision| {
            let failed = decision.findings.iter().filter(|found| matches!(found.claim, Claim::Fault { .. }));
            failed.map(|finding| (decision.seam, finding.rule.as_str()))
        });
        let watching = records
            .iter()
            .filter(|record| {
                record.entry.kind == Kind::Alert && record.entry.status.as_deref() == Some("fault")
            })
            .flat_map(|record| &record.entry.rules)
            .map(|rule| (Seam::OnEvent, rule.as_str()));
        let faults: Vec<_> = deciding.chain(watching).collect();

        records.iter().for_each(log);
        let about_requests = records.iter().filter(|record| record.entry.kind == Kind::Approval);
        about_requests
            .filter_map(|record| record.entry.approval.as_deref())
            .for_each(|id| self.shared.waiters.wake(id));
        for (seam, rule) in &faults {
            let is_its = |record: &&Record| match seam {
                Seam::OnEvent => record.entry.rules.iter().any(|own| own == rule),
                _ => record.entry.seam == Some(*seam),
            };
            let seq = records.iter().find(is_its).map(|record| record.seq);
            let seam = seam.name();
            tracing::warn!(target: "seamgate", seq, seam, rule, "policy error; `seamgate audit show --json` has the detail");
        }
        if let Some(observer) = self.shared.commit_observer.get() {
            observer.count(&Committed { records, faults: &faults, took });
        }
    }
}

fn log(Record { seq, entry, .. }: &Record) {
    let [tool, call, run, approval, status] =
        [&entry.tool, &entry.call, &entry.run, &entry.approval, &entry.status].map(Option::as_deref);
    let rules = || entry.rules.join(",");
    match (entry.kind, status) {
        (Kind::Decision, _) => tracing::info!(
            target: "seamgate::record",
            seq, seam = entry.seam.map(Seam::name), verdict = json::word(&entry.verdict), rules = rules(),
            tool, call, run, approval, "decision"
        ),
        (Kind::Alert, Some("raised")) => {
            tracing::warn!(target: "seamgate", seq, rule = rules(), tool, call, run, "alert");
        }
        (Kind::Outcome, Some("unknown")) => {
            tracing::warn!(target: "seamgate", seq, tool, call, run, "outcome unknown");
        }
        (kind, _) => tracing::info!(
            target: "seamgate::record", seq, status, tool, call, run, approval, "{}", json::word(&kind)
        ),
    }
}
