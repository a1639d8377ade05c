//! Authentication: turning a bearer token into a [`Caller`]. All listeners share it.

mod caller;
mod claims;
#[cfg(all(fuzzing, seamgate_targets))]
#[path = "../../../../fuzz/targets/identity.rs"]
pub(crate) mod fuzzing;
mod jwks;
mod jwt;
mod lookup;
mod oidc;
mod sign_in;
mod signature;

use std::sync::Arc;

use axum::http::{HeaderMap, header};
pub(crate) use caller::{ActingFor, Caller, Permission};
use jwt::Issuer;
use lookup::TokenLookup;
pub(super) use oidc::Callback;
use oidc::Provider;

use super::lanes::Lanes;
use super::problem::{Code, Problem};
use crate::admin::tokens::{self, TOKEN_PREFIX, new_secret};
use crate::contract::{Principal, Result};
use crate::gate::Gate;
use crate::harness::config::{Project, ServerSettings};
use crate::ledger::{Bearer, Token, TokenScope};
pub(super) use crate::net::identity::is_loopback;

pub(crate) struct Authenticator {
    project: Project,
    gate: Gate,
    issuer: Option<Issuer>,
    provider: Option<Provider>,
    /// Tokens that exist only in this process. A `blake3::Hash` compares in constant time.
    in_memory: Vec<(blake3::Hash, Caller)>,
    lanes: Arc<Lanes>,
    tokens: Arc<TokenLookup>,
}

impl Authenticator {
    pub(super) fn new(
        project: Project,
        gate: Gate,
        lanes: Arc<Lanes>,
        settings: &ServerSettings,
    ) -> Result<Self> {
        Ok(Self {
            project,
            tokens: TokenLookup::new(gate.clone(), Arc::clone(&lanes)),
            gate,
            issuer: settings.jwt.clone().map(Issuer::new).transpose()?,
            provider: settings.oidc.clone().map(Provider::new).transpose()?,
            in_memory: Vec::new(),
            lanes,
        })
    }

    /// Creates an agent token for the parent process. The token may act for the configured principals of its
    /// tenant.
    pub(crate) fn admit_parent(&mut self, principal: Principal) -> Result<String> {
        let secret = new_secret()?;
        let acts_for = self.project.principal_names().map(String::from).collect();
        let caller = Caller { principal, scopes: [TokenScope::Agent].into(), acts_for, bearer: None };
        self.in_memory.push((blake3::hash(secret.as_bytes()), caller));
        Ok(secret)
    }

    /// Accepts a configured principal's name as that principal's token.
    #[cfg(test)]
    pub(super) fn admit_by_name(&mut self, name: &str, scopes: &[TokenScope]) {
        let scopes = scopes.iter().copied().collect();
        let caller =
            Caller { principal: self.project.principal(name), scopes, acts_for: [].into(), bearer: None };
        self.in_memory.push((blake3::hash(name.as_bytes()), caller));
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
            return issuer.check(token, self.gate.pseudonyms()).await;
        }
        let token = self.tokens.find(token).await?;
        let token =
            token.ok_or_else(|| Code::Unauthenticated.because("the token is unknown, revoked or expired"))?;
        Ok(self.caller_of(token))
    }

    fn caller_of(&self, token: Token) -> Caller {
        let principal = self.in_tenant(&token.principal, &token.tenant).authenticated();
        let bearer = Some(Arc::new(Bearer { id: token.id, name: token.principal, agent: token.agent }));
        Caller { principal, scopes: token.scopes, acts_for: token.acts_for, bearer }
    }

    /// The configured principal called `name` if it belongs to `tenant`, and otherwise a principal with no
    /// roles.
    fn in_tenant(&self, name: &str, tenant: &str) -> Principal {
        Some(self.project.principal(name))
            .filter(|configured| configured.tenant == tenant)
            .unwrap_or_else(|| Principal::new(name).tenant(tenant))
    }
}
