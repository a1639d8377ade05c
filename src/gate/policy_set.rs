//! The policies in force, and the tools that they were checked against.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Catalog, Settings, alongside};
use crate::chain::{Chain, MountedPolicy, Policy};
use crate::contract::text::did_you_mean;
use crate::contract::{Error, Result};
use crate::ledger::{self, BudgetScope};
use crate::machine::PolicySource;
use crate::policy::{self, Bundle, Compiled, Diagnostic, RuleInfo, Semantics};
use crate::redact::Redactor;

pub(crate) struct Rules {
    pub(super) chain: Chain,
    pub(super) catalog: Catalog,
    pub(super) redactor: Option<Arc<Redactor>>,
    /// The settings that `redactor` was made from. They belong to the node, and a published bundle does not
    /// replace them.
    pub(super) redact: Option<crate::redact::Settings>,
    /// The Rego rules that the chain reads.
    pub outputs: Vec<RuleInfo>,
    pub bundle: Arc<ledger::Bundle>,
    pub(super) source: PolicySource,
    /// The Rust policies. They stay mounted whichever bundle is published.
    pub(super) native: Vec<Arc<dyn Policy>>,
    /// Why everything is denied, if the store has no bundle that this process can enforce.
    pub unavailable: Option<Unavailable>,
}

pub(crate) struct Unavailable {
    pub(super) told_to_model: &'static str,
    /// What the operator is told.
    pub cause: Error,
}

impl Bundle {
    /// Adds everything that the policies are checked against: the tools, the budgets and the Rust policies.
    pub(crate) fn for_gate(
        mut self,
        native: &[Arc<dyn Policy>],
        catalog: &Catalog,
        settings: &Settings,
    ) -> Self {
        self.sources.sort();
        self.tools = catalog.shapes();
        self.budgets = settings.budgets.keys().cloned().collect();
        let by_key = settings.budgets.iter().filter(|(_, budget)| budget.scope == BudgetScope::Key);
        self.budgets_by_key = by_key.map(|(name, _)| name.clone()).collect();
        self.semantics = Semantics::LATEST;
        self.native = native.iter().fold(BTreeMap::new(), |mut named, policy| {
            named.entry(policy.name().to_owned()).or_insert_with(Vec::new).extend(policy.seams());
            named
        });
        self
    }
}

impl Rules {
    pub(crate) fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// `bundle` must have been through [`Bundle::for_gate`].
    pub(crate) fn new(
        mut bundle: Bundle,
        native: &[Arc<dyn Policy>],
        catalog: Catalog,
        settings: &Settings,
    ) -> Result<Self> {
        bundle.sources.retain(|source| !source.is_test());
        let ((digest, sealed), mounted) =
            alongside(|| bundle.sealed(), || mount(&bundle, native.iter().cloned(), settings.time_limit));
        let (chain, outputs) = mounted?;
        if let Some(unknown) = bundle.shadow.iter().find(|name| !chain.mounts(name)) {
            let known = chain.names().collect::<Vec<_>>().join(", ");
            let hint = Some(did_you_mean(unknown, chain.names()))
                .filter(|hint| !hint.is_empty())
                .unwrap_or(format!("; the policies are {known}"));
            return Err(Error::config(format!(
                "`policy.shadow` names `{unknown}`, which is not a policy{hint}"
            )));
        }
        let redactor = bundle.redact.as_ref().map(Redactor::new).transpose()?.map(Arc::new);
        Ok(Self {
            chain,
            catalog,
            redactor,
            redact: bundle.redact,
            outputs,
            bundle: Arc::new(ledger::Bundle { digest, text: sealed }),
            source: PolicySource::Local,
            native: native.into(),
            unavailable: None,
        })
    }
}

/// The bundle's Rego and the `native` policies, as one chain, and the Rego rules that it reads.
pub(super) fn mount(
    bundle: &Bundle,
    native: impl Iterator<Item = Arc<dyn Policy>>,
    time_limit: Duration,
) -> Result<(Chain, Vec<RuleInfo>)> {
    let Compiled { policies, rules, .. } =
        policy::compile(bundle, time_limit).map_err(Diagnostic::refusal)?;
    let chain = Chain::new(policies.into_iter().chain(native.map(MountedPolicy::new)).map(|policy| {
        let shadow = bundle.shadow.contains(policy.name());
        policy.shadow(shadow)
    }));
    Ok((chain, rules))
}
