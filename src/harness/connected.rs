//! A builder whose tools include those of the project's MCP servers, for our own loop.

use std::path::Path;

use super::HarnessBuilder;
use super::config::Project;
use super::mcp::Servers;
use crate::contract::{Principal, Result};

pub(crate) struct Connected {
    pub builder: HarnessBuilder,
    pub servers: Servers,
    /// What is held or left out, for the operator.
    pub warnings: Vec<String>,
}

impl Project {
    /// Reaches the servers in `[mcp.*]`. What is pinned or held is logged under `principal`.
    pub(crate) async fn connect(&self, principal: Principal) -> Result<Connected> {
        let servers = Servers::connect(self, self.mcp_servers()?, principal).await?;
        let listing = servers.review(false, None).await?;
        Ok(Connected { builder: listing.builder(self)?, servers, warnings: listing.warnings })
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
