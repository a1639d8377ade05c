//! Running the tools behind look-ups.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Runtime;

use super::{Outcome, Tool};
use crate::contract::{Principal, ToolError};
use crate::gate::{LookupPermit, LookupRunner};

/// Finds a tool by name on the project's MCP servers, and starts them if necessary.
pub(crate) type FindOnServers =
    Arc<dyn Fn(String, Principal) -> BoxFuture<'static, Result<Tool, ToolError>> + Send + Sync>;

pub(crate) struct LookupTools {
    tools: BTreeMap<String, Tool>,
    /// Used for a tool that is declared here but has no handler.
    find_on_servers: Option<FindOnServers>,
}

/// The Tokio runtime for look-ups. They need their own, because the gate blocks while it waits for them,
/// possibly on a thread of the caller's runtime.
fn runtime() -> Result<&'static Runtime, ToolError> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let start =
        || tokio::runtime::Builder::new_multi_thread().thread_name("seamgate-lookup").enable_all().build();
    RUNTIME
        .get_or_init(start)
        .as_ref()
        .map_err(|error| ToolError::unknown(format!("cannot start a thread: {error}")))
}

impl LookupTools {
    /// Keeps those of `tools` that some look-up names. `None` if there are none.
    pub(crate) fn among(tools: &[Tool], find_on_servers: Option<FindOnServers>) -> Option<Self> {
        let named: Vec<_> =
            tools.iter().flat_map(|tool| tool.spec.lookups.values()).map(|lookup| &lookup.tool).collect();
        let tools = tools.iter().filter(|tool| named.contains(&&tool.spec.name));
        let tools: BTreeMap<_, _> = tools.map(|tool| (tool.spec.name.clone(), tool.clone())).collect();
        (!tools.is_empty()).then_some(Self { tools, find_on_servers })
    }

    /// Starts the look-up, and returns a function that waits for its outcome.
    fn start(&self, permit: LookupPermit) -> Result<impl FnOnce() -> Outcome, ToolError> {
        let tool = self.tools.get(permit.tool()).cloned();
        let tool = tool.ok_or_else(|| ToolError::did_not_happen("there is no such tool to run"))?;
        let find = self.find_on_servers.clone().filter(|_| !tool.runs());
        let timeout = tool.timeout;
        let started = Instant::now();
        let (sender, outcome) = mpsc::channel();
        let look_up = async move {
            let tool = match find {
                Some(find) => find(permit.tool().into(), permit.principal().clone()).await?,
                None => tool,
            };
            let (dispatch, lease) = permit.spend();
            tool.run_handler(dispatch, lease).await
        };
        let task = runtime()?.spawn(look_up.map(move |outcome| drop(sender.send(outcome))).boxed());
        // The waiting thread enforces the timeout, so it works even if a tool blocks every thread of the
        // runtime.
        Ok(move || {
            let outcome = outcome.recv_timeout(timeout.saturating_sub(started.elapsed()));
            task.abort();
            outcome.unwrap_or_else(|error| {
                Err(ToolError::unknown(match error {
                    mpsc::RecvTimeoutError::Timeout => {
                        format!("it timed out after {}", humantime::format_duration(timeout))
                    }
                    mpsc::RecvTimeoutError::Disconnected => "it panicked".into(),
                }))
            })
        })
    }
}

impl LookupRunner for LookupTools {
    fn run(&self, permits: Vec<LookupPermit>) -> Vec<Outcome> {
        let started: Vec<_> = permits.into_iter().map(|permit| self.start(permit)).collect();
        started.into_iter().map(|wait| wait?()).collect()
    }
}
