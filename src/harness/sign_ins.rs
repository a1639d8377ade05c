//! Who is signed in to the console. It is kept in the store, so that any server can answer them.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::admin::tokens;
use crate::contract::limits::LONGEST_SIGN_IN;
use crate::contract::{Principal, Result};
use crate::gate::Gate;
use crate::ledger::{Token, TokenScope};
use crate::store::random;

/// How a sign-in was authenticated. It never holds a credential.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Basis {
    /// The id of a token, which is looked up at every request.
    Token(String),
    /// The principal and scopes from a JWT.
    Jwt { principal: Principal, scopes: BTreeSet<TokenScope> },
    /// The principal and scopes from an OpenID Connect provider.
    Oidc { issuer: String, principal: Principal, scopes: BTreeSet<TokenScope> },
    /// The name that the holder of a one-time link chose.
    Link(String),
}

pub(crate) struct SignIn {
    pub basis: Basis,
    /// The token that the basis names, if it is still in force.
    pub token: Option<Token>,
}

/// An attempt at single sign-on that has been used. After `until` it would be refused anyway.
pub(crate) struct Spent {
    pub id: String,
    pub until: DateTime<Utc>,
}

/// Signs `who` in, at most until `end`, and returns the secret for their cookie.
pub(crate) fn begin(
    gate: &Gate,
    who: &Principal,
    basis: &Basis,
    end: Option<DateTime<Utc>>,
) -> Result<String> {
    let secret = hex::encode(random::<32>()?);
    gate.store().write(|tx| {
        let latest = tx.now + LONGEST_SIGN_IN;
        tx.save_sign_in(&digest(&secret), who, end.map_or(latest, |end| end.min(latest)), basis)
    })?;
    Ok(secret)
}

/// Signs `who` in for `length`, unless `attempt` has signed someone in already, on any server.
pub(crate) fn begin_once(
    gate: &Gate,
    who: &Principal,
    basis: &Basis,
    length: Duration,
    attempt: &Spent,
) -> Result<Option<String>> {
    let secret = hex::encode(random::<32>()?);
    let mark = spent_mark(&attempt.id);
    let is_first = gate.store().write(|tx| {
        if tx.sign_in::<bool>(&mark)?.is_some() {
            return Ok(false);
        }
        tx.save_sign_in(&mark, who, attempt.until, &true)?;
        tx.save_sign_in(&digest(&secret), who, tx.now + length, basis).map(|()| true)
    })?;
    Ok(is_first.then_some(secret))
}

pub(crate) fn is_spent(gate: &Gate, attempt: &str) -> Result<bool> {
    gate.store().read(|tx| Ok(tx.sign_in::<bool>(&spent_mark(attempt))?.is_some()))
}

pub(crate) fn find(gate: &Gate, secret: &str) -> Result<Option<SignIn>> {
    gate.store().read(|tx| {
        let Some(basis) = tx.sign_in(&digest(secret))? else { return Ok(None) };
        let token = if let Basis::Token(id) = &basis { tx.token_by_id(id)? } else { None };
        Ok(Some(SignIn { basis, token: token.filter(|token| !token.has_expired(tx.now)) }))
    })
}

pub(crate) fn end(gate: &Gate, secret: &str) -> Result<()> {
    gate.store().write(|tx| tx.remove_sign_in(&digest(secret)))
}

pub(crate) fn tokens_in_force(gate: &Gate) -> Result<Vec<Token>> {
    let now = gate.store().now();
    Ok(tokens::list(gate)?.into_iter().filter(|token| !token.has_expired(now)).collect())
}

/// A suffix that distinguishes this store's cookies from another store's, and reveals nothing about the
/// store.
pub(crate) fn cookie_suffix(gate: &Gate) -> String {
    gate.store().keyed("cookie", &[]).chars().take(8).collect()
}

/// The key that marks an attempt as used. It is stored among the sign-ins and expires as they do. It cannot
/// collide with a cookie's digest.
fn spent_mark(attempt: &str) -> String {
    format!("spent:{attempt}")
}

fn digest(secret: &str) -> String {
    hex::encode(blake3::derive_key("seamgate console sign-in", secret.as_bytes()))
}
