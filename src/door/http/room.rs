//! Memory for the bodies of requests. Large ones take turns, and small ones never wait.

use std::sync::Arc;
use std::time::Duration;

use super::lanes::granted;
use super::table::Answer;
use crate::contract::fair::{self, FairSemaphore, Holder};
use crate::contract::limits::{BODIES_BYTES, SMALL_BODY_BYTES};

pub(super) struct Room(FairSemaphore);

/// A share of a [`Room`], until its last copy is dropped.
#[derive(Clone, Default)]
pub(super) struct Share {
    _held: Option<Arc<fair::Share>>,
}

impl Default for Room {
    fn default() -> Self {
        Self(FairSemaphore::new(BODIES_BYTES))
    }
}

impl Room {
    /// What needs more than there is gets all of it.
    pub(super) async fn take(&self, holder: Holder, bytes: usize, patience: Duration) -> Answer<Share> {
        let held =
            granted(self.0.request(holder, bytes.max(SMALL_BODY_BYTES)), patience, "large requests").await?;
        Ok(Share { _held: Some(Arc::new(held)) })
    }
}
