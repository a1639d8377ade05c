//! Commands that only ask what the ledger would say of a call. They are never committed.

use super::{Command, Context, GateTx, Judged, Price, Step, ToolTerms};
use crate::chain::{Decision, Finding};
use crate::ledger::Key;

/// Finds the halts and unreviewed tool definitions that stop a tool's look-ups from running.
pub(crate) struct MayLookUp(pub ToolTerms);

impl Command for MayLookUp {
    type Reply = Vec<Finding>;

    fn keys(&self, _: &Context) -> Vec<Key> {
        self.0.keys().collect()
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<Vec<Finding>> {
        self.0.refusals(tx, &tx.actor.scope.principal)
    }
}

/// What the policies, halts and budgets say of a call that is taken as new.
pub(crate) struct Preview {
    pub tool: ToolTerms,
    pub judged: Judged,
    pub price: Price,
}

impl Command for Preview {
    type Reply = Decision;

    fn keys(&self, _: &Context) -> Vec<Key> {
        self.tool.keys().chain(self.price.keys()).collect()
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<Decision> {
        let mut findings = self.judged.findings.clone();
        self.tool.add_refusals(tx, &mut findings)?;
        self.price.check(tx, &self.tool.name, &mut findings)?;
        Ok(self.judged.without_approval(findings).decision)
    }
}
