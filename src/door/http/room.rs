//! Memory for the bodies of requests. Large ones take turns, and small ones never wait.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::problem::Problem;
use super::table::Answer;
use crate::contract::limits::{BODIES_BYTES, SMALL_BODY_BYTES};

const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Room(Arc<Semaphore>);

/// A share of a [`Room`], until its last copy is dropped.
#[derive(Clone, Default)]
pub(super) struct Share {
    _held: Option<Arc<OwnedSemaphorePermit>>,
}

impl Default for Room {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(BODIES_BYTES)))
    }
}

impl Room {
    /// What needs more than there is gets all of it.
    pub(super) async fn take(&self, bytes: usize, patience: Duration) -> Answer<Share> {
        let wanted = bytes.clamp(SMALL_BODY_BYTES, BODIES_BYTES) as u32;
        match tokio::time::timeout(patience, Arc::clone(&self.0).acquire_many_owned(wanted)).await {
            Ok(Ok(held)) => Ok(Share { _held: Some(Arc::new(held)) }),
            _ => Err(Problem::retry_after(RETRY_AFTER, "too many large requests are under way; try again")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::door::http::problem::Code;

    #[tokio::test]
    async fn a_share_is_held_until_its_last_copy_is_dropped() {
        let (room, brief) = (Room::default(), Duration::from_millis(1));
        let copy = room.take(2 * BODIES_BYTES, brief).await.unwrap().clone();
        assert!(room.take(1, brief).await.is_err_and(|problem| problem.code == Code::TooManyRequests));
        drop(copy);
        assert!(room.take(BODIES_BYTES, brief).await.is_ok());
    }
}
