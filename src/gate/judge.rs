//! Asking the policies, at any seam, with no lock held: first for their edits, and then for their findings.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::json_path::put;
use super::lookup_cache::CachedLookup;
use super::session_input::{self, SessionReader};
use super::{Gate, Rules, provenance, redact};
use crate::chain::{Chain, Claim, EditNote, Finding, Input, Rewritten};
use crate::contract::{Result, Seam};
use crate::machine::{Actor, AlertStatus, Event, Judged, RaisedAlert, judged_field};

/// One attempt at preparing a command. It records everything that it reads of the session, so that the state
/// machine can tell whether the findings still hold.
pub(crate) struct Evaluation<'a> {
    pub(super) gate: &'a Gate,
    pub(super) rules: Arc<Rules>,
    pub(super) actor: &'a Actor,
    pub(super) now: DateTime<Utc>,
    pub(super) session: SessionReader<'a>,
    /// The approver's arguments, if the state machine has asked for them to be judged.
    pub(super) edit: Option<Value>,
    /// The look-ups that have already run for this request.
    pub(super) cached_lookups: Vec<CachedLookup>,
    /// For a hypothetical call, the values that override parts of the input, each with its path.
    pub(super) assumed: Vec<(Vec<&'static str>, Value)>,
}

/// The value to be judged, after rewriting.
pub(super) struct Subject {
    pub seam: Seam,
    /// The fields of the input that are particular to the seam.
    pub fields: Value,
    pub edits: Vec<EditNote>,
    /// Reasons why the value cannot be judged at all. If there are any, it is denied without asking a policy.
    pub refusals: Vec<Finding>,
}

impl Subject {
    pub(super) fn refused(seam: Seam, fields: Value, refusal: Finding) -> Self {
        Self { seam, fields, edits: Vec::new(), refusals: vec![refusal] }
    }

    pub(super) fn get(&self, pointer: &str) -> &Value {
        self.fields.pointer(pointer).unwrap_or(&Value::Null)
    }

    /// Deserialises the rewritten value at `pointer`. If the edits have broken its shape, the subject is
    /// refused.
    pub(super) fn read<T: DeserializeOwned>(&mut self, pointer: &str) -> Option<T> {
        let read = T::deserialize(self.get(pointer));
        if read.is_err() && self.refusals.is_empty() {
            let fault = |edit: &EditNote| {
                let detail = format!(
                    "after the edits, `{}` is missing a field or has one of the wrong type",
                    judged_field(self.seam)
                );
                Finding::fault(detail).rule(&edit.rule).signed(&edit.policy)
            };
            self.refusals.extend(self.edits.iter().map(fault));
        }
        read.ok()
    }
}

impl<'a> Evaluation<'a> {
    pub(super) fn new(gate: &'a Gate, actor: &'a Actor, edit: Option<Value>) -> Self {
        let session = SessionReader::new(gate.store(), actor);
        Self {
            gate,
            rules: gate.rules(),
            actor,
            now: gate.store().now(),
            session,
            edit,
            cached_lookups: Vec::new(),
            assumed: Vec::new(),
        }
    }

    /// A policy's input: `fields`, and the fields that every seam has.
    fn document(&self, mut fields: Value) -> Value {
        let scope = &self.actor.scope;
        let common = [
            ("now", self.now.to_rfc3339_opts(SecondsFormat::Secs, true).into()),
            ("principal", json!(scope.principal)),
            ("agent", self.gate.settings().describe_agent(scope)),
            ("session", session_input::unloaded(scope)),
            ("state", json!({})),
            ("run", json!({"id": scope.run.as_deref().unwrap_or_default(), "step": scope.step})),
        ];
        if let Some(fields) = fields.as_object_mut() {
            fields.extend(common.map(|(name, value)| (name.to_owned(), value)));
        }
        fields
    }

    fn document_with_provenance(&mut self, seam: Seam, fields: Value) -> Result<Value> {
        let mut document = self.document(fields);
        if seam == Seam::BeforeTool {
            provenance::add_to(self, &mut document)?;
        }
        self.assumed.iter().for_each(|(path, value)| put(&mut document, path, value.clone()));
        Ok(document)
    }

    /// Applies redaction and the policies' edits.
    pub(super) fn rewrite(&mut self, seam: Seam, mut fields: Value) -> Result<Subject> {
        let rules = Arc::clone(&self.rules);
        let gate = self.gate;
        if let Some(reason) = &rules.unavailable {
            return Ok(self.refuse_unrewritten(
                seam,
                fields,
                vec![Finding::refusal("policy", reason.told_to_model)],
            ));
        }
        let mut edits = Vec::new();
        let mut refusals = Vec::new();
        // Rewriting policies see the original value. Their edits are applied to the redacted value, so that
        // no edit can split a secret and hide it from redaction.
        let original = rules.chain.rewrites(seam).then(|| fields.clone());
        let mask = |fields: &mut Value| {
            rules
                .redactor
                .iter()
                .flat_map(|redactor| redact::mask(redactor, seam, fields))
                .collect::<Vec<_>>()
        };
        edits.extend(mask(&mut fields));
        if let Some(original) = original {
            let document = self.document_with_provenance(seam, original)?;
            let ask = |input: &Arc<Input>| rules.chain.rewrite(&gate.shared.policy_pool, input, &fields);
            let is_final =
                |answer: &Rewritten| matches!(answer, Rewritten::Failed(faults) if has_overrun(faults));
            let (rewritten, _) = self.session.ask(seam, document, ask, is_final)?;
            let field = judged_field(seam);
            match rewritten.unwrap_or_else(|refusal| Rewritten::Failed(vec![*refusal])) {
                Rewritten::Unchanged => {}
                Rewritten::Changed { mut document, edits: made } => {
                    put(&mut fields, &[field], document.get_mut(field).map(Value::take).unwrap_or_default());
                    // Mask again, because a `set` edit may have copied a secret from the original.
                    if made.iter().any(|edit| edit.change == "set") {
                        edits.extend(mask(&mut fields));
                    }
                    edits.extend(made);
                }
                Rewritten::Failed(faults) => {
                    // Drop the value, because it may contain the very thing that the failed policy was to
                    // mask.
                    put(&mut fields, &[field], Value::Null);
                    refusals = faults;
                    rules.redactor.iter().for_each(|redactor| redact::mask_faults(redactor, &mut refusals));
                }
            }
        }
        Ok(Subject { seam, fields, edits, refusals })
    }

    /// Makes a refused subject that no rewriting policy has seen. Its value is kept only if no policy could
    /// have masked it.
    pub(super) fn refuse_unrewritten(
        &self,
        seam: Seam,
        mut fields: Value,
        refusals: Vec<Finding>,
    ) -> Subject {
        if self.rules.chain.rewrites(seam) || self.rules.unavailable.is_some() {
            put(&mut fields, &[judged_field(seam)], Value::Null);
        }
        let edits = self
            .rules
            .redactor
            .iter()
            .flat_map(|redactor| redact::mask(redactor, seam, &mut fields))
            .collect();
        Subject { seam, fields, edits, refusals }
    }

    /// Collects every policy's findings on the subject. Call it after all other reads of the session, so that
    /// the result lists those reads.
    pub(super) fn judge(&mut self, Subject { seam, fields, edits, refusals }: Subject) -> Result<Judged> {
        let mut judged = if refusals.is_empty() {
            let document = self.document_with_provenance(seam, fields)?;
            self.judge_document(seam, document)?
        } else {
            self.judged(Arc::new(Input::new(seam, self.document(fields))), refusals, false)
        };
        judged.edits = edits;
        if self.rules.redactor.is_some() {
            judged.leads = redact::leads(&judged.input);
        }
        Ok(judged)
    }

    /// Like [`Self::judge`], for an input that is complete except for its session.
    pub(super) fn judge_document(&mut self, seam: Seam, document: Value) -> Result<Judged> {
        let (mut findings, input) = self.findings(seam, document)?;
        findings.extend(session_input::remember_faults(&findings));
        Ok(self.judged(input, findings, true))
    }

    fn findings(&mut self, seam: Seam, document: Value) -> Result<(Vec<Finding>, Arc<Input>)> {
        let mut ask = |chain: &Chain, document| {
            let judge = |input: &Arc<Input>| chain.judge(&self.gate.shared.policy_pool, input);
            self.session.ask(seam, document, judge, |found| has_overrun(found))
        };
        let (refusal, input) = match ask(&self.rules.chain, document)? {
            (Ok(findings), input) => return Ok((findings, input)),
            (Err(refusal), input) => (*refusal, input),
        };
        // The state that could not be loaded may have been wanted only by a policy in shadow mode, which must
        // not cause a denial. So ask again without those policies.
        let Some(enforced) = self.rules.chain.without_shadow() else { return Ok((vec![refusal], input)) };
        Ok(match ask(&enforced, input.json().clone())? {
            (Ok(findings), input) => ([findings, vec![Finding { shadow: true, ..refusal }]].concat(), input),
            (Err(refusal), input) => (vec![*refusal], input),
        })
    }

    fn judged(&self, input: Arc<Input>, findings: Vec<Finding>, asked: bool) -> Judged {
        let (read, tenant_state_read) = match has_overrun(&findings) {
            true => Default::default(),
            false => (self.session.read_so_far(), self.session.tenant_state.read_so_far()),
        };
        let at = self.gate.store().now();
        Judged {
            input,
            findings,
            edits: Vec::new(),
            asked,
            read,
            tenant_state_read,
            at,
            leads: BTreeSet::new(),
        }
    }

    /// The alerts that `on_event` raises about an event, in a fixed order.
    pub(super) fn alerts(mut self, event: &Event) -> Result<Vec<RaisedAlert>> {
        self.session.news = event.news.clone();
        let (findings, _) = self.findings(Seam::OnEvent, self.document(json!({"event": event.fields})))?;
        let alert = |Finding { claim, rule, id, title, policy, shadow, .. }| {
            let (status, message) = match claim {
                Claim::Alert { message } if shadow => (AlertStatus::Shadow, message),
                Claim::Alert { message } => (AlertStatus::Raised, message),
                Claim::Fault { detail, .. } => {
                    (AlertStatus::Fault, format!("policy error in {policy}: {detail}"))
                }
                _ => return None,
            };
            Some(RaisedAlert { rule, status, message, id, title })
        };
        let mut alerts: Vec<_> = findings.into_iter().filter_map(alert).collect();
        alerts.sort();
        Ok(alerts)
    }
}

/// Whether an enforced policy ran out of time. That denies whatever the session holds, so asking again would
/// only waste the same time again.
fn has_overrun(findings: &[Finding]) -> bool {
    findings
        .iter()
        .any(|finding| matches!(finding.claim, Claim::Fault { overran: true, .. }) && !finding.shadow)
}
