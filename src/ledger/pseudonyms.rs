//! Digests that are keyed with the store's secret, so that nobody can guess them from an export.

use crate::contract::Principal;

#[derive(Clone, PartialEq)]
pub(crate) struct Pseudonyms {
    secret: [u8; 32],
}

impl Pseudonyms {
    pub(crate) fn new(secret: [u8; 32]) -> Self {
        Self { secret }
    }

    /// A digest of `parts` that only holders of the store can compute.
    pub(crate) fn digest(&self, purpose: &str, parts: &[&str]) -> [u8; 16] {
        let mut hasher = blake3::Hasher::new_keyed(&self.secret);
        for part in [purpose].iter().chain(parts) {
            hasher.update(&(part.len() as u64).to_be_bytes()).update(part.as_bytes());
        }
        hasher.finalize().as_bytes().first_chunk().copied().unwrap_or_default()
    }

    /// The same digest in hex.
    pub(crate) fn keyed(&self, purpose: &str, parts: &[&str]) -> String {
        format!("{:032x}", u128::from_be_bytes(self.digest(purpose, parts)))
    }

    /// How the log names a principal.
    pub(crate) fn principal(&self, principal: &Principal) -> String {
        self.keyed("principal", &[&principal.tenant, &principal.id])
    }

    /// How the log names a tenant. The default tenant is `None`, and the log uses "" for an unknown one.
    pub(crate) fn tenant(&self, tenant: &str) -> Option<String> {
        (tenant != "default").then(|| self.keyed("tenant", &[tenant]))
    }

    /// How the log names a session. Two principals who choose the same name get different sessions.
    pub(crate) fn session(&self, principal: &Principal, session: &str) -> String {
        self.keyed("session", &[&principal.tenant, &principal.id, session])
    }
}
