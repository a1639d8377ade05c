//! Finding what belongs to a target, by reading the log.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Target;
use super::restate::Restatements;
use crate::audit::{Entry, Kind, Record, SeqRange, extend};
use crate::auditor::{self, FieldPath, Filter, Page, ParsedRecord, Scan};
use crate::chain::{Claim, Finding};
use crate::contract::field::{normalized, normalized_text};
use crate::contract::{Error, Principal, Result, Seam, Verdict, json};
use crate::gate::Gate;
use crate::ledger::{Bearer, Token};
use crate::machine::evidence::subject_digest;
use crate::store::{Logged, Store, Tx};

/// The log is read without the lock until no more than this many records are left.
const RECORDS_READ_UNDER_LOCK: u64 = 64;
/// The cut-off of the last erasure by age that finished. Earlier rows are gone, unless their payloads were spared too.
pub(super) const AGE_ERASED_BEFORE: &str = "age_erased_before";

/// The ids of rows. A session's is its pseudonym.
#[derive(Default)]
pub(super) struct Rows {
    pub sessions: BTreeSet<String>,
    pub calls: BTreeSet<String>,
    pub approvals: BTreeSet<String>,
}

/// The tenant's name, a collection and a key.
pub(super) type StateKey = (String, String, String);

/// What belongs to a target, in the part of the log that has been read so far.
pub(super) struct Selection {
    pub target: Target,
    pub rows: Rows,
    pub payloads: Vec<SeqRange>,
    /// How many records concern the target, whether or not they still have a payload.
    pub records: u64,
    /// How many of the payloads are those of legal holds, which name their targets.
    pub hold_payloads: u64,
    /// Other people's requests that the principal answered.
    pub answered: BTreeSet<String>,
    /// The runs in a subject's or a session's conversation, which may have written notes.
    pub runs: BTreeSet<String>,
    /// The times of the halts that the principal set, in microseconds. A halt's row has a name but no tenant,
    /// so the name alone is ambiguous.
    pub halts: BTreeSet<i64>,
    /// The values that the target's calls wrote to their tenant's state.
    pub remembered: BTreeMap<StateKey, Vec<Value>>,
    pub restatements: Restatements,
    /// How many records have been read.
    read: u64,
    includes_evidence: bool,
    /// The principal, with their pseudonym.
    person: Option<(Principal, String)>,
    /// The ids of the principal's tokens. Decisions on calls that such a token made for other people also
    /// hold the principal's name.
    tokens: BTreeSet<String>,
    /// The pseudonym of the subject's tenant, and the path at which each tool names the subject.
    subject: (Option<String>, BTreeMap<String, FieldPath>),
    /// How evidence names the subject.
    subject_digest: String,
    /// What an erasure by age must leave, because it is still in use.
    in_use: Rows,
    erased_before: Option<DateTime<Utc>>,
}

impl Selection {
    /// Reads nearly all of the log, with no lock held.
    pub(super) fn of(gate: &Gate, target: &Target, includes_evidence: bool) -> Result<Self> {
        let store = gate.store();
        let person = target.person().map(|person| (person.clone(), store.pseudonym(&person)));
        let mut selection = Self {
            target: target.clone(),
            rows: Rows::default(),
            payloads: Vec::new(),
            records: 0,
            hold_payloads: 0,
            answered: BTreeSet::new(),
            runs: BTreeSet::new(),
            halts: BTreeSet::new(),
            remembered: BTreeMap::new(),
            restatements: Restatements::default(),
            read: 0,
            includes_evidence: includes_evidence || person.is_some(),
            tokens: person.iter().map(|(person, _)| Bearer::jwt_id(store.pseudonyms(), person)).collect(),
            person,
            subject: Default::default(),
            subject_digest: String::new(),
            in_use: Rows::default(),
            erased_before: None,
        };
        match target {
            Target::Session { tenant, principal, name } => {
                selection.rows.sessions = sessions_called(store, tenant, principal.as_deref(), name)?;
            }
            Target::Subject { tenant, kind, value } => {
                selection.subject_digest =
                    subject_digest(store.pseudonyms(), tenant, kind, &normalized_text(value));
                let path = |spec: &crate::contract::ToolSpec| {
                    Some((spec.name.clone(), FieldPath::or_argument(spec.subjects.get(kind)?)))
                };
                selection.subject = (
                    store.tenant_pseudonym(tenant),
                    gate.rules().catalog().specs().filter_map(path).collect(),
                );
                // A conversation is logged before the call that shows which subject it is about, so the log
                // is read twice.
                selection.read_most(store)?;
                (selection.read, selection.records, selection.hold_payloads) = (0, 0, 0);
                selection.payloads.clear();
                selection.remembered.clear();
            }
            Target::Age { .. } => store.read(|tx| {
                selection.erased_before = tx.meta(AGE_ERASED_BEFORE)?.and_then(|time| time.parse().ok());
                in_use(tx).map(|rows| selection.in_use = rows)
            })?,
            _ => {}
        }
        if !selection.includes_evidence {
            selection.restatements = Restatements::for_tools(gate.rules().catalog().specs());
        }
        selection.read_most(store).map(|()| selection)
    }

    pub(super) fn read_most(&mut self, store: &Store) -> Result<()> {
        // Each round is shorter than the one before, unless the log grows faster than it can be read.
        for _ in 0..8 {
            let seqs = self.read..Scan::whole(store)?.seqs.end;
            let left = seqs.end.saturating_sub(seqs.start);
            Scan { seqs, run: None, latest_first: false }
                .visit(store, |logged| self.take(&logged).map(|()| true))?;
            if left <= RECORDS_READ_UNDER_LOCK {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn read_rest(&mut self, tx: &Tx<'_>) -> Result<()> {
        tx.records_from(self.read, |logged| self.take(&logged).map(|()| true))
    }

    fn take(&mut self, logged: &Logged<'_>) -> Result<()> {
        let record: Record = serde_json::from_slice(logged.line).map_err(|error| {
            Error::failed(format!(
                "record {} cannot be read ({error}); run `seamgate audit verify`",
                logged.seq
            ))
        })?;
        let parsed = std::cell::LazyCell::new(|| ParsedRecord::read_anyway(logged));
        let parsed = || &*parsed;
        let is_own = self.claim(&record, logged.body().is_some(), &parsed);
        if is_own && !matches!(self.target, Target::Age { .. } | Target::All) {
            self.claim_remembered(&record.entry, &parsed);
            self.runs.extend(record.entry.run.clone().filter(|_| record.entry.kind == Kind::Run));
        }
        let is_selected = is_own || self.is_quoted(&record.entry, &parsed);
        self.records += u64::from(is_selected);
        if is_selected && (self.includes_evidence || !self.is_evidence(&record.entry)) {
            self.hold_payloads += u64::from(record.entry.kind == Kind::Hold && logged.body().is_some());
            logged.body().inspect(|_| extend(&mut self.payloads, logged.seq));
        }
        self.restatements.follow(&record.entry, is_selected && logged.body().is_some(), &parsed);
        self.read = logged.seq + 1;
        Ok(())
    }

    /// Whether the record counts as evidence. For an erasure by age, that includes the records of operators'
    /// actions.
    fn is_evidence(&self, entry: &Entry) -> bool {
        use Kind::{Erasure, Halt, Hold, Key, Pin, Policy, State, Token};
        let is_operators = matches!(entry.kind, Erasure | Halt | Hold | Key | Pin | Policy | State | Token);
        entry.kind == Kind::Evidence || (is_operators && matches!(self.target, Target::Age { .. }))
    }

    /// Whether the record belongs to the target. If so, the rows that it names are added to the selection.
    fn claim<'a>(
        &mut self,
        record: &Record,
        has_payload: bool,
        parsed: &dyn Fn() -> &'a ParsedRecord,
    ) -> bool {
        let entry = &record.entry;
        let is_own = match &self.target {
            Target::Run { id } => entry.run.as_ref() == Some(id) && entry.kind != Kind::Erasure,
            Target::Principal { .. } => entry.principal.as_ref() == self.person.as_ref().map(|(_, own)| own),
            Target::Session { .. } => among(&self.rows.sessions, &entry.session),
            Target::Subject { value, .. } => return self.claim_for_subject(&value.clone(), entry, parsed),
            Target::Age { before } => return self.claim_by_age(*before, record, has_payload),
            Target::All => return true,
        };
        if let (Kind::Token, Some((person, _))) = (entry.kind, &self.person) {
            let token = parsed().body.get("token").and_then(|token| Token::deserialize(token).ok());
            let is_theirs = |token: &Token| token.principal == person.id && token.tenant == person.tenant;
            self.tokens.extend(token.filter(is_theirs).map(|token| token.id));
        }
        match (entry.kind, entry.status.as_deref()) {
            _ if !is_own => {}
            (Kind::Approval, Some("requested")) => self.rows.approvals.extend(entry.approval.clone()),
            (Kind::Approval, _) => self.answered.extend(entry.approval.clone()),
            (Kind::Halt, _) => {
                self.halts.extend(record.time.parse().map(|at: DateTime<Utc>| at.timestamp_micros()))
            }
            (Kind::Decision | Kind::Run | Kind::Session, status) => {
                self.rows.sessions.extend(entry.session.clone());
                // A repeat names the original caller's call, which is not the target's. After a resend, the
                // call's stored body is the target's.
                self.rows
                    .calls
                    .extend(entry.call.clone().filter(|_| matches!(status, Some("dispatch" | "resend"))));
            }
            _ => {}
        }
        is_own
    }

    fn claim_for_subject<'a>(
        &mut self,
        value: &str,
        entry: &Entry,
        parsed: &dyn Fn() -> &'a ParsedRecord,
    ) -> bool {
        let (tenant, paths) = &self.subject;
        let path = entry.tool.as_ref().and_then(|tool| paths.get(tool)).filter(|_| entry.tenant == *tenant);
        let is_about_them =
            path.filter(|_| matches!(entry.kind, Kind::Decision | Kind::Approval)).is_some_and(|path| {
                let fields = parsed().call_fields();
                let wanted = normalized_text(value);
                // The arguments of a malformed call are logged as text.
                fields.at(path).into_iter().any(|found| normalized(found) == wanted)
                    || fields.args.as_str().is_some_and(|text| text.contains(value))
            });
        let is_their_evidence = entry.kind == Kind::Evidence
            && parsed().list("/subjects").any(|digest| *digest == *self.subject_digest);
        let is_about_them = is_about_them || is_their_evidence;
        if is_about_them {
            self.rows.calls.extend(entry.call.clone());
            self.rows.approvals.extend(entry.approval.clone());
            self.rows.sessions.extend(entry.session.clone());
        }
        // The conversation around a call about the subject is selected too. Its other calls are not, since
        // they may be about other people.
        let is_of_a_call =
            entry.call.is_some() || matches!(entry.seam, Some(Seam::BeforeTool | Seam::AfterTool));
        let is_conversation = !is_of_a_call && among(&self.rows.sessions, &entry.session);
        self.rows.approvals.extend(entry.approval.clone().filter(|_| is_conversation));
        is_about_them || is_conversation
    }

    fn claim_by_age(&mut self, before: DateTime<Utc>, record: &Record, has_payload: bool) -> bool {
        let entry = &record.entry;
        let time = record.time.parse::<DateTime<Utc>>().ok();
        let is_in_use =
            among(&self.in_use.calls, &entry.call) || among(&self.in_use.approvals, &entry.approval);
        let is_old = time.is_some_and(|time| time < before) && !is_in_use;
        let may_have_rows = (has_payload && !self.is_evidence(entry)) || time >= self.erased_before;
        let Rows { sessions, calls, approvals } = &mut self.rows;
        for (ids, id) in [(sessions, &entry.session), (calls, &entry.call), (approvals, &entry.approval)] {
            match id {
                Some(id) if !is_old => drop(ids.remove(id)),
                Some(id) if may_have_rows && !self.in_use.sessions.contains(id) && !ids.contains(id) => {
                    ids.insert(id.clone());
                }
                _ => {}
            }
        }
        is_old
    }

    fn claim_remembered<'a>(&mut self, entry: &Entry, parsed: &dyn Fn() -> &'a ParsedRecord) {
        if entry.kind != Kind::Decision || entry.verdict != Some(Verdict::Allow) {
            return;
        }
        let findings = parsed().body.get("findings").and_then(|all| Vec::<Finding>::deserialize(all).ok());
        for finding in findings.unwrap_or_default() {
            if let Claim::RememberForTenant { collection, key, value, .. } = finding.claim {
                let tenant = parsed().tenant().unwrap_or_default().into();
                self.remembered.entry((tenant, collection, key)).or_default().push(value);
            }
        }
    }

    /// Whether a decision read from the tenant's state a value that the target had put there.
    fn read_their_state(&self, parsed: &ParsedRecord) -> bool {
        let collections =
            parsed.body.pointer("/input/state").and_then(Value::as_object).into_iter().flatten();
        let mut entries = collections
            .flat_map(|(name, all)| all.as_object().into_iter().flatten().map(move |entry| (name, entry)));
        entries.any(|(collection, (key, value))| {
            let place = (parsed.tenant().unwrap_or_default().into(), collection.clone(), key.clone());
            self.remembered.get(&place).is_some_and(|values| values.contains(value))
        })
    }

    /// Whether a record that belongs to someone else contains some of the target's data.
    fn is_quoted<'a>(&self, entry: &Entry, parsed: &dyn Fn() -> &'a ParsedRecord) -> bool {
        if matches!(self.target, Target::Age { .. }) {
            return false;
        }
        if among(&self.rows.calls, &entry.call) || among(&self.rows.approvals, &entry.approval) {
            return true;
        }
        let body = |pointer| parsed().body.pointer(pointer);
        match (entry.kind, &self.person) {
            (Kind::Decision, _) if among(&self.tokens, &entry.token) => true,
            (Kind::Decision, _) if !self.remembered.is_empty() && self.read_their_state(parsed()) => true,
            // A later decision in the session may have read what the target left there.
            (Kind::Decision, None) if among(&self.rows.sessions, &entry.session) => {
                body("/input/session/state").is_some_and(|state| *state != json!({}))
                    || body("/input/session/user_messages/0").is_some()
            }
            (Kind::Hold, _) => body("/hold/target") == Some(&json::of(&self.target)),
            (Kind::Halt, Some((person, _))) => parsed().halted("principal") == Some(&person.id),
            (Kind::Token, Some((person, _))) => {
                let has = |pointer, text: &str| body(pointer).is_some_and(|value| value == text);
                let others = body("/token/acts_for").and_then(Value::as_array);
                let acts_for_them = others.into_iter().flatten().any(|name| *name == *person.id);
                (acts_for_them || has("/token/principal", &person.id)) && has("/token/tenant", &person.tenant)
            }
            _ => false,
        }
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let shares_rows =
            self.rows.each().into_iter().zip(other.rows.each()).any(|(own, its)| !own.is_disjoint(its));
        shares_rows || without(&self.payloads, &other.payloads) != self.payloads
    }

    /// Removes from this selection whatever is in `held`, and returns how many payloads that spares.
    pub(super) fn leave_out(&mut self, held: &Self) -> u64 {
        let before = count(&self.payloads);
        self.payloads = without(&self.payloads, &held.payloads);
        let Rows { sessions, calls, approvals } = &mut self.rows;
        for (own, its) in [sessions, calls, approvals].into_iter().zip(held.rows.each()) {
            own.retain(|id| held.target != Target::All && !its.contains(id));
        }
        before - count(&self.payloads)
    }
}

impl Rows {
    fn each(&self) -> [&BTreeSet<String>; 3] {
        [&self.sessions, &self.calls, &self.approvals]
    }
}

fn among(ids: &BTreeSet<String>, id: &Option<String>) -> bool {
    id.as_ref().is_some_and(|id| ids.contains(id))
}

pub(super) fn count(stretches: &[SeqRange]) -> u64 {
    stretches.iter().map(|(first, last)| last - first + 1).sum()
}

/// The ranges of the first list, without those in `removed`. Both lists, and the result, are in ascending
/// order.
fn without(stretches: &[SeqRange], removed: &[SeqRange]) -> Vec<SeqRange> {
    let mut left = Vec::new();
    for &(mut first, last) in stretches {
        let from = removed.partition_point(|(_, end)| *end < first);
        for &(start, end) in removed.iter().skip(from).take_while(|(start, _)| *start <= last) {
            left.extend((first < start).then(|| (first, start - 1)));
            first = end + 1;
        }
        left.extend((first <= last).then_some((first, last)));
    }
    left
}

/// The pseudonyms of the sessions that have this name.
fn sessions_called(
    store: &Store,
    tenant: &str,
    principal: Option<&str>,
    name: &str,
) -> Result<BTreeSet<String>> {
    if let Some(id) = principal {
        return Ok([store.pseudonyms().session(&Principal::new(id).tenant(tenant), name)].into());
    }
    let filter = Filter { tenant: Some(tenant.into()), session: Some(name.into()), ..Filter::default() };
    let mut sessions = BTreeSet::new();
    auditor::search(store, &filter, Page::default(), |parsed| {
        sessions.extend(parsed.record.entry.session);
        Ok(())
    })?;
    Ok(sessions)
}

/// The calls that have not ended, the requests that are open or standing, and the sessions of both.
fn in_use(tx: &Tx<'_>) -> Result<Rows> {
    let mut rows = Rows::default();
    for call in tx.unsettled_calls()? {
        rows.calls.insert(call.id);
        rows.sessions.extend(call.attempt.session);
        rows.approvals.extend(call.attempt.approval);
    }
    for approval in tx.open_approvals()?.into_iter().chain(tx.standing_approvals()?) {
        let session = approval.session.as_ref();
        rows.sessions.extend(session.map(|name| tx.store.pseudonyms().session(&approval.principal, name)));
        rows.calls.extend(approval.bound.call);
        rows.approvals.insert(approval.id);
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stretches_are_taken_out_of_stretches() {
        let all = [(0, 9), (20, 29), (40, 40)];
        assert_eq!(without(&all, &[(0, 0), (3, 4), (9, 21), (40, 50)]), [(1, 2), (5, 8), (22, 29)]);
        assert_eq!(without(&all, &[(10, 19)]), all);
    }
}
