//! The boundary to the systems that agents act on. A tool runs only with a [`Permit`](crate::Permit).

mod calculator;
mod command;
mod credential;
mod execute;
mod fetch;
mod group;
mod http;
mod lookup;
#[cfg(feature = "mcp")]
pub(crate) mod mcp;
#[cfg(feature = "postgres")]
mod postgres;
mod run;
pub(crate) mod sandbox;
mod secrets;
mod sql;
mod sqlite;
mod stdin;
pub(crate) mod task;
mod transcript;
pub(crate) mod workspace;

use std::sync::Arc;
use std::time::Duration;

pub use command::CommandTool;
pub use credential::Credential;
pub(crate) use credential::TakesCredential;
pub(crate) use execute::Toolbox;
pub use fetch::FetchTool;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
pub use http::HttpTool;
pub(crate) use lookup::{FindOnServers, LookupTools};
#[cfg(feature = "postgres")]
pub use postgres::PostgresTool;
#[cfg(all(fuzzing, seamgate_targets, feature = "postgres"))]
pub(crate) use postgres::fuzzing;
pub use sandbox::{Sandbox, SandboxBackend};
use schemars::JsonSchema;
pub(crate) use secrets::Secrets;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use sqlite::SqliteTool;
pub use workspace::WorkspaceTools;

use crate::contract::{Effect, Lookup, ResultFormat, Sensitivity, ToolError, ToolResult, ToolSpec, json};
use crate::gate::{Dispatch, Resolution};
use crate::store::Lease;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

type Outcome = Result<ToolResult, ToolError>;
/// Runs one call. It must hold the lease for as long as the effect could still happen.
type Handler = Arc<dyn Fn(Dispatch, Arc<Lease>) -> BoxFuture<'static, Outcome> + Send + Sync>;
type Probe = Arc<dyn Fn(Dispatch) -> BoxFuture<'static, Result<Resolution, ToolError>> + Send + Sync>;

/// Something that an agent can ask for. Registering it authorises nothing.
#[derive(Clone)]
#[must_use]
pub struct Tool {
    spec: ToolSpec,
    handler: Option<Handler>,
    probe: Option<Probe>,
    probe_after: Duration,
    timeout: Duration,
    takes_credential: TakesCredential,
    /// The programs behind the handler and the probe.
    commands: Vec<CommandTool>,
    /// The argument that takes the target of a redirect, if the tool fetches URLs.
    redirected: Option<String>,
}

impl Tool {
    /// A tool written in Rust. Its JSON Schema is derived from the type of its arguments, with
    /// version 1 of `schemars`. With `serde_json::Value` it takes any object, unless it is given
    /// [`parameters`](Self::parameters).
    ///
    /// A timeout, a panic or an error passed on with `?` leaves the outcome unknown. Return
    /// [`ToolError::did_not_happen`] only when it is certain that there was no effect.
    pub fn new<Args, Output, Running>(
        name: impl Into<String>,
        description: impl Into<String>,
        run: impl Fn(Args, Dispatch) -> Running + Send + Sync + 'static,
    ) -> Self
    where
        Args: DeserializeOwned + JsonSchema,
        Output: Into<ToolResult>,
        Running: Future<Output = Result<Output, ToolError>> + Send + 'static,
    {
        let schema = json::schema_of::<Args>();
        let handler: Handler = Arc::new(move |dispatch, lease| match Args::deserialize(&dispatch.args) {
            Ok(args) => run(args, dispatch).map(move |outcome| (outcome.map(Into::into), lease).0).boxed(),
            Err(error) => {
                std::future::ready(Err(ToolError::did_not_happen(format!("invalid arguments: {error}"))))
                    .boxed()
            }
        });
        let mut tool = Self::with_handler(name, description, String::new(), handler);
        // `serde_json::Value` as the type of the arguments says nothing about them.
        tool.spec.parameters = schema.get("type").is_some().then_some(schema);
        tool
    }

    /// A tool that runs a program.
    pub fn command(name: impl Into<String>, description: impl Into<String>, command: CommandTool) -> Self {
        let target = command.target();
        let commands = vec![command.clone()];
        let handler: Handler =
            Arc::new(move |dispatch, lease| command.clone().call(dispatch, Some(lease)).boxed());
        Self { commands, ..Self::with_handler(name, description, target, handler) }
    }

    /// A tool that makes an HTTP request.
    pub fn http(name: impl Into<String>, description: impl Into<String>, http: HttpTool) -> Self {
        let target = http.target();
        let takes_credential = http.takes_credential();
        let handler: Handler = Arc::new(move |dispatch, _| http.clone().call(dispatch).boxed());
        Self { takes_credential, ..Self::with_handler(name, description, target, handler) }
    }

    /// A read tool that gets the URL in an argument, which is parsed into `url` facts.
    pub fn fetch(name: impl Into<String>, description: impl Into<String>, fetch: FetchTool) -> Self {
        let target = fetch.target();
        let argument = fetch.argument.clone();
        let handler: Handler = Arc::new(move |dispatch, _| fetch.clone().call(dispatch).boxed());
        let parameters = serde_json::json!({"type": "object", "required": [argument], "properties": {&argument: {"type": "string"}}});
        let tool = Self::with_handler(name, description, target, handler).effect(Effect::Read);
        Self {
            redirected: Some(argument.clone()),
            takes_credential: TakesCredential::No,
            ..tool.parameters(parameters).fact(argument, "url")
        }
    }

    /// A tool that runs SQL on a SQLite file.
    pub fn sqlite(name: impl Into<String>, description: impl Into<String>, sqlite: SqliteTool) -> Self {
        let target = sqlite.target();
        let handler: Handler = Arc::new(move |dispatch, lease| sqlite.clone().call(dispatch, lease).boxed());
        Self {
            takes_credential: TakesCredential::No,
            ..Self::with_handler(name, description, target, handler)
        }
    }

    /// A tool that runs SQL on a PostgreSQL server. One that runs the model's own query is a read tool.
    #[cfg(feature = "postgres")]
    pub fn postgres(name: impl Into<String>, description: impl Into<String>, postgres: PostgresTool) -> Self {
        let target = postgres.target();
        let takes_credential = postgres.takes_credential();
        let effect = if postgres.is_fixed() { Effect::Write } else { Effect::Read };
        let handler: Handler = Arc::new(move |dispatch, lease| {
            postgres.clone().call(dispatch).map(move |outcome| (outcome, lease).0).boxed()
        });
        Self { takes_credential, ..Self::with_handler(name, description, target, handler).effect(effect) }
    }

    /// A tool that the gate knows of, and that something else runs.
    pub fn declared(name: impl Into<String>, description: impl Into<String>) -> Self {
        let spec = ToolSpec { name: name.into(), description: description.into(), ..ToolSpec::default() };
        Self {
            spec,
            handler: None,
            probe: None,
            probe_after: Duration::ZERO,
            timeout: DEFAULT_TIMEOUT,
            takes_credential: TakesCredential::No,
            commands: Vec::new(),
            redirected: None,
        }
    }

    fn with_handler(
        name: impl Into<String>,
        description: impl Into<String>,
        target: String,
        handler: Handler,
    ) -> Self {
        let mut tool = Self::declared(name, description);
        (tool.spec.target, tool.handler) = (target, Some(handler));
        tool.takes_credential = TakesCredential::IfGiven;
        tool
    }

    /// Sets the JSON Schema that arguments must satisfy.
    pub fn parameters(mut self, schema: Value) -> Self {
        self.spec.parameters = Some(schema);
        self
    }

    /// Sets the JSON Schema that its result must satisfy when it runs as a look-up. Rules are checked against it.
    pub fn returns(mut self, schema: Value) -> Self {
        self.spec.returns = Some(schema);
        self
    }

    /// Has the gate make `lookup` before it decides on a call, and give the result to the rules as
    /// `input.lookups.<name>`. A look-up that fails denies the call.
    ///
    /// Look-ups run on a Tokio runtime of the gate's own, while the thread that asked for the call waits.
    pub fn lookup(mut self, name: impl Into<String>, lookup: Lookup) -> Self {
        self.spec.lookups.insert(name.into(), lookup);
        self
    }

    /// Says what running the tool twice would do. The default is [`Effect::Write`].
    pub fn effect(mut self, effect: Effect) -> Self {
        self.spec.effect = effect;
        self
    }

    /// Names the arguments that form a business key: one effect for each value, tool and tenant.
    pub fn key(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.spec.key = arguments.into_iter().map(Into::into).collect();
        self
    }

    /// Says whom a call is about, so that they can be erased: a `kind` of data subject, such as `customer`, and
    /// the dotted `path` of its id, which starts with `args`, `lookups` or `result`.
    pub fn subject(mut self, kind: impl Into<String>, path: impl Into<String>) -> Self {
        self.spec.subjects.insert(kind.into(), path.into());
        self
    }

    /// Names the values, such as `args.amount`, that are logged separately and so survive a subject's
    /// erasure.
    pub fn evidence(mut self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.spec.evidence = paths.into_iter().map(Into::into).collect();
        self
    }

    /// Has `argument` parsed by `parser`, such as `sql:postgres`, into `input.facts.<argument>`.
    pub fn fact(mut self, argument: impl Into<String>, parser: impl Into<String>) -> Self {
        self.spec.facts.insert(argument.into(), parser.into());
        self
    }

    /// Says how results are written, so that their fields can be told apart. The default is JSON.
    pub fn result_format(mut self, format: ResultFormat) -> Self {
        self.spec.trust.format = format;
        self
    }

    /// Names the result's fields whose values can be trusted, by dotted paths such as `*.email`.
    pub fn trusted(mut self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.spec.trust.trusted = paths.into_iter().map(Into::into).collect();
        self
    }

    /// Names trusted fields that list several values in one string, with commas between.
    pub fn trusted_lists(mut self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.spec.trust.trusted_lists = paths.into_iter().map(Into::into).collect();
        self
    }

    /// Names the result's field that gives the email address of whoever wrote the fields beside it.
    pub fn author(mut self, path: impl Into<String>) -> Self {
        self.spec.trust.author = Some(path.into());
        self
    }

    /// Names the arguments that change nothing about what a call does, such as a description of it.
    /// An approval stays valid whatever their values are.
    pub fn no_effect(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.spec.no_effect = arguments.into_iter().map(Into::into).collect();
        self
    }

    /// Says whether a result may hold text that an outsider wrote. By default it may.
    pub fn outside_content(mut self, possible: bool) -> Self {
        self.spec.trust.closed = !possible;
        self
    }

    /// Says whether results are private data. By default they are not.
    pub fn private(mut self, private: bool) -> Self {
        self.spec.trust.private = private;
        self
    }

    /// Says what an argument, or a dotted path inside one, decides. See `input.provenance`.
    pub fn sensitive(mut self, argument: impl Into<String>, kind: Sensitivity) -> Self {
        self.spec.trust.sensitive.insert(argument.into(), kind);
        self
    }

    /// Sets how long one call, or one probe, may take. The default is 60 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets the probe that asks the other system about a call whose outcome is unknown.
    ///
    /// It must answer [`Resolution::DidNotHappen`] only if the call can no longer happen, and
    /// return an error when it cannot tell.
    pub fn reconcile<Asking>(self, probe: impl Fn(Dispatch) -> Asking + Send + Sync + 'static) -> Self
    where
        Asking: Future<Output = Result<Resolution, ToolError>> + Send + 'static,
    {
        Self { probe: Some(Arc::new(move |dispatch| probe(dispatch).boxed())), ..self }
    }

    /// Sets a program as the probe. It is run like the tool, and prints `{"happened": false}` or
    /// `{"happened": true, "result": …}`.
    pub fn reconcile_command(mut self, command: CommandTool) -> Self {
        self.commands.push(command.clone());
        self.reconcile(move |dispatch| {
            command.clone().call(dispatch, None).map(|printed| run::read_probe(&printed?.text))
        })
    }

    /// Ignores a probe's "did not happen" until the call is this old. Use it for a system that may keep
    /// working on a request after its sender has disconnected.
    pub fn reconcile_after(self, probe_after: Duration) -> Self {
        Self { probe_after, ..self }
    }

    /// The tool's definition.
    pub fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    /// Whether it can be run here, rather than only being declared.
    pub(crate) fn runs(&self) -> bool {
        self.handler.is_some()
    }

    /// Marks the tool as one of an MCP server's, and gives it the server's `description` unless it has its
    /// own.
    pub(crate) fn pinned(mut self, description: &str) -> Self {
        self.spec.target = ToolSpec::MCP_TARGET.into();
        self.takes_credential = TakesCredential::IfGiven;
        if self.spec.description.is_empty() {
            self.spec.description = description.into();
        }
        self
    }

    pub(crate) fn takes_credential(&self) -> TakesCredential {
        match self.takes_credential {
            TakesCredential::No if self.probe.is_some() => TakesCredential::IfGiven,
            takes => takes,
        }
    }

    pub(crate) fn commands(&self) -> &[CommandTool] {
        &self.commands
    }
}

impl std::fmt::Debug for Tool {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Tool").field("name", &self.spec.name).finish_non_exhaustive()
    }
}
