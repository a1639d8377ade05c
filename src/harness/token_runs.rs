//! The stored runs that were started with a token.

use std::sync::Arc;

use super::Harness;
use crate::agent::{Purpose, Run, RunState};
use crate::contract::{Principal, Result};
use crate::ledger::Bearer;

impl Harness {
    /// The run called `id`, if the principal started it with a token for the same agent as `bearer`. The
    /// returned run has the roles and the token of the current request.
    pub(crate) fn own_run(
        &self,
        id: &str,
        principal: &Principal,
        bearer: Option<&Arc<Bearer>>,
    ) -> Result<Option<RunState>> {
        let stored: Option<RunState> = self.gate().store().read(|tx| tx.run(id))?;
        let agent = |bearer: Option<&Arc<Bearer>>| bearer.map(|bearer| bearer.agent.clone());
        let own = stored
            .filter(|run| run.principal.is_exactly(principal) && agent(run.bearer.as_ref()) == agent(bearer));
        Ok(own.map(|mut run| {
            (run.principal, run.bearer) = (principal.clone(), bearer.cloned());
            run
        }))
    }

    /// Resumes or aborts a run that [`own_run`](Self::own_run) gave.
    pub(crate) fn spawn_run(&self, run: RunState, purpose: Purpose) -> Result<Run> {
        self.runtime.spawn_run(run, purpose)
    }
}
