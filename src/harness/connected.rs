//! A builder whose tools include those of the project's MCP servers, for our own loop.

use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::Mutex;

use super::HarnessBuilder;
use super::config::Project;
use super::mcp::Servers;
use crate::contract::{Error, Principal, Result, ToolError};
use crate::tool::{FindOnServers, Tool};

pub(crate) struct Connected {
    pub builder: HarnessBuilder,
    pub servers: Servers,
    /// What is held or left out, for the operator.
    pub warnings: Vec<String>,
}

impl Project {
    /// Reaches the servers in `[mcp.*]`. What is pinned or held is logged under `principal`.
    pub(crate) async fn connect(&self, principal: Principal) -> Result<Connected> {
        let servers = Servers::new(self, self.mcp_servers()?, principal)?;
        let listing = servers.review(false, None).await?;
        Ok(Connected { builder: listing.builder(self)?, servers, warnings: listing.warnings })
    }

    /// For a front door that has no other use for the servers. They are reached when a look-up first needs one.
    pub(super) fn find_on_servers(&self) -> FindOnServers {
        let shared = Arc::new((self.clone(), Mutex::new(None)));
        Arc::new(move |name, principal| {
            let shared = Arc::clone(&shared);
            let find =
                async move { shared.0.served_tool(&mut *shared.1.lock().await, &name, principal).await };
            find.map(|found| found.map_err(ToolError::never_sent)).boxed()
        })
    }

    async fn served_tool(
        &self,
        kept: &mut Option<Connected>,
        name: &str,
        principal: Principal,
    ) -> Result<Tool> {
        let find = |connected: &Connected| {
            connected.builder.tools.iter().find(|tool| tool.spec().name == name && tool.runs()).cloned()
        };
        let connected = match kept {
            None => kept.insert(self.connect(principal).await?),
            // Its definition may have been accepted since.
            Some(connected) if find(connected).is_none() => {
                connected.builder = connected.servers.review(true, None).await?.builder(self)?;
                connected
            }
            Some(connected) => connected,
        };
        find(connected).ok_or_else(|| {
            Error::failed(format!(
                "no MCP server offers `{name}`, or it is held; see `seamgate mcp pins list`"
            ))
        })
    }
}

impl HarnessBuilder {
    /// Does what [`from_config`](Self::from_config) does, and starts or reaches each server in
    /// `[mcp.*]`, so that its tools can be offered and run. `warn` is told of each tool that is held
    /// or left out.
    ///
    /// The pins are those in the configured store. The servers are served by the current Tokio
    /// runtime, and those started here end when the harness is dropped.
    ///
    /// ```no_run
    /// # async fn example() -> Result<(), seamgate::Error> {
    /// let warn = |warning| eprintln!("{warning}");
    /// let harness = seamgate::HarnessBuilder::from_config_with_mcp("seamgate.toml", warn).await?.build()?;
    /// # Ok(()) }
    /// ```
    pub async fn from_config_with_mcp(path: impl AsRef<Path>, warn: impl Fn(String)) -> Result<Self> {
        let project = Project::load(path.as_ref())?;
        let user = whoami::username().unwrap_or_else(|_| "unknown".into());
        let Connected { builder, warnings, .. } = project.connect(project.principal(&user)).await?;
        warnings.into_iter().for_each(warn);
        Ok(builder)
    }
}
