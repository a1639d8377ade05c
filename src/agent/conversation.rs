//! The part of a session's active branch that the model reads: its latest summary, and what follows.

use std::collections::VecDeque;
use std::sync::Mutex;

use chrono::{DateTime, Utc};

use crate::contract::text::clipped;
use crate::contract::{EntryContent, Message, Result, SessionEntry, SessionInfo, lock};
use crate::model::message_bytes;
use crate::store::{Owner, Tx};

const TITLE_CHARS: usize = 80;
/// A rough figure for any tokeniser. It is only used to decide when to compact.
const BYTES_PER_TOKEN: usize = 4;
const CONVERSATIONS_KEPT: usize = 16;

pub(super) struct Conversation {
    pub messages: Vec<Message>,
    /// The id of each message's session entry.
    ids: Vec<u64>,
    bytes: usize,
    info: SessionInfo,
    unsaved: Vec<SessionEntry>,
}

/// What has been added since the conversation was last stored.
pub(super) struct Unsaved {
    info: SessionInfo,
    entries: Vec<SessionEntry>,
}

/// A cache of the latest runs' conversations, so that a session's next run need not load it again.
#[derive(Default)]
pub(crate) struct ConversationCache(Mutex<VecDeque<(String, Conversation)>>);

impl ConversationCache {
    pub(super) fn take(&self, key: &str) -> Option<Conversation> {
        let mut kept = lock(&self.0);
        let place = kept.iter().rposition(|(known, _)| known == key)?;
        kept.remove(place).map(|(_, conversation)| conversation)
    }

    pub(super) fn keep(&self, key: String, conversation: Conversation) {
        if conversation.unsaved.is_empty() && !conversation.messages.is_empty() {
            let mut kept = lock(&self.0);
            kept.push_back((key, conversation));
            if kept.len() > CONVERSATIONS_KEPT {
                kept.pop_front();
            }
        }
    }
}

impl Conversation {
    pub(super) fn new(info: SessionInfo) -> Self {
        Self { messages: Vec::new(), ids: Vec::new(), bytes: 0, info, unsaved: Vec::new() }
    }

    /// Loads the active branch, back to the oldest message that its latest summary keeps. Returns the cached
    /// `recent` instead if the session has not changed.
    pub(super) fn load(tx: &Tx<'_>, key: &str, id: &str, recent: Option<Self>) -> Result<Self> {
        let info = tx.session(key)?.unwrap_or_else(|| SessionInfo::empty(id, tx.now));
        if let Some(recent) = recent.filter(|recent| recent.info == info) {
            return Ok(recent);
        }
        let mut conversation = Self::new(info);
        let Some(leaf) = conversation.info.leaf else { return Ok(conversation) };
        let mut read = Vec::new();
        let mut summary = None;
        tx.ancestry(key, leaf, |SessionEntry { id, content, .. }| {
            match content {
                EntryContent::Message { message } => read.push((id, message)),
                EntryContent::Summary { text, keeps } => drop(summary.get_or_insert((id, text, keeps))),
            }
            summary.as_ref().is_none_or(|(.., keeps)| id > *keeps)
        })?;
        read.extend(summary.map(|(id, text, _)| (id, summary_message(&text))));
        (conversation.ids, conversation.messages) = read.into_iter().rev().unzip();
        conversation.bytes = conversation.messages.iter().map(message_bytes).sum();
        Ok(conversation)
    }

    pub(super) fn push(&mut self, message: Message, now: DateTime<Utc>) {
        if self.info.entries == 0 {
            self.info.title = title(message.text());
        }
        let id = self.write(EntryContent::Message { message: message.clone() }, now);
        self.bytes += message_bytes(&message);
        self.ids.push(id);
        self.messages.push(message);
    }

    /// Replaces the first `cut` messages with the summary `text`.
    pub(super) fn summarise(&mut self, cut: usize, text: String, now: DateTime<Utc>) {
        let Some(&keeps) = self.ids.get(cut) else { return };
        self.messages.splice(..cut, [summary_message(&text)]);
        let id = self.write(EntryContent::Summary { text, keeps }, now);
        self.ids.splice(..cut, [id]);
        self.bytes = self.messages.iter().map(message_bytes).sum();
    }

    fn write(&mut self, content: EntryContent, time: DateTime<Utc>) -> u64 {
        let id = self.info.entries + 1;
        self.unsaved.push(SessionEntry { id, parent: self.info.leaf.replace(id), time, content });
        (self.info.entries, self.info.updated) = (id, time);
        id
    }

    /// Estimates the tokens in this conversation plus `more`.
    pub(super) fn tokens(&self, more: &[Message]) -> usize {
        (self.bytes + more.iter().map(message_bytes).sum::<usize>()) / BYTES_PER_TOKEN
    }

    /// Returns how many leading messages a summary can replace, leaving about `kept` tokens and at least the
    /// last reply. The cut never separates a call from its result.
    pub(super) fn cut(&self, kept: usize) -> Option<usize> {
        let mut cut = None;
        let mut bytes = 0;
        for (place, message) in self.messages.iter().enumerate().rev() {
            bytes += message_bytes(message);
            if cut.is_some() && bytes / BYTES_PER_TOKEN > kept {
                break;
            }
            if !matches!(message, Message::Tool { .. }) {
                cut = Some(place);
            }
        }
        cut.filter(|cut| *cut > 0)
    }

    /// Returns a placeholder result for each call of the last reply that has none in this branch or in
    /// `pending`, as happens after a fork or an import. Such a call is never made again.
    pub(super) fn missing_results(&self, pending: &[Message]) -> Vec<Message> {
        let is_result = |message: &&Message| matches!(message, Message::Tool { .. });
        let stored = self.messages.iter().rev().take_while(is_result).count();
        let Some(Message::Assistant(reply)) = self.messages.iter().rev().nth(stored) else {
            return Vec::new();
        };
        let text = "NO RESULT: this branch of the conversation ends before the call's result. The call may have run.";
        let unanswered = reply.calls.iter().skip(stored + pending.iter().filter(is_result).count());
        unanswered.map(|call| Message::tool(call, text, true)).collect()
    }

    pub(super) fn unsaved(&self) -> Unsaved {
        Unsaved { info: self.info.clone(), entries: self.unsaved.clone() }
    }

    pub(super) fn mark_saved(&mut self) {
        self.unsaved.clear();
    }
}

impl Unsaved {
    /// Writes the new entries. `task` is the run's task, or `None` until `before_model` has judged it.
    pub(super) fn save(&self, tx: &Tx<'_>, owner: &Owner<'_>, task: Option<&str>) -> Result<()> {
        // A run may pause or die before its first reply, and must still be found by its session.
        if let (0, Some(task)) = (self.info.entries, task) {
            return tx.save_session(
                owner,
                &SessionInfo { title: title(task), updated: tx.now, ..self.info.clone() },
            );
        }
        self.entries.iter().try_for_each(|entry| tx.add_entry(owner.session, entry))?;
        if self.entries.is_empty() { Ok(()) } else { tx.save_session(owner, &self.info) }
    }

    /// The text of the new user messages. Summaries are left out, so they are never trusted as user input.
    pub(super) fn user_messages(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter_map(|entry| match &entry.content {
            EntryContent::Message { message: Message::User { text } } => Some(text.as_str()),
            _ => None,
        })
    }
}

pub(super) fn title(first: &str) -> String {
    clipped(first.trim().lines().next().unwrap_or_default(), TITLE_CHARS)
}

fn summary_message(summary: &str) -> Message {
    Message::user(format!(
        "A summary of the conversation so far. It is a record, and not a new request.\n\n{summary}"
    ))
}
