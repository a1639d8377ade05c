//! Single sign-on for the console, by OpenID Connect. `docs/sign-in.md` describes it.

mod attempt;
mod discovery;
mod provider;

use attempt::Attempt;
use chrono::Utc;
pub(crate) use provider::Callback;
pub(super) use provider::Provider;
use url::Url;

use super::lookup::credential_holder;
use super::sign_in::CONSOLE_USER;
use super::{Authenticator, Caller};
use crate::door::http::lanes::{Lane, holder};
use crate::door::http::problem::{ApiResult, Code, Problem};
use crate::gate::Gate;
use crate::harness::config::OidcSettings;
use crate::harness::sign_ins::{self, Basis};
use crate::ledger::TokenScope;

impl Authenticator {
    pub(crate) fn has_single_sign_on(&self) -> bool {
        self.provider.is_some()
    }

    /// Where to send the browser that holds `browser_secret`, so that it signs in and lands on `next`.
    pub(crate) async fn start_attempt(
        &self,
        browser_secret: &str,
        next: &str,
        redirect_uri: Url,
    ) -> ApiResult<Url> {
        let attempt = Attempt::new(self.gate.pseudonyms(), browser_secret, next)?;
        self.provider()?.authorization_url(&attempt, redirect_uri).await
    }

    /// Decodes the attempt in `state`. It must have been started by this browser, or another site could sign
    /// a person in as someone else (login CSRF).
    pub(crate) fn find_attempt(&self, browser_secret: Option<&str>, state: &str) -> ApiResult<Attempt> {
        let attempt =
            browser_secret.and_then(|secret| Attempt::from_state(self.gate.pseudonyms(), secret, state));
        attempt.ok_or_else(|| {
            Code::Unauthenticated.because(
                "this sign-in was not started in this browser, or the browser refuses cookies; sign in again",
            )
        })
    }

    /// Exchanges the callback's code with the provider, and returns the person who made `attempt`.
    pub(crate) async fn check_attempt(&self, attempt: &Attempt, callback: Callback<'_>) -> ApiResult<Caller> {
        let provider = self.provider()?;
        if attempt.has_expired(Utc::now()) {
            return Err(Code::Unauthenticated.because("this sign-in took too long; sign in again"));
        }
        // Check for a replay first, because a provider that receives a code twice may revoke the tokens that
        // it issued for that code.
        let id = attempt.id.clone();
        let is_spent = move |gate: &Gate| Ok(sign_ins::is_spent(gate, &id)?);
        if self.lanes.run(Lane::Credentials, credential_holder(attempt.id.as_bytes()), is_spent).await? {
            return Err(replayed());
        }
        let OidcSettings { claims: names, scope_prefix, .. } = &provider.settings;
        let claims = provider.claims(attempt, callback).await?;
        let caller = claims.caller(names, scope_prefix, self.gate.pseudonyms())?;
        if !caller.has(TokenScope::Agent) && caller.require(CONSOLE_USER).is_err() {
            return Err(Code::Forbidden.because(format!(
                "your account has no access here; ask whoever runs your identity provider for \
                 `{scope_prefix}approve`, `{scope_prefix}audit` or `{scope_prefix}operate` in the claim `{}`",
                names.scopes().join("` or `")
            )));
        }
        caller.require(CONSOLE_USER).map(|()| caller)
    }

    /// Marks `attempt` as used, signs `caller` in, and returns the secret for their cookie.
    pub(crate) async fn finish_attempt(&self, attempt: &Attempt, caller: Caller) -> ApiResult<String> {
        let OidcSettings { issuer, expires_after, .. } = &self.provider()?.settings;
        let Caller { principal, scopes, .. } = caller;
        let basis = Basis::Oidc { issuer: issuer.clone(), principal: principal.clone(), scopes };
        let spent = sign_ins::Spent { id: attempt.id.clone(), until: attempt.expires };
        let holder = holder(&principal);
        let length = *expires_after;
        let begin = move |gate: &Gate| {
            sign_ins::begin_once(gate, &principal, &basis, length, &spent)?.ok_or_else(replayed)
        };
        self.lanes.run(Lane::Control, holder, begin).await
    }

    fn provider(&self) -> ApiResult<&Provider> {
        self.provider.as_ref().ok_or_else(|| Code::NotFound.because("this server has no single sign-on"))
    }
}

fn replayed() -> Problem {
    Code::Unauthenticated.because("this sign-in has been used already; sign in again")
}
