//! Signing in to the console: a cookie's secret becomes a [`Caller`].

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use chrono::{DateTime, Utc};
use serde_json::Value;

use super::lookup::credential_holder;
use super::{Authenticator, Caller, Permission};
use crate::admin::tokens::TOKEN_PREFIX;
use crate::contract::{Principal, Result};
use crate::door::http::lanes::{Lane, holder};
use crate::door::http::problem::{Code, Problem};
use crate::harness::sign_ins::{self, Basis, SignIn};
use crate::ledger::TokenScope::{Approve, Audit, Deployment, Operate};

pub(super) const CONSOLE_USER: Permission =
    Permission { any_of: &[Approve, Audit, Operate], deployment: false };

impl Authenticator {
    /// Signs in `caller`, whose `token` has already been checked, and returns the secret for their cookie.
    pub(crate) async fn sign_in(&self, caller: Caller, token: &str) -> Result<String, Problem> {
        caller.require(CONSOLE_USER)?;
        if !token.starts_with(TOKEN_PREFIX) {
            let basis = Basis::Jwt { principal: caller.principal.clone(), scopes: caller.scopes };
            return self.begin_sign_in(caller.principal, basis, expiry(token)).await;
        }
        let token = self.tokens.find(token).await?;
        let token = token.ok_or_else(|| Code::Unauthenticated.because("the token has just been revoked"))?;
        self.begin_sign_in(caller.principal, Basis::Token(token.id), None).await
    }

    /// Signs in as `name` without authentication. As with `--as`, the log marks the identity as asserted.
    pub(crate) async fn sign_in_asserted(&self, name: &str) -> Result<String, Problem> {
        self.begin_sign_in(self.project.principal(name), Basis::Link(name.into()), None).await
    }

    pub(crate) async fn signed_in(&self, secret: &str) -> Result<Option<Caller>, Problem> {
        let holder = credential_holder(secret.as_bytes());
        let secret = secret.to_owned();
        let found = self.lanes.run(Lane::Credentials, holder, move |gate| Ok(sign_ins::find(gate, &secret)?));
        let caller =
            |principal, scopes| Caller { principal, scopes, acts_for: BTreeSet::new(), bearer: None };
        Ok(found.await?.and_then(|SignIn { basis, token }| match basis {
            Basis::Token(_) => token.map(|token| self.caller_of(token)),
            Basis::Jwt { principal, scopes } => self.issuer.is_some().then(|| caller(principal, scopes)),
            Basis::Oidc { issuer, principal, scopes } => {
                let is_trusted =
                    self.provider.as_ref().is_some_and(|provider| provider.settings.issuer == issuer);
                is_trusted.then(|| caller(principal, scopes))
            }
            Basis::Link(name) => {
                Some(caller(self.project.principal(&name), [Approve, Audit, Operate, Deployment].into()))
            }
        }))
    }

    pub(crate) async fn sign_out(&self, who: &Principal, secret: &str) -> Result<(), Problem> {
        let secret = secret.to_owned();
        self.lanes.run(Lane::Control, holder(who), move |gate| Ok(sign_ins::end(gate, &secret)?)).await
    }

    /// Whether any person has a way to sign in.
    pub(crate) fn admits_people(&self) -> Result<bool> {
        let mut in_force = sign_ins::tokens_in_force(&self.gate)?.into_iter();
        let has_provider = self.issuer.is_some() || self.provider.is_some();
        Ok(has_provider || in_force.any(|token| self.caller_of(token).require(CONSOLE_USER).is_ok()))
    }

    /// The principals that a one-time link may sign in as: `only` if it is given, and otherwise the
    /// configured principals and the operating-system user.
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

    async fn begin_sign_in(
        &self,
        who: Principal,
        basis: Basis,
        end: Option<DateTime<Utc>>,
    ) -> Result<String, Problem> {
        let holder = holder(&who);
        self.lanes.run(Lane::Control, holder, move |gate| Ok(sign_ins::begin(gate, &who, &basis, end)?)).await
    }
}

/// The expiry time of a JWT that has already been verified.
fn expiry(jwt: &str) -> Option<DateTime<Utc>> {
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?).ok()?;
    DateTime::from_timestamp(claims.get("exp")?.as_f64()? as i64, 0)
}
