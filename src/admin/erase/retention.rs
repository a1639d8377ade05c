//! Erasing by age, on a schedule.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};

use super::{Erased, Erasure, Steps, Target, erase, payloads, scrub};
use crate::contract::{Principal, Result, duration};
use crate::gate::Gate;
use crate::ledger::Window;

const LAST_RUN: &str = "retention_ran_at";
const LONGEST_INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// No calendar window of a budget is longer.
const CALENDAR_WINDOW: Duration = Duration::from_secs(367 * 24 * 3600);
const STEP_CHARGES: i64 = 64;

/// How long payloads are kept, and how long evidence is. `None` is for ever.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Retention {
    pub payloads: Option<Duration>,
    pub evidence: Option<Duration>,
}

impl Retention {
    /// Erases whatever is past its retention period. `how` has the options for each erasure.
    pub(crate) fn apply(self, gate: &Gate, how: &Erasure<'_>) -> Result<Erased> {
        let mut total = Erased::default();
        // Erase by the evidence period first. It is the longer one, so the oldest payloads go without their
        // evidence being restated.
        for (kept, includes_evidence) in [(self.evidence, true), (self.payloads, false)] {
            if let Some(kept) = kept {
                let target = Target::Age { before: before(gate.store().now(), kept) };
                let erased = erase(gate, &target, &Erasure { includes_evidence, ..*how })?;
                total = if how.is_dry_run { erased } else { total.and(erased) };
            }
        }
        Ok(total)
    }

    /// Finishes any interrupted erasure. Then applies the retention, unless some process has done so within
    /// [`Self::interval`]. Does nothing while another erasure is running.
    pub(crate) fn keep_up(self, gate: &Gate, is_stopped: &dyn Fn() -> bool) -> Result<()> {
        let store = gate.store();
        let now = gate.store().now();
        let (last, unfinished) = store.read(|tx| Ok((tx.meta(LAST_RUN)?, payloads::unfinished(tx)?)))?;
        let last = last.and_then(|time| time.parse::<DateTime<Utc>>().ok()).filter(|last| *last <= now);
        let is_due =
            self.interval().is_some_and(|every| last.is_none_or(|last| duration::after(last, every) <= now));
        if !is_due && unfinished.is_none() {
            return Ok(());
        }
        let Some(turn) = store.try_lease(super::LEASE)? else { return Ok(()) };
        if payloads::finish(&mut Steps::new(gate, is_stopped))? {
            scrub(gate, false)?;
        }
        drop(turn);
        if is_due {
            let by = Principal::new("retention");
            self.apply(gate, &Erasure { is_stopped, ..Erasure::new(&by, "") })?;
            store.write(|tx| tx.set_meta(LAST_RUN, &now.to_rfc3339()))?;
        }
        Ok(())
    }

    pub(crate) fn interval(self) -> Option<Duration> {
        self.payloads.or(self.evidence).map(|kept| (kept / 10).min(LONGEST_INTERVAL))
    }
}

fn before(now: DateTime<Utc>, length: Duration) -> DateTime<Utc> {
    let start = TimeDelta::from_std(length).ok().and_then(|length| now.checked_sub_signed(length));
    start.unwrap_or(DateTime::UNIX_EPOCH).max(DateTime::UNIX_EPOCH)
}

/// Deletes the charges from before `cut_off` that are outside every budget's window. Each account keeps the
/// latest such charge, because it holds the running total.
pub(super) fn delete_old_charges(steps: &mut Steps<'_>, cut_off: DateTime<Utc>) -> Result<()> {
    let store = steps.gate.store();
    let budgets = steps.gate.settings().budgets.values();
    let rolling = budgets
        .filter_map(|budget| if let Window::Rolling(length) = budget.window { Some(length) } else { None });
    let horizon = cut_off.min(before(store.now(), rolling.fold(CALENDAR_WINDOW, Duration::max)));
    for (account, kept, count) in store.read(|tx| tx.accounts_with_charges_before(horizon))? {
        for _ in (0..count - 1).step_by(STEP_CHARGES as usize) {
            steps.write(&|tx| tx.delete_charges(&account, kept, STEP_CHARGES))?;
        }
    }
    Ok(())
}
