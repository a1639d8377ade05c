//! What policies know of the session. Only the parts that a policy reads are loaded, so the cost
//! of a decision does not grow with the session, and its record holds all that it depended on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::Work;
use crate::chain::{Claim, Decision, Finding, Input, Want};
use crate::contract::limits::{REMEMBERED_BYTES, USER_MESSAGES};
use crate::contract::{Result, Seam, json};
use crate::store::{Owner, Tx};

/// How often an entry may lead to another within one decision.
const MAX_ROUNDS: usize = 8;
const STATE: &str = "state";
/// Holds `tools` and `user_messages`, as entries of one collection with no name.
const HISTORY: &str = "history";

/// What the policies made of one input.
#[derive(Clone)]
pub(super) struct Round<T> {
    pub input: Arc<Input>,
    pub answer: T,
    wants: BTreeSet<Want>,
}

impl<T> Round<T> {
    pub(super) fn ask(seam: Seam, document: Value, ask: impl Fn(&Arc<Input>) -> T) -> Self {
        let input = Arc::new(Input::new(seam, document));
        Self { answer: ask(&input), wants: input.take_wants(), input }
    }
}

/// Asks again with the parts of the session that were wanted in `round`, until nothing more is.
/// `load` gives access to the store. `None` if that never happens.
pub(super) fn with_session<T>(
    mut round: Round<T>,
    ask: impl Fn(&Arc<Input>) -> T,
    load: impl Fn(&BTreeSet<Want>, &mut Value) -> Result<()>,
) -> Result<(Option<T>, Arc<Input>)> {
    let mut loaded = BTreeSet::new();
    for _ in 0..MAX_ROUNDS {
        let Round { input, answer, wants } = round;
        let wants = &wants - &loaded;
        if wants.is_empty() {
            return Ok((Some(answer), input));
        }
        let known = input.json().get("session").unwrap_or(&Value::Null);
        let mut session = known.clone();
        load(&wants, &mut session)?;
        if &session == known {
            return Ok((Some(answer), input));
        }
        loaded.extend(wants);
        let mut document = input.json().clone();
        put(&mut document, &["session"], session);
        round = Round::ask(input.seam(), document, &ask);
    }
    Ok((None, round.input))
}

pub(super) fn endless_lookups() -> Finding {
    Finding::refusal(
        "state",
        format!("the policies follow more than {MAX_ROUNDS} remembered values, one from another"),
    )
}

/// Adds the wanted parts of the session called `key` to `session`.
pub(super) fn load(
    tx: &Tx<'_>,
    key: Option<&str>,
    wants: &BTreeSet<Want>,
    session: &mut Value,
) -> Result<()> {
    let Some(key) = key else { return Ok(()) };
    for want in wants {
        let (part, narrowed): (_, &[&str]) = match want {
            Want::Tools => (HISTORY, &["", "tools"]),
            Want::UserMessages => (HISTORY, &["", "user_messages"]),
            Want::State => (STATE, &[]),
            Want::Collection(collection) => (STATE, &[collection]),
            Want::Entry(collection, entry) => (STATE, &[collection, entry]),
        };
        for (collection, entry, value) in tx.state(key, part, narrowed)? {
            match part {
                STATE => put(session, &[STATE, &collection, &entry], value),
                _ => put(session, &[&entry], value),
            }
        }
    }
    Ok(())
}

/// Sets a value inside nested objects, making those that are missing.
pub(super) fn put(target: &mut Value, path: &[&str], value: Value) {
    match (path, target) {
        ([], target) => *target = value,
        ([name, rest @ ..], Value::Object(fields)) => {
            put(fields.entry(*name).or_insert_with(|| json!({})), rest, value)
        }
        _ => {}
    }
}

/// Faults for what cannot be remembered: too much, or two values under one key.
pub(super) fn objections(findings: &[Finding]) -> Vec<Finding> {
    let mut by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for finding in findings.iter().filter(|finding| !finding.shadow) {
        if let Claim::Remember { collection, key, value } = &finding.claim {
            by_key.entry((collection, key)).or_default().push((finding, json::canonical(value)));
        }
    }
    let mut faults = Vec::new();
    for ((collection, _), claims) in by_key {
        for (finding, value) in &claims {
            let problem = if claims.iter().any(|(_, other)| other != value) {
                format!("two different values are remembered under one key of `{collection}`")
            } else if value.len() > REMEMBERED_BYTES || json::parse_rounding(value).is_err() {
                format!(
                    "a value for `{collection}` is too deep, or larger than {REMEMBERED_BYTES} bytes; remember less"
                )
            } else {
                continue;
            };
            faults.push(Finding::fault(problem).rule(&finding.rule).signed(&finding.policy));
        }
    }
    faults
}

impl Work<'_> {
    /// Keeps what the rules behind an allow asked to be remembered.
    pub(super) fn remember(&self, decision: &Decision) -> Result<()> {
        // Only an observed call gets here with a fault, which may be an objection to the value.
        let faults = decision.enforced().filter(|finding| matches!(finding.claim, Claim::Fault { .. }));
        let faulty: BTreeSet<_> = faults.map(|fault| &fault.rule).collect();
        for finding in decision.enforced().filter(|finding| !faulty.contains(&finding.rule)) {
            if let Claim::Remember { collection, key, value } = &finding.claim {
                self.keep(STATE, collection, key, value.clone())?;
            }
        }
        Ok(())
    }

    pub(super) fn note_tool_ran(&self, tool: &str) -> Result<()> {
        self.update_history("tools", json!({}), |counts| {
            let count = counts.get(tool).and_then(Value::as_u64).unwrap_or(0);
            put(counts, &[tool], count.saturating_add(1).into());
        })
    }

    pub(crate) fn note_user_said(&self, text: &str) -> Result<()> {
        self.mark_user_words(text)?;
        self.update_history("user_messages", json!([]), |messages| {
            if let Some(messages) = messages.as_array_mut() {
                messages.push(text.into());
                messages.drain(..messages.len().saturating_sub(USER_MESSAGES));
            }
        })
    }

    pub(super) fn history(&self, name: &str) -> Result<Option<Value>> {
        let Some(session) = self.scope.session_key(self.tx.store) else { return Ok(None) };
        Ok(self.tx.state(&session, HISTORY, &["", name])?.pop().map(|(_, _, value)| value))
    }

    pub(super) fn update_history(
        &self,
        name: &str,
        empty: Value,
        change: impl FnOnce(&mut Value),
    ) -> Result<()> {
        let mut value = self.history(name)?.unwrap_or(empty);
        change(&mut value);
        self.keep(HISTORY, "", name, value)
    }

    fn keep(&self, part: &str, collection: &str, key: &str, value: Value) -> Result<()> {
        self.as_owner(|owner| self.tx.save_state(owner, part, &(collection.into(), key.into(), value)))
    }

    /// Writes rows that belong to this scope's session. Outside a session there is nothing to keep.
    pub(super) fn as_owner(&self, write: impl FnOnce(&Owner<'_>) -> Result<()>) -> Result<()> {
        let Some(session) = self.scope.session_key(self.tx.store) else { return Ok(()) };
        let principal = self.tx.store.pseudonym(&self.scope.principal);
        write(&Owner { session: &session, principal: &principal, run: self.scope.run.as_deref() })
    }
}
