//! `input.session`. Only the parts that a policy reads are loaded, so the cost of a decision does not
//! grow with the session, and its record holds all that it depended on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::Scope;
use super::json_path::put;
use super::tenant_input::TenantStateReader;
use crate::chain::{Claim, Finding, Input, StateRequest};
use crate::contract::limits::{KEY_BYTES, KEYS_PER_DECISION, REMEMBERED_BYTES};
use crate::contract::{Result, Seam, json};
use crate::ledger::Part;
use crate::machine::{Actor, History, SessionNews};
use crate::store::{StateEntry, StateQuery, Store};

/// How many times one decision may load more state because of entries that it has just read.
const MAX_ROUNDS: usize = 8;

/// The policies' answer, or the reason to deny the call without one.
type Answer<T> = Result<T, Box<Finding>>;

/// Reads one session with no lock held, and notes the version of each part that it reads.
pub(super) struct SessionReader<'a> {
    store: &'a Store,
    /// The session's pseudonym. Outside a session there is nothing to read.
    session: Option<&'a str>,
    /// What the command will have added to the session by the time of its decision.
    pub news: SessionNews,
    /// Each history entry as it was first read. If it changes after that, the check under the lock finds the
    /// command stale.
    read: BTreeMap<&'static str, Option<Value>>,
    pub tenant_state: TenantStateReader<'a>,
}

/// `input.session`, before any policy has asked for a part of it.
pub(super) fn unloaded(scope: &Scope) -> Value {
    json!({"id": scope.session.as_deref().unwrap_or_default(), "state": {}, "tools": {}, "user_messages": []})
}

impl<'a> SessionReader<'a> {
    pub(super) fn new(store: &'a Store, actor: &'a Actor) -> Self {
        let tenant_state = TenantStateReader::new(store, &actor.scope.principal.tenant);
        Self {
            store,
            session: actor.session.as_deref(),
            news: SessionNews::default(),
            read: BTreeMap::new(),
            tenant_state,
        }
    }

    pub(super) fn read_so_far(&self) -> Vec<(&'static str, Option<Value>)> {
        self.read.clone().into_iter().collect()
    }

    /// Asks the policies, loads the parts of the session and of the tenant's state that they tried to read,
    /// and asks again until they need nothing more. If they need too much, the answer is a reason to deny.
    pub(super) fn ask<T>(
        &mut self,
        seam: Seam,
        mut document: Value,
        ask: impl Fn(&Arc<Input>) -> T,
        is_final: impl Fn(&T) -> bool,
    ) -> Result<(Answer<T>, Arc<Input>)> {
        let mut loaded = BTreeSet::new();
        let mut rounds = 0;
        loop {
            let input = Arc::new(Input::new(seam, document));
            let answer = ask(&input);
            if rounds == MAX_ROUNDS {
                return Ok((Err(endless_reads().into()), input));
            }
            let wants = &input.take_wants() - &loaded;
            if wants.is_empty() || is_final(&answer) {
                return Ok((Ok(answer), input));
            }
            let known = ["session", "state"].map(|name| input.json().get(name).unwrap_or(&Value::Null));
            let [mut session, mut state] = known.map(Value::clone);
            self.load(&wants, &mut session)?;
            if let Err(fault) = self.tenant_state.load(&wants, &mut state)? {
                return Ok((Err(fault), input));
            }
            if [&session, &state] == known {
                return Ok((Ok(answer), input));
            }
            loaded.extend(wants);
            document = input.json().clone();
            put(&mut document, &["session"], session);
            put(&mut document, &["state"], state);
            rounds += 1;
        }
    }

    /// One entry of the session's history.
    pub(super) fn history(&mut self, entry: &'static str) -> Result<Option<Value>> {
        self.fetch(Vec::new(), &[entry])?;
        Ok(self.read.get(entry).cloned().flatten())
    }

    fn load(&mut self, wants: &BTreeSet<StateRequest>, session: &mut Value) -> Result<()> {
        if self.session.is_none() {
            return Ok(());
        }
        let query = |want| {
            Some(match want {
                &StateRequest::Tools => ((Part::History, vec!["", History::TOOLS]), History::TOOLS),
                StateRequest::UserMessages => {
                    ((Part::History, vec!["", History::USER_MESSAGES]), History::MESSAGES_VERSION)
                }
                StateRequest::State => ((Part::State, Vec::new()), History::STATE_VERSION),
                StateRequest::Collection(collection) => {
                    ((Part::State, vec![collection.as_str()]), History::STATE_VERSION)
                }
                StateRequest::Entry(collection, key) => {
                    ((Part::State, vec![collection.as_str(), key]), History::STATE_VERSION)
                }
                StateRequest::TenantState(_) => return None,
            })
        };
        let (queries, versions): (Vec<_>, Vec<_>) = wants.iter().filter_map(query).unzip();
        for (part, (collection, key, value)) in self.fetch(queries, &versions)? {
            match part {
                Part::State => put(session, &["state", &collection, &key], value),
                Part::History if [History::TOOLS, History::USER_MESSAGES].contains(&key.as_str()) => {
                    put(session, &[&key], value);
                }
                Part::History => {}
            }
        }
        if let Some(counts) = session.get_mut(History::TOOLS).filter(|_| wants.contains(&StateRequest::Tools))
        {
            self.news.count_tool(counts);
        }
        if let Some(said) =
            session.get_mut(History::USER_MESSAGES).filter(|_| wants.contains(&StateRequest::UserMessages))
        {
            self.news.add_messages(said);
        }
        Ok(())
    }

    /// Runs `queries`, and notes the `versions` as they are in the same snapshot.
    fn fetch(
        &mut self,
        mut queries: Vec<StateQuery<'_>>,
        versions: &[&'static str],
    ) -> Result<Vec<(Part, StateEntry)>> {
        let unread: BTreeSet<_> =
            versions.iter().copied().filter(|entry| !self.read.contains_key(entry)).collect();
        queries.extend(unread.iter().map(|entry| (Part::History, vec!["", *entry])));
        let Some(session) = self.session.filter(|_| !queries.is_empty()) else { return Ok(Vec::new()) };
        let found = self.store.read_once(|tx| tx.state(session, &queries))?;
        for entry in unread {
            let row = found.iter().find(|(part, (_, key, _))| *part == Part::History && key == entry);
            self.read.insert(entry, row.map(|(_, (_, _, value))| value.clone()));
        }
        Ok(found)
    }
}

fn endless_reads() -> Finding {
    Finding::refusal(
        "state",
        format!("the policies follow more than {MAX_ROUNDS} remembered values, one from another"),
    )
}

/// Faults for what cannot be remembered: too much, or two values under one key.
pub(super) fn remember_faults(findings: &[Finding]) -> Vec<Finding> {
    let mut by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for finding in findings.iter().filter(|finding| !finding.shadow) {
        let (is_for_tenant, collection, key, value, seconds) = match &finding.claim {
            Claim::Remember { collection, key, value } => (false, collection, key, value, None),
            Claim::RememberForTenant { collection, key, value, seconds } => {
                (true, collection, key, value, *seconds)
            }
            _ => continue,
        };
        by_key.entry((is_for_tenant, collection, key)).or_default().push((
            finding,
            json::canonical(value),
            seconds,
        ));
    }
    let for_tenant = by_key.keys().filter(|(is_for_tenant, ..)| *is_for_tenant).count();
    let mut faults = Vec::new();
    for ((is_for_tenant, collection, key), claims) in by_key {
        for (finding, value, seconds) in &claims {
            let problem = if is_for_tenant && for_tenant > KEYS_PER_DECISION {
                format!(
                    "more than {KEYS_PER_DECISION} entries are remembered for the tenant at once; remember fewer"
                )
            } else if is_for_tenant && key.len() > KEY_BYTES {
                format!("a key of `{collection}` is longer than {} bytes", KEY_BYTES)
            } else if claims.iter().any(|(_, _, other)| other != seconds) {
                format!("one key of `{collection}` is remembered for two different lengths of time")
            } else if claims.iter().any(|(_, other, _)| other != value) {
                format!("two different values are remembered under one key of `{collection}`")
            } else if value.len() > REMEMBERED_BYTES || json::parse_rounding(value).is_err() {
                format!(
                    "a value for `{collection}` is too deep, or larger than {REMEMBERED_BYTES} bytes; remember less"
                )
            } else {
                continue;
            };
            let fault = Finding::fault(problem).rule(&finding.rule).signed(&finding.policy);
            if faults.last() != Some(&fault) {
                faults.push(fault);
            }
        }
    }
    faults
}
