//! The kill switch.

use super::{Gate, Scope};
use crate::contract::{Principal, Result};
use crate::ledger::{Halt, HaltTarget};
use crate::machine::{LiftHalt, SetHalt};

impl Gate {
    /// Denies every later model request, tool call and reconcile probe of `target`, in every process.
    pub fn halt(&self, target: HaltTarget, by: &Principal, reason: &str) -> Result<()> {
        self.submit(&self.actor(&Scope::of(by.clone())), SetHalt { target, reason: reason.into() }).map(drop)
    }

    /// Lifts the halt of exactly `target`. Other halts stay.
    pub fn unhalt(&self, target: HaltTarget, by: &Principal) -> Result<()> {
        self.submit(&self.actor(&Scope::of(by.clone())), LiftHalt(target)).map(drop)
    }

    /// The halts in force.
    pub fn halts(&self) -> Result<Vec<Halt>> {
        self.nobody().require_whole_deployment("the list of halts")?;
        self.store().read_once(|tx| tx.halts())
    }
}
