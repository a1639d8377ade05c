//! What a session has seen, as keyed digests. They are session state, and are erased with it.

use serde::{Deserialize, Serialize};

use super::{Owner, Tx, params};
use crate::contract::{Result, json};

/// The call that a mark came from. Empty for the user's words.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub tool: String,
    pub call: String,
}

/// Which origin stays when a text is marked again.
#[derive(Clone, Copy)]
pub(crate) enum Keep {
    First,
    Latest,
}

impl Tx<'_> {
    pub(crate) fn mark(&self, session: &str, class: &str, text: &str) -> Result<Option<Origin>> {
        let sql = "SELECT body FROM session_state WHERE session = ?1 AND part = 'marks' AND collection = ?2 AND key = ?3";
        self.first(sql, params![session, class, self.mark_key(session, text)], |row| row.json(0))
    }

    pub(crate) fn save_marks(
        &self,
        owner: &Owner<'_>,
        class: &str,
        texts: impl IntoIterator<Item = impl AsRef<str>>,
        origin: &Origin,
        keep: Keep,
    ) -> Result<()> {
        let otherwise = match keep {
            Keep::First => "NOTHING",
            Keep::Latest => "UPDATE SET run = excluded.run, body = excluded.body",
        };
        let sql = format!(
            "INSERT INTO session_state (session, part, collection, key, principal, run, body)
             VALUES (?1, 'marks', ?2, ?3, ?4, ?5, ?6) ON CONFLICT (session, part, collection, key) DO {otherwise}"
        );
        let body = json::text(origin);
        texts.into_iter().try_for_each(|text| {
            let key = self.mark_key(owner.session, text.as_ref());
            self.execute(&sql, params![owner.session, class, key, owner.principal, owner.run, body]).map(drop)
        })
    }

    fn mark_key(&self, session: &str, text: &str) -> String {
        self.store.keyed("mark", &[session, text])
    }
}
