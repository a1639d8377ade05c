//! Where a server is, and how it is started or reached.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::header::{HeaderName, HeaderValue};
use rmcp::RoleClient;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientLifecycleMode, RunningService, serve_client_with_lifecycle};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use serde::Serialize;

use super::OAuth;
use super::endpoint::Endpoint;
use super::process::Process;
use super::tap::{Client, Router, Tap};
use super::wire::Wire;
use crate::contract::{Error, Result, ToolSpec, json};
use crate::gate::ProtectedPaths;
use crate::tool::secrets::CREDENTIAL_VARIABLE;
use crate::tool::{Sandbox, Secrets};

/// Long enough for a person to answer an elicitation.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// The environment variables that a configured server inherits by default.
const INHERITED: [&str; 5] = ["PATH", "HOME", "USER", "LANG", "TMPDIR"];

type Opened = (RunningService<RoleClient, Client>, Arc<AtomicBool>);

#[derive(Clone)]
pub(crate) struct Server {
    /// The server's name in messages.
    pub name: String,
    /// The prefix for the names of its tools and prompts.
    pub prefix: String,
    pub address: Address,
    /// The timeout for one call, unless the tool declares its own.
    pub timeout: Duration,
    /// How long a paused call waits for its approval.
    pub wait: Duration,
    /// The server's sandbox, and the paths that the sandbox must protect.
    pub sandbox: Option<(Sandbox, Arc<ProtectedPaths>)>,
    pub oauth: Option<Arc<OAuth>>,
    /// The header or the variable in which it is given a call's credential.
    pub credential_as: Option<String>,
    /// The credential's value. Set only on a per-principal connection.
    pub(super) credential: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) enum Address {
    /// A command that runs as it would without the proxy: in our folder, with our environment.
    Wrapped(Vec<String>),
    Command {
        argv: Vec<String>,
        #[serde(skip)]
        folder: PathBuf,
        env: BTreeMap<String, String>,
        secrets: Vec<String>,
    },
    Url {
        url: String,
        headers: BTreeMap<String, String>,
    },
}

impl Server {
    pub(crate) fn new(name: impl Into<String>, address: Address) -> Self {
        Self {
            name: name.into(),
            prefix: String::new(),
            address,
            timeout: DEFAULT_TIMEOUT,
            wait: Duration::ZERO,
            sandbox: None,
            oauth: None,
            credential_as: None,
            credential: None,
        }
    }

    /// The server that a command line starts.
    pub(crate) fn wrapping(argv: Vec<String>) -> Self {
        Self::new(argv.first().cloned().unwrap_or_default(), Address::Wrapped(argv))
    }

    /// A digest of the address. The command line or URL itself may hold a credential.
    pub(crate) fn target(&self) -> String {
        format!(
            "{}{}",
            ToolSpec::MCP_TARGET,
            blake3::hash(json::of(&self.address).to_string().as_bytes()).to_hex()
        )
    }

    /// The key that identifies this server from one start to the next.
    pub(crate) fn identity(&self) -> String {
        if matches!(self.address, Address::Wrapped(_)) { self.target() } else { self.name.clone() }
    }

    pub(super) fn read_secrets(&self, known: &mut Secrets) -> Result<()> {
        self.credential.iter().for_each(|value| known.mask(value));
        let read = match &self.address {
            Address::Wrapped(_) => Ok(()),
            Address::Command { secrets, .. } => {
                secrets.iter().try_for_each(|name| known.read(name).map(drop))
            }
            Address::Url { headers, .. } => {
                headers.values().try_for_each(|value| known.expand(value).map(drop))
            }
        };
        read.map_err(|error| Error::config(format!("`mcp.{}`: {}", self.name, error.message)))
    }

    pub(super) async fn open(&self, router: &Arc<Router>) -> Result<Opened> {
        if router.uses_handshake.load(Ordering::SeqCst) {
            return self.open_as(ClientLifecycleMode::Initialize, router).await;
        }
        let either_era = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
        };
        match self.open_as(either_era, router).await {
            // Some older servers close the connection on an unknown method, so retry with a plain handshake.
            Err(_) => self.open_as(ClientLifecycleMode::Initialize, router).await,
            opened => opened,
        }
    }

    async fn open_as(&self, mode: ClientLifecycleMode, router: &Arc<Router>) -> Result<Opened> {
        let (Address::Wrapped(argv) | Address::Command { argv, .. }) = &self.address else {
            return self.initialise(Wire::Http(self.endpoint()?.into()), mode, router).await;
        };
        let (program, arguments) = argv.split_first().ok_or_else(|| self.failure("has an empty command"))?;
        let mut command = tokio::process::Command::new(program);
        if let Address::Command { folder, env, secrets, .. } = &self.address {
            if program.contains('/') {
                command = tokio::process::Command::new(folder.join(program));
            }
            // A sandbox has a home and a temporary folder of its own.
            let inherited = INHERITED
                .into_iter()
                .filter(|name| self.sandbox.is_none() || !matches!(*name, "HOME" | "TMPDIR"));
            let passed = inherited.chain(secrets.iter().map(String::as_str));
            command.current_dir(std::path::absolute(folder.join(".")).map_err(Error::failed)?).env_clear();
            command.envs(passed.filter_map(|name| Some((name, std::env::var_os(name)?)))).envs(env);
        }
        let variable = self.credential_as.as_deref().unwrap_or(CREDENTIAL_VARIABLE);
        command.args(arguments).envs(self.credential.as_ref().map(|value| (variable, value)));
        let child = Process::start(command, self.sandbox.as_ref())
            .await
            .map_err(|error| Error::config(self.failure(format!("cannot be started: {error}"))))?;
        self.initialise(Wire::Child(child.into()), mode, router).await
    }

    fn endpoint(&self) -> Result<StreamableHttpClientTransport<Endpoint>> {
        let Address::Url { url, headers } = &self.address else { return Err(self.failure("has no URL")) };
        let header = |(name, value): (&str, Option<String>)| {
            let value = value.and_then(|value| HeaderValue::try_from(value).ok());
            let (name, mut value) = HeaderName::try_from(name)
                .ok()
                .zip(value)
                .ok_or_else(|| Error::config(self.failure(format!("has an invalid header `{name}`"))))?;
            value.set_sensitive(true);
            Ok((name, value))
        };
        let own = self.credential.as_ref().map(|value| match self.credential_as.as_deref() {
            Some(name) if !name.eq_ignore_ascii_case("authorization") => (name, Some(value.clone())),
            _ => ("authorization", Some(format!("Bearer {value}"))),
        });
        let shared =
            headers.iter().map(|(name, value)| (name.as_str(), Secrets::default().expand(value).ok()));
        let headers = shared.chain(own).map(header).collect::<Result<HashMap<_, _>>>()?;
        let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
        // Otherwise rmcp would resend the call in a new session, where the tools may no longer match their
        // pins.
        config.reinit_on_expired_session = false;
        let mut resumption = rmcp::transport::common::client_side_sse::ExponentialBackoff::default();
        resumption.max_times = Some(2);
        config.retry_config = Arc::new(resumption);
        Ok(StreamableHttpClientTransport::with_client(
            Endpoint::new(crate::net::client()?, self.oauth.clone()),
            config,
        ))
    }

    async fn initialise(
        &self,
        transport: Wire,
        mode: ClientLifecycleMode,
        router: &Arc<Router>,
    ) -> Result<Opened> {
        let closed = Arc::<AtomicBool>::default();
        let tap = Tap { transport, router: Arc::clone(router), closed: Arc::clone(&closed) };
        let service =
            serve_client_with_lifecycle(Client(Arc::clone(router)), tap, mode).await.map_err(|error| {
                let problem = match error {
                    rmcp::service::ClientInitializeError::TransportError { error, .. } => {
                        router.cause(&error)
                    }
                    error => router.scrub_text(error.to_string()),
                };
                let remedy = match self.sandbox {
                    Some(_) => "check that `sandbox.read` has the folders that it is installed in",
                    None => "check that it works without the proxy",
                };
                self.failure(format!("did not start a session ({problem}); {remedy}"))
            })?;
        Ok((service, closed))
    }
}
