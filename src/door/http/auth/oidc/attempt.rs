//! One attempt to sign in, from the redirect to the provider until its callback.
//!
//! Nothing is stored when an attempt starts, so unauthenticated clients cannot fill the store, and any server
//! can finish it. The attempt is encoded in the `state` parameter, with a MAC that ties it to a secret in the
//! browser's cookie. The nonce and the PKCE verifier are derived from the same secret, with the store's key.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use chrono::{DateTime, Utc};
use oauth2::PkceCodeVerifier;

use crate::contract::Result;
use crate::contract::limits::SIGN_IN_ATTEMPT;
use crate::ledger::Pseudonyms;
use crate::store::random;

pub(crate) struct Attempt {
    pub(super) id: String,
    pub(super) expires: DateTime<Utc>,
    /// The page that the person asked for.
    pub next: String,
    browser_secret: String,
    key: Pseudonyms,
}

impl Attempt {
    pub(super) fn new(key: &Pseudonyms, browser_secret: &str, next: &str) -> Result<Self> {
        Ok(Self {
            id: hex::encode(random::<16>()?),
            expires: Utc::now() + SIGN_IN_ATTEMPT,
            next: next.into(),
            browser_secret: browser_secret.into(),
            key: key.clone(),
        })
    }

    /// Decodes `state`. `None` unless a server that shares this store created it for this browser.
    pub(super) fn from_state(key: &Pseudonyms, browser_secret: &str, state: &str) -> Option<Self> {
        let mut parts = state.split('.');
        let attempt = Self {
            id: parts.next()?.into(),
            expires: DateTime::from_timestamp(parts.next()?.parse().ok()?, 0)?,
            next: String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(parts.next()?).ok()?).ok()?,
            browser_secret: browser_secret.into(),
            key: key.clone(),
        };
        // A `blake3::Hash` compares in constant time.
        (blake3::hash(attempt.state().as_bytes()) == blake3::hash(state.as_bytes())).then_some(attempt)
    }

    pub(super) fn state(&self) -> String {
        let next = BASE64_URL_SAFE_NO_PAD.encode(&self.next);
        let fields = format!("{}.{}.{next}", self.id, self.expires.timestamp());
        format!("{fields}.{}", self.key.keyed("oidc state", &[&self.browser_secret, &fields]))
    }

    pub(super) fn nonce(&self) -> String {
        self.derive("oidc nonce")
    }

    /// The PKCE verifier, which has 64 characters. `oauth2` panics on fewer than 43 or more than 128.
    pub(super) fn verifier(&self) -> PkceCodeVerifier {
        PkceCodeVerifier::new(self.derive("oidc verifier 1") + &self.derive("oidc verifier 2"))
    }

    pub(super) fn has_expired(&self, now: DateTime<Utc>) -> bool {
        now >= self.expires
    }

    fn derive(&self, purpose: &str) -> String {
        self.key.keyed(purpose, &[&self.browser_secret, &self.id])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attempt_runs_out_and_its_state_cannot_be_extended() {
        let key = Pseudonyms::new([7; 32]);
        let state = Attempt::new(&key, "browser", "/console").unwrap().state();
        let attempt = Attempt::from_state(&key, "browser", &state).unwrap();
        assert!(!attempt.has_expired(Utc::now()) && attempt.has_expired(Utc::now() + SIGN_IN_ATTEMPT));

        let end = attempt.expires.timestamp();
        let extended = state.replace(&format!(".{end}."), &format!(".{}.", end + 1));
        assert!(Attempt::from_state(&key, "browser", &extended).is_none());
        assert!(Attempt::from_state(&Pseudonyms::new([8; 32]), "browser", &state).is_none());
    }
}
