//! The definitions of MCP servers' tools, as they were accepted.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Tx, params};
use crate::contract::{Result, json};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pin {
    /// The name that policies know. It means one tool, whichever server offers it.
    pub tool: String,
    pub server: String,
    pub accepted: Option<Value>,
    /// The new or changed definition that the server offers, which awaits review.
    pub held: Option<Value>,
}

impl Pin {
    /// The digest of the definition that awaits review. It ensures that the definition that is accepted is
    /// the one that was reviewed.
    pub(crate) fn digest(&self) -> Option<String> {
        let digest = blake3::hash(json::canonical(self.held.as_ref()?).as_bytes());
        Some(digest.to_hex().chars().take(32).collect())
    }
}

impl Tx<'_> {
    pub(crate) fn pins(&self) -> Result<Vec<Pin>> {
        self.all("SELECT body FROM pins ORDER BY tool", &[], |row| row.json(0))
    }

    pub(crate) fn pin(&self, tool: &str) -> Result<Option<Pin>> {
        self.first("SELECT body FROM pins WHERE tool = ?1", params![tool], |row| row.json(0))
    }

    pub(crate) fn save_pin(&self, pin: &Pin) -> Result<()> {
        let sql = "INSERT INTO pins (tool, body) VALUES (?1, ?2) ON CONFLICT (tool) DO UPDATE SET body = excluded.body";
        self.execute(sql, params![pin.tool, json::text(pin)]).map(drop)
    }

    /// Notes that a server has been seen, and says whether this is the first time.
    pub(crate) fn meet_server(&self, identity: &str) -> Result<bool> {
        let name = format!("mcp_server.{}", self.store.keyed("mcp_server", &[identity]));
        let is_new = self.meta(&name)?.is_none();
        if is_new {
            self.set_meta(&name, "")?;
        }
        Ok(is_new)
    }
}
