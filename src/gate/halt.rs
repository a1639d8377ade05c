//! The kill switch.

use super::{Gate, Scope};
use crate::contract::{Principal, Result};
use crate::ledger::{Halt, HaltTarget};
use crate::machine::{LiftHalt, SetHalt};

impl Gate {
    /// Denies every later model request, tool call and reconcile probe of `target`, in every process.
    /// Each operator's halt of a target is kept apart, and a second one by `by` replaces their first.
    pub fn halt(&self, target: HaltTarget, by: &Principal, reason: &str) -> Result<()> {
        self.set_halt(target, by, reason).map(drop)
    }

    pub(crate) fn set_halt(&self, target: HaltTarget, by: &Principal, reason: &str) -> Result<Halt> {
        Ok(self.submit(&self.actor(&Scope::of(by.clone())), SetHalt { target, reason: reason.into() })?.0)
    }

    /// Lifts every operator's halt of exactly `target`. Halts of other targets stay.
    pub fn unhalt(&self, target: HaltTarget, by: &Principal) -> Result<()> {
        self.lift_halts_of(target, by).map(drop)
    }

    /// Like [`Self::unhalt`], but returns the halts that were lifted.
    pub(crate) fn lift_halts_of(&self, target: HaltTarget, by: &Principal) -> Result<Vec<Halt>> {
        Ok(self.submit(&self.actor(&Scope::of(by.clone())), LiftHalt::OfTarget(target))?.0)
    }

    /// Lifts the one halt with this id. Another operator's halt of the same target stays.
    pub fn lift_halt(&self, id: &str, by: &Principal) -> Result<()> {
        self.submit(&self.actor(&Scope::of(by.clone())), LiftHalt::WithId(id.into())).map(drop)
    }

    /// The halts in force, oldest first.
    pub fn halts(&self) -> Result<Vec<Halt>> {
        self.system_actor().require_whole_deployment("the list of halts")?;
        self.store().read_once(|tx| tx.halts())
    }

    pub(crate) fn declared_tools(&self) -> Vec<String> {
        self.rules().catalog.names().flatten().map(String::from).collect()
    }
}
