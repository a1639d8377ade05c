//! Issuing, finding and revoking the server's static tokens.

use serde_json::json;

use crate::audit::Kind;
use crate::contract::{Error, Principal, Result};
use crate::gate::{Gate, Scope};
use crate::ledger::Token;
use crate::store::random;

/// Distinguishes our tokens from JWTs, and lets a secret scanner find one that has leaked.
pub(crate) const TOKEN_PREFIX: &str = "sgt_";

pub(crate) fn new_secret() -> Result<String> {
    Ok(format!("{TOKEN_PREFIX}{}", hex::encode(random::<32>()?)))
}

/// A secret is 256 random bits, so a fast hash is enough.
fn digest(secret: &str) -> String {
    blake3::hash(secret.as_bytes()).to_hex().to_string()
}

/// Saves the token, and returns its secret. Only a hash is stored, so the secret cannot be shown again.
pub(crate) fn issue(gate: &Gate, token: &Token, by: &Principal) -> Result<String> {
    token.flaw().map_or(Ok(()), |flaw| Err(Error::usage(flaw)))?;
    let secret = new_secret()?;
    gate.transact(&Scope::of(by.clone()), |work| {
        work.tx.save_token(token, &digest(&secret))?;
        work.record(Kind::Token, "created", json!({"token": token, "by": by}))
    })?;
    Ok(secret)
}

pub(crate) fn revoke(gate: &Gate, id: &str, by: &Principal) -> Result<()> {
    let revoked = gate.transact(&Scope::of(by.clone()), |work| {
        // The error does not quote `id`, since the user may have passed the secret by mistake.
        if !work.tx.remove_token(id)? {
            return Err(Error::missing("no token has that id; `seamgate tokens list` shows the ids"));
        }
        work.record(Kind::Token, "revoked", json!({"token": {"id": id}, "by": by}))
    });
    revoked.map(drop)
}

/// The token with this secret, if it is in force.
pub(crate) fn find(gate: &Gate, secret: &str) -> Result<Option<Token>> {
    gate.store().read_once(|tx| Ok(tx.token(&digest(secret))?.filter(|token| !token.has_expired(tx.now))))
}

/// Oldest first.
pub(crate) fn list(gate: &Gate) -> Result<Vec<Token>> {
    let mut tokens = gate.store().read_once(|tx| tx.tokens())?;
    tokens.sort_by_key(|token| token.created);
    Ok(tokens)
}
