//! `after_tool`: whether one requester may read one result.

use std::sync::Arc;

use super::approvals::{self, ApprovalTerms};
use super::{
    Actor, CallResult, CallStatus, Command, Context, Event, GateTx, Judged, Learned, Step, decision, session,
    tenant_state,
};
use crate::audit::Entry;
use crate::contract::{Error, Verdict};
use crate::ledger::{Binding, Call, CallState, Key, Pseudonyms};

/// A result, judged for the actor.
pub(crate) struct Release {
    pub judged: Judged,
    pub bound: Binding,
    /// The result's text after rewriting.
    pub text: String,
    /// Whether the tool itself called the result an error.
    pub is_error: bool,
    /// The arguments that ran, as JSON, if an approver changed them.
    pub edited_args: Option<String>,
    /// What [`Release::receipt_for`] gives for the actor and `text`.
    pub receipt: String,
    pub request_id: String,
    pub learned: Learned,
    /// Whether the model has read the result already, whatever is said of it now.
    pub is_observed: bool,
}

/// Proof that `after_tool` allowed this text for the actor, and that the log says so. A result's
/// text reaches a [`CallResult`] only through one of these.
struct Released<'a> {
    text: &'a str,
    is_error: bool,
    edited_args: Option<&'a str>,
}

/// Where the text that is being released came from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// The latest attempt has just been settled with it.
    Settlement,
    /// It was stored with the call.
    Store,
    /// It came with a settlement that changed nothing, and that reported this state.
    Ignored(CallState),
}

impl Release {
    /// Binds a text to one requester in one session.
    pub(crate) fn receipt_for(pseudonyms: &Pseudonyms, actor: &Actor, text: &str) -> String {
        let parts = [&actor.principal, actor.session.as_deref().unwrap_or_default(), text];
        pseudonyms.keyed("receipt", &parts.into_iter().chain(actor.scope.token_agent()).collect::<Vec<_>>())
    }

    pub(super) fn keys(&self, context: &Context) -> Vec<Key> {
        [self.judged.keys(context), approvals::keys(&self.bound, &self.judged, context)].concat()
    }

    pub(super) fn likely_event(&self) -> Event {
        self.judged
            .likely_event(|_| Entry { tool: Some(self.judged.input.tool().into()), ..Entry::default() })
    }

    pub(super) fn bytes(&self) -> usize {
        self.judged.bytes() + self.learned.bytes()
    }

    /// Decides and records the verdict, and notes on `call` who has received its result. `findings` must have
    /// been checked for staleness.
    pub(super) fn decide(
        &self,
        tx: &mut GateTx<'_>,
        findings: Vec<crate::chain::Finding>,
        call: &mut Call,
        source: Source,
    ) -> Step<CallResult> {
        let Self { judged, bound, .. } = self;
        let state = if let Source::Ignored(reported) = source { reported } else { call.state };
        let is_result = state == CallState::Done && !matches!(source, Source::Ignored(_));
        // Only a stored result can wait for approval. A pause withholds any other text.
        let ruling = if is_result && !self.is_observed {
            let existing = approvals::find(tx.view, bound)?;
            let terms = ApprovalTerms::of_paused_text(bound, existing);
            approvals::decide(tx, judged, findings, terms)?
        } else {
            judged.without_approval(findings)
        };
        let about = Entry { call: Some(call.id.clone()), tool: Some(call.tool.clone()), ..Entry::default() };
        decision::log(tx, judged, &ruling, about)?;

        let verdict = if self.is_observed { Verdict::Allow } else { ruling.decision.verdict };
        match (verdict, &ruling.approval) {
            (Verdict::Allow, _) => {}
            _ if state != CallState::Done => {
                let text =
                    format!("the details are withheld by policy: {}", ruling.decision.reasons.join("; "));
                let notice =
                    Released { text: &text, is_error: false, edited_args: self.edited_args.as_deref() };
                return Ok(notice.tell(call, state));
            }
            (Verdict::Pause, Some(approval)) => {
                return Ok(CallResult::paused(&ruling.decision, approval).of(call));
            }
            _ => return Ok(CallResult::denied(&ruling.decision).of(call)),
        }

        let is_own_attempt =
            call.attempt.principal == tx.actor.principal && call.attempt.session == tx.actor.session;
        // A text that came with an ignored settlement is new to the session, even if the result is not.
        if !(is_result && is_own_attempt && call.attempt.seen_by_session) {
            session::remember(tx, &ruling.decision);
        }
        if source == Source::Settlement || (is_result && !call.attempt.has_written_tenant_state) {
            let written = tx.view.changes.tenant_state.len();
            tenant_state::remember(tx, &ruling.decision);
            call.attempt.has_written_tenant_state = is_result && tx.view.changes.tenant_state.len() > written;
        }
        session::learn(tx, &self.learned)?;
        if is_own_attempt && is_result {
            call.attempt.seen_by_session = true;
            call.attempt.receipt = Some(self.receipt.clone());
        }
        let is_other_request = call.id != self.request_id && call.request_id() != self.request_id;
        let repeat =
            source == Source::Store && call.key.is_some() && is_other_request && ruling.approval.is_none();
        let released =
            Released { text: &self.text, is_error: self.is_error, edited_args: self.edited_args.as_deref() };
        Ok(CallResult { repeat, ..released.tell(call, state) })
    }
}

/// Returns the stored result if the same request has already been given the same text. The earlier decision
/// record covers it, so no new record is needed.
pub(crate) fn released_before(
    pseudonyms: &Pseudonyms,
    actor: &Actor,
    request_id: &str,
    call: &Call,
) -> Option<CallResult> {
    let receipt = call.attempt.receipt.as_ref().filter(|_| call.request_id() == request_id)?;
    let body = call.body()?;
    let text =
        body.text.as_deref().filter(|text| Release::receipt_for(pseudonyms, actor, text) == *receipt)?;
    let edited_args = body.edited.then(|| body.args.to_string());
    Some(
        Released { text, is_error: body.is_error, edited_args: edited_args.as_deref() }
            .tell(call, call.state),
    )
}

impl Released<'_> {
    /// Builds the result, with the message that the model reads.
    fn tell(&self, call: &Call, state: CallState) -> CallResult {
        let text = self.text;
        let mut result = match state {
            CallState::Done if self.is_error => CallResult::new(CallStatus::Failed, text),
            CallState::Done => CallResult::new(CallStatus::Done, text),
            CallState::Failed => CallResult::new(CallStatus::Failed, format!("FAILED: {text}")),
            CallState::DidNotHappen => {
                CallResult::new(CallStatus::Failed, format!("FAILED, with no effect: {text}"))
            }
            CallState::InFlight | CallState::Unknown | CallState::Suspended | CallState::Unsettled => {
                CallResult::unknown(call, text)
            }
        };
        if let Some(args) = self.edited_args {
            result.message = format!("An approver changed the arguments to {args}.\n{}", result.message);
        }
        result.of(call)
    }
}

/// Passes the stored result of a finished call through `after_tool` again, for this requester.
pub(crate) struct ReleaseStored {
    /// The call as it was read before the lock.
    pub call: Arc<Call>,
    pub release: Release,
}

impl Command for ReleaseStored {
    type Reply = CallResult;

    fn keys(&self, context: &Context) -> Vec<Key> {
        [self.release.keys(context), vec![Key::Call(self.call.id.clone())]].concat()
    }

    fn likely_events(&self) -> Vec<Event> {
        vec![self.release.likely_event()]
    }

    fn bytes(&self) -> usize {
        self.release.bytes()
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<CallResult> {
        let gone = || Error::failed(format!("{} is no longer in the store", self.call.id));
        let stored = tx.view.call(&self.call.id)?.ok_or_else(gone)?;
        // The call was erased or sent again after it was read, so the text is no longer its result.
        if stored.body.is_none() || stored.attempt.number != self.call.attempt.number {
            return Ok(CallResult::without_result(&stored));
        }
        let findings = self.release.judged.current_findings(tx)?;
        let mut call = Call::clone(&stored);
        let result = self.release.decide(tx, findings, &mut call, Source::Store)?;
        let now = &call.attempt;
        let before = &stored.attempt;
        if now.receipt != before.receipt || now.has_written_tenant_state != before.has_written_tenant_state {
            tx.save_call(call);
        }
        Ok(result)
    }
}
