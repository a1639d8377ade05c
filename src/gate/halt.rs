//! The kill switch. It is read inside each decision's transaction, so no process can miss it.

use serde_json::json;

use super::{Gate, Scope, Work};
use crate::audit::Kind;
use crate::chain::Finding;
use crate::contract::{Error, Principal, Result};
use crate::ledger::{Halt, HaltTarget};

impl Gate {
    /// Denies every later model request and tool call of `target`, in every process.
    pub fn halt(&self, target: HaltTarget, by: &Principal, reason: &str) -> Result<()> {
        let halted = self.transact(&Scope::of(by.clone()), |work| {
            let halt = Halt { target, by: by.id.clone(), at: work.tx.now, reason: reason.into() };
            work.tx.save_halt(&halt)?;
            work.record(
                work.entry(Kind::Halt, "halted"),
                &json!({"target": halt.target, "by": by, "reason": reason}),
            )
        });
        halted.map(drop)
    }

    /// Lifts the halt of exactly `target`. Other halts stay.
    pub fn unhalt(&self, target: HaltTarget, by: &Principal) -> Result<()> {
        let lifted = self.transact(&Scope::of(by.clone()), |work| {
            if !work.tx.lift_halt(&target)? {
                return Err(Error::conflict(format!(
                    "there is no halt of {target}; `seamgate halt --list` shows what is halted"
                )));
            }
            work.record(work.entry(Kind::Halt, "lifted"), &json!({"target": target, "by": by}))
        });
        lifted.map(drop)
    }

    /// The halts in force.
    pub fn halts(&self) -> Result<Vec<Halt>> {
        self.store.read(|tx| tx.halts())
    }
}

impl Work<'_> {
    /// A refusal for each halt that applies to this agent, this principal, or `tool`, and for a held pin.
    pub(super) fn halts(&self, tool: Option<&str>) -> Result<Vec<Finding>> {
        let applies = |halt: &Halt| match &halt.target {
            HaltTarget::All => true,
            HaltTarget::Agent(id) => self.gate.settings.agents(self.scope).any(|(agent, _)| agent == id),
            HaltTarget::Principal(id) => *id == self.scope.principal.id,
            HaltTarget::Tool(name) => Some(name.as_str()) == tool,
        };
        let halts = self.tx.halts()?.into_iter().filter(applies);
        Ok(halts
            .map(|halt| Finding::refusal("halt", format!("an operator has halted {}", halt.target)))
            .chain(tool.map(|tool| self.held(tool)).transpose()?.flatten())
            .collect())
    }
}
