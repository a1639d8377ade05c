//! The Prometheus metrics. No label contains a value that a client or a model chose.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::http::StatusCode;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::audit::{Entry, Kind, Record};
use crate::contract::{Seam, Verdict, json};
use crate::gate::{CommitObserver, Committed};
use crate::harness::PolicyStatus;
use crate::harness::gauges::Gauge;

const PREFIX: &str = "seamgate";
/// The most series that are labelled by rule. Rules are named by line number, so reloads would otherwise add
/// series without limit.
const RULE_SERIES: usize = 2000;
const SECONDS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0];

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

/// The counters and histograms of this process.
pub(super) struct Metrics {
    registry: Registry,
    decisions: Counters,
    rule_decisions: Counters,
    faults: Counters,
    alerts: Counters,
    outcomes: Counters,
    requests: Counters,
    decision_seconds: Histograms,
    request_seconds: Histograms,
    rule_series: AtomicUsize,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let mut histograms = |name, help| {
            let family = Histograms::new_with_constructor(|| Histogram::new(SECONDS));
            registry.register(name, help, family.clone());
            family
        };
        let decision_seconds = histograms("decision_duration_seconds", "Time to lock, judge and commit");
        let request_seconds = histograms("http_request_duration_seconds", "Time to answer a request");
        let mut counters = |name, help| {
            let family = Counters::default();
            registry.register(name, help, family.clone());
            family
        };
        let metrics = Self {
            decisions: counters("decisions", "Decisions committed"),
            rule_decisions: counters("rule_decisions", "Decisions committed, for each rule that decided"),
            faults: counters("policy_faults", "Policies that failed or ran out of time"),
            alerts: counters("alerts", "Alerts raised"),
            outcomes: counters("outcomes", "Outcomes of calls"),
            requests: counters("http_requests", "Requests answered"),
            decision_seconds,
            request_seconds,
            rule_series: 0.into(),
            registry,
        };
        // Start each series at zero, because PromQL's `increase` otherwise misses its first event.
        for seam in Seam::ALL {
            drop(metrics.faults.get_or_create(&labels([("seam", seam.name())])));
            for verdict in [Verdict::Allow, Verdict::Pause, Verdict::Deny] {
                let series = labels([("seam", seam.name()), ("verdict", &json::word(&verdict))]);
                drop((seam != Seam::OnEvent).then(|| metrics.decisions.get_or_create(&series)));
            }
        }
        metrics
    }

    pub(super) fn count_request(&self, method: &str, route: &str, status: StatusCode, took: Duration) {
        self.request_seconds.get_or_create(&labels([("route", route)])).observe(took.as_secs_f64());
        let series = labels([("method", method), ("route", route), ("status", status.as_str())]);
        self.requests.get_or_create(&series).inc();
    }

    /// Renders the metrics in the OpenMetrics text format. `gauges` is `None` if the store is down.
    pub(super) fn text(
        &self,
        gauges: Option<Vec<Gauge>>,
        policies: &PolicyStatus,
    ) -> Result<String, std::fmt::Error> {
        let mut now = Registry::with_prefix(PREFIX);
        now.register("store_up", "Whether the store answers", ConstGauge::new(i64::from(gauges.is_some())));
        let failed = ConstGauge::new(i64::from(policies.reload_failed));
        now.register("policy_reload_failed", "Whether the latest policies do not load", failed);
        if let Some(digest) = &policies.bundle {
            now.register(
                "policy_bundle",
                "The policy bundle in force",
                Info::new(labels([("digest", digest)])),
            );
        }
        for (name, help, value) in gauges.into_iter().flatten() {
            now.register(name, help, ConstGauge::new(value));
        }
        let mut text = String::new();
        encode_registry(&mut text, &now)?;
        encode_registry(&mut text, &self.registry)?;
        encode_eof(&mut text).map(|()| text)
    }

    /// Counts each of the record's rules once for each id that it gave, or once if it gave none.
    fn count_rules(&self, family: &Counters, others: &Labels, entry: &Entry) {
        for rule in &entry.rules {
            match entry.rule_ids.get(rule) {
                Some(ids) => ids.iter().for_each(|id| self.count_rule(family, others, rule, Some(id))),
                None => self.count_rule(family, others, rule, None),
            }
        }
    }

    fn count_rule(&self, family: &Counters, others: &Labels, rule: &str, id: Option<&str>) {
        let series = |rule: &str| others.iter().cloned().chain([("rule", rule.into())]).collect::<Labels>();
        let mut own = series(rule);
        own.extend(id.map(|id| ("id", id.into())));
        let is_known = family.get(&own).is_some();
        let has_room = is_known || self.rule_series.fetch_add(1, Ordering::Relaxed) < RULE_SERIES;
        family.get_or_create(&if has_room { own } else { series("other") }).inc();
    }
}

impl CommitObserver for Metrics {
    fn count(&self, committed: &Committed<'_>) {
        for Record { entry, .. } in committed.records {
            match (entry.kind, entry.seam, entry.status.as_deref()) {
                (Kind::Decision, Some(seam), _) => {
                    let mut series = labels([("seam", seam.name())]);
                    self.decision_seconds.get_or_create(&series).observe(committed.took.as_secs_f64());
                    series.push(("verdict", json::word(&entry.verdict)));
                    self.decisions.get_or_create(&series).inc();
                    self.count_rules(&self.rule_decisions, &series, entry);
                }
                (Kind::Alert, _, Some("raised")) => {
                    self.count_rules(&self.alerts, &Labels::new(), entry);
                }
                (Kind::Outcome, _, Some(status)) => {
                    self.outcomes.get_or_create(&labels([("status", status)])).inc();
                }
                _ => {}
            }
        }
        for (seam, _) in committed.faults {
            self.faults.get_or_create(&labels([("seam", seam.name())])).inc();
        }
    }
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.into())).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_past_the_limit_share_one_series() {
        let metrics = Metrics::new();
        for line in (0..RULE_SERIES + 5).chain([0]) {
            metrics.count_rule(&metrics.alerts, &Labels::new(), &format!("a.rego:{line}"), None);
        }
        let text = metrics.text(None, &PolicyStatus { bundle: None, reload_failed: false }).unwrap();
        assert_eq!(text.matches("seamgate_alerts_total").count(), RULE_SERIES + 1);
        assert!(text.contains("{rule=\"other\"} 5\n") && text.contains("{rule=\"a.rego:0\"} 2\n"));
    }
}
