//! The kill switch. It is read under the lock in each decision, so no process can miss it.

use serde_json::json;

use super::{Command, Context, GateTx, Step};
use crate::audit::Kind;
use crate::chain::Finding;
use crate::contract::{Error, Principal};
use crate::ledger::{Halt, HaltTarget, Key};

/// A refusal for each halt of the acting agents, of `principal`, or of `tool`.
pub(super) fn refusals(tx: &GateTx<'_>, principal: &Principal, tool: Option<&str>) -> Step<Vec<Finding>> {
    let applies = |halt: &&Halt| match &halt.target {
        HaltTarget::All => true,
        HaltTarget::Agent(id) => {
            let scope = &tx.actor.scope;
            id == scope.token_agent().unwrap_or(&tx.context.config.agent) || scope.delegates().contains(id)
        }
        HaltTarget::Principal(id) => *id == principal.id,
        HaltTarget::Tool(name) => Some(name.as_str()) == tool,
    };
    let refusal = |halt: &Halt| Finding::refusal("halt", format!("an operator has halted {}", halt.target));
    Ok(tx.view.halts()?.into_iter().filter(applies).map(refusal).collect())
}

pub(crate) struct SetHalt {
    pub target: HaltTarget,
    pub reason: String,
}

impl Command for SetHalt {
    type Reply = ();
    const IS_URGENT: bool = true;

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<()> {
        tx.actor.require_whole_deployment("a halt")?;
        let (Self { target, reason }, by) = (self, &tx.actor.scope.principal);
        let halt =
            Halt { target: target.clone(), by: by.id.clone(), at: tx.view.now, reason: reason.clone() };
        tx.view.changes.halts.push((target.clone(), Some(halt)));
        let entry = tx.actor.entry(Kind::Halt, Some("halted"));
        tx.record(entry, &json!({"target": target, "by": by, "reason": reason}))
    }
}

pub(crate) struct LiftHalt(pub HaltTarget);

impl Command for LiftHalt {
    type Reply = ();
    const IS_URGENT: bool = true;

    fn keys(&self, _: &Context) -> Vec<Key> {
        vec![Key::Halts]
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<()> {
        tx.actor.require_whole_deployment("a halt")?;
        let Self(target) = self;
        if !tx.view.halts()?.iter().any(|halt| halt.target == *target) {
            let problem =
                format!("there is no halt of {target}; `seamgate halt --list` shows what is halted");
            return Err(Error::conflict(problem).into());
        }
        tx.view.changes.halts.push((target.clone(), None));
        let entry = tx.actor.entry(Kind::Halt, Some("lifted"));
        tx.record(entry, &json!({"target": target, "by": tx.actor.scope.principal}))
    }
}
