//! Running a tool's handler or probe: with its credential, under its timeout, and with secrets masked.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{Tool, task};
use crate::contract::text::clipped;
use crate::contract::{Effect, ToolError, ToolResult, json};
use crate::gate::{Dispatch, Permit, Resolution};
use crate::store::Lease;

/// A tool's error message is clipped to this length.
const FAILURE_CHARS: usize = 4000;

impl Tool {
    /// Runs the call that `permit` is for. Dropping the future cancels it.
    pub async fn call(&self, permit: Permit) -> Result<ToolResult, ToolError> {
        let (dispatch, lease, usage) = permit.spend()?;
        let outcome = self.run_handler(dispatch, lease).await;
        usage.end();
        outcome
    }

    pub(super) async fn run_handler(
        &self,
        mut dispatch: Dispatch,
        lease: Arc<Lease>,
    ) -> Result<ToolResult, ToolError> {
        let name = &self.spec.name;
        if dispatch.tool != *name {
            return Err(ToolError::did_not_happen(format!(
                "a permit for {} cannot run {name}",
                dispatch.tool
            )));
        }
        let Some(handler) = self.handler.clone() else {
            return Err(ToolError::did_not_happen(format!(
                "{name} is only declared; it has no `command`, `http`, `sqlite` or `postgres` to run"
            )));
        };
        dispatch.grant.timeout = Some(self.timeout);
        dispatch.grant.may_write = self.spec.effect != Effect::Read;
        let secrets = self.fetch_credential(&mut dispatch).await?;
        self.run_isolated(async move { secrets.scrub(handler(dispatch, lease).await) }).await
    }

    pub(super) async fn probe(&self, mut dispatch: Dispatch) -> Option<Result<Resolution, ToolError>> {
        let probe = self.probe.clone()?;
        let secrets = match self.fetch_credential(&mut dispatch).await {
            Ok(secrets) => secrets,
            Err(error) => return Some(Err(error)),
        };
        let masked = async move {
            let outcome = match probe(dispatch).await {
                Ok(Resolution::DidNotHappen) => return Ok(Resolution::DidNotHappen),
                Ok(Resolution::Happened(result)) => Ok(result),
                Err(error) => Err(error),
            };
            secrets.scrub(outcome).map(Resolution::Happened)
        };
        Some(self.run_isolated(masked).await)
    }

    /// Runs users' code under the tool's timeout. It gets its own task, so that it can neither block the
    /// timer nor panic the caller.
    pub(super) async fn run_isolated<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, ToolError>> + Send + 'static,
    ) -> Result<T, ToolError> {
        match tokio::time::timeout(self.timeout, task::isolated(work)).await {
            Ok(Some(outcome)) => outcome
                .map_err(|error| ToolError { message: clipped(&error.message, FAILURE_CHARS), ..error }),
            Ok(None) => Err(ToolError::unknown("it panicked")),
            Err(_) => Err(ToolError::unknown(format!(
                "it timed out after {}",
                humantime::format_duration(self.timeout)
            ))),
        }
    }
}

pub(super) fn read_probe(printed: &str) -> Result<Resolution, ToolError> {
    #[derive(Deserialize)]
    struct Answer {
        happened: bool,
        result: Option<Value>,
    }
    let answer = json::parse_rounding(printed).and_then(Answer::deserialize).map_err(|error| {
        ToolError::unknown(format!(r#"it must print {{"happened": true}} or {{"happened": false}}: {error}"#))
    })?;
    Ok(match answer {
        Answer { happened: false, .. } => Resolution::DidNotHappen,
        Answer { result, .. } => {
            Resolution::Happened(result.unwrap_or_else(|| "The call took effect.".into()).into())
        }
    })
}
