//! A tool as the state machine knows it, and what stops its use whatever the policies say.

use super::{GateTx, Step, halts};
use crate::chain::Finding;
use crate::contract::{Effect, Principal};
use crate::ledger::Key;

/// What the machine needs to know of a tool's declaration.
#[derive(Clone)]
pub(crate) struct ToolTerms {
    pub name: String,
    pub effect: Effect,
    /// The arguments that form the business key.
    pub key: Vec<String>,
    /// Whether an MCP server defines it, so that a changed definition is held for review.
    pub is_pinned: bool,
    /// The name of the credential that it would be given.
    pub credential: Option<String>,
    pub evidence: Option<super::evidence::EvidenceTerms>,
    /// The tools that its look-ups run. Whatever stops one of them stops this tool too.
    pub lookups: Vec<ToolTerms>,
}

impl ToolTerms {
    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        let pinned = [self].into_iter().chain(&self.lookups).filter(|tool| tool.is_pinned);
        [Key::Halts].into_iter().chain(pinned.map(|tool| Key::Pin(tool.name.clone())))
    }

    /// Adds the tool's refusals to `findings`, without duplicates. Some are there already if they stopped the
    /// look-ups from running.
    pub(super) fn add_refusals(&self, tx: &GateTx<'_>, findings: &mut Vec<Finding>) -> Step<()> {
        let mut refusals = self.refusals(tx, &tx.actor.scope.principal)?;
        refusals.retain(|refusal| !findings.contains(refusal));
        findings.extend(refusals);
        Ok(())
    }

    /// A refusal for each halt that covers a use of the tool, and one if its definition awaits review.
    pub(super) fn refusals(&self, tx: &GateTx<'_>, principal: &Principal) -> Step<Vec<Finding>> {
        let name = &self.name;
        let mut refusals = halts::refusals(tx, principal, Some(name))?;
        if self.is_pinned && tx.view.is_definition_unreviewed(name)? {
            let reason = format!(
                "the definition of {name} is new or has changed, and is held until someone accepts it"
            );
            refusals.push(Finding::refusal("pin", reason));
        }
        for lookup in &self.lookups {
            let mut theirs = lookup.refusals(tx, principal)?;
            theirs.retain(|refusal| !refusals.contains(refusal));
            refusals.extend(theirs);
        }
        Ok(refusals)
    }
}
