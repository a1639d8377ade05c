//! Each tenant's account with the rolling budget, and what it has spent on each item.

use super::Model;
use crate::simulation::situations::Situation;
use crate::simulation::world::{BUDGET_CAP, BUDGET_WINDOW, Minutes, Request, StepId};

#[derive(Default)]
pub(super) struct Account {
    charges: Vec<Charge>,
    /// The latest time that the account has written down, even for a charge that was given back.
    latest: Option<Minutes>,
    /// How far the account's time was then ahead of the clock.
    lead: Minutes,
}

struct Charge {
    call: StepId,
    item: u8,
    amount: u8,
    at: Minutes,
}

impl Account {
    /// How far the account's time is ahead of the clock. It is not, unless its latest charge is a
    /// window or more in the future. It then carries on as if that charge had been made now.
    fn lead(&self, now: Minutes) -> Minutes {
        let ahead = self.latest.map_or(0, |latest| latest - now);
        [0, self.lead].into_iter().find(|lead| ahead - lead < BUDGET_WINDOW).unwrap_or(ahead)
    }

    /// Writes down the account's time, which never runs backwards, and returns it.
    fn advance(&mut self, now: Minutes) -> Minutes {
        self.lead = self.lead(now);
        let time = now + self.lead;
        *self.latest.insert(self.latest.map_or(time, |latest| latest.max(time)))
    }
}

impl Model {
    pub(super) fn can_afford(&mut self, request: Request) -> bool {
        let amount = request.action.amount;
        if amount == 0 {
            return true;
        }
        let account = self.accounts.entry(request.tenant()).or_default();
        let lead = account.lead(self.now);
        if lead != 0 && lead != account.lead {
            account.advance(self.now);
        }
        let in_all: u8 = account.charges.iter().map(|charge| charge.amount).sum();
        let recent = account.charges.iter().filter(|charge| self.now + lead - charge.at < BUDGET_WINDOW);
        let fits = recent.map(|charge| charge.amount).sum::<u8>() + amount <= BUDGET_CAP;
        let on_item = account.charges.iter().filter(|charge| charge.item == request.action.item);
        let fits_item =
            on_item.map(|charge| charge.amount).sum::<u8>() + amount <= request.action.item_limit();
        let is_renewed = fits && in_all + amount > BUDGET_CAP;
        self.note_if(!fits, Situation::BudgetSpent);
        self.note_if(is_renewed, Situation::BudgetRenewed);
        self.note_if(!fits && lead > 0, Situation::BudgetStillSpentAfterAStepBack);
        self.note_if(is_renewed && lead > 0, Situation::BudgetRenewedAfterAStepBack);
        self.note_if(fits && !fits_item, Situation::KeyBudgetSpent);
        self.note_if(is_renewed && !fits_item, Situation::KeyBudgetOutlastsTheWindow);
        fits && fits_item
    }

    pub(super) fn charge(&mut self, call: StepId, request: Request) {
        let amount = request.action.amount;
        if amount > 0 {
            let account = self.accounts.entry(request.tenant()).or_default();
            let at = account.advance(self.now);
            account.charges.push(Charge { call, item: request.action.item, amount, at });
        }
    }

    pub(super) fn refund(&mut self, call: StepId) {
        let request = self.calls[&call].request;
        self.note_if(request.action.amount > 0, Situation::BudgetRefunded);
        // An earlier charge for the same call is that of a read that failed, and stays.
        let charges = &mut self.accounts.entry(request.tenant()).or_default().charges;
        if let Some(latest) = charges.iter().rposition(|charge| charge.call == call) {
            charges.remove(latest);
        }
    }
}
