//! The proxy over streamable HTTP. When it runs outside `serve`, every request is made for the principal that
//! it was started as.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::net::TcpListener;

use super::{Connection, Proxy};
use crate::contract::limits::ARGUMENT_BYTES;
use crate::contract::{Error, Result};
use crate::tool::mcp::repaired;

/// Room for the largest arguments, and the request around them.
const BODY_BYTES: usize = 2 * ARGUMENT_BYTES;

/// Listens on `address`, which is a port, or a loopback address and a port.
pub(crate) async fn bind(address: &str) -> Result<TcpListener> {
    let port = address.strip_prefix("localhost:").unwrap_or(address).parse();
    let socket =
        port.map(|port| SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port)).or_else(|_| address.parse());
    let socket = socket
        .map_err(|_| Error::usage(format!("`{address}` is not an address; write it like 127.0.0.1:8700")))?;
    if !socket.ip().is_loopback() {
        return Err(Error::usage(format!(
            "{socket} is not a loopback address, and the proxy does not authenticate its clients; listen on 127.0.0.1"
        )));
    }
    TcpListener::bind(socket)
        .await
        .map_err(|error| Error::failed(format!("cannot listen on {socket}: {error}")))
}

/// Serves `/mcp` until the proxy is stopped.
pub(crate) async fn serve_http(proxy: &Arc<Proxy>, listener: TcpListener) -> Result<()> {
    let own = listener.local_addr().map_err(Error::failed)?;
    let ip = match own.ip() {
        IpAddr::V4(ip) => ip.to_string(),
        IpAddr::V6(ip) => format!("[{ip}]"),
    };
    // No page is served from here, so a browser's request from anywhere else is refused.
    let origins = ["localhost", &ip].map(|host| format!("http://{host}:{}", own.port()));
    let config = StreamableHttpServerConfig::default()
        .with_allowed_hosts(["localhost".into(), own.ip().to_string()])
        .with_allowed_origins(origins);
    let routes = Router::new()
        .route_service("/mcp", service(proxy, config).0)
        .layer(axum::middleware::map_request(mend));
    let serving = proxy.stop.run_until_cancelled(axum::serve(listener, routes).into_future());
    proxy.while_serving(async { serving.await.unwrap_or(Ok(())).map_err(Error::failed) }).await
}

async fn mend(request: Request) -> Result<Request, StatusCode> {
    let (mut parts, body) = request.into_parts();
    let bytes = axum::body::to_bytes(body, BODY_BYTES).await.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
    let text = repaired(str::from_utf8(&bytes).map_err(|_| StatusCode::BAD_REQUEST)?).into_owned();
    parts.headers.remove(header::CONTENT_LENGTH);
    Ok(Request::from_parts(parts, text.into()))
}

pub(super) fn service(
    proxy: &Arc<Proxy>,
    config: StreamableHttpServerConfig,
) -> (StreamableHttpService<Connection, LocalSessionManager>, Arc<LocalSessionManager>) {
    let config =
        config.with_max_request_body_bytes(BODY_BYTES).with_cancellation_token(proxy.stop.child_token());
    let mut sessions = LocalSessionManager::default();
    // A client may be silent for as long as its user is.
    sessions.session_config.keep_alive = Some(std::time::Duration::from_secs(24 * 3600));
    let served = Arc::clone(proxy);
    let sessions = Arc::new(sessions);
    (
        StreamableHttpService::new(move || Ok(Connection::new(&served)), Arc::clone(&sessions), config),
        sessions,
    )
}
