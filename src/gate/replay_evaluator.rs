//! The policies of a stored bundle, loaded again to judge inputs from the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::policy_pool::PolicyPool;
use super::policy_set::mount;
use crate::chain::{Chain, Finding, Input, Policy};
use crate::contract::{Result, Seam};
use crate::policy::Bundle;

pub(crate) struct ReplayEvaluator {
    chain: Chain,
    policy_pool: PolicyPool,
    /// The bundle's Rust policies that this process does not have.
    absent: BTreeMap<String, Vec<Seam>>,
    no_effect: BTreeMap<String, Vec<String>>,
}

impl ReplayEvaluator {
    /// Of `native`, only the policies that the bundle names take part.
    pub(crate) fn new(bundle: &Bundle, native: &[Arc<dyn Policy>], time_limit: Duration) -> Result<Self> {
        let mut absent = bundle.native.clone();
        absent.retain(|name, _| !native.iter().any(|policy| policy.name() == name));
        absent.retain(|name, _| !bundle.shadow.contains(name));
        let named = native.iter().filter(|policy| bundle.native.contains_key(policy.name())).cloned();
        Ok(Self {
            chain: mount(bundle, named, time_limit)?.0,
            policy_pool: PolicyPool::new(time_limit),
            absent,
            no_effect: bundle
                .tools
                .iter()
                .map(|(name, tool)| (name.clone(), tool.no_effect.clone()))
                .collect(),
        })
    }

    /// A logged input holds all of the session that its policies read, so it is judged as it is.
    pub(crate) fn judge(&self, seam: Seam, input: Value) -> Vec<Finding> {
        self.chain.judge(&self.policy_pool, &Arc::new(Input::new(seam, input)))
    }

    /// The arguments of `tool` that an approval is not bound to.
    pub(crate) fn arguments_without_effect(&self, tool: &str) -> &[String] {
        self.no_effect.get(tool).map_or(&[], Vec::as_slice)
    }

    /// The names of the Rust policies that were mounted at `seam`, but that this process does not have.
    pub(crate) fn absent(&self, seam: Seam) -> impl Iterator<Item = &str> {
        self.absent.iter().filter(move |(_, seams)| seams.contains(&seam)).map(|(name, _)| name.as_str())
    }
}
