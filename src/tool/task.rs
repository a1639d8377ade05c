//! Work on other tasks and threads. Tokio compiles its task machinery once for each type that is
//! spawned, so everything is boxed here and spawned as one type.

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use crate::contract::ToolError;

pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(work.boxed())
}

/// Runs `work` on a task that ends if this future is dropped. `None` if it panicked.
pub(super) async fn isolated<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Option<T> {
    let (send, mut output) = oneshot::channel();
    AbortOnDropHandle::new(spawn(async { drop(send.send(work.await)) })).await.ok()?;
    output.try_recv().ok()
}

/// Runs `work` on Tokio's blocking pool. It keeps running if this future is dropped.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ToolError> {
    let (send, output) = oneshot::channel();
    let work: Box<dyn FnOnce() + Send> = Box::new(|| drop(send.send(work())));
    tokio::task::spawn_blocking(work);
    output.await.map_err(|_| ToolError::unknown("it panicked"))
}
