//! Accepting connections, and dropping those that stall. `axum::serve` has no such limits.

use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::time::Sleep;
use tokio_util::sync::CancellationToken;

use super::Server;
use super::rate::Peer;
use crate::contract::limits::{CONNECTIONS, HEADER_BYTES};

/// The file descriptors reserved for the store and for tools, which connections may not use.
const SPARE_FILES: u64 = 1024;

/// Like `TcpListener::bind`, but with a longer backlog. With the default, clients that connect in a burst
/// would each wait a second to retry.
pub(crate) async fn listen(wanted: &str) -> io::Result<TcpListener> {
    let bind = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(CONNECTIONS as u32)
    };
    let mut bound = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in lookup_host(wanted).await? {
        bound = bound.or_else(|_| bind(address));
    }
    bound
}

/// Raises this process's limit on open files as far as is needed and allowed. Returns how many connections
/// fit within the limit.
fn raise_file_limit() -> usize {
    let limit = getrlimit(Resource::Nofile);
    let wanted = CONNECTIONS as u64 + SPARE_FILES;
    if limit.current.is_some_and(|current| current < wanted) {
        let current = Some(limit.maximum.map_or(wanted, |maximum| maximum.min(wanted)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
    let files = getrlimit(Resource::Nofile).current.map_or(wanted, |current| current.min(wanted));
    (files - SPARE_FILES.min(files / 4)) as usize
}

pub(super) async fn accept(server: &Server, listener: TcpListener, router: Router, stop: &CancellationToken) {
    let most = raise_file_limit();
    let mut has_warned = false;
    let places = Arc::new(Semaphore::new(most));
    let timeout = server.settings.client_timeout;
    let next = async || (Arc::clone(&places).acquire_owned().await, listener.accept().await);
    while let Some((place, accepted)) = stop.run_until_cancelled(next()).await {
        let (stream, peer) = match accepted {
            Ok((stream, address)) => (stream, Peer::at(address.ip())),
            Err(error) => {
                server.warn(format!("cannot accept a connection: {error}"));
                // Most likely there are no file descriptors left, until a connection ends.
                tokio::time::sleep(Duration::from_millis(250)).await;
                continue;
            }
        };
        if places.available_permits() == 0 && !std::mem::replace(&mut has_warned, true) {
            let remedy = if most < CONNECTIONS { "raise the limit on open files" } else { "add a server" };
            server.warn(format!("{most} connections are open, and more must wait; {remedy}"));
        }
        let routes = TowerToHyperService::new(router.clone());
        let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(peer);
            routes.call(request)
        });
        let _ = stream.set_nodelay(true);
        let stream = TokioIo::new(WriteTimeoutStream { stream, timeout, stalled: None });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(timeout)
            .max_buf_size(HEADER_BYTES)
            .serve_connection(stream, service);
        let stop = stop.clone();
        server.tasks.spawn(async move {
            let _place = place;
            let mut connection = pin!(connection);
            if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        });
    }
}

/// A stream whose writes fail once the client has read nothing for `timeout`.
struct WriteTimeoutStream {
    stream: TcpStream,
    timeout: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for WriteTimeoutStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(task, into)
    }
}

impl AsyncWrite for WriteTimeoutStream {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Self { stream, timeout, stalled } = &mut *self;
        let written = Pin::new(stream).poll_write(task, bytes);
        if written.is_ready() {
            *stalled = None;
            return written;
        }
        ready!(stalled.get_or_insert_with(|| Box::pin(tokio::time::sleep(*timeout))).as_mut().poll(task));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}
