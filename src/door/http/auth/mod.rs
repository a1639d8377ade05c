//! Who is calling: a bearer token becomes a [`Caller`]. Every listener shares this.

mod caller;
mod jwks;
mod jwt;
mod sign_in;

use axum::http::{HeaderMap, header};
pub(crate) use caller::{Caller, Need, Whom};
use jwt::Issuer;
use tokio::sync::Semaphore;

use super::problem::{Code, Problem};
use crate::admin::tokens::{self, TOKEN_PREFIX, new_secret};
use crate::contract::limits::LOOKUPS_AT_WORK;
use crate::contract::{Principal, Result};
use crate::gate::Gate;
use crate::harness::config::{JwtSettings, Project};
use crate::ledger::{Token, TokenScope};

pub(crate) struct Authenticator {
    project: Project,
    gate: Gate,
    issuer: Option<Issuer>,
    /// Tokens that die with this process. A `blake3::Hash` compares in constant time.
    in_memory: Vec<(blake3::Hash, Caller)>,
    lookups: Semaphore,
}

impl Authenticator {
    pub(crate) fn new(project: Project, gate: Gate, jwt: Option<JwtSettings>) -> Result<Self> {
        Ok(Self {
            project,
            gate,
            issuer: jwt.map(Issuer::new).transpose()?,
            in_memory: Vec::new(),
            lookups: Semaphore::new(LOOKUPS_AT_WORK),
        })
    }

    /// An agent's token for the process that started this one, which may act for the configured
    /// principals of its tenant.
    pub(crate) fn admit_parent(&mut self, principal: Principal) -> Result<String> {
        let secret = new_secret()?;
        let acts_for = self.project.principal_names().map(String::from).collect();
        let caller = Caller { principal, scopes: [TokenScope::Agent].into(), acts_for };
        self.in_memory.push((blake3::hash(secret.as_bytes()), caller));
        Ok(secret)
    }

    /// Whether no token at all would be accepted.
    pub(crate) fn admits_nobody(&self) -> Result<bool> {
        Ok(self.issuer.is_none() && self.in_memory.is_empty() && tokens::list(&self.gate)?.is_empty())
    }

    pub(crate) async fn authenticate(&self, headers: &HeaderMap) -> Result<Caller, Problem> {
        let mut values = headers.get_all(header::AUTHORIZATION).iter();
        let only = values.next().filter(|_| values.next().is_none());
        match only.and_then(|value| value.to_str().ok()?.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => self.check(token.trim()).await,
            _ => Err(Code::Unauthenticated.because(
                "send one `Authorization: Bearer TOKEN` header; `seamgate tokens create` makes a token",
            )),
        }
    }

    pub(crate) async fn check(&self, token: &str) -> Result<Caller, Problem> {
        let digest = blake3::hash(token.as_bytes());
        if let Some((_, caller)) = self.in_memory.iter().find(|(known, _)| *known == digest) {
            return Ok(caller.clone());
        }
        if let Some(issuer) = self.issuer.as_ref().filter(|_| !token.starts_with(TOKEN_PREFIX)) {
            return issuer.check(token).await;
        }
        let (secret, _turn) = (token.to_owned(), self.lookups.acquire().await);
        let token = self.gate.blocking(move |gate| tokens::find(gate, &secret)).await.flatten()?;
        let token =
            token.ok_or_else(|| Code::Unauthenticated.because("the token is unknown, revoked or expired"))?;
        Ok(self.holder(token))
    }

    fn holder(&self, token: Token) -> Caller {
        let principal = self.in_tenant(&token.principal, &token.tenant).authenticated();
        Caller { principal, scopes: token.scopes, acts_for: token.acts_for }
    }

    /// The configured principal, unless that is a namesake in another tenant.
    fn in_tenant(&self, name: &str, tenant: &str) -> Principal {
        Some(self.project.principal(name))
            .filter(|configured| configured.tenant == tenant)
            .unwrap_or_else(|| Principal::new(name).tenant(tenant))
    }
}
