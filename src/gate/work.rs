//! One transaction of the gate's, in which every change of state comes with its record.

use std::cell::RefCell;
use std::time::Instant;

use serde_json::{Value, json};

use super::{Alert, Gate, Scope, Trace};
use crate::audit::{Entry, Kind};
use crate::chain::Claim;
use crate::contract::{Result, Seam, json};
use crate::store::{Tx, text_of};

pub(crate) struct Work<'a> {
    pub(super) gate: &'a Gate,
    pub tx: &'a Tx<'a>,
    pub scope: &'a Scope,
    pub(super) trace: RefCell<Trace>,
}

impl Gate {
    /// Does `work` as the store's only writer. It has been committed if this returns `Ok`.
    pub(crate) fn transact<T: Send>(
        &self,
        scope: &Scope,
        work: impl FnOnce(&Work<'_>) -> Result<T> + Send,
    ) -> Result<(T, Trace)> {
        let (gate, started) = (&self.pin(), Instant::now());
        let (value, trace, records) = self.store.write_on_any_thread(|tx| {
            let context = Work { gate, tx, scope, trace: RefCell::default() };
            let value = work(&context)?;
            Ok((value, context.trace.into_inner(), tx.appended.take()))
        })?;
        self.note_commit(&records, &trace, started);
        Ok((value, trace))
    }
}

impl Work<'_> {
    /// A record of `kind` by whoever is acting, with `status`.
    pub(crate) fn entry(&self, kind: Kind, status: &str) -> Entry {
        Entry { status: Some(status.into()), ..self.scope.entry(self.tx.store, kind) }
    }

    /// Appends a record, and shows it to the `on_event` rules.
    pub(crate) fn record(&self, entry: Entry, payload: &Value) -> Result<()> {
        self.record_text(entry, text_of(payload), || payload.clone())
    }

    /// The same for a payload that is text already. `gist` gives the fields of it that `on_event` sees.
    pub(super) fn record_text(
        &self,
        entry: Entry,
        payload: Option<String>,
        gist: impl FnOnce() -> Value,
    ) -> Result<()> {
        let cause = self.gate.watches(Seam::OnEvent).then(|| entry.clone());
        self.append_text(entry, payload)?;
        cause.map_or(Ok(()), |cause| self.raise_alerts(&cause, &gist()))
    }

    /// Appends a record that `on_event` is not shown.
    pub(super) fn append(&self, entry: Entry, payload: &Value) -> Result<()> {
        self.append_text(entry, text_of(payload))
    }

    fn append_text(&self, entry: Entry, payload: Option<String>) -> Result<()> {
        if let Some(digest) = &entry.bundle
            && !self.tx.has_bundle(digest)?
        {
            self.tx.save_bundle(digest, &self.gate.rules().bundle)?;
        }
        let is_alert = entry.kind == Kind::Alert && entry.status.as_deref() != Some("shadow");
        let seq = self.tx.append_text(entry, payload)?;
        if is_alert && self.gate.settings.queues_alerts {
            self.tx.queue_alert(seq)?;
        }
        Ok(())
    }

    fn raise_alerts(&self, cause: &Entry, payload: &Value) -> Result<()> {
        let reported =
            |field| payload.get(field).filter(|_| cause.kind == Kind::Event).and_then(Value::as_str);
        let event = json!({"event": {
            "name": reported("name").unwrap_or_default(),
            "message": reported("message").unwrap_or_default(),
            "kind": cause.kind,
            "status": cause.status.as_deref().unwrap_or_default(),
            "seam": json::word(&cause.seam),
            "verdict": json::word(&cause.verdict),
            "tool": cause.tool.as_deref().unwrap_or_default(),
            "rules": cause.rules,
            "reasons": payload.get("reasons").unwrap_or(&json!([])),
        }});
        let document = self.gate.document(self.scope, self.tx.now, event);
        let (findings, _) = self.consult(Seam::OnEvent, document)?;
        let mut raised: Vec<_> = findings
            .into_iter()
            .filter_map(|finding| match finding.claim {
                Claim::Alert { message } if finding.shadow => Some((finding.rule, "shadow", message)),
                Claim::Alert { message } => Some((finding.rule, "raised", message)),
                Claim::Fault { detail, .. } => {
                    Some((finding.rule, "fault", format!("policy error in {}: {detail}", finding.policy)))
                }
                _ => None,
            })
            .collect();
        raised.sort();
        for (rule, status, message) in raised {
            let entry = Entry {
                tenant: cause.tenant.clone(),
                call: cause.call.clone(),
                tool: cause.tool.clone(),
                rules: vec![rule.clone()],
                bundle: Some(self.gate.rules().digest.clone()),
                ..self.entry(Kind::Alert, status)
            };
            self.append(entry, &json!({"message": message}))?;
            if status != "shadow" {
                self.trace.borrow_mut().alerts.push(Alert { rule, message });
            }
        }
        Ok(())
    }
}
