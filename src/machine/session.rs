//! What is kept about a session: what policies remember, and what the gate itself notes.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::events::SessionNews;
use super::{Context, GateTx, Step};
use crate::chain::{Claim, Decision};
use crate::contract::json;
use crate::contract::limits::USER_MESSAGES;
use crate::ledger::{Key, MarkSet, Part, StateRow};

const LEADS_KEPT: usize = 256;

/// The names of the entries of a session's history.
pub(crate) struct History;

impl History {
    /// `input.session.tools`.
    pub(crate) const TOOLS: &str = "tools";
    /// `input.session.user_messages`.
    pub(crate) const USER_MESSAGES: &str = "user_messages";
    /// The word before each redaction marker that the model has been shown.
    pub(crate) const LEADS: &str = "masked_after";
    /// A wildcard that replaces the words in [`Self::LEADS`] once there are too many to keep. It is a space,
    /// which no word contains.
    pub(crate) const ANY_LEAD: &str = " ";

    // Each of these versions changes whenever its part of the session does. The machine compares versions
    // because the parts can be too large to load again under the lock.
    pub(crate) const STATE_VERSION: &str = "state_version";
    pub(crate) const MESSAGES_VERSION: &str = "user_messages_version";
    pub(crate) const MARKS_VERSION: &str = "marks_version";
}

/// What a session learns if a command goes ahead.
#[derive(Default)]
pub(crate) struct Learned {
    pub news: SessionNews,
    pub marks: Vec<Arc<MarkSet>>,
}

impl SessionNews {
    /// Adds the news to `input.session.tools`.
    pub(crate) fn count_tool(&self, counts: &mut Value) {
        if let (Some(tool), Some(counts)) = (&self.tool_ran, counts.as_object_mut()) {
            let count = counts.get(tool).and_then(Value::as_u64).unwrap_or(0);
            counts.insert(tool.clone(), count.saturating_add(1).into());
        }
    }

    /// Adds the news to `input.session.user_messages`.
    pub(crate) fn add_messages(&self, messages: &mut Value) {
        if let Some(messages) = messages.as_array_mut() {
            messages.extend(self.user_said.iter().map(|text| text.as_str().into()));
            messages.drain(..messages.len().saturating_sub(USER_MESSAGES));
        }
    }
}

impl Learned {
    pub(crate) fn marks(marks: impl IntoIterator<Item = Arc<MarkSet>>) -> Self {
        Self { news: SessionNews::default(), marks: marks.into_iter().collect() }
    }

    pub(crate) fn tool_ran(tool: &str) -> Self {
        Self { news: SessionNews { tool_ran: Some(tool.into()), user_said: Vec::new() }, marks: Vec::new() }
    }

    pub(super) fn keys(&self, context: &Context) -> Vec<Key> {
        let tools = self.news.tool_ran.as_ref().map(|_| History::TOOLS);
        let messages = self.news.user_said.first().map(|_| History::USER_MESSAGES);
        tools.into_iter().chain(messages).filter_map(|entry| history_key(context, entry)).collect()
    }

    pub(super) fn bytes(&self) -> usize {
        let said = self.news.user_said.iter().map(String::len);
        said.chain(self.marks.iter().map(|set| set.marks.as_flattened().len())).sum()
    }
}

pub(super) fn history_key(context: &Context, entry: &'static str) -> Option<Key> {
    context.actor.session.clone().map(|session| Key::History(session, entry))
}

pub(super) fn learn(tx: &mut GateTx<'_>, Learned { news, marks }: &Learned) -> Step<()> {
    let Some(owner) = tx.actor.owner() else { return Ok(()) };
    if news.tool_ran.is_some() {
        update_history(tx, History::TOOLS, json!({}), |counts| news.count_tool(counts))?;
        tx.news.tool_ran.clone_from(&news.tool_ran);
    }
    if !news.user_said.is_empty() {
        update_history(tx, History::USER_MESSAGES, json!([]), |messages| news.add_messages(messages))?;
        change_version(tx, History::MESSAGES_VERSION);
        tx.news.user_said.extend_from_slice(&news.user_said);
    }
    if !marks.is_empty() {
        tx.view.changes.marks.extend(marks.iter().map(|set| (owner.clone(), Arc::clone(set))));
        change_version(tx, History::MARKS_VERSION);
    }
    Ok(())
}

/// Keeps what the rules behind an allow asked to be remembered.
pub(super) fn remember(tx: &mut GateTx<'_>, decision: &Decision) {
    let mut has_changed = false;
    for claim in fault_free_claims(decision) {
        if let Claim::Remember { collection, key, value } = claim {
            keep(tx, Part::State, collection, key, value.clone());
            has_changed = true;
        }
    }
    if has_changed {
        change_version(tx, History::STATE_VERSION);
    }
}

/// The claims of the enforced rules that have no fault. Only an observed call goes ahead despite a fault, and
/// the fault may be about the very value that was to be remembered.
pub(super) fn fault_free_claims(decision: &Decision) -> impl Iterator<Item = &Claim> {
    let faults = decision.enforced().filter(|finding| matches!(finding.claim, Claim::Fault { .. }));
    let faulty: BTreeSet<_> = faults.map(|fault| &fault.rule).collect();
    decision.enforced().filter(move |finding| !faulty.contains(&finding.rule)).map(|finding| &finding.claim)
}

/// Stores the word before each redaction marker that the model is to read. That later tells a copied marker
/// from one that is only mentioned.
pub(super) fn note_leads(tx: &mut GateTx<'_>, shown: &BTreeSet<String>) -> Step<()> {
    if shown.is_empty() {
        return Ok(());
    }
    update_history(tx, History::LEADS, json!([]), |kept| {
        let known = kept.as_array().into_iter().flatten().filter_map(Value::as_str);
        let leads: BTreeSet<_> = known.chain(shown.iter().map(String::as_str)).collect();
        *kept = if leads.len() > LEADS_KEPT { json!([History::ANY_LEAD]) } else { json::of(&leads) };
    })
}

fn update_history(
    tx: &mut GateTx<'_>,
    entry: &'static str,
    empty: Value,
    change: impl FnOnce(&mut Value),
) -> Step<()> {
    let Some(session) = &tx.actor.session else { return Ok(()) };
    let mut value = tx.view.history(session, entry)?.cloned().unwrap_or(empty);
    change(&mut value);
    keep(tx, Part::History, "", entry, value);
    Ok(())
}

/// A version made from the log position and the time. A counter would restart after an erasure, and could
/// then repeat a version that someone had read.
pub(super) fn new_version(tx: &GateTx<'_>) -> String {
    format!("{}.{}", tx.view.next_seq(), tx.view.now.timestamp_micros())
}

fn change_version(tx: &mut GateTx<'_>, entry: &'static str) {
    let version = new_version(tx);
    keep(tx, Part::History, "", entry, version.into());
}

fn keep(tx: &mut GateTx<'_>, part: Part, collection: &str, key: &str, value: Value) {
    let row = |owner| StateRow { owner, part, collection: collection.into(), key: key.into(), value };
    tx.view.changes.state.extend(tx.actor.owner().map(row));
}
