//! What policies remember for a tenant. A decision commits only if what it read is unchanged under the lock,
//! so two racing calls never both act on the old value.

use super::{GateTx, Interrupt, Stale, Step, session};
use crate::chain::{Claim, Decision};
use crate::ledger::{Key, TenantStateId, TenantStateRow, Version};

/// One part of a tenant's state as the policies saw it.
#[derive(Clone)]
pub(crate) struct StateRead {
    pub id: TenantStateId,
    /// `None` if it was empty.
    pub version: Option<Version>,
}

impl StateRead {
    pub(super) fn key(&self) -> Key {
        Key::TenantState(self.id.clone())
    }

    pub(super) fn require_unchanged(&self, tx: &GateTx<'_>) -> Step<()> {
        let now = tx.view.now.timestamp_micros();
        let is_unchanged = match (&self.version, tx.view.tenant_state_version(&self.id)?) {
            (None, current) => current.is_none(),
            (Some(seen), current) => {
                !seen.has_expired(now) && current.is_some_and(|current| current == seen.stamp)
            }
        };
        if is_unchanged { Ok(()) } else { Err(Interrupt::Stale(Stale::TenantState(self.id.clone()))) }
    }
}

/// Keeps what the rules behind an allow asked to be remembered for the tenant. Call it once for an
/// attempt, however many requests are answered with its result.
pub(super) fn remember(tx: &mut GateTx<'_>, decision: &Decision) {
    let actor = tx.actor;
    let pseudonyms = tx.pseudonyms();
    let id = |path: &[&str]| TenantStateId::of(pseudonyms, &actor.scope.principal.tenant, path);
    for claim in session::fault_free_claims(decision) {
        let Claim::RememberForTenant { collection, key, value, seconds } = claim else { continue };
        let micros = |seconds: u64| i64::try_from(seconds).unwrap_or(i64::MAX).saturating_mul(1_000_000);
        let until = seconds.map(|seconds| tx.view.now.timestamp_micros().saturating_add(micros(seconds)));
        let version = Version { stamp: session::new_version(tx), until };
        tx.view.changes.tenant_state.push(TenantStateRow {
            tenant: id(&[]),
            collection: id(&[collection]),
            entry: id(&[collection, key]),
            version,
            principal: actor.principal.clone(),
            run: actor.scope.run.clone(),
            body: (collection.clone(), key.clone(), value.clone()),
        });
    }
}
