//! A decision at `before_model` or `after_model`.

use super::approvals::{self, ApprovalTerms};
use super::{
    CallResult, Command, Context, Draw, Event, GateTx, Judged, Learned, Meter, Step, budgets, decision,
    halts, session, tenant_state,
};
use crate::audit::Entry;
use crate::chain::Finding;
use crate::contract::Verdict;
use crate::ledger::{Binding, Key};

pub(crate) struct ModelTurn {
    pub judged: Judged,
    pub bound: Binding,
    /// Whether this is an auxiliary request, and not a step of a run. It cannot wait for approval, so a pause
    /// refuses it.
    pub is_auxiliary: bool,
    /// The budgets of tokens or cost that must have something left.
    pub budgets: Vec<Meter>,
    /// What a reply cost. The cost is known only afterwards, so it may exceed the limit.
    pub usage: Vec<Draw>,
    pub learned: Learned,
}

pub(crate) enum ModelVerdict {
    Allowed,
    Paused { approval: String, message: String },
    Denied { message: String },
}

impl ModelTurn {
    fn about(&self) -> Entry {
        Entry { status: self.is_auxiliary.then(|| "aside".into()), ..Entry::default() }
    }
}

impl Command for ModelTurn {
    type Reply = ModelVerdict;

    fn keys(&self, context: &Context) -> Vec<Key> {
        let meters = self.budgets.iter().chain(self.usage.iter().map(|draw| &draw.meter));
        let mut keys: Vec<_> = meters.flat_map(Meter::keys).chain([Key::Halts]).collect();
        keys.extend(self.judged.keys(context));
        keys.extend(approvals::keys(&self.bound, &self.judged, context));
        keys.extend(self.learned.keys(context));
        keys
    }

    fn likely_events(&self) -> Vec<Event> {
        vec![self.judged.likely_event(|_| self.about())]
    }

    fn bytes(&self) -> usize {
        self.judged.bytes() + self.learned.bytes()
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<ModelVerdict> {
        let Self { judged, bound, .. } = self;
        let mut findings = judged.current_findings(tx)?;
        findings.extend(halts::refusals(tx, &tx.actor.scope.principal, None)?);
        for meter in &self.budgets {
            if meter.remaining(tx)?.is_zero() {
                let name = &meter.account.budget;
                let budget = &meter.budget;
                let reason = format!("the budget {name} of {} {} is spent", meter.limit(), budget.period());
                findings.push(Finding::over_budget(name, reason));
            }
        }
        // A host sends a paused reply again once it is approved. Its tokens were charged the first time.
        if tx.actor.scope.hosting.is_none()
            || approvals::find_outside_runs(tx.view, &bound.request)?.is_none()
        {
            budgets::draw(tx, &self.usage, None)?;
        }

        let ruling = if self.is_auxiliary {
            judged.without_approval(findings)
        } else {
            let existing = approvals::find(tx.view, bound)?;
            let terms = ApprovalTerms::of_paused_text(bound, existing);
            approvals::decide(tx, judged, findings, terms)?
        };
        decision::log(tx, judged, &ruling, self.about())?;
        Ok(match (ruling.decision.verdict, &ruling.approval) {
            (Verdict::Allow, _) => {
                session::remember(tx, &ruling.decision);
                tenant_state::remember(tx, &ruling.decision);
                session::learn(tx, &self.learned)?;
                ModelVerdict::Allowed
            }
            (Verdict::Pause, Some(approval)) => ModelVerdict::Paused {
                message: CallResult::paused(&ruling.decision, approval).message,
                approval: approval.id.clone(),
            },
            _ => ModelVerdict::Denied { message: ruling.decision.denial() },
        })
    }
}
