//! The RPC methods, each implemented by a call to the library.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use super::Door;
use super::turns::Turns;
use super::wire::{Answer, Code, Request, notification};
use crate::agent::{Run, Session};
use crate::contract::limits::NAME_BYTES;
use crate::contract::text::{clipped, did_you_mean};
use crate::contract::{Principal, Result, json};
use crate::harness::Harness;
use crate::ledger::Approval;
use crate::store::new_id;

type Work = Answer<BoxFuture<'static, Answer>>;
type Method = fn(&mut Methods, &Request) -> Work;

const METHODS: [(&str, Method); 9] = [
    ("prompt", Methods::prompt),
    ("continue", Methods::resume),
    ("abort", Methods::abort),
    ("approvals.list", Methods::list_approvals),
    ("approvals.approve", Methods::approve),
    ("approvals.reject", Methods::reject),
    ("sessions.list", Methods::list_sessions),
    ("sessions.load", Methods::load),
    ("sessions.fork", Methods::fork),
];

/// The request's `params` as a struct of these fields, and of no others.
macro_rules! params {
    ($request:expr, $($field:ident: $type:ty),*) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Params { $($field: $type),* }
        let Params { $($field),* } = $request.params()?;
    };
}

pub(super) struct Methods {
    door: Door,
    turns: Turns,
    send: UnboundedSender<Value>,
    stop: CancellationToken,
}

impl Methods {
    pub(super) fn new(door: Door, send: UnboundedSender<Value>, stop: CancellationToken) -> Self {
        Self { door, turns: Turns::default(), send, stop }
    }

    /// Starts a request. It never blocks, so that a later `abort` is always read.
    pub(super) fn accept(&mut self, request: &Request) -> Work {
        let Some((_, method)) = METHODS.iter().find(|(name, _)| *name == request.method) else {
            let name = clipped(&request.method, 80);
            let hint = did_you_mean(&name, METHODS.map(|(name, _)| name));
            return Err(Code::UnknownMethod.because(format!("there is no method `{name}`{hint}")));
        };
        method(self, request)
    }

    fn prompt(&mut self, request: &Request) -> Work {
        params!(request, text: String, session: Option<String>);
        let text = self.door.templates.expand(&text)?.unwrap_or(text);
        self.run(request, session.map_or_else(|| new_id("session"), Ok)?, |session| session.stream(text))
    }

    fn resume(&mut self, request: &Request) -> Work {
        params!(request, session: String);
        self.run(request, session, Session::resume)
    }

    fn abort(&mut self, request: &Request) -> Work {
        params!(request, session: Option<String>);
        let runs = self.turns.runs(session.as_deref());
        runs.iter().for_each(|abort| abort.cancel());
        Ok(ready(Ok(json!({"aborted": runs.len()}))).boxed())
    }

    fn list_approvals(&mut self, request: &Request) -> Work {
        params!(request,);
        self.in_order(|harness, me| {
            let mut pending = harness.gate().pending_approvals()?;
            pending.retain(|approval| {
                approval.principal.is_exactly(me) || approval.check_may_answer(me).is_ok()
            });
            Ok(json!({"approvals": pending.iter().map(|approval| shown(approval, me)).collect::<Value>()}))
        })
    }

    fn approve(&mut self, request: &Request) -> Work {
        params!(request, id: String, args: Option<Value>, reason: Option<String>);
        self.in_order(move |harness, me| {
            let edit = args.map(|args| args.to_string());
            let reason = reason.unwrap_or_default();
            Ok(shown(&harness.gate().approve_with(&id, me, edit.as_deref(), &reason)?, me))
        })
    }

    fn reject(&mut self, request: &Request) -> Work {
        params!(request, id: String, reason: Option<String>);
        self.in_order(move |harness, me| {
            Ok(shown(&harness.gate().reject(&id, me, &reason.unwrap_or_default())?, me))
        })
    }

    fn list_sessions(&mut self, request: &Request) -> Work {
        params!(request,);
        self.in_order(|harness, me| Ok(json!({"sessions": harness.session_statuses(me)?})))
    }

    fn load(&mut self, request: &Request) -> Work {
        params!(request, session: String, tree: Option<bool>);
        let session = self.session(session)?;
        self.in_order(move |_, _| Ok(session.load()?.shown(tree.unwrap_or_default())))
    }

    fn fork(&mut self, request: &Request) -> Work {
        params!(request, session: String, entry: u64);
        // A fork could otherwise overtake a queued run that has not yet locked the session.
        if !self.turns.runs(Some(&session)).is_empty() {
            return Err(Code::Conflict.because("a run is working in the session; wait for it, or abort it"));
        }
        let session = self.session(session)?;
        self.in_order(move |_, _| {
            session.fork((entry > 0).then_some(entry))?;
            Ok(json::of(&session.standing()?))
        })
    }

    fn session(&self, id: String) -> Answer<Session> {
        if !(1..=NAME_BYTES).contains(&id.len()) {
            return Err(Code::InvalidParams.because(format!("`session` must have 1 to {NAME_BYTES} bytes")));
        }
        Ok(self.door.harness.session(self.door.principal.clone(), id))
    }

    fn in_order(
        &mut self,
        work: impl FnOnce(&Harness, &Principal) -> Result<Value> + Send + 'static,
    ) -> Work {
        let turn = self.turns.take(None)?;
        let harness = self.door.harness.clone();
        let me = self.door.principal.clone();
        Ok(Box::pin(async move {
            turn.wait().await;
            let gate = harness.gate().clone();
            Ok(gate.blocking(move |_| work(&harness, &me)).await.flatten()?)
        }))
    }

    /// Passes a run's events on, and answers with its result.
    fn run(
        &mut self,
        request: &Request,
        session: String,
        start: impl FnOnce(&Session) -> Result<Run> + Send + 'static,
    ) -> Work {
        let session = self.session(session)?;
        let abort = self.stop.child_token();
        let turn = self.turns.take(Some((session.id().into(), abort.clone())))?;
        let id = request.id.clone();
        let send = self.send.clone();
        let gate = self.door.harness.gate().clone();
        Ok(Box::pin(async move {
            turn.wait().await;
            if abort.is_cancelled() {
                return Err(Code::Aborted.because("it was aborted before it started"));
            }
            // Starting a run reads the store and the project's rules, so it uses a blocking thread while
            // other requests are served.
            let own = session.clone();
            let mut run = gate.blocking(move |_| start(&own)).await.flatten()?;
            loop {
                let next = match abort.run_until_cancelled(run.next_event()).await {
                    Some(next) => next,
                    None => {
                        run.abort_handle().abort();
                        run.next_event().await
                    }
                };
                let Some(event) = next else { return Ok(json::of(&run.finish().await)) };
                let params = json!({"request": id, "session": session.id(), "run": run.id(), "event": event});
                let _ = send.send(notification("event", params));
            }
        }))
    }
}

/// An approval's summary for `to`. The requester does not see a reply or result that is withheld until
/// someone else approves it.
fn shown(approval: &Approval, to: &Principal) -> Value {
    let mut summary = approval.summary();
    if approval.principal.is(to) && approval.needs_another_person() {
        summary.as_object_mut().map(|fields| fields.remove("held"));
    }
    summary
}
