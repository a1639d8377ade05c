//! Bounds the memory that request bodies take. Large bodies queue for memory, and small ones never wait.
//!
//! Counting bytes is not enough. glibc gives threads separate arenas, and keeps the memory that a thread
//! frees for that arena's later use. If any free thread could process a huge body, every arena would grow to
//! that body's peak. Huge bodies therefore have a few dedicated threads.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::response::Response;
use futures_util::future::BoxFuture;
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::TaskTracker;

use super::lanes::granted;
use super::problem::ApiResult;
use crate::contract::fair::{FairSemaphore, Holder, Share};
use crate::contract::limits::{ARRIVING_BYTES, HUGE_BODIES, HUGE_BODY_BYTES, PARSED_BYTES, SMALL_BODY_BYTES};
use crate::contract::{Error, Result, lock};

pub(super) struct MemoryLimiter {
    longest_wait: Duration,
    arriving: FairSemaphore,
    parsed: FairSemaphore,
    huge: FairSemaphore,
    /// A stack, so that the same worker is reused unless two huge bodies are processed at once.
    idle_workers: Arc<Mutex<Vec<Worker>>>,
}

/// The memory reserved for processing one body. It is released when the last clone is dropped.
#[derive(Clone, Default)]
pub(super) struct Reservation(Option<Arc<Reserved>>);

struct Reserved {
    /// For a huge body: its worker, and the pool to return the worker to.
    worker: Option<(Worker, Arc<Mutex<Vec<Worker>>>)>,
    _share: Share,
}

/// A runtime with one thread for async work and one for blocking work, neither of which is ever replaced.
struct Worker(Option<Runtime>);

impl MemoryLimiter {
    pub(super) fn new(longest_wait: Duration) -> Self {
        Self {
            longest_wait,
            arriving: FairSemaphore::new(ARRIVING_BYTES),
            parsed: FairSemaphore::new(PARSED_BYTES),
            huge: FairSemaphore::new(HUGE_BODIES),
            idle_workers: Arc::default(),
        }
    }

    /// Reserves memory to receive a body of `bytes`.
    pub(super) async fn reserve_arriving(&self, holder: Holder, bytes: usize) -> ApiResult<Share> {
        self.wait_for(self.arriving.request(holder, bytes)).await
    }

    /// Reserves memory to process a body that takes `bytes` once it is parsed.
    pub(super) async fn reserve_parsed(&self, holder: Holder, bytes: usize) -> ApiResult<Reservation> {
        let reserved = if bytes <= SMALL_BODY_BYTES {
            return Ok(Reservation::default());
        } else if bytes <= HUGE_BODY_BYTES {
            Reserved { worker: None, _share: self.wait_for(self.parsed.request(holder, bytes)).await? }
        } else {
            let share = self.wait_for(self.huge.request(holder, 1)).await?;
            let idle = lock(&self.idle_workers).pop();
            let worker = idle.map_or_else(Worker::start, Ok)?;
            Reserved { worker: Some((worker, Arc::clone(&self.idle_workers))), _share: share }
        };
        Ok(Reservation(Some(Arc::new(reserved))))
    }

    async fn wait_for(&self, share: Share) -> ApiResult<Share> {
        granted(share, self.longest_wait, "large requests").await
    }
}

impl Reservation {
    /// Runs all the work on the body, from parsing it to writing the answer.
    pub(super) async fn run(
        self,
        tasks: &TaskTracker,
        work: BoxFuture<'static, ApiResult<Response>>,
    ) -> ApiResult<Response> {
        let Some(runtime) = self.runtime().map(|runtime| runtime.handle().clone()) else { return work.await };
        let work = async move {
            let _reservation = self;
            work.await
        };
        tasks.spawn_on(work, &runtime).await.map_err(|_| Error::failed("the request was interrupted"))?
    }

    fn runtime(&self) -> Option<&Runtime> {
        let (Worker(runtime), _) = self.0.as_ref()?.worker.as_ref()?;
        runtime.as_ref()
    }
}

impl Drop for Reserved {
    /// Returns the worker to the pool. This runs before the share is released, so the next waiter finds the
    /// worker idle.
    fn drop(&mut self) {
        if let Some((worker, idle_workers)) = self.worker.take() {
            lock(&idle_workers).push(worker);
        }
    }
}

impl Worker {
    fn start() -> Result<Self> {
        const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(1).max_blocking_threads(1).thread_keep_alive(A_YEAR);
        let runtime = builder.thread_name("seamgate-huge").enable_all().build();
        let failed = |error| Error::failed(format!("cannot start a thread for a huge request: {error}"));
        Ok(Self(Some(runtime.map_err(failed)?)))
    }
}

impl Drop for Worker {
    /// Simply dropping a runtime blocks, which Tokio forbids in async code.
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use futures_util::FutureExt;

    use super::*;
    use crate::door::http::problem::Code;

    const HUGE: usize = HUGE_BODY_BYTES + 1;

    #[tokio::test]
    async fn a_tenant_works_on_one_huge_body_at_a_time_and_holds_up_nothing_else() {
        let memory = MemoryLimiter::new(Duration::ZERO);
        let reserve = |tenant, principal, bytes| memory.reserve_parsed(Holder::new(tenant, principal), bytes);
        let copy = reserve("acme", "alice", HUGE).await.unwrap().clone();
        assert!(
            reserve("acme", "bob", HUGE).await.is_err_and(|problem| problem.code == Code::TooManyRequests)
        );
        assert!(reserve("other", "zoe", HUGE).await.is_ok());
        assert!(reserve("acme", "alice", HUGE_BODY_BYTES).await.is_ok());
        drop(copy);
        assert!(reserve("acme", "bob", HUGE).await.is_ok());
    }

    #[tokio::test]
    async fn huge_bodies_in_turn_all_use_the_same_two_threads() {
        let memory = MemoryLimiter::new(Duration::from_secs(60));
        let threads = Arc::new(Mutex::new(HashSet::from([std::thread::current().id()])));
        for _ in 0..10 {
            let threads = Arc::clone(&threads);
            let note_thread = move || lock(&threads).insert(std::thread::current().id());
            let work = async move {
                note_thread();
                tokio::task::spawn_blocking(note_thread).await.unwrap();
                Ok(Response::default())
            };
            let reservation = memory.reserve_parsed(Holder::new("acme", "alice"), HUGE).await.unwrap();
            reservation.run(&TaskTracker::new(), work.boxed()).await.unwrap();
        }
        assert_eq!(lock(&threads).len(), 1 + 2);
    }
}
