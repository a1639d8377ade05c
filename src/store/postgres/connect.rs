//! Reaching the server: its URL, TLS, and the thread that watches every connection's socket.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::runtime::Runtime;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::connection::{Connection, explain};
use crate::contract::{Error, Result};
use crate::store::PostgresStore;

const CONNECT_TIME: Duration = Duration::from_secs(5);

pub(super) struct Server {
    pub settings: PostgresStore,
    config: Config,
    tls: Option<MakeRustlsConnect>,
}

/// The store is called from plain threads and from others' runtimes alike, so it has its own.
pub(super) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();
    let start = || {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(1).thread_name("seamgate-postgres").enable_all().build().map_err(Error::failed)
    };
    RUNTIME.get_or_init(start).as_ref().map_err(Error::clone)
}

impl Server {
    pub(super) fn new(settings: &PostgresStore) -> Result<Self> {
        let is_plain = |character: char| {
            character.is_ascii_lowercase() || character.is_ascii_digit() || character == '_'
        };
        if !(1..=63).contains(&settings.schema.len()) || !settings.schema.chars().all(is_plain) {
            return Err(Error::config("`store.schema` takes up to 63 lower-case letters, digits and `_`"));
        }
        // The driver knows neither of these, and checks no certificate by itself.
        let (base, query) = settings.url.split_once('?').unwrap_or((&settings.url, ""));
        let (ours, theirs): (Vec<_>, Vec<_>) = query
            .split('&')
            .partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let given = |name| {
            let ours = ours.join("&");
            url::form_urlencoded::parse(ours.as_bytes())
                .find(|(key, _)| key == name)
                .map(|(_, value)| value.into_owned())
        };
        // The cause is left out, since it may quote a password.
        let mut config: Config =
            format!("{base}?{}", theirs.join("&")).trim_end_matches('?').parse().map_err(|_| {
                Error::config(
                    "its URL is not like postgres://user:password@host:5432/database?sslmode=require",
                )
            })?;

        let encrypted = match given("sslmode").as_deref() {
            Some("disable") => false,
            Some("require" | "verify-ca" | "verify-full") => true,
            None | Some("allow" | "prefer") => {
                given("sslrootcert").is_some() || !config.get_hosts().iter().all(is_local)
            }
            Some(_) => return Err(Error::config("`sslmode` must be `disable` or `verify-full`")),
        };
        config.ssl_mode(if encrypted { SslMode::Require } else { SslMode::Disable });
        config
            .application_name("seamgate")
            .keepalives_idle(settings.timeout)
            .tcp_user_timeout(settings.timeout);
        let tls = encrypted.then(|| tls(given("sslrootcert").filter(|file| file != "system"))).transpose()?;
        Ok(Self { settings: settings.clone(), config, tls })
    }

    pub(super) fn connect(&self) -> Result<Connection> {
        let (config, tls) = (self.config.clone(), self.tls.clone());
        let connecting = AbortOnDropHandle::new(runtime()?.spawn(async move {
            match tls {
                Some(tls) => config
                    .connect(tls)
                    .await
                    .map(|(client, traffic)| Connection::new(client, traffic.boxed())),
                None => config
                    .connect(NoTls)
                    .await
                    .map(|(client, traffic)| Connection::new(client, traffic.boxed())),
            }
        }));
        wait(CONNECT_TIME.min(self.settings.timeout), connecting)?.map_err(Error::outage)?.map_err(explain)
    }
}

/// Blocks this thread, whatever it is, until `work` is done.
pub(super) fn wait<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T> {
    let limited = {
        let _timers = runtime()?.enter();
        tokio::time::timeout(limit, work)
    };
    futures_executor::block_on(tokio::task::unconstrained(limited)).map_err(|_| {
        Error::outage(format!(
            "the store failed: PostgreSQL did not answer within {}",
            humantime::format_duration(limit)
        ))
    })
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

/// Always checks the server's certificate and name: against `roots`, or else the system's.
fn tls(roots: Option<String>) -> Result<MakeRustlsConnect> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(Error::failed)?;
    let Some(file) = roots else {
        return Ok(MakeRustlsConnect::new(
            builder.with_platform_verifier().map_err(Error::failed)?.with_no_client_auth(),
        ));
    };
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::config(format!("cannot read the certificates in {file}: {cause}"))
    };
    let mut trusted = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(&file).map_err(|error| unreadable(&error))? {
        trusted.add(certificate.map_err(|error| unreadable(&error))?).map_err(|error| unreadable(&error))?;
    }
    Ok(MakeRustlsConnect::new(builder.with_root_certificates(trusted).with_no_client_auth()))
}
