//! A loopback TCP proxy that adds latency, and counts round trips.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// It listens until the process ends.
pub(crate) struct Proxy {
    pub address: SocketAddr,
    round_trips: Arc<AtomicU64>,
}

impl Proxy {
    pub(crate) fn start(server: SocketAddr, latency: Duration) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let proxy = Self { address: listener.local_addr()?, round_trips: Arc::default() };
        let round_trips = Arc::clone(&proxy.round_trips);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // The client sees its connection close, and reports that.
                let _ = relay(client, server, latency, Arc::clone(&round_trips));
            }
        });
        Ok(proxy)
    }

    /// How often a client has sent something after it was last answered. Pipelined requests count once.
    pub(crate) fn round_trips(&self) -> u64 {
        self.round_trips.load(SeqCst)
    }
}

fn relay(
    client: TcpStream,
    server: SocketAddr,
    latency: Duration,
    round_trips: Arc<AtomicU64>,
) -> io::Result<()> {
    let server = TcpStream::connect(server)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut to_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
    let was_answered = Arc::new(AtomicBool::new(true));
    let (delay, delayed) = mpsc::channel();

    // Reading goes on while earlier bytes are held back, so that pipelined requests overlap as on a real link.
    let answered = Arc::clone(&was_answered);
    thread::spawn(move || {
        for_each_chunk(client, |chunk| {
            round_trips.fetch_add(answered.swap(false, SeqCst).into(), SeqCst);
            delay.send((Instant::now() + latency, chunk.to_vec())).is_ok()
        });
    });
    thread::spawn(move || {
        let _ = delayed.into_iter().try_for_each(|(due, chunk): (Instant, Vec<u8>)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to_server.write_all(&chunk)
        });
        to_server.shutdown(Shutdown::Both)
    });
    thread::spawn(move || {
        for_each_chunk(server, |chunk| {
            was_answered.store(true, SeqCst);
            to_client.write_all(chunk).is_ok()
        });
        to_client.shutdown(Shutdown::Both)
    });
    Ok(())
}

/// Reads until the stream ends, or `visit` returns false.
fn for_each_chunk(mut stream: TcpStream, mut visit: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = stream.read(&mut buffer)
        && visit(&buffer[..length])
    {}
}
