//! A session as it is kept: a tree of entries, each of which names its parent.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::Message;

/// One node of a session's tree.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SessionEntry {
    /// From 1, in the order written.
    pub id: u64,
    /// The entry that it follows, unless it starts a conversation.
    pub parent: Option<u64>,
    /// When it was written.
    pub time: DateTime<Utc>,
    /// What it holds.
    #[serde(flatten)]
    pub content: EntryContent,
}

/// What a [`SessionEntry`] holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum EntryContent {
    /// Something that was said, or a tool's result.
    #[non_exhaustive]
    Message {
        /// The message.
        message: Message,
    },
    /// From here on, the model reads `text` in place of the branch before the entry `keeps`.
    #[non_exhaustive]
    Summary {
        /// What the model wrote of the earlier conversation.
        text: String,
        /// The id of the first entry that it does not replace.
        keeps: u64,
    },
}

/// A session, without its entries.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SessionInfo {
    /// The name that its principal knows it by.
    pub id: String,
    /// The start of its first message.
    pub title: String,
    /// When its first entry was written.
    pub started: DateTime<Utc>,
    /// When it last changed.
    pub updated: DateTime<Utc>,
    /// How many entries it has, on all branches.
    pub entries: u64,
    /// The end of the active branch, which the next message follows.
    pub leaf: Option<u64>,
}

impl SessionInfo {
    pub(crate) fn empty(id: &str, now: DateTime<Utc>) -> Self {
        Self { id: id.into(), title: String::new(), started: now, updated: now, entries: 0, leaf: None }
    }
}
