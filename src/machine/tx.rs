//! The transaction of one command on the view. Every change of state in it comes with an audit record.

use std::sync::Arc;

use serde_json::{Value, json};

use super::events::{AlertStatus, Event, RaisedAlert, SessionNews};
use super::{Actor, Alert, Context, Interrupt, Scope, Stale, Step, Trace, View};
use crate::audit::{Entry, Kind, PAYLOAD_BYTES, RECORD_BYTES};
use crate::chain::RuleIds;
use crate::contract::{Error, json};
use crate::ledger::{Call, NewRecord, Pseudonyms};

/// An upper bound on the size of a record's fields, excluding its list of rules.
const RECORD_OVERHEAD_BYTES: usize = 256 * 1024;

pub(crate) struct GateTx<'a> {
    pub(super) context: &'a Context,
    pub(super) actor: &'a Actor,
    pub(super) view: &'a mut View,
    pub(super) trace: Trace,
    /// What this command has added to its session so far, which `on_event` must see too.
    pub(super) news: SessionNews,
    unanswered: Vec<Event>,
}

impl<'a> GateTx<'a> {
    pub(super) fn new(context: &'a Context, view: &'a mut View) -> Self {
        let (trace, news, unanswered) = Default::default();
        Self { context, actor: &context.actor, view, trace, news, unanswered }
    }

    pub(super) fn finish(self) -> Step<Trace> {
        match self.unanswered.is_empty() {
            true => Ok(self.trace),
            false => Err(Interrupt::Stale(Stale::Events(self.unanswered))),
        }
    }

    pub(super) fn pseudonyms(&self) -> &'a Pseudonyms {
        &self.context.config.pseudonyms
    }

    pub(super) fn save_call(&mut self, call: Call) -> Arc<Call> {
        let call = Arc::new(call);
        self.view.changes.calls.push(Arc::clone(&call));
        call
    }

    /// Appends a record, and the alerts that `on_event` raises about it. A null `payload` means no payload.
    pub(super) fn record(&mut self, entry: Entry, payload: &Value) -> Step<()> {
        self.record_about(None, entry, payload)
    }

    /// Like [`Self::record`], but `on_event` sees `owner` in place of the actor, who only noticed the event.
    pub(super) fn record_about(&mut self, owner: Option<Scope>, entry: Entry, payload: &Value) -> Step<()> {
        let text = (!payload.is_null()).then(|| json::text(payload));
        self.record_text(owner, entry, text, || payload.clone())
    }

    /// Like [`Self::record_about`], for a payload that is already text. `gist` returns the payload fields
    /// that `on_event` sees.
    pub(super) fn record_text(
        &mut self,
        owner: Option<Scope>,
        entry: Entry,
        payload: Option<String>,
        gist: impl FnOnce() -> Value,
    ) -> Step<()> {
        let context = self.context;
        let Some(answered) = &context.answered_events else { return self.append(entry, payload) };
        let news = if owner.is_none() { self.news.clone() } else { SessionNews::default() };
        let event = Event { owner, news, ..Event::of(&entry, &gist()) };
        self.append(entry.clone(), payload)?;
        match answered.iter().find(|(known, _)| *known == event) {
            Some((_, alerts)) => alerts.iter().try_for_each(|alert| self.raise(&event, &entry, alert)),
            None => {
                if !self.unanswered.contains(&event) {
                    self.unanswered.push(event);
                }
                Ok(())
            }
        }
    }

    fn raise(&mut self, event: &Event, cause: &Entry, alert: &RaisedAlert) -> Step<()> {
        let status = Some(alert.status.name());
        let by_whom = match &event.owner {
            Some(owner) => Actor::new(owner.clone(), self.pseudonyms(), None).entry(Kind::Alert, status),
            None => self.actor.entry(Kind::Alert, status),
        };
        let entry = Entry {
            tenant: cause.tenant.clone(),
            call: cause.call.clone(),
            tool: cause.tool.clone(),
            rules: vec![alert.rule.clone()],
            rule_ids: RuleIds::from_iter(alert.id.clone().map(|id| (alert.rule.clone(), [id].into()))),
            bundle: Some(self.context.bundle.digest.clone()),
            ..by_whom
        };
        let payload = match &alert.title {
            Some(title) => json!({"message": alert.message, "title": title}),
            None => json!({"message": alert.message}),
        };
        self.append(entry, Some(payload.to_string()))?;
        // An alert about another tenant's call is logged and delivered, and is not this caller's to read.
        let is_own_tenant = event.owner.is_none() || cause.tenant == self.actor.tenant;
        if alert.status != AlertStatus::Shadow && is_own_tenant {
            let RaisedAlert { rule, id, title, message, .. } = alert.clone();
            self.trace.alerts.push(Alert { rule, id, title, message });
        }
        Ok(())
    }

    /// Appends a record that `on_event` is not shown.
    pub(super) fn append(&mut self, entry: Entry, payload: Option<String>) -> Step<()> {
        // Checked here, so that one command that is too large fails alone and not with its batch.
        let ids = entry.rule_ids.iter().flat_map(|(rule, ids)| ids.iter().chain([rule]));
        let rule_bytes: usize = entry.rules.iter().chain(ids).map(|name| name.len() + 5).sum();
        require_within("record", rule_bytes + RECORD_OVERHEAD_BYTES, RECORD_BYTES)?;
        require_within("payload", payload.as_ref().map_or(0, String::len), PAYLOAD_BYTES)?;

        let bundle = &self.context.bundle;
        if entry.bundle.as_ref() == Some(&bundle.digest) && !self.view.has_bundle(&bundle.digest)? {
            require_within("policy bundle", bundle.text.len(), PAYLOAD_BYTES)?;
            self.view.changes.bundles.push(Arc::clone(bundle));
        }
        let queues = self.context.config.subscriptions.queues_for(&entry);
        self.view.changes.records.push(NewRecord { entry, payload, queues });
        Ok(())
    }
}

/// Refuses anything that is too large for a verifier to read back from the log.
fn require_within(what: &str, bytes: usize, limit: usize) -> Step<()> {
    match bytes <= limit {
        true => Ok(()),
        false => {
            Err(Error::failed(format!("cannot log a {what} of {bytes} bytes; the limit is {limit}")).into())
        }
    }
}
