//! Which agents are behind a step, and what their profiles let them do.

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::{Scope, Settings};
use crate::chain::Finding;
use crate::ledger::{AgentProfile, Using};

impl Settings {
    /// The agent that the user spoke to, followed by each agent that the task was delegated to.
    fn agents<'a>(&'a self, scope: &'a Scope) -> impl Iterator<Item = (&'a str, Option<&'a AgentProfile>)> {
        let delegates = scope.delegates().iter().map(|id| (id.as_str(), self.delegates.get(id)));
        // An agent that is named only by a token gets the configured agent's profile, so that it escapes none
        // of that profile's limits.
        let lead = self.lead_agent(scope);
        [(lead, Some(self.delegates.get(lead).unwrap_or(&self.profile)))].into_iter().chain(delegates)
    }

    /// The id of the agent that the user spoke to.
    pub(super) fn lead_agent<'a>(&'a self, scope: &'a Scope) -> &'a str {
        scope.token_agent().unwrap_or(&self.agent)
    }

    /// `input.agent`.
    pub(super) fn describe_agent(&self, scope: &Scope) -> Value {
        let describe = |(id, profile): (&str, Option<&AgentProfile>)| {
            let (owner, version) =
                profile.map(|profile| (&*profile.owner, &*profile.version)).unwrap_or_default();
            json!({"id": id, "owner": owner, "version": version})
        };
        let mut chain: Vec<_> = self.agents(scope).map(describe).collect();
        let mut acting = chain.pop().unwrap_or_default();
        super::json_path::put(&mut acting, &["delegators"], chain.into());
        acting
    }

    /// Returns a refusal for each acting or delegating agent whose profile forbids this use. A tool must be
    /// permitted to all of those agents, but a model only to the agent that uses it.
    pub(super) fn profile_refusals(
        &self,
        scope: &Scope,
        using: Using<'_>,
        now: DateTime<Utc>,
    ) -> Vec<Finding> {
        let depth = scope.delegates().len();
        let objection = |(place, (id, profile)): (usize, (&str, Option<&AgentProfile>))| {
            let using = Some(using).filter(|using| place == depth || matches!(using, Using::Tool(_)));
            match profile {
                Some(profile) => profile.objection(id, using, now),
                None => Some(format!("the agent {id} is no longer declared")),
            }
        };
        let objections = self.agents(scope).enumerate().filter_map(objection);
        let mut refusals: Vec<_> = objections.map(|reason| Finding::refusal("profile", reason)).collect();
        if let Using::Tool(name) = using
            && let Some(delegate) = self.delegates.get(name)
        {
            let too_deep = (depth >= self.max_depth as usize).then(|| {
                let reason =
                    format!("a task may be handed on at most {} deep; do it yourself", self.max_depth);
                Finding::refusal("depth", reason)
            });
            let unfit = delegate.objection(name, None, now).map(|reason| Finding::refusal("profile", reason));
            refusals.extend(too_deep.into_iter().chain(unfit));
        }
        refusals
    }
}
