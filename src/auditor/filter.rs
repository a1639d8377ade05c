//! The filter of a search, and matching records against it.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde_json::Value;

use super::index::{Field, Query, Term};
use super::{Condition, ParsedRecord};
use crate::audit::Record;
use crate::contract::field::{as_text, normalized_text, scalars};
use crate::contract::{Principal, Verdict, json};
use crate::ledger::Pseudonyms;

/// Each field that is set must match.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Filter {
    pub run: Option<String>,
    /// The principal who acted, or was halted. Principals with the same name in other tenants match too,
    /// unless `tenant` or `principal_is_tenant_scoped` is set.
    pub principal: Option<Principal>,
    pub principal_is_tenant_scoped: bool,
    /// The tenant that the record belongs to. Records of halts, erasures, keys and tokens belong to the whole
    /// deployment, and match no tenant.
    pub tenant: Option<String>,
    pub tool: Option<String>,
    pub session: Option<String>,
    pub agent: Option<String>,
    /// The ids of calls and of requests for approval. A record must have one of them.
    pub ids: BTreeSet<String>,
    /// A record must have one of these verdicts.
    pub verdicts: Vec<Verdict>,
    /// At or after this time.
    pub since: Option<DateTime<Utc>>,
    /// Before this time.
    pub until: Option<DateTime<Utc>>,
    /// The whole of a value in the arguments or the result, or the id of a call, a request or a run.
    pub value: Option<String>,
    /// Text that is anywhere in the record or its payload, in any case.
    pub text: Option<String>,
    pub conditions: Vec<Condition>,
}

/// A filter, with the pseudonyms that its names have in one log. A record with no payload can be matched only
/// by pseudonym.
pub(super) struct Matcher<'a> {
    pub filter: &'a Filter,
    pub principals: BTreeSet<String>,
    pub sessions: BTreeSet<String>,
    /// The tenant's pseudonym, which is empty for the default tenant.
    pub tenant: Option<String>,
}

impl Filter {
    pub(crate) fn is_within_period(&self, time: Option<DateTime<Utc>>) -> bool {
        self.since.is_none_or(|since| time.is_some_and(|time| time >= since))
            && self.until.is_none_or(|until| time.is_some_and(|time| time < until))
    }

    pub(super) fn finds_text_in<'a>(&self, values: impl IntoIterator<Item = &'a Value>) -> bool {
        self.text.as_ref().map(|text| text.to_lowercase()).is_none_or(|text| {
            values.into_iter().flat_map(scalars).any(|value| as_text(value).to_lowercase().contains(&text))
        })
    }
}

impl<'a> Matcher<'a> {
    /// Each name is also tried as a pseudonym, because an export without payloads shows its reader only
    /// pseudonyms.
    pub(super) fn new(filter: &'a Filter, pseudonyms: Option<&Pseudonyms>) -> Self {
        let person = filter.principal.as_ref();
        let own = person.zip(pseudonyms).map(|(person, pseudonyms)| pseudonyms.principal(person));
        let session = person.zip(pseudonyms).zip(filter.session.as_ref());
        let session = session.map(|((person, pseudonyms), session)| pseudonyms.session(person, session));
        Self {
            filter,
            principals: own.into_iter().chain(person.map(|person| person.id.clone())).collect(),
            sessions: session.into_iter().chain(filter.session.clone()).collect(),
            tenant: filter.tenant.as_ref().map(|tenant| match pseudonyms {
                Some(pseudonyms) => pseudonyms.tenant(tenant).unwrap_or_default(),
                None if tenant == "default" => String::new(),
                None => tenant.clone(),
            }),
        }
    }

    /// Remembers the pseudonyms that a record reveals for the filter's names. Returns true if a principal's
    /// or a session's is new.
    pub(super) fn learn(&mut self, parsed: &ParsedRecord) -> bool {
        let filter = self.filter;
        let entry = &parsed.record.entry;
        if parsed.damage.is_some() {
            return false;
        }
        if filter.tenant.is_some() && parsed.tenant() == filter.tenant.as_deref() {
            self.tenant = parsed.tenant_pseudonym().map(String::from).or(self.tenant.take());
        }
        let is_person = filter.principal.as_ref().is_some_and(|person| {
            let tenant = parsed.body.pointer("/by/tenant").and_then(Value::as_str).or(parsed.tenant());
            parsed.actor() == Some(&person.id)
                && (!filter.principal_is_tenant_scoped || tenant == Some(&person.tenant))
        });
        let is_session = filter.session.is_some() && parsed.session_name() == filter.session.as_deref();
        let person =
            entry.principal.clone().filter(|_| is_person).is_some_and(|it| self.principals.insert(it));
        let session = entry.session.clone().filter(|_| is_session).is_some_and(|it| self.sessions.insert(it));
        person || session
    }

    /// A cheap first test that does not need the payload. If it is false, the record cannot match.
    pub(super) fn may_match(&self, record: &Record) -> bool {
        let filter = self.filter;
        let entry = &record.entry;
        let has =
            |ids: &BTreeSet<String>, id: &Option<String>| id.as_ref().is_some_and(|id| ids.contains(id));
        (self.tenant.is_none() || record.tenant_pseudonym() == self.tenant.as_deref())
            && (filter.run.is_none() || entry.run == filter.run)
            && (filter.tool.is_none() || entry.tool.is_none() || entry.tool == filter.tool)
            && (filter.session.is_none() || has(&self.sessions, &entry.session))
            && (filter.ids.is_empty() || has(&filter.ids, &entry.call) || has(&filter.ids, &entry.approval))
            && (filter.verdicts.is_empty() || entry.verdict.is_some_and(|it| filter.verdicts.contains(&it)))
            // The clock can step back, so records are not sorted by time and each must be tested.
            && (filter.since.or(filter.until).is_none() || filter.is_within_period(record.time.parse().ok()))
    }

    /// The rest of the test, for a record that has passed [`Self::may_match`].
    pub(super) fn matches(&self, parsed: &ParsedRecord) -> bool {
        let filter = self.filter;
        let entry = &parsed.record.entry;
        let fields = parsed.call_fields();
        let is_or_halts = |wanted: &Option<String>, own: Option<&str>, scope| {
            wanted.as_deref().is_none_or(|wanted| own == Some(wanted) || parsed.halted(scope) == Some(wanted))
        };
        let is_person = |person: &Principal| {
            entry.principal.as_ref().is_some_and(|own| self.principals.contains(own))
                || parsed.halted("principal") == Some(&person.id)
        };
        let has_value = |value: &String| {
            [&entry.call, &entry.approval, &entry.run].iter().any(|id| id.as_ref() == Some(value))
                || fields.has_value(value)
        };
        filter.principal.as_ref().is_none_or(is_person)
            && is_or_halts(&filter.tool, parsed.tool(), "tool")
            && is_or_halts(&filter.agent, parsed.agent(), "agent")
            && filter.value.as_ref().is_none_or(has_value)
            && filter.conditions.iter().all(|condition| condition.holds(fields))
            && (filter.text.is_none() || filter.finds_text_in([&parsed.body, &parsed.ids()]))
    }

    /// The part of the filter that the index can answer.
    pub(super) fn query(&self, pseudonyms: &Pseudonyms) -> Query {
        let filter = self.filter;
        let term = |field, value: &str| Term::new(pseudonyms, field, value);
        let each = |fields: &[Field], values: &mut dyn Iterator<Item = &String>| -> Vec<Term> {
            values.flat_map(|value| fields.iter().map(|field| term(*field, value))).collect()
        };
        let exactly =
            |value: &str| vec![term(Field::Value, &normalized_text(value)), term(Field::ManyValues, "")];
        let verdicts: Vec<_> = filter.verdicts.iter().map(json::word).collect();
        let halted = each(&[Field::HaltedPrincipal], &mut filter.principal.iter().map(|person| &person.id));
        // Each term costs a read in every segment, so look the value up as an id only if it could be one. All
        // of our ids contain an underscore.
        let mut ids = filter.value.iter().filter(|value| value.contains('_'));
        let as_id = each(&[Field::Call, Field::Approval, Field::Run], &mut ids);
        let mut terms = vec![
            each(&[Field::Run], &mut filter.run.iter()),
            each(&[Field::Call, Field::Approval], &mut filter.ids.iter()),
            [filter.value.as_deref().map(exactly).unwrap_or_default(), as_id].concat(),
            each(&[Field::Session], &mut self.sessions.iter()),
            [each(&[Field::Principal], &mut self.principals.iter()), halted].concat(),
            each(&[Field::Tool, Field::ToolName], &mut filter.tool.iter()),
            each(&[Field::Agent, Field::AgentName], &mut filter.agent.iter()),
            each(&[Field::Verdict], &mut verdicts.iter()),
            each(&[Field::Tenant], &mut self.tenant.iter()),
        ];
        terms.extend(filter.conditions.iter().filter_map(Condition::exact_value).map(exactly));
        terms.retain(|terms| !terms.is_empty());
        Query { terms, without: Vec::new(), since: filter.since, until: filter.until }
    }
}
