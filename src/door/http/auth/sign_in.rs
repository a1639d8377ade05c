//! A person's stay in the console: a cookie's secret becomes a [`Caller`].

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::lookup::credential_holder;
use super::{Authenticator, Caller, Need};
use crate::admin::tokens::{self, TOKEN_PREFIX};
use crate::contract::{Principal, Result};
use crate::door::http::lanes::{Lane, holder};
use crate::door::http::problem::{Code, Problem};
use crate::ledger::TokenScope::{self, Approve, Audit, Deployment, Operate};
use crate::store::random;

const LONGEST_STAY: TimeDelta = TimeDelta::hours(12);
const A_PERSON: Need = Need { any_of: &[Approve, Audit, Operate], deployment: false };

/// What a sign-in rests on. It never holds a credential.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Basis {
    /// The id of a token, which is looked up at every request.
    Token(String),
    /// What a JWT said.
    Jwt { principal: Principal, scopes: BTreeSet<TokenScope> },
    /// The name that the holder of a one-time link chose.
    Link(String),
}

impl Authenticator {
    /// Gives the secret for a cookie to `caller`, whose `token` has been checked.
    pub(crate) async fn sign_in(&self, caller: Caller, token: &str) -> Result<String, Problem> {
        caller.require(A_PERSON)?;
        if !token.starts_with(TOKEN_PREFIX) {
            let basis = Basis::Jwt { principal: caller.principal.clone(), scopes: caller.scopes };
            return self.remember(caller.principal, basis, expiry(token)).await;
        }
        let token = self.tokens.find(token).await?;
        let token = token.ok_or_else(|| Code::Unauthenticated.because("the token has just been revoked"))?;
        self.remember(caller.principal, Basis::Token(token.id), None).await
    }

    /// As with `--as`, nobody has checked who this is, and the log says so.
    pub(crate) async fn sign_in_asserted(&self, name: &str) -> Result<String, Problem> {
        self.remember(self.project.principal(name), Basis::Link(name.into()), None).await
    }

    pub(crate) async fn signed_in(&self, secret: &str) -> Result<Option<Caller>, Problem> {
        let digest = digest(secret);
        let found = self.lanes.run(Lane::Credentials, credential_holder(digest.as_bytes()), move |gate| {
            Ok(gate.store().read(|tx| {
                let basis = tx.sign_in(&digest)?;
                let token = if let Some(Basis::Token(id)) = &basis { tx.token_by_id(id)? } else { None };
                Ok((basis, token.filter(|token| !token.has_expired(tx.now))))
            })?)
        });
        let (basis, token) = found.await?;
        let caller = |principal, scopes| Caller { principal, scopes, acts_for: BTreeSet::new() };
        Ok(basis.and_then(|basis| match basis {
            Basis::Token(_) => token.map(|token| self.holder(token)),
            Basis::Jwt { principal, scopes } => self.issuer.is_some().then(|| caller(principal, scopes)),
            Basis::Link(name) => {
                Some(caller(self.project.principal(&name), [Approve, Audit, Operate, Deployment].into()))
            }
        }))
    }

    pub(crate) async fn sign_out(&self, who: &Principal, secret: &str) -> Result<(), Problem> {
        let digest = digest(secret);
        self.lanes
            .run(Lane::Control, holder(who), move |gate| {
                Ok(gate.store().write(|tx| tx.remove_sign_in(&digest))?)
            })
            .await
    }

    /// Whether any person has a way to sign in.
    pub(crate) fn admits_people(&self) -> Result<bool> {
        let now = self.gate.store().now();
        let mut in_force = tokens::list(&self.gate)?.into_iter().filter(|token| !token.has_expired(now));
        Ok(self.issuer.is_some() || in_force.any(|token| self.holder(token).require(A_PERSON).is_ok()))
    }

    /// Whom a one-time link may sign in as: `only`, or anyone configured, or the operating-system user.
    pub(crate) fn candidates(&self, only: Option<&str>) -> Vec<Principal> {
        let mut names: Vec<String> = match only {
            Some(name) => vec![name.into()],
            None => self.project.principal_names().map(String::from).collect(),
        };
        if only.is_none() {
            let user = whoami::username().unwrap_or_else(|_| "operator".into());
            names.retain(|name| *name != user);
            names.push(user);
        }
        names.iter().map(|name| self.project.principal(name)).collect()
    }

    async fn remember(
        &self,
        who: Principal,
        basis: Basis,
        end: Option<DateTime<Utc>>,
    ) -> Result<String, Problem> {
        let secret = hex::encode(random::<32>()?);
        let digest = digest(&secret);
        let saved = self.lanes.run(Lane::Control, holder(&who), move |gate| {
            Ok(gate.store().write(|tx| {
                let latest = tx.now + LONGEST_STAY;
                tx.save_sign_in(&digest, &who, end.map_or(latest, |end| end.min(latest)), &basis)
            })?)
        });
        saved.await?;
        Ok(secret)
    }
}

fn digest(secret: &str) -> String {
    hex::encode(blake3::derive_key("seamgate console sign-in", secret.as_bytes()))
}

/// When a JWT that has already been checked runs out.
fn expiry(jwt: &str) -> Option<DateTime<Utc>> {
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?).ok()?;
    DateTime::from_timestamp(claims.get("exp")?.as_f64()? as i64, 0)
}
