//! Connecting to the server, with or without TLS.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::{CancelToken, Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::connection::{Connection, explain};
use super::executor::{runtime, silence, store_is_silent};
use super::url::{Tls, Url};
use crate::contract::{Error, Result};
use crate::regular_file;
use crate::store::PostgresStore;

pub(super) struct Server {
    pub settings: PostgresStore,
    endpoint: Endpoint,
}

/// The hosts of a URL, and how to talk to them. The PostgreSQL tool connects through it too.
pub(crate) struct Endpoint {
    url: Url,
    tls: Option<MakeRustlsConnect>,
}

/// The future that drives a connection's I/O for as long as it is polled.
type Traffic = BoxFuture<'static, Result<(), tokio_postgres::Error>>;

impl Server {
    pub(super) fn new(settings: &PostgresStore) -> Result<Self> {
        let is_plain = |character: char| {
            character.is_ascii_lowercase() || character.is_ascii_digit() || character == '_'
        };
        if !(1..=63).contains(&settings.schema.len()) || !settings.schema.chars().all(is_plain) {
            return Err(Error::config("`store.schema` takes up to 63 lower-case letters, digits and `_`"));
        }
        Ok(Self { settings: settings.clone(), endpoint: Endpoint::new(settings)? })
    }

    pub(super) fn connect(&self) -> Result<Connection> {
        let connecting = self.endpoint.try_hosts(explain, store_is_silent);
        let (client, traffic) = futures_executor::block_on(tokio::task::unconstrained(connecting))?;
        Ok(Connection::new(client, traffic))
    }
}

impl Endpoint {
    pub(crate) fn at(url: &str) -> Result<Self> {
        Self::new(&PostgresStore::new(url))
    }

    /// Finds the mistakes in a URL, without reading any certificate.
    pub(crate) fn check(url: &str) -> Result<()> {
        Url::new(&PostgresStore::new(url)).map(drop)
    }

    fn new(settings: &PostgresStore) -> Result<Self> {
        let url = Url::new(settings)?;
        let tls = match &url.tls {
            Tls::Off => None,
            Tls::Verified { roots } => Some(tls(roots.clone())?),
        };
        Ok(Self { url, tls })
    }

    pub(crate) async fn open(
        &self,
        explain: fn(tokio_postgres::Error) -> Error,
    ) -> Result<(Client, Traffic)> {
        self.try_hosts(explain, |limit| Error::failed(silence(limit))).await
    }

    async fn try_hosts(
        &self,
        explain: fn(tokio_postgres::Error) -> Error,
        silent: fn(Duration) -> Error,
    ) -> Result<(Client, Traffic)> {
        let connect = |config, limit| async move {
            let connecting = connect(config, self.tls.clone());
            let limited = runtime()?.spawn(async move { tokio::time::timeout(limit, connecting).await });
            let answer = AbortOnDropHandle::new(limited).await.map_err(Error::outage)?;
            answer.map_err(|_| silent(limit))?.map_err(explain)
        };
        self.url.try_hosts(connect).await
    }

    /// Asks the server to stop what a connection is running.
    pub(crate) async fn cancel(&self, token: CancelToken) -> Result<(), tokio_postgres::Error> {
        match self.tls.clone() {
            Some(tls) => token.cancel_query(tls).await,
            None => token.cancel_query(NoTls).await,
        }
    }
}

async fn connect(
    config: Config,
    tls: Option<MakeRustlsConnect>,
) -> Result<(Client, Traffic), tokio_postgres::Error> {
    match tls {
        Some(tls) => config.connect(tls).await.map(|(client, traffic)| (client, traffic.boxed())),
        None => config.connect(NoTls).await.map(|(client, traffic)| (client, traffic.boxed())),
    }
}

/// Builds the TLS connector. It always checks the server's certificate and name, against `roots` or else the
/// system's roots.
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
    regular_file::check(file.as_ref()).map_err(|error| unreadable(&error))?;
    let mut trusted = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(&file).map_err(|error| unreadable(&error))? {
        trusted.add(certificate.map_err(|error| unreadable(&error))?).map_err(|error| unreadable(&error))?;
    }
    Ok(MakeRustlsConnect::new(builder.with_root_certificates(trusted).with_no_client_auth()))
}
