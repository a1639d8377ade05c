//! Which agents are behind a step, and what their profiles let them do.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Scope, Settings, Work};
use crate::chain::Finding;
use crate::ledger::{AgentProfile, Using};

/// How a task came to an agent that is the tool of another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Delegation {
    /// The agents that it has been handed to, in order. The last one is acting.
    pub agents: Vec<String>,
    /// The call that handed it to that one.
    pub call: String,
}

impl Scope {
    pub(crate) fn delegates(&self) -> &[String] {
        self.delegation.as_ref().map_or(&[], |delegation| &delegation.agents)
    }
}

impl Settings {
    /// The agent that the user spoke to, and then each that it has delegated to.
    pub(super) fn agents<'a>(
        &'a self,
        scope: &'a Scope,
    ) -> impl Iterator<Item = (&'a str, Option<&'a AgentProfile>)> {
        let delegates = scope.delegates().iter().map(|id| (id.as_str(), self.delegates.get(id)));
        [(self.agent.as_str(), Some(&self.profile))].into_iter().chain(delegates)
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
        super::memory::put(&mut acting, &["delegators"], chain.into());
        acting
    }
}

impl Work<'_> {
    /// A refusal for each agent in the chain that may not do this. A tool must be permitted to all
    /// of them, and a model only to the one that uses it.
    pub(super) fn profile_refusals(&self, using: Using<'_>) -> Vec<Finding> {
        let (settings, depth) = (&self.gate.settings, self.scope.delegates().len());
        let objection = |(place, (id, profile)): (usize, (&str, Option<&AgentProfile>))| {
            let using = Some(using).filter(|using| place == depth || matches!(using, Using::Tool(_)));
            match profile {
                Some(profile) => profile.objection(id, using, self.tx.now),
                None => Some(format!("the agent {id} is no longer declared")),
            }
        };
        let objections = settings.agents(self.scope).enumerate().filter_map(objection);
        let mut refusals: Vec<_> = objections.map(|reason| Finding::refusal("profile", reason)).collect();
        if let Using::Tool(name) = using
            && let Some(delegate) = settings.delegates.get(name)
        {
            let too_deep = (depth >= settings.max_depth as usize).then(|| {
                let reason =
                    format!("a task may be handed on at most {} deep; do it yourself", settings.max_depth);
                Finding::refusal("depth", reason)
            });
            let unfit =
                delegate.objection(name, None, self.tx.now).map(|reason| Finding::refusal("profile", reason));
            refusals.extend(too_deep.into_iter().chain(unfit));
        }
        refusals
    }
}
