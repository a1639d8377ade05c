//! One decision at any of the four deciding seams: rewrite, judge, record.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::memory::{self, Round, put, with_session};
use super::request::timestamp;
use super::rule::Ruling;
use super::watchdog::Urgent;
use super::{Gate, Scope, Work, redact};
use crate::audit::{Entry, Kind, Mode};
use crate::chain::{Claim, EditNote, Finding, Input, Rewritten};
use crate::contract::{Result, Seam, json};

/// The value to be judged, after rewriting.
pub(super) struct Subject {
    pub seam: Seam,
    /// The fields of the input that are particular to the seam.
    pub fields: Value,
    pub edits: Vec<EditNote>,
    /// Why it cannot be judged at all. It is then denied without asking any policy.
    pub refusals: Vec<Finding>,
    /// What the policies found before the lock was taken.
    early: OnceLock<Round<Vec<Finding>>>,
}

/// What the policies found, and the input that they found it in.
pub(super) struct Judged {
    pub findings: Vec<Finding>,
    pub input: Arc<Input>,
    edits: Vec<EditNote>,
    /// Whether any policy was asked.
    asked: bool,
}

/// The payload of a `decision` record.
#[derive(Serialize, Deserialize)]
pub(crate) struct DecisionPayload<Document = Value> {
    pub input: Document,
    /// Whether the policies were asked. If not, `findings` says what stopped the decision first.
    pub asked: bool,
    pub edits: Vec<EditNote>,
    pub findings: Vec<Finding>,
    /// The keys of the pauses that did not count.
    pub approved: BTreeSet<String>,
    pub reasons: Vec<String>,
}

impl Subject {
    pub(super) fn refused(seam: Seam, fields: Value, refusal: Finding) -> Self {
        Self { seam, fields, edits: Vec::new(), refusals: vec![refusal], early: OnceLock::new() }
    }

    pub(super) fn get(&self, pointer: &str) -> &Value {
        self.fields.pointer(pointer).unwrap_or(&Value::Null)
    }

    /// The rewritten value at `pointer`. If the edits have spoilt its shape, the subject is refused.
    pub(super) fn read<T: DeserializeOwned>(&mut self, pointer: &str) -> Option<T> {
        let read = T::deserialize(self.get(pointer));
        if read.is_err() && self.refusals.is_empty() {
            let fault = |edit: &EditNote| {
                let detail = format!(
                    "after the edits, `{}` is missing a field or has one of the wrong type",
                    held_field(self.seam)
                );
                Finding::fault(detail).rule(&edit.rule).signed(&edit.policy)
            };
            self.refusals.extend(self.edits.iter().map(fault));
        }
        read.ok()
    }
}

/// The field of the input that policies may rewrite at `seam`, and that a pause there holds back.
pub(super) fn held_field(seam: Seam) -> &'static str {
    match seam {
        Seam::BeforeModel => "request",
        Seam::AfterModel => "response",
        Seam::BeforeTool => "args",
        Seam::AfterTool => "result",
        Seam::OnEvent => "event",
    }
}

impl Gate {
    /// Applies the policies' edits. It runs outside the store's lock.
    pub(super) fn rewrite(&self, scope: &Scope, seam: Seam, mut fields: Value) -> Result<Subject> {
        let (mut edits, mut refusals) = (Vec::new(), Vec::new());
        // Rewriters see the original. Their edits go over the redacted value, so none can cut a secret in two.
        let original =
            self.rules().chain.rewrites(seam).then(|| self.document(scope, self.store.now(), fields.clone()));
        let redactor = self.redactor();
        let mask = |fields: &mut Value| {
            redactor.iter().flat_map(|redactor| redact::mask(redactor, seam, fields)).collect::<Vec<_>>()
        };
        edits.extend(mask(&mut fields));
        if let Some(mut document) = original {
            let session = scope.session_key(&self.store);
            if seam == Seam::BeforeTool {
                self.add_provenance(None, scope, &mut document)?;
            }
            let ask = |input: &Arc<Input>| self.rules().chain.rewrite(&*self.watchdog, input, &fields);
            let (rewritten, _) = with_session(Round::ask(seam, document, ask), ask, |wants, known| {
                self.store.read(|tx| memory::load(tx, session.as_deref(), wants, known))
            })?;
            let held = held_field(seam);
            match rewritten.unwrap_or_else(|| Rewritten::Failed(vec![memory::endless_lookups()])) {
                Rewritten::Unchanged => {}
                Rewritten::Changed { mut document, edits: made } => {
                    put(&mut fields, &[held], document.get_mut(held).map(Value::take).unwrap_or_default());
                    // A `set` may have copied from the original.
                    if made.iter().any(|edit| edit.change == "set") {
                        edits.extend(mask(&mut fields));
                    }
                    edits.extend(made);
                }
                Rewritten::Failed(faults) => {
                    // It may hold the very thing that was to be masked.
                    put(&mut fields, &[held], Value::Null);
                    refusals = faults;
                    redactor.iter().for_each(|redactor| redact::mask_faults(redactor, &mut refusals));
                }
            }
        }
        Ok(Subject { seam, fields, edits, refusals, early: OnceLock::new() })
    }

    /// Asks the policies before the lock is taken, so that others need not wait for them. Their
    /// answer counts only if the input is still the same under the lock.
    pub(super) fn ask_early(&self, scope: &Scope, subject: &Subject) -> Result<()> {
        if subject.refusals.is_empty() {
            let mut document = self.document(scope, self.store.now(), subject.fields.clone());
            if subject.seam == Seam::BeforeTool {
                self.add_provenance(None, scope, &mut document)?;
            }
            let round =
                Round::ask(subject.seam, document, |input| self.rules().chain.judge(&*self.watchdog, input));
            round.input.text();
            let _ = subject.early.set(round);
        }
        Ok(())
    }
}

fn overran(finding: &Finding) -> bool {
    matches!(finding.claim, Claim::Fault { overran: true, .. }) && !finding.shadow
}

impl Work<'_> {
    /// Every policy's findings on `document`, with the session as it is under the lock.
    pub(super) fn consult(&self, seam: Seam, document: Value) -> Result<(Vec<Finding>, Arc<Input>)> {
        self.follow_up(Round::ask(seam, document, |input| self.ask(input)))
    }

    fn ask(&self, input: &Arc<Input>) -> Vec<Finding> {
        self.gate.rules().chain.judge(&Urgent(&self.gate.watchdog), input)
    }

    fn follow_up(&self, first: Round<Vec<Finding>>) -> Result<(Vec<Finding>, Arc<Input>)> {
        let (findings, input) = with_session(
            first,
            |input| self.ask(input),
            |wants, known| {
                memory::load(self.tx, self.scope.session_key(self.tx.store).as_deref(), wants, known)
            },
        )?;
        Ok((findings.unwrap_or_else(|| vec![memory::endless_lookups()]), input))
    }

    /// Whether an input from before the lock stands. Only the time and the provenance can have changed.
    fn stands(&self, input: &Input) -> Result<bool> {
        let document = input.json();
        Ok(document.get("now").is_some_and(|then| *then == timestamp(self.tx.now))
            && (input.seam() != Seam::BeforeTool
                || self.gate.has_provenance(self.tx, self.scope, document)?))
    }

    pub(super) fn judge(&self, subject: &Subject) -> Result<Judged> {
        let document = || self.gate.document(self.scope, self.tx.now, subject.fields.clone());
        let asked = subject.refusals.is_empty();
        // The subject keeps the input, so that it is freed once the lock has been given up.
        let (mut findings, input) = match subject.early.get().cloned() {
            _ if !asked => (subject.refusals.clone(), Arc::new(Input::new(subject.seam, document()))),
            // It is a denial whatever has changed, and to ask again would keep the log locked for as long.
            Some(early) if early.answer.iter().any(overran) => (early.answer, early.input),
            Some(early) if self.stands(&early.input)? => self.follow_up(early)?,
            _ => {
                let mut document = document();
                if subject.seam == Seam::BeforeTool {
                    self.gate.add_provenance(Some(self.tx), self.scope, &mut document)?;
                }
                self.consult(subject.seam, document)?
            }
        };
        findings.extend(memory::objections(&findings));
        Ok(Judged { findings, input, edits: subject.edits.clone(), asked })
    }

    /// Records a decision with all that is needed to make it again. `about` names the call, if any.
    pub(super) fn log_decision(&self, judged: &Judged, ruling: &Ruling, about: Entry) -> Result<()> {
        let Ruling { decision, approved, approval } = ruling;
        let entry = Entry {
            call: about.call,
            tool: about.tool,
            status: about.status,
            credential: about.credential,
            seam: Some(decision.seam),
            verdict: Some(decision.verdict),
            shadow: decision.shadow,
            rules: decision.rules.clone(),
            bundle: Some(self.gate.rules().digest.clone()),
            mode: Some(if self.scope.hosting.is_some() { Mode::Delegated } else { Mode::Enforced }),
            approval: approval.as_ref().map(|approval| approval.id.clone()),
            ..self.scope.entry(self.tx.store, Kind::Decision)
        };
        let payload = DecisionPayload {
            input: judged.input.text(),
            asked: judged.asked,
            edits: judged.edits.clone(),
            findings: decision.findings.clone(),
            approved: approved.clone(),
            reasons: decision.reasons.clone(),
        };
        self.note_markers(&judged.input)?;
        self.trace.borrow_mut().decisions.push(decision.clone());
        self.record_text(entry, Some(json::text(&payload)), || json!({"reasons": decision.reasons}))
    }
}
