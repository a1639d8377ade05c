//! The policies in force, and the tools that they were checked against.

use std::sync::Arc;

use super::{Catalog, Settings};
use crate::chain::{Chain, Mounted, Policy};
use crate::contract::text::did_you_mean;
use crate::contract::{Error, Result};
use crate::policy::{self, Bundle, Compiled, Diagnostic};

pub(crate) struct Rules {
    pub(super) chain: Chain,
    pub(super) catalog: Catalog,
    pub digest: String,
    /// The text that `digest` is of.
    pub(super) bundle: String,
}

impl Bundle {
    /// Adds all that the policies are checked against.
    pub(crate) fn for_gate(
        mut self,
        native: &[Arc<dyn Policy>],
        catalog: &Catalog,
        settings: &Settings,
    ) -> Self {
        self.sources.sort();
        self.tools = catalog.shapes();
        self.budgets = settings.budgets.keys().cloned().collect();
        self.native = native.iter().map(|policy| policy.name().into()).collect();
        self
    }
}

impl Rules {
    /// `bundle` has been through [`Bundle::for_gate`].
    pub(crate) fn new(
        mut bundle: Bundle,
        native: &[Arc<dyn Policy>],
        catalog: Catalog,
        settings: &Settings,
    ) -> Result<Self> {
        bundle.sources.retain(|source| !source.is_test());
        let Compiled { mut policies, .. } =
            policy::compile(&bundle, settings.time_limit).map_err(Diagnostic::refusal)?;
        policies.extend(native.iter().cloned().map(Mounted::new));
        let names = || policies.iter().map(Mounted::name);
        if let Some(unknown) = bundle.shadow.iter().find(|name| !names().any(|known| known == *name)) {
            let known = names().collect::<Vec<_>>().join(", ");
            let hint = Some(did_you_mean(unknown, names()))
                .filter(|hint| !hint.is_empty())
                .unwrap_or(format!("; the policies are {known}"));
            return Err(Error::config(format!(
                "`policy.shadow` names `{unknown}`, which is not a policy{hint}"
            )));
        }
        let chain = Chain::new(policies.into_iter().map(|policy| {
            let shadow = bundle.shadow.contains(policy.name());
            policy.shadow(shadow)
        }));
        let (digest, bundle) = bundle.sealed();
        Ok(Self { chain, catalog, digest, bundle })
    }
}
