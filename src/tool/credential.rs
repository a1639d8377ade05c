//! Credentials for tools. The gate chooses one for a call, and its value is fetched here after the permit.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt;

use super::{CommandTool, Secrets, Tool, task};
use crate::contract::ToolError;
use crate::gate::{Dispatch, Entitlement, Fetch};
use crate::regular_file;

const VALUE_BYTES: usize = 64 * 1024;

/// A secret that calls of some tools are given, for some principals. The agent never sees it.
///
/// If any credential names a tool, a principal needs a matching credential to call that tool. Among those
/// that match, a call gets the one with the lowest [`level`](Self::level), and then with the fewest tools.
#[derive(Clone)]
#[must_use]
pub struct Credential {
    pub(crate) entitlement: Entitlement,
    /// The file that holds the value, which sandboxes must hide.
    pub(crate) file: Option<PathBuf>,
    pub(crate) command: Option<CommandTool>,
}

/// Whether a tool has a way to use a credential.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TakesCredential {
    No,
    IfGiven,
    Always,
}

impl Credential {
    /// The value of one of this process's environment variables.
    pub fn env(variable: impl Into<String>) -> Self {
        let variable = variable.into();
        Self::fetched_by(Arc::new(move |_| {
            // The error does not name the variable, in case the secret itself was given as the name by
            // mistake.
            let value = std::env::var(&variable).map_err(|_| "its environment variable is not set".into());
            std::future::ready(value).boxed()
        }))
    }

    /// The text of a file, read again for each call.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let file = Some(path.clone());
        let fetch: Fetch = Arc::new(move |_| {
            let path = path.clone();
            let read = task::blocking(move || read_value(&path));
            read.map(|read| read.unwrap_or_else(|error| Err(error.message))).boxed()
        });
        Self { file, ..Self::fetched_by(fetch) }
    }

    /// The output of a program. It runs for each call, with the same input and `SEAMGATE_` variables as the
    /// tool.
    pub fn command(command: CommandTool) -> Self {
        let issuer = command.clone().max_output_bytes(VALUE_BYTES).printing_a_secret();
        let fetch: Fetch = Arc::new(move |dispatch| {
            let printed = issuer.clone().call(dispatch, None);
            printed.map(|printed| printed.map(|value| value.text).map_err(|error| error.message)).boxed()
        });
        Self { command: Some(command), ..Self::fetched_by(fetch) }
    }

    fn fetched_by(fetch: Fetch) -> Self {
        let entitlement = Entitlement { tools: BTreeSet::new(), roles: None, tenants: None, level: 0, fetch };
        Self { entitlement, file: None, command: None }
    }

    /// Names the tools that it is for. It needs at least one.
    pub fn tools(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.entitlement.tools = tools.into_iter().map(Into::into).collect();
        self
    }

    /// Restricts it to principals with one of these roles.
    pub fn roles(mut self, roles: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.entitlement.roles = Some(roles.into_iter().map(Into::into).collect());
        self
    }

    /// Restricts it to principals of one of these tenants.
    pub fn tenants(mut self, tenants: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.entitlement.tenants = Some(tenants.into_iter().map(Into::into).collect());
        self
    }

    /// Ranks its privilege against other credentials. The default is 0, the least privileged.
    pub fn level(mut self, level: u32) -> Self {
        self.entitlement.level = level;
        self
    }
}

impl std::fmt::Debug for Credential {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Credential").field("tools", &self.entitlement.tools).finish_non_exhaustive()
    }
}

fn read_value(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    regular_file::open(path)
        .and_then(|file| file.take(VALUE_BYTES as u64 + 1).read_to_string(&mut text))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text)
}

impl Tool {
    /// Fetches the credential's value into `dispatch`, and returns the `Secrets` that mask it. The tool has
    /// not started yet, so any failure here means that the call did not happen.
    pub(super) async fn fetch_credential(&self, dispatch: &mut Dispatch) -> Result<Secrets, ToolError> {
        let mut secrets = Secrets::default();
        let Some((name, fetch)) = dispatch.grant.credential.clone() else { return Ok(secrets) };
        let failed =
            |why: &str| ToolError::did_not_happen(format!("the credential `{name}` could not be had: {why}"));
        let fetched =
            self.run_isolated(fetch(dispatch.clone()).map(|value| value.map_err(ToolError::unknown))).await;
        let value = fetched.map_err(|error| failed(&error.message))?;
        if value.trim().is_empty() {
            return Err(failed("it is empty"));
        }
        if value.len() > VALUE_BYTES {
            return Err(failed(&format!("it is larger than {VALUE_BYTES} bytes")));
        }
        secrets.mask(&value);
        dispatch.grant.value = Some(value.trim().into());
        Ok(secrets)
    }
}
