//! The server's static tokens.

use super::{Tx, params};
use crate::contract::{Principal, Result, json};
use crate::ledger::Token;

impl Tx<'_> {
    pub(crate) fn save_token(&self, token: &Token, digest: &str) -> Result<()> {
        let owner = self.store.pseudonym(&Principal::new(&token.principal).tenant(&token.tenant));
        let sql = "INSERT INTO tokens (id, digest, principal, body) VALUES (?1, ?2, ?3, ?4)";
        self.execute(sql, params![token.id, digest, owner, json::text(token)]).map(drop)
    }

    pub(crate) fn update_token(&self, token: &Token) -> Result<()> {
        let sql = "UPDATE tokens SET body = ?1 WHERE id = ?2";
        self.execute(sql, params![json::of(token).to_string(), token.id]).map(drop)
    }

    pub(crate) fn token(&self, digest: &str) -> Result<Option<Token>> {
        self.first("SELECT body FROM tokens WHERE digest = ?1", params![digest], |row| row.json(0))
    }

    pub(crate) fn tokens(&self) -> Result<Vec<Token>> {
        self.all("SELECT body FROM tokens", &[], |row| row.json(0))
    }

    /// Deletes a token, and returns whether it existed.
    pub(crate) fn remove_token(&self, id: &str) -> Result<bool> {
        Ok(self.execute("DELETE FROM tokens WHERE id = ?1", params![id])? > 0)
    }
}
