//! A step's expectations, and comparing them with what happened.

use serde_json::{Map, Value, json};

use super::fields::{Fields, one_of};
use super::{Failure, Mismatch};
use crate::chain::{Claim, Decision, GATE};
use crate::contract::{Seam, Verdict, json};
use crate::gate::Trace;

const VERDICTS: [&str; 3] = ["allow", "pause", "deny"];
const CALL_STATUSES: [&str; 5] = ["done", "failed", "denied", "paused", "unknown"];
const ANSWER_STATUSES: [&str; 4] = ["approved", "pending", "rejected", "refused"];
const TEXT_KEYS: [&str; 3] = ["message", "contains", "lacks"];
const DECISION_KEYS: [&str; 5] = ["verdict", "reasons", "shadow", "alerts", "used"];

/// The kinds of step that something can be expected of.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    Call,
    Prompt,
    Reply,
    Answer,
}

/// Keys and the values that they must have. With none, the step only has to succeed.
#[derive(Default)]
pub(super) struct Expect(Vec<(&'static str, Value)>);

/// What a step led to.
pub(super) struct Observed {
    /// By the keys of `expect`.
    pub values: Map<String, Value>,
    pub trace: Trace,
}

impl Subject {
    fn keys(self) -> Vec<&'static str> {
        let own: &[&str] = match self {
            Self::Call => &["status", "seam", "ran", "args", "result"],
            Self::Prompt => &["system", "tools", "temperature", "max_output_tokens"],
            Self::Reply => &["calls"],
            Self::Answer => return [&["status"], &TEXT_KEYS[..]].concat(),
        };
        [&DECISION_KEYS, own, &TEXT_KEYS].concat()
    }
}

impl Expect {
    pub(super) fn read(written: Value, subject: Subject, budgets: &[&str]) -> Result<Self, String> {
        let keys = subject.keys();
        let written = match written {
            Value::String(word) if subject == Subject::Answer => json!({"status": word}),
            Value::String(word) => json!({"verdict": word}),
            other => other,
        };
        let mut fields = Fields::new(written, &keys)?;
        let mut expected = Vec::new();
        for key in keys {
            let value = match key {
                "verdict" | "shadow" => json!(fields.word(key, &VERDICTS)?),
                "status" if subject == Subject::Answer => json!(fields.word(key, &ANSWER_STATUSES)?),
                "status" => json!(fields.word(key, &CALL_STATUSES)?),
                "seam" => json!(fields.word(key, &[Seam::BeforeTool, Seam::AfterTool].map(Seam::name))?),
                "message" | "system" => json!(fields.text(key)?),
                "ran" => json!(fields.take::<bool>(key, "true or false")?),
                "reasons" | "alerts" | "tools" => json!(fields.texts(key)?.map(sorted)),
                "contains" | "lacks" => match fields.texts(key)? {
                    Some(texts) if texts.is_empty() || texts.iter().any(String::is_empty) => {
                        return Err(format!("`{key}` is empty, so it checks nothing"));
                    }
                    texts => json!(texts),
                },
                "used" => json!(read_used(&mut fields, budgets)?),
                _ => fields.value(key).unwrap_or_default(),
            };
            expected.extend((!value.is_null()).then_some((key, value)));
        }
        if expected.is_empty() {
            return Err("it is empty; give at least a verdict".into());
        }
        Ok(Self(expected))
    }

    pub(super) fn is_stated(&self) -> bool {
        !self.0.is_empty()
    }

    fn has(&self, keys: &[&str]) -> bool {
        self.0.iter().any(|(key, _)| keys.contains(key))
    }

    pub(super) fn check(&self, seen: &Observed) -> Option<Failure> {
        let mut mismatches: Vec<_> =
            self.0.iter().filter_map(|(key, expected)| compare(key, expected, seen)).collect();
        let decision = seen.trace.decisions.last();
        let mut notes = decision.map(grounds).unwrap_or_default();

        // Unless the step expects otherwise, it must succeed. If it did not, `lacks` and later steps could
        // pass only because nothing happened.
        if !self.has(&["verdict", "status", "reasons", "message"]) {
            if decision.is_some_and(|decision| decision.verdict != Verdict::Allow) {
                mismatches.splice(..0, compare("verdict", &json!(Verdict::Allow), seen));
            } else if seen.get("status") == "refused" {
                mismatches.push(Mismatch {
                    key: "status",
                    expected: "accepted".into(),
                    got: "refused".into(),
                });
            }
        }
        if seen.get("status") == "refused" {
            notes.extend(seen.get("message").as_str().map(String::from));
        }
        let unforeseen =
            decision.is_some_and(is_unintended_denial) && !self.has(&["reasons", "message", "contains"]);
        if unforeseen && mismatches.is_empty() {
            notes.push(
                "no rule chose this denial; if it is the one that you mean, expect its `reasons`".into(),
            );
        }
        (unforeseen || !mismatches.is_empty()).then(|| Failure {
            mismatches,
            rules: seen.deciding_rules(),
            notes,
            ..Failure::default()
        })
    }
}

impl Observed {
    /// `message` is what the model, the user or the approver is told.
    pub(super) fn new(message: String, trace: Trace) -> Self {
        let alerts = sorted(trace.alerts.iter().map(|alert| alert.message.clone()).collect());
        let shadow = trace.decisions.iter().map(|decision| decision.shadow.unwrap_or(decision.verdict)).max();
        let last = trace.decisions.last();
        let decided = last.map(|last| (last.verdict, last.seam, last.reasons.clone()));
        let seen = Self { values: Map::new(), trace };
        let seen = seen.with("message", message).with("alerts", alerts).with("shadow", shadow);
        match decided {
            Some((verdict, seam, reasons)) => {
                seen.with("verdict", verdict).with("seam", seam).with("reasons", reasons)
            }
            None => seen,
        }
    }

    pub(super) fn with(mut self, key: &str, value: impl serde::Serialize) -> Self {
        self.values.insert(key.into(), json::of(&value));
        self
    }

    /// For an allow, the rules of every seam that the step passed. For any other verdict, those of the last
    /// seam.
    fn deciding_rules(&self) -> Vec<String> {
        let verdict = self.trace.decisions.last().map(|last| last.verdict);
        let deciding = self.trace.decisions.iter().filter(|decision| Some(decision.verdict) == verdict);
        sorted(deciding.flat_map(|decision| decision.rules.clone()).collect())
    }

    fn get(&self, key: &str) -> &Value {
        self.values.get(key).unwrap_or(&Value::Null)
    }
}

fn read_used(fields: &mut Fields, budgets: &[&str]) -> Result<Option<Map<String, Value>>, String> {
    let shape = "budgets with amounts, like {refunds: 420}";
    let Some(used) = fields.take::<Map<String, Value>>("used", shape)? else { return Ok(None) };
    if used.is_empty() || !used.values().all(Value::is_number) {
        return Err(format!("`used` must be {shape}"));
    }
    used.keys().try_for_each(|name| one_of("budget", name, budgets))?;
    Ok(Some(used))
}

fn compare(key: &'static str, expected: &Value, seen: &Observed) -> Option<Mismatch> {
    let got = match (key, expected) {
        ("contains" | "lacks", Value::Array(texts)) => {
            let message = seen.get("message").as_str().unwrap_or_default();
            let holds = |text| message.contains(text) == (key == "contains");
            let unmet = texts.iter().filter_map(Value::as_str).find(|text| !holds(*text))?;
            return Some(Mismatch { key, expected: unmet.into(), got: message.into() });
        }
        ("used", Value::Object(budgets)) => {
            budgets.keys().map(|name| (name.clone(), json!(seen.get(key).get(name)))).collect()
        }
        // A result is text. It is read as JSON only when it is expected to be something else.
        ("result", expected) if !expected.is_string() => {
            let parsed = seen.get(key).as_str().and_then(|text| json::parse_rounding(text).ok());
            parsed.unwrap_or_else(|| seen.get(key).clone())
        }
        _ => seen.get(key).clone(),
    };
    (json::canonical(expected) != json::canonical(&got)).then(|| Mismatch {
        key,
        expected: expected.clone(),
        got,
    })
}

/// Whether a broken policy or a malformed call led to the denial. Either would satisfy a bare
/// `expect: deny` while the rule under test did nothing.
fn is_unintended_denial(decision: &Decision) -> bool {
    decision.enforced().any(|finding| {
        let own = finding.rule.strip_prefix(GATE).filter(|_| finding.policy == GATE);
        matches!(finding.claim, Claim::Fault { .. }) || matches!(own, Some(":arguments" | ":unknown_tool"))
    })
}

fn grounds(decision: &Decision) -> Vec<String> {
    let faults = decision.findings.iter().filter_map(|finding| match &finding.claim {
        Claim::Fault { detail, .. } => Some(detail.clone()),
        _ => None,
    });
    decision.reasons.iter().cloned().chain(faults).collect()
}

pub(super) fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort();
    texts.dedup();
    texts
}
