//! The privilege broker's half that touches values: fetching one after the permit, for one call.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt;

use super::{CommandTool, Secrets, Tool, task};
use crate::contract::ToolError;
use crate::gate::{Dispatch, Entitlement, Fetch};
use crate::regular_file;

/// The variable in which a program gets the value, and the name for it in an HTTP header.
pub(super) const VARIABLE: &str = "SEAMGATE_CREDENTIAL";
const VALUE_BYTES: usize = 64 * 1024;

/// A secret that calls of some tools are given, for some principals. The agent never sees it.
///
/// A tool that any credential names is denied to a principal whom none fits. Of those that fit, a
/// call gets the one with the lowest [`level`](Self::level), and then with the fewest tools.
#[derive(Clone)]
#[must_use]
pub struct Credential {
    pub(crate) entitlement: Entitlement,
    /// To be hidden from sandboxes.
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
            // It goes unnamed, in case the value itself was given by mistake.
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

    /// What a program prints. It is run for each call, and is told all that the tool is told.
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

    /// Keeps it for principals with one of these roles.
    pub fn roles(mut self, roles: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.entitlement.roles = Some(roles.into_iter().map(Into::into).collect());
        self
    }

    /// Keeps it for principals of one of these tenants.
    pub fn tenants(mut self, tenants: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.entitlement.tenants = Some(tenants.into_iter().map(Into::into).collect());
        self
    }

    /// Says how powerful it is beside the others. The default is 0, the least.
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
    /// Puts the credential's value into `dispatch`, and returns what masks it. The tool has not
    /// started, so whatever goes wrong here, the call did not happen.
    pub(super) async fn equip(&self, dispatch: &mut Dispatch) -> Result<Secrets, ToolError> {
        let mut secrets = Secrets::default();
        let Some((name, fetch)) = dispatch.grant.credential.clone() else { return Ok(secrets) };
        let failed =
            |why: &str| ToolError::did_not_happen(format!("the credential `{name}` could not be had: {why}"));
        let fetched =
            self.guarded(fetch(dispatch.clone()).map(|value| value.map_err(ToolError::unknown))).await;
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
