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
    /// Warnings for the operator about tools that are held or left out.
    pub warnings: Vec<String>,
}

impl Project {
    /// Connects to the servers in `[mcp.*]`. Records about pinned and held tools name `principal` as the
    /// actor.
    pub(crate) async fn connect(&self, principal: Principal) -> Result<Connected> {
        let servers = Servers::new(self, self.mcp_servers()?, principal)?;
        let listing = servers.review(false, None).await?;
        Ok(Connected { builder: listing.builder(self)?, servers, warnings: listing.warnings })
    }

    /// Finds look-up tools for a front door that does not otherwise use the MCP servers. It connects when a
    /// look-up first needs a server.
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
            // The tool may have been held, and accepted since the last review.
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
