//! Checking budgets, drawing on them, and giving charges back.

use chrono::{DateTime, Utc};
use rust_decimal::Decimal;

use super::{Command, Context, GateTx, Judged, Step, View, session, tenant_state};
use crate::chain::{Finding, combine};
use crate::contract::{Seam, Verdict};
use crate::ledger::{Account, Budget, Charge, Key, remaining};

/// A charge that is dated at most this far ahead of the clock is never treated as a clock error.
const CLOCK_TOLERANCE_MICROS: i64 = 60_000_000;

/// One account, in the window that was open when a command was prepared.
///
/// The window's start is part of a [`Key`], so it must be known before the lock is taken. A window
/// that has ended since then only makes more charges count.
#[derive(Clone)]
pub(crate) struct Meter {
    pub account: Account,
    pub budget: Budget,
    /// The lowest limit that a rule gave with a charge.
    pub rule_limit: Option<Decimal>,
    /// In microseconds.
    prepared_at: i64,
    window_start: Option<i64>,
}

pub(crate) struct Draw {
    pub meter: Meter,
    pub amount: Decimal,
}

/// What a call would draw.
#[derive(Default)]
pub(crate) struct Price {
    pub draws: Vec<Draw>,
    /// The charges that cannot be made at all, such as a negative one.
    pub refusals: Vec<Finding>,
    /// Whether an amount may have come from a look-up, which the model must not see.
    pub hides_figures: bool,
}

impl Meter {
    pub(crate) fn new(account: Account, budget: Budget, now: DateTime<Utc>) -> Self {
        let window_start = budget.window_start(now).map(|start| start.timestamp_micros());
        Self { account, budget, rule_limit: None, prepared_at: now.timestamp_micros(), window_start }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        let earlier = self.window_start.map(|start| Key::SpentBefore(self.account.id.clone(), start));
        [Key::LastCharge(self.account.id.clone())].into_iter().chain(earlier)
    }

    /// The lower of the budget's limit and the rule's.
    pub(crate) fn known_limit(&self) -> Option<Decimal> {
        self.budget.limit.into_iter().chain(self.rule_limit).min()
    }

    pub(crate) fn limit(&self) -> Decimal {
        self.known_limit().unwrap_or_default()
    }

    /// What the model is told of a charge that does not fit.
    fn shortfall(&self, left: Decimal, amount: Decimal, hides_figures: bool) -> Finding {
        let name = &self.account.budget;
        let limit = self.limit();
        let period = self.budget.period();
        let reason = match hides_figures || self.rule_limit.is_some() {
            true => format!("the budget {name} does not have enough left for this call"),
            false => {
                format!("the budget {name} has {left} left of {limit} {period}, and this needs {amount}")
            }
        };
        Finding::over_budget(name, reason)
    }

    fn now(&self, view: &View) -> i64 {
        self.prepared_at.max(view.now.timestamp_micros())
    }

    /// How far the account's time is ahead of the clock.
    ///
    /// An account's time never runs backwards, so setting the clock back renews nothing. But one
    /// charge from a clock that was a year ahead must not freeze the budget for a year. So once the
    /// latest charge is more than a window ahead, the account goes on from there as if that were now.
    fn clock_offset(&self, view: &View) -> Step<i64> {
        let (Some(last), Some(window)) = (view.last_charge(&self.account.id)?, self.budget.window_micros())
        else {
            return Ok(0);
        };
        let ahead = last.at.saturating_sub(self.now(view));
        let explains = |offset: &i64| ahead.saturating_sub(*offset) <= window.max(CLOCK_TOLERANCE_MICROS);
        Ok([0, last.clock_offset].into_iter().find(explains).unwrap_or(ahead))
    }

    fn used(&self, view: &View) -> Step<Decimal> {
        let total = view.last_charge(&self.account.id)?.map_or(Decimal::ZERO, |last| last.total);
        let Some(start) = self.window_start else { return Ok(total.normalize()) };
        let start = start.saturating_add(self.clock_offset(view)?);
        Ok(total.saturating_sub(view.spent_before(&self.account.id, start)?).normalize())
    }

    pub(super) fn remaining(&self, tx: &mut GateTx<'_>) -> Step<Decimal> {
        // Save a new offset even if nothing is drawn. Otherwise the latest charge would count as "now" for
        // ever.
        let offset = self.clock_offset(tx.view)?;
        if offset != 0
            && tx.view.last_charge(&self.account.id)?.is_some_and(|last| last.clock_offset != offset)
        {
            self.charge(tx, None, Decimal::ZERO)?;
        }
        Ok(remaining(self.limit(), self.used(tx.view)?))
    }

    fn charge(&self, tx: &mut GateTx<'_>, call: Option<&str>, amount: Decimal) -> Step<()> {
        let clock_offset = self.clock_offset(tx.view)?;
        let now = self.now(tx.view).saturating_add(clock_offset);
        let (at, total) = match tx.view.last_charge(&self.account.id)? {
            Some(last) => (now.max(last.at.saturating_add(1)), last.total.saturating_add(amount)),
            None => {
                tx.view.changes.accounts.push(self.account.clone());
                (now, amount)
            }
        };
        let account = self.account.id.clone();
        let call = call.map(String::from);
        tx.view.changes.charges.push(Charge {
            account,
            at,
            call,
            amount,
            total,
            refunds: None,
            clock_offset,
            rule_limit: self.rule_limit,
        });
        Ok(())
    }
}

impl Price {
    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        self.draws.iter().flat_map(|draw| draw.meter.keys())
    }

    /// Adds a refusal to `findings` for each charge that cannot be made.
    pub(super) fn check(&self, tx: &mut GateTx<'_>, tool: &str, findings: &mut Vec<Finding>) -> Step<()> {
        let mut refusals = self.refusals.clone();
        for Draw { meter, amount } in &self.draws {
            let left = meter.remaining(tx)?;
            if *amount > left {
                refusals.push(meter.shortfall(left, *amount, self.hides_figures));
            }
        }
        // A call that is denied anyway draws on nothing, and its caller has no need to know what is left.
        let is_denied = || {
            combine(Seam::BeforeTool, tool, findings.clone(), &Default::default()).verdict == Verdict::Deny
        };
        if !refusals.is_empty() && !is_denied() {
            findings.extend(refusals);
        }
        Ok(())
    }
}

pub(super) fn draw(tx: &mut GateTx<'_>, draws: &[Draw], call: Option<&str>) -> Step<()> {
    let mut draws = draws.iter().filter(|draw| !draw.amount.is_zero());
    draws.try_for_each(|Draw { meter, amount }| meter.charge(tx, call, *amount))
}

/// Refunds the latest charge of `call` to each account, in the window in which it was made. An earlier charge
/// belongs to a read that failed and was retried, and is not refunded.
pub(super) fn refund(tx: &mut GateTx<'_>, call: &str) -> Step<()> {
    let mut charges = tx.view.open_charges(call)?;
    charges.sort_by(|a, b| a.account.cmp(&b.account).then(b.at.cmp(&a.at)));
    charges.dedup_by(|earlier, latest| earlier.account == latest.account);
    tx.view.require(charges.iter().map(|charge| Key::LastCharge(charge.account.clone())))?;
    for charge in charges {
        let last = tx.view.last_charge(&charge.account)?.unwrap_or(&charge);
        let compensation = Charge {
            at: last.at.saturating_add(1),
            amount: -charge.amount,
            total: last.total.saturating_sub(charge.amount),
            refunds: Some(charge.at),
            clock_offset: last.clock_offset,
            rule_limit: last.rule_limit,
            ..charge.clone()
        };
        tx.view.changes.charges.push(compensation);
    }
    Ok(())
}

/// Reads what each account has used in its window, and the limit that a rule last gave for it.
pub(crate) struct Balances(pub Vec<Meter>);

impl Command for Balances {
    type Reply = Vec<(Decimal, Option<Decimal>)>;

    fn keys(&self, _: &Context) -> Vec<Key> {
        self.0.iter().flat_map(Meter::keys).collect()
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<Self::Reply> {
        let balance = |meter: &Meter| {
            let last = tx.view.last_charge(&meter.account.id)?;
            Ok((meter.used(tx.view)?, last.and_then(|charge| charge.rule_limit)))
        };
        self.0.iter().map(balance).collect()
    }
}

/// Replays a logged decision on a scratch store. Returns the policies' findings together with those of the
/// budgets.
pub(crate) struct Replay {
    pub judged: Judged,
    /// The call's id and its price, if it would have been sent.
    pub dispatch: Option<(String, Price)>,
    /// Whether it was allowed at the time. Its effects are replayed whatever the policies say now.
    pub went_ahead: bool,
    /// Whether an earlier decision about the same effect has gone ahead.
    pub is_repeat: bool,
}

impl Command for Replay {
    type Reply = Vec<Finding>;

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<Vec<Finding>> {
        let mut findings = self.judged.findings.clone();
        if let Some((call, price)) = &self.dispatch {
            price.check(tx, self.judged.input.tool(), &mut findings)?;
            if self.went_ahead {
                draw(tx, &price.draws, Some(call))?;
            }
        }
        if self.went_ahead {
            let decision = self.judged.without_approval(findings.clone()).decision;
            session::remember(tx, &decision);
            if !self.is_repeat {
                tenant_state::remember(tx, &decision);
            }
        }
        Ok(findings)
    }
}

/// Gives back what [`Replay`] drew for a call that had no effect.
pub(crate) struct Refund(pub String);

impl Command for Refund {
    type Reply = ();

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<()> {
        refund(tx, &self.0)
    }
}
