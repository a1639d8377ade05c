//! Durable state. The log and the ledger share one database, so they commit together.

mod approvals;
mod bind;
mod calls;
mod charges;
mod clock;
#[cfg(feature = "server")]
mod console;
mod entries;
mod erase;
mod files;
mod halts;
mod handle;
mod holds;
mod index;
mod integrity;
mod lease;
mod load;
mod location;
mod locks;
mod log;
mod marks;
mod notes;
mod pins;
#[cfg(feature = "postgres")]
mod postgres;
mod publication;
mod queues;
mod save;
mod schema;
mod sessions;
#[cfg(feature = "server")]
mod sign_ins;
mod slack;
mod sqlite;
mod tenant_state;
mod tokens;
mod transfer;
mod tx;

use bind::{Bind, params};
pub(crate) use charges::{AccountRow, AccountSearch};
pub(crate) use clock::{check_clock, system_time};
pub(crate) use handle::Store;
pub(crate) use index::SegmentRow;
pub(crate) use lease::Lease;
pub use location::PostgresStore;
pub(crate) use location::{Location, keep_out_of_git};
pub(crate) use log::{Head, Logged};
pub(crate) use marks::SessionMarks;
pub(crate) use notes::Note;
pub(crate) use pins::Pin;
#[cfg(feature = "postgres")]
pub(crate) use postgres::{Endpoint, connection_problem, runtime as postgres_runtime};
pub(crate) use publication::{Contradiction, Publication, WitnessState};
pub(crate) use sessions::{Owner, StateEntry, StateQuery, session_lease};
pub(crate) use tenant_state::TenantStatePart;
pub(crate) use tx::{Row, Tx};

use crate::contract::{Error, Result};

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    fill_with_random(&mut bytes).map(|()| bytes)
}

fn fill_with_random(bytes: &mut [u8]) -> Result<()> {
    getrandom::fill(bytes).map_err(|error| Error::failed(format!("the system gave no random bytes: {error}")))
}

/// A fresh id such as `run_5f0c…`.
pub(crate) fn new_id(prefix: &str) -> Result<String> {
    Ok(format!("{prefix}_{}", hex::encode(random::<8>()?)))
}

/// A fresh id that starts with the time, so that an index of such ids grows at its end.
pub(crate) fn new_ordered_id(prefix: &str) -> Result<String> {
    let millis = system_time().timestamp_millis().max(0);
    let random = u64::from_ne_bytes(random()?);
    Ok(format!("{prefix}_{millis:011x}{random:016x}"))
}
