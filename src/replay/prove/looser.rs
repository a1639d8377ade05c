//! Whether the real gate judges one example more loosely under new policies.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use super::counterexample::Example;
use super::pauses;
use crate::chain::{Claim, Decision, Pause};
use crate::contract::{Result, Seam, Verdict};
use crate::gate::Gate;
use crate::ledger::exact;
use crate::machine::judged_field;
use crate::policy::prove::is_as_strict;

/// In what way `new` is looser than `old`, if it is.
pub(super) fn how(old: &Gate, new: &Gate, seam: Seam, example: &Example) -> Result<Option<String>> {
    let (before, old_input) = old.judge_example(seam, example)?;
    let (after, new_input) = new.judge_example(seam, example)?;
    let verdicts = format!("{} becomes {}", before.verdict, after.verdict);
    match (before.verdict, after.verdict) {
        (_, Verdict::Deny) => return Ok(None),
        (Verdict::Deny, _) | (Verdict::Pause, Verdict::Allow) => return Ok(Some(verdicts)),
        _ => {}
    }

    let with_roles = |pause: &Pause| pause.or_roles(&old.settings().approvals.roles);
    // If the old pauses needed distinct approvers, each must be matched by a separate new pause.
    let need_one_each = pauses(&before).any(|pause| pause.distinct);
    let mut unused: Vec<_> = pauses(&after).map(with_roles).collect();
    let mut is_kept = |pause: &Pause| {
        let found = unused.iter().position(|other| is_as_strict(other, &with_roles(pause)));
        found.filter(|_| need_one_each).into_iter().for_each(|position| drop(unused.remove(position)));
        found.is_some()
    };
    if let Some(pause) = pauses(&before).find(|pause| !is_kept(pause)) {
        return Ok(Some(format!(
            "fewer or other people can approve, or approvers can do more with, what was paused as: {}",
            pause.reason
        )));
    }

    let new_charges = charges(&after);
    for (account, (amount, limit)) in charges(&before) {
        let (new_amount, new_limit) = new_charges.get(&account).copied().unwrap_or_default();
        if new_amount < amount {
            return Ok(Some(format!(
                "the budget {} is charged {new_amount}, and was charged {amount}",
                account.0
            )));
        } else if limit.is_some_and(|limit| new_limit.is_none_or(|new_limit| new_limit > limit)) {
            return Ok(Some(format!("the charge to the budget {} has a higher limit, or none", account.0)));
        }
    }

    // An edit was dropped if the old policies would still change what the new ones let through.
    let field = judged_field(seam);
    let [was, is] =
        [old_input, new_input].map(|input| input.and_then(|input| input.json().get(field).cloned()));
    let was_edited = was.as_ref() != example.get(field);
    let Some(is) = is.filter(|is| was_edited && Some(is) != was.as_ref()) else { return Ok(None) };
    let mut again = example.clone();
    again.insert(field.into(), is.clone());
    let edited_again =
        old.judge_example(seam, &again)?.1.is_some_and(|input| input.json().get(field) != Some(&is));
    Ok(edited_again.then(|| {
        format!("an edit is dropped: `{field}` goes on as {is}, and was {}", was.unwrap_or_default())
    }))
}

/// A budget's name, and a key.
type Account<'a> = (&'a str, Option<&'a str>);

/// The total and the lowest limit of each account.
fn charges(decision: &Decision) -> BTreeMap<Account<'_>, (Decimal, Option<Decimal>)> {
    let mut accounts: BTreeMap<_, (Decimal, Option<Decimal>)> = BTreeMap::new();
    for finding in decision.enforced() {
        if let Claim::Charge { budget, amount, key, limit } = &finding.claim {
            let (total, lowest) = accounts.entry((budget.as_str(), key.as_deref())).or_default();
            *total = total.saturating_add(exact(amount).unwrap_or_default());
            *lowest = limit.iter().filter_map(|limit| exact(limit).ok()).chain(*lowest).min();
        }
    }
    accounts
}
