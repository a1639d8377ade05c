//! Erasing a run or a person from the store, and logging that it was done.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::audit::{Entry, Kind, Record, Stretch, extend};
use crate::chain::Claim;
use crate::contract::{Error, Principal, Result, Verdict};
use crate::gate::{DecisionPayload, Gate, Scope, Transaction};
use crate::ledger::{ApprovalStatus, Bearer, CallState, Halt, Token, Vote};
use crate::machine::{CloseApprovals, Expire, Log};
use crate::store::{Logged, Tx, session_lease};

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
#[derive(Default, Clone)]
struct Theirs {
    /// How many records have been read.
    read: u64,
    sessions: BTreeSet<String>,
    calls: BTreeSet<String>,
    approvals: BTreeSet<String>,
    /// Other people's requests that they answered.
    answered: BTreeSet<String>,
    /// The times of the halts that they set, in microseconds. A halt itself has a name and no tenant.
    halts: BTreeSet<i64>,
    /// The ids of their tokens, whose name the decisions on other people's calls hold.
    tokens: BTreeSet<String>,
    /// The values that they had remembered, by the tenant's pseudonym, the collection and the key.
    remembered: BTreeMap<(Option<String>, String, String), Vec<Value>>,
    payloads: Vec<Stretch>,
    records: u64,
}

pub(crate) fn erase(gate: &Gate, what: &Erase<'_>, by: &Principal, reason: &str) -> Result<Erased> {
    gate.actor(&Scope::of(by.clone())).require_whole_deployment("an erasure")?;
    // Most of the log is read before the lock is taken, so that calls go on meanwhile.
    let mut so_far = Theirs::default();
    gate.store().read(|tx| so_far.read_on(tx, what))?;
    let (erased, _) = gate.transact(&Scope::of(by.clone()), |work| {
        let mut theirs = so_far.clone();
        theirs.read_on(work.tx, what)?;
        erase_rows(work, &theirs, what, reason)
    })?;
    gate.store().scrub().map_err(|cause| {
        Error::failed(format!(
            "it is erased from the tables, but old copies may remain in the store's files: {cause}. Run the command again"
        ))
    })?;
    Ok(erased)
}

fn erase_rows(work: &Transaction<'_>, theirs: &Theirs, what: &Erase<'_>, reason: &str) -> Result<Erased> {
    let (tx, by) = (work.tx, &work.actor.scope.principal);
    require_idle(work, theirs)?;
    work.apply(&CloseApprovals::Listed(theirs.approvals.iter().cloned().collect()))?;
    theirs.approvals.iter().try_for_each(|id| tx.erase_approval(id))?;
    theirs.calls.iter().try_for_each(|call| tx.erase_call(call))?;
    theirs.sessions.iter().try_for_each(|session| tx.erase_session(session))?;
    match what {
        Erase::Run(run) => {
            tx.erase_notes(None, Some(run))?;
            tx.erase_tenant_state(None, Some(run))?;
        }
        Erase::Principal(person) => erase_name(tx, person, theirs)?,
    }

    let (status, run, own) = match what {
        Erase::Run(run) => ("run", Some((*run).to_owned()), false),
        Erase::Principal(person) => ("principal", None, person.is_exactly(by)),
    };
    // Someone who erases themselves must not be named again for it.
    let payload = if own { Value::Null } else { json!({"by": by, "reason": reason}) };
    for stretches in theirs.payloads.chunks(STRETCHES_PER_RECORD) {
        let seq = tx.log_size()?;
        stretches.iter().try_for_each(|stretch| tx.erase_payloads(*stretch, seq))?;
        let entry = Entry {
            run: run.clone(),
            erased: stretches.into(),
            ..work.actor.entry(Kind::Erasure, Some(status))
        };
        work.apply(&Log::record(entry, payload.clone()))?;
    }
    Ok(Erased {
        records: theirs.records,
        payloads: theirs.payloads.iter().map(|(first, last)| last - first + 1).sum(),
        sessions: theirs.sessions.len(),
        calls: theirs.calls.len(),
        approvals: theirs.approvals.len(),
    })
}

/// Work that is under way would write the same things again.
fn require_idle(work: &Transaction<'_>, theirs: &Theirs) -> Result<()> {
    let busy = |what: &str| {
        Err(Error::failed(format!("{what} is still going; nothing was erased. Wait for it, or stop it")))
    };
    for session in &theirs.sessions {
        if work.tx.store.try_lease(&session_lease(session))?.is_none() {
            return busy("a run in one of its sessions");
        }
    }
    let unsettled = work.tx.unsettled_calls()?.into_iter().map(|call| call.id);
    let calls = work.apply(&Expire(unsettled.filter(|id| theirs.calls.contains(id)).collect()))?;
    calls.iter().find(|call| call.state == CallState::InFlight).map_or(Ok(()), |call| busy(&call.id))
}

/// Takes a person's name off what stays, because it is someone else's or still in force.
fn erase_name(tx: &Tx<'_>, person: &Principal, theirs: &Theirs) -> Result<()> {
    let pseudonym = tx.store.pseudonym(person);
    tx.erase_accounts(&pseudonym)?;
    tx.erase_tokens(&pseudonym)?;
    for mut token in tx.tokens()? {
        if token.tenant == person.tenant && token.acts_for.remove(&person.id) {
            tx.update_token(&token)?;
        }
    }
    tx.erase_notes(Some(&pseudonym), None)?;
    tx.erase_tenant_state(Some(&pseudonym), None)?;
    for id in &theirs.answered {
        let Some(mut approval) = tx.stored_approval(id)? else { continue };
        // A standing approval must not go on with nobody to answer for it.
        if approval.votes.iter().any(|vote| vote.by.is_exactly(person) && vote.standing.is_some()) {
            approval.end_standing(Vote::new(Principal::new(NOBODY), tx.now, ""));
        }
        // A vote with no name could be cast a second time, so an open request loses it.
        if approval.is_open() && !approval.has_lapsed(tx.now) {
            approval.votes.retain(|vote| !vote.by.is_exactly(person));
            if approval.unmet().next().is_some() {
                approval.status = ApprovalStatus::Pending;
            }
        }
        let revocation = approval.standing.iter_mut().flat_map(|standing| &mut standing.revoked);
        let answers = approval.votes.iter_mut().chain(&mut approval.rejection).chain(revocation);
        for vote in answers.filter(|vote| vote.by.is_exactly(person)) {
            vote.by = Principal::new(NOBODY);
            vote.reason.clear();
        }
        tx.erase_votes(&approval)?;
    }
    let is_theirs = |halt: &Halt| halt.by == person.id && theirs.halts.contains(&halt.at.timestamp_micros());
    let mut set = tx.halt_rows()?.into_iter().filter(|row| is_theirs(&row.halt));
    set.try_for_each(|row| {
        tx.save_halt(&row.key, &Halt { by: NOBODY.into(), reason: String::new(), ..row.halt })
    })
}

impl Theirs {
    /// Reads the rest of the log, which names every session, call and request before anything refers to it.
    fn read_on(&mut self, tx: &Tx<'_>, what: &Erase<'_>) -> Result<()> {
        let pseudonym =
            if let Erase::Principal(person) = what { Some(tx.store.pseudonym(person)) } else { None };
        if let Erase::Principal(person) = what {
            self.tokens.insert(Bearer::jwt_id(tx.store.pseudonyms(), person));
        }
        tx.records_from(self.read, |logged| {
            let Record { entry, time, .. } = serde_json::from_slice(logged.line).map_err(|error| {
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
                self.claim(&entry, &time);
                self.claim_remembered(&entry, &logged);
            }
            if let (Kind::Token, Erase::Principal(person)) = (entry.kind, what) {
                self.claim_token(person, &logged);
            }
            if is_own || self.is_quoted(what, &entry, &logged) {
                self.records += 1;
                logged.body().inspect(|_| extend(&mut self.payloads, logged.seq));
            }
            self.read = logged.seq + 1;
            Ok(true)
        })
    }

    fn claim(&mut self, entry: &Entry, time: &str) {
        match (entry.kind, entry.status.as_deref()) {
            (Kind::Approval, Some("requested")) => self.approvals.extend(entry.approval.clone()),
            (Kind::Approval, _) => self.answered.extend(entry.approval.clone()),
            (Kind::Halt, _) => self.halts.extend(time.parse().map(|at: DateTime<Utc>| at.timestamp_micros())),
            (Kind::Decision | Kind::Run | Kind::Session, status) => {
                self.sessions.extend(entry.session.clone());
                // A repeat names the call of whoever came first. A resend makes the call's body theirs.
                self.calls
                    .extend(entry.call.clone().filter(|_| matches!(status, Some("dispatch" | "resend"))));
            }
            _ => {}
        }
    }

    fn claim_remembered(&mut self, entry: &Entry, logged: &Logged<'_>) {
        let is_allowed = entry.kind == Kind::Decision && entry.verdict == Some(Verdict::Allow);
        let decision =
            logged.body().filter(|_| is_allowed).map(serde_json::from_slice::<DecisionPayload<IgnoredAny>>);
        for finding in
            decision.and_then(|decision| decision.ok()).map(|decision| decision.findings).unwrap_or_default()
        {
            if let Claim::RememberForTenant { collection, key, value, .. } = finding.claim {
                self.remembered.entry((entry.tenant.clone(), collection, key)).or_default().push(value);
            }
        }
    }

    fn claim_token(&mut self, person: &Principal, logged: &Logged<'_>) {
        let body = logged.body().and_then(|body| serde_json::from_slice::<Value>(body).ok());
        let token = body.and_then(|body| Token::deserialize(body.get("token")?).ok());
        let is_theirs = |token: &Token| token.principal == person.id && token.tenant == person.tenant;
        self.tokens.extend(token.filter(is_theirs).map(|token| token.id));
    }

    /// Whether a decision read from the tenant's state a value that they had put there.
    fn read_their_state(&self, entry: &Entry, body: &Value) -> bool {
        let collections = body.pointer("/input/state").and_then(Value::as_object).into_iter().flatten();
        let mut entries = collections
            .flat_map(|(name, all)| all.as_object().into_iter().flatten().map(move |entry| (name, entry)));
        entries.any(|(collection, (key, value))| {
            let theirs = self.remembered.get(&(entry.tenant.clone(), collection.clone(), key.clone()));
            theirs.is_some_and(|values| values.contains(value))
        })
    }

    /// Whether someone else's record holds something of theirs.
    fn is_quoted(&self, what: &Erase<'_>, entry: &Entry, logged: &Logged<'_>) -> bool {
        let among =
            |ids: &BTreeSet<String>, id: &Option<String>| id.as_ref().is_some_and(|id| ids.contains(id));
        if among(&self.calls, &entry.call) || among(&self.approvals, &entry.approval) {
            return true;
        }
        let body = || logged.body().and_then(|body| serde_json::from_slice::<Value>(body).ok());
        let may_have_read_state = entry.kind == Kind::Decision && !self.remembered.is_empty();
        if (entry.kind == Kind::Decision && among(&self.tokens, &entry.token))
            || (may_have_read_state && body().is_some_and(|body| self.read_their_state(entry, &body)))
        {
            return true;
        }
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
