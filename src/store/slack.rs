//! What is kept of the exchange with Slack.

use chrono::{DateTime, Utc};

use super::{Tx, params};
use crate::contract::{Result, json};

/// A channel's id and a timestamp, which together name a message.
pub(crate) type SlackMessage = (String, String);

impl Tx<'_> {
    pub(crate) fn slack_message(&self, approval: &str) -> Result<Option<SlackMessage>> {
        let sql = "SELECT slack_message FROM approvals WHERE id = ?1 AND slack_message IS NOT NULL";
        self.first(sql, params![approval], |row| row.json(0))
    }

    pub(crate) fn save_slack_message(&self, approval: &str, message: &SlackMessage) -> Result<()> {
        self.defer(
            "UPDATE approvals SET slack_message = ?1 WHERE id = ?2",
            params![json::text(message), approval],
        )
    }

    /// Remembers a request's signature until `until`, to detect replays. Returns false if it has been seen
    /// before.
    pub(crate) fn note_slack_request(&self, signature: &str, until: DateTime<Utc>) -> Result<bool> {
        self.execute("DELETE FROM slack_requests WHERE until < ?1", params![self.now.timestamp_micros()])?;
        let sql = "INSERT INTO slack_requests (signature, until) VALUES (?1, ?2) ON CONFLICT (signature) DO NOTHING";
        Ok(self.execute(sql, params![signature, until.timestamp_micros()])? > 0)
    }
}
