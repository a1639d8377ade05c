//! The kill switch. It is read under the lock in each decision, so no process can miss it.

use serde_json::json;

use super::{Command, Context, GateTx, Step};
use crate::audit::Kind;
use crate::chain::Finding;
use crate::contract::text::clipped;
use crate::contract::{Error, Principal, json};
use crate::ledger::{Halt, HaltTarget, Key};

/// A refusal for each halted target among the acting agents, `principal` and `tool`.
pub(super) fn refusals(tx: &GateTx<'_>, principal: &Principal, tool: Option<&str>) -> Step<Vec<Finding>> {
    let applies = |target: &HaltTarget| match target {
        HaltTarget::All => true,
        HaltTarget::Agent(id) => {
            let scope = &tx.actor.scope;
            let configured = &tx.context.config.agent;
            // A run of Seamgate's own agent uses the configured agent's prompt and model, whichever token
            // started it.
            let is_own_run = scope.run.is_some() && scope.hosting.is_none();
            id == scope.token_agent().unwrap_or(configured)
                || is_own_run && id == configured
                || scope.delegates().contains(id)
        }
        HaltTarget::Principal(id) => *id == principal.id,
        HaltTarget::Tool(name) => Some(name.as_str()) == tool,
    };
    let mut targets = Vec::new();
    for (_, halt) in tx.view.halts()? {
        if applies(&halt.target) && !targets.contains(&&halt.target) {
            targets.push(&halt.target);
        }
    }
    let refusal = |target| Finding::refusal("halt", format!("an operator has halted {target}"));
    Ok(targets.into_iter().map(refusal).collect())
}

/// Replaces the actor's own earlier halt of the target, and leaves those of other operators.
pub(crate) struct SetHalt {
    pub target: HaltTarget,
    pub reason: String,
}

impl Command for SetHalt {
    type Reply = Halt;
    const IS_URGENT: bool = true;

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<Halt> {
        tx.actor.require_whole_deployment("a halt")?;
        let Self { target, reason } = self;
        let by = &tx.actor.scope.principal;
        let key = tx.pseudonyms().keyed("halt", &[&json::canonical(&json::of(target)), &tx.actor.principal]);
        let unique = tx.pseudonyms().keyed("halt_id", &[&key, &tx.view.next_seq().to_string()]);
        let halt = Halt {
            id: format!("halt_{unique:.16}"),
            target: target.clone(),
            by: by.id.clone(),
            at: tx.view.now,
            reason: reason.clone(),
        };
        tx.view.changes.halts.push((key, Some(halt.clone())));
        let entry = tx.actor.entry(Kind::Halt, Some("halted"));
        tx.record(entry, &json!({"id": halt.id, "target": target, "by": by, "reason": reason}))?;
        Ok(halt)
    }
}

pub(crate) enum LiftHalt {
    WithId(String),
    /// Every operator's halt of exactly this target.
    OfTarget(HaltTarget),
}

impl Command for LiftHalt {
    /// The halts that were lifted.
    type Reply = Vec<Halt>;
    const IS_URGENT: bool = true;

    fn keys(&self, _: &Context) -> Vec<Key> {
        vec![Key::Halts]
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<Vec<Halt>> {
        tx.actor.require_whole_deployment("a halt")?;
        let named = tx.view.halts()?.into_iter().filter(|(_, halt)| match self {
            Self::WithId(id) => halt.id == *id,
            Self::OfTarget(target) => halt.target == *target,
        });
        let (keys, lifted): (Vec<_>, Vec<_>) = named.map(|(key, halt)| (key.clone(), halt.clone())).unzip();
        if lifted.is_empty() {
            let which = match self {
                Self::WithId(id) => format!("with the id {}", clipped(id, 80)),
                Self::OfTarget(target) => format!("of {target}"),
            };
            let problem = format!("there is no halt {which}; `seamgate halt --list` shows what is halted");
            return Err(Error::conflict(problem).into());
        }
        tx.view.changes.halts.extend(keys.into_iter().map(|key| (key, None)));
        for Halt { id, target, .. } in &lifted {
            let entry = tx.actor.entry(Kind::Halt, Some("lifted"));
            tx.record(entry, &json!({"id": id, "target": target, "by": tx.actor.scope.principal}))?;
        }
        Ok(lifted)
    }
}
