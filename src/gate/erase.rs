//! Erasing a run or a person from the store, and logging that it was done.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Gate, Scope, Work};
use crate::audit::{Entry, Kind, Record, Stretch, extend};
use crate::contract::{Error, Principal, Result};
use crate::ledger::{ApprovalStatus, CallState, Halt};
use crate::store::{Logged, session_lease};

/// Keeps a record of an erasure well under the size of a line.
const STRETCHES_PER_RECORD: usize = 4096;
const NOBODY: &str = "(erased)";

pub(crate) enum Erase<'a> {
    Run(&'a str),
    Principal(&'a Principal),
}

#[derive(Default, Serialize)]
pub(crate) struct Erased {
    /// The records that concern it, whether or not they still had a payload.
    pub records: u64,
    pub payloads: u64,
    pub sessions: usize,
    pub calls: usize,
    pub approvals: usize,
}

/// What belongs to the run or the person, as far as the log has been read.
#[derive(Default)]
struct Theirs {
    sessions: BTreeSet<String>,
    calls: BTreeSet<String>,
    approvals: BTreeSet<String>,
    /// Other people's requests that they answered.
    answered: BTreeSet<String>,
    payloads: Vec<Stretch>,
    records: u64,
}

impl Gate {
    pub(crate) fn erase(&self, what: &Erase<'_>, by: &Principal, reason: &str) -> Result<Erased> {
        let (erased, _) = self.transact(&Scope::of(by.clone()), |work| work.erase(what, reason))?;
        self.store.scrub().map_err(|cause| {
            Error::failed(format!(
                "it is erased from the tables, but old copies may remain in the store's files: {cause}. Run the command again"
            ))
        })?;
        Ok(erased)
    }
}

impl Work<'_> {
    fn erase(&self, what: &Erase<'_>, reason: &str) -> Result<Erased> {
        let theirs = self.find_theirs(what)?;
        self.require_idle(&theirs)?;
        for id in &theirs.approvals {
            self.tx
                .approval(id)?
                .filter(|approval| approval.is_open())
                .map_or(Ok(()), |open| self.close_approval(open))?;
            self.tx.erase_approval(id)?;
        }
        theirs.calls.iter().try_for_each(|call| self.tx.erase_call(call))?;
        theirs.sessions.iter().try_for_each(|session| self.tx.erase_session(session))?;
        match what {
            Erase::Run(run) => self.tx.erase_notes(None, Some(run))?,
            Erase::Principal(person) => self.erase_name(person, &theirs.answered)?,
        }

        let (status, run, own) = match what {
            Erase::Run(run) => ("run", Some((*run).to_owned()), false),
            Erase::Principal(person) => ("principal", None, person.is(&self.scope.principal)),
        };
        // Someone who erases themselves must not be named again for it.
        let payload = if own { Value::Null } else { json!({"by": self.scope.principal, "reason": reason}) };
        for stretches in theirs.payloads.chunks(STRETCHES_PER_RECORD) {
            let seq = self.tx.head()?.tree.size();
            stretches.iter().try_for_each(|stretch| self.tx.erase_payloads(*stretch, seq))?;
            let entry =
                Entry { run: run.clone(), erased: stretches.into(), ..self.entry(Kind::Erasure, status) };
            self.record(entry, &payload)?;
        }
        Ok(Erased {
            records: theirs.records,
            payloads: theirs.payloads.iter().map(|(first, last)| last - first + 1).sum(),
            sessions: theirs.sessions.len(),
            calls: theirs.calls.len(),
            approvals: theirs.approvals.len(),
        })
    }

    /// Reads the log, which names every session, call and request before anything else refers to it.
    fn find_theirs(&self, what: &Erase<'_>) -> Result<Theirs> {
        let pseudonym =
            if let Erase::Principal(person) = what { Some(self.tx.store.pseudonym(person)) } else { None };
        let mut theirs = Theirs::default();
        self.tx.records_from(0, |logged| {
            let Record { entry, .. } = serde_json::from_slice(logged.line).map_err(|error| {
                Error::failed(format!(
                    "record {} cannot be read ({error}); run `seamgate audit verify`",
                    logged.seq
                ))
            })?;
            let is_own = match what {
                Erase::Run(run) => entry.run.as_deref() == Some(run) && entry.kind != Kind::Erasure,
                Erase::Principal(_) => entry.principal == pseudonym,
            };
            if is_own {
                theirs.claim(&entry);
            }
            if is_own || theirs.is_quoted(what, &entry, &logged) {
                theirs.records += 1;
                logged.body().inspect(|_| extend(&mut theirs.payloads, logged.seq));
            }
            Ok(true)
        })?;
        Ok(theirs)
    }

    /// Work that is under way would write the same things again.
    fn require_idle(&self, theirs: &Theirs) -> Result<()> {
        let busy = |what: &str| {
            Err(Error::failed(format!("{what} is still going; nothing was erased. Wait for it, or stop it")))
        };
        for session in &theirs.sessions {
            if self.tx.store.try_lease(&session_lease(session))?.is_none() {
                return busy("a run in one of its sessions");
            }
        }
        for call in self.tx.unsettled_calls()?.into_iter().filter(|call| theirs.calls.contains(&call.id)) {
            let call = self.check_alive(call)?;
            if call.state == CallState::InFlight {
                return busy(&call.id);
            }
        }
        Ok(())
    }

    /// Takes a person's name off what stays, because it is someone else's or still in force.
    fn erase_name(&self, person: &Principal, answered: &BTreeSet<String>) -> Result<()> {
        let pseudonym = self.tx.store.pseudonym(person);
        self.tx.erase_accounts(&pseudonym)?;
        self.tx.erase_tokens(&pseudonym)?;
        for mut token in self.tx.tokens()? {
            if token.tenant == person.tenant && token.acts_for.remove(&person.id) {
                self.tx.update_token(&token)?;
            }
        }
        self.tx.erase_notes(Some(&pseudonym), None)?;
        for id in answered {
            let Some(mut approval) = self.tx.approval(id)? else { continue };
            // A vote with no name could be cast a second time, so an open request loses it.
            if approval.is_open() {
                approval.votes.retain(|vote| !vote.by.is(person));
                if approval.unmet().next().is_some() {
                    approval.status = ApprovalStatus::Pending;
                }
            }
            for vote in
                approval.votes.iter_mut().chain(&mut approval.rejection).filter(|vote| vote.by.is(person))
            {
                (vote.by, vote.reason) = (Principal::new(NOBODY), String::new());
            }
            self.tx.save_approval(&approval)?;
        }
        let set = self.tx.halts()?.into_iter().filter(|halt| halt.by == person.id);
        set.map(|halt| Halt { by: NOBODY.into(), reason: String::new(), ..halt })
            .try_for_each(|halt| self.tx.save_halt(&halt))
    }
}

impl Theirs {
    fn claim(&mut self, entry: &Entry) {
        match (entry.kind, entry.status.as_deref()) {
            (Kind::Approval, Some("requested")) => self.approvals.extend(entry.approval.clone()),
            (Kind::Approval, _) => self.answered.extend(entry.approval.clone()),
            (Kind::Decision | Kind::Run | Kind::Session, status) => {
                self.sessions.extend(entry.session.clone());
                // A repeat names the call of whoever came first.
                self.calls.extend(entry.call.clone().filter(|_| status == Some("dispatch")));
            }
            _ => {}
        }
    }

    /// Whether someone else's record holds something of theirs.
    fn is_quoted(&self, what: &Erase<'_>, entry: &Entry, logged: &Logged<'_>) -> bool {
        let among =
            |ids: &BTreeSet<String>, id: &Option<String>| id.as_ref().is_some_and(|id| ids.contains(id));
        if among(&self.calls, &entry.call) || among(&self.approvals, &entry.approval) {
            return true;
        }
        let body = || logged.body().and_then(|body| serde_json::from_slice::<Value>(body).ok());
        match (entry.kind, what) {
            (Kind::Halt, Erase::Principal(person)) => body().is_some_and(|body| {
                body.get("target") == Some(&json!({"scope": "principal", "name": person.id}))
            }),
            (Kind::Token, Erase::Principal(person)) => body().is_some_and(|body| {
                let has = |pointer, text: &str| body.pointer(pointer).is_some_and(|value| value == text);
                let others = body.pointer("/token/acts_for").and_then(Value::as_array);
                let acts_for_them = others.into_iter().flatten().any(|name| *name == *person.id);
                (acts_for_them || has("/token/principal", &person.id)) && has("/token/tenant", &person.tenant)
            }),
            // A later decision in the session may have read what the run left there.
            (Kind::Decision, Erase::Run(_)) if among(&self.sessions, &entry.session) => {
                body().is_some_and(|body| {
                    body.pointer("/input/session/state").is_some_and(|state| *state != json!({}))
                        || body.pointer("/input/session/user_messages/0").is_some()
                })
            }
            _ => false,
        }
    }
}
