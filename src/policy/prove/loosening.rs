//! When one decision is looser than another: in its verdict, its approvers, its charges or its edits.

use std::rc::Rc;

use super::decision::Decision;
use super::edits::{Edit, exceeds};
use super::outputs::RuleOutput;
use super::patterns;
use super::terms::{Approximation, Sort, Term, all, any};
use super::values::{Kind, Symbolic};
use crate::chain::{Change, Pause};
use crate::contract::pattern;
use crate::policy::outputs::Output;

/// Whether any group of approvers who could satisfy `new` could satisfy `old` too, and with at least the same
/// powers. Default roles must already be filled in for both.
pub(crate) fn is_as_strict(new: &Pause, old: &Pause) -> bool {
    // Naming every field makes a new kind of term a compile error here, and not a wrong proof.
    let Pause { reason: _, roles, quorum, confirm, approvers, exclude, distinct, edits, escalate, standing } =
        old;
    let are_among = |new: &[String], old: &[String]| new.iter().all(|role| old.contains(role));
    let has_only_old_roles = roles.is_empty() || (!new.roles.is_empty() && are_among(&new.roles, roles));
    let has_only_old_approvers =
        approvers.as_ref().is_none_or(|old| new.approvers.as_ref().is_some_and(|new| new.is_subset(old)));
    let escalates_no_further = new.escalate.as_ref().is_none_or(|new| {
        escalate.as_ref().is_some_and(|old| new.after >= old.after && are_among(&new.roles, &old.roles))
    });
    let needs_the_same_people = !new.confirm
        && new.quorum >= *quorum
        && has_only_old_roles
        && has_only_old_approvers
        && escalates_no_further
        && new.exclude.is_superset(exclude);
    (*confirm || needs_the_same_people)
        && (new.distinct || !distinct)
        && new.edits <= *edits
        && new.standing <= *standing
}

pub(super) fn between(old: &Decision, new: &Decision, input: &Symbolic) -> Term {
    let drops = [drops_pause(old, new), drops_charge(old, new), drops_edit(old, new, input)];
    new.is_denied.not().and(&old.is_denied.or(&any(drops)))
}

/// The items of `old` that `new` does not have, and the positions of those that only `new` has.
fn changed<'a, T>(old: &'a [T], new: &[T], identity: impl Fn(&T) -> Term) -> (Vec<&'a T>, Vec<usize>) {
    let mut unmatched: Vec<_> = new.iter().map(&identity).enumerate().collect();
    let is_changed = |item: &&T| {
        let own = identity(item);
        unmatched.iter().position(|(_, other)| *other == own).map(|place| unmatched.remove(place)).is_none()
    };
    (old.iter().filter(is_changed).collect(), unmatched.into_iter().map(|(place, _)| place).collect())
}

fn drops_pause(old: &Decision, new: &Decision) -> Term {
    // If pauses need distinct approvers, one new pause cannot be assumed to cover several old ones.
    let may_be_distinct =
        old.pauses.iter().filter(|(_, terms)| terms.as_ref().is_none_or(|terms| terms.distinct));
    let may_be_shared = any(may_be_distinct.map(|(given, _)| given.member.exists())).not();
    let is_dropped = |(given, terms): &(RuleOutput, Option<Pause>)| {
        let covers = |other: &Option<Pause>| {
            other.as_ref().zip(terms.as_ref()).is_some_and(|(new, old)| is_as_strict(new, old))
        };
        let covering =
            new.pauses.iter().filter(|(_, other)| covers(other)).map(|(other, _)| other.member.exists());
        let is_looser = if terms.is_some() { true.into() } else { undecided(given) };
        all([given.member.exists(), any(covering).and(&may_be_shared).not(), is_looser])
    };
    any(changed(&old.pauses, &new.pauses, |(given, _)| given.member.identity()).0.into_iter().map(is_dropped))
}

fn undecided(given: &RuleOutput) -> Term {
    Term::free(Sort::Bool, "is loosened", vec![given.member.identity()], Some(given.approximation.clone()))
}

/// Whether less is charged to some account, or with a higher limit.
fn drops_charge(old: &Decision, new: &Decision) -> Term {
    let identity = |rule: &Vec<RuleOutput>| {
        Term::tag("rule", rule.iter().map(|given| given.member.identity()).collect())
    };
    let (removed, added) = changed(&old.charges, &new.charges, identity);
    let added: Vec<_> = added.into_iter().filter_map(|place| new.charges.get(place)).collect();
    // Equal values of one rule count once, so only a rule with one value has a known total.
    let single = |rule: &&Vec<RuleOutput>| match rule.as_slice() {
        [only] if only.member.loops.is_empty() => Some(only.clone()),
        _ => None,
    };
    let is_dropped = |rule: &&Vec<RuleOutput>| {
        let Some(charge) = single(rule) else {
            return any(rule.iter().map(|given| given.member.exists().and(&undecided(given))));
        };
        let is_same = |other: &RuleOutput, name| {
            let own = charge.field(name);
            let other = other.field(name);
            own.equals(&other, &charge.approximation).or(&own.shares_kind(&other, &[Kind::Undefined]))
        };
        let shares_account = |other: &RuleOutput| is_same(other, "budget").and(&is_same(other, "key"));
        // The gate takes `7` and `"7"` as one key, so an old charge counts unless it is plainly to another account.
        let may_share_account = |other: &RuleOutput| {
            let have_other_types = charge.field("key").shares_kind(&other.field("key"), &Kind::DEFINED).not();
            is_same(other, "budget").and(&is_same(other, "key").or(&have_other_types))
        };
        let total = |rules: &[&Vec<RuleOutput>], counts: &dyn Fn(&RuleOutput) -> Term| {
            rules.iter().filter_map(single).fold(Term::real("0"), |total, other| {
                let amount = other
                    .member
                    .condition
                    .and(&counts(&other))
                    .ite(&other.field("amount").number(), &Term::real("0"));
                Term::apply("+", Sort::Real, &[&total, &amount])
            })
        };
        let limit = charge.field("limit");
        let keeps_limit = new.charges.iter().flatten().map(RuleOutput::renamed).map(|other| {
            let is_as_low = other
                .field("limit")
                .is(Kind::Number)
                .and(&other.field("limit").number().test("<=", &limit.number()));
            other.member.exists_with(&shares_account(&other).and(&is_as_low))
        });
        let is_lower = total(&added, &shares_account).test("<", &total(&removed, &may_share_account));
        charge.member.condition.and(&is_lower.or(&limit.is_defined().and(&any(keeps_limit).not())))
    };
    any(removed.iter().map(is_dropped))
}

fn drops_edit(old: &Decision, new: &Decision, input: &Symbolic) -> Term {
    let is_dropped = |edit: &Edit| {
        let Edit { given, .. } = edit;
        if edit.change.is_none() {
            return given.member.exists().and(&undecided(given));
        }
        let covering = new.edits.iter().map(|other| {
            let other = Edit { given: other.given.renamed(), ..other.clone() };
            other.given.member.exists_with(&covers(&other, edit))
        });
        // A `set` in another rule may write the value that this edit then changes.
        let is_fed = [old, new].iter().flat_map(|decision| &decision.edits).any(|other| {
            other.output == Output::Set && other.given.member.identity() != given.member.identity()
        });
        let matters = reaches(input, &edit.path, &given.approximation, &|value| changes(edit, value));
        let matters = any([matters, (is_fed || edit.output == Output::Set && edit.path.len() > 2).into()]);
        given.member.exists_with(&matters.and(&any(covering).not()))
    };
    let identity = |edit: &Edit| Term::tag(edit.output.name(), vec![edit.given.member.identity()]);
    any(changed(&old.edits, &new.edits, identity).0.into_iter().map(is_dropped))
}

/// Whether `new` does all that `old` does.
fn covers(new: &Edit, old: &Edit) -> Term {
    let is_above = new.path.len() <= old.path.len()
        && new.path.iter().zip(&old.path).all(|(own, other)| own == other || own == "*");
    let is_same_place = is_above && new.path.len() == old.path.len();
    let is_same = |name| new.given.field(name).equals(&old.given.field(name), &old.given.approximation);
    match (&new.change, &old.change) {
        _ if !is_above => false.into(),
        (Some(Change::Remove), Some(Change::Set(_) | Change::Cap(_))) => false.into(),
        (Some(Change::Remove), _) => true.into(),
        (Some(Change::MaskAll), _) => (old.output == Output::Mask).into(),
        (Some(Change::MaskText(_)), Some(Change::MaskText(_))) => is_same("text"),
        (Some(Change::MaskPattern(_)), Some(Change::MaskPattern(_))) => is_same("pattern"),
        (Some(Change::Set(_)), Some(Change::Set(_))) if is_same_place => is_same("value"),
        (Some(Change::Cap(_)), Some(Change::Cap(_))) if is_same_place => {
            new.given.field("max").number().test("<=", &old.given.field("max").number())
        }
        _ => false.into(),
    }
}

/// Whether `test` holds of a value at `path`.
fn reaches(
    value: &Symbolic,
    path: &[String],
    approximation: &Rc<Approximation>,
    test: &dyn Fn(&Symbolic) -> Term,
) -> Term {
    match path.split_first() {
        None => test(value),
        Some((name, rest)) if name == "*" || name.parse::<usize>().is_ok() => {
            let in_member =
                value.has_member(approximation, |member| reaches(member, rest, approximation, test));
            in_member.or(&reaches(&value.field(name, approximation), rest, approximation, test))
        }
        Some((name, rest)) => reaches(&value.field(name, approximation), rest, approximation, test),
    }
}

/// True at least where `edit` would change `value`.
fn changes(edit: &Edit, value: &Symbolic) -> Term {
    let Edit { given, change, .. } = edit;
    let in_text = match change {
        Some(Change::Set(_)) => return given.field("value").equals(value, &given.approximation).not(),
        Some(Change::Cap(_)) => return exceeds(value, &given.field("max"), &given.approximation),
        Some(Change::Remove) | None => return value.is_defined(),
        Some(Change::MaskAll) => Some(true.into()),
        Some(Change::MaskText(_)) => Some(value.text().test("str.contains", &given.field("text").text())),
        Some(Change::MaskPattern(_)) => {
            let language = given
                .field("pattern")
                .known_text()
                .and_then(|text| patterns::search(pattern::compile(text).ok()?.as_str()));
            language.map(|language| value.text().test("str.in_re", &language))
        }
    };
    // A mask of a result's text is also applied to its JSON, where it can find a match that an escape hides
    // in the text.
    let has_escape = Term::from(edit.path == ["result", "text"])
        .and(&value.text().test("str.contains", &Term::text("\\")));
    let unlikely = Rc::new(Approximation { is_choice: true, ..Approximation::clone(&given.approximation) });
    let in_escape =
        has_escape.and(&Term::free(Sort::Bool, "is escaped", vec![given.member.identity()], Some(unlikely)));
    let in_text = value.is(Kind::String).and(&in_text.unwrap_or_else(|| undecided(given)).or(&in_escape));
    let has_contents =
        value.has_member(&given.approximation, |member| member.is_any(&[Kind::Null, Kind::Bool]).not());
    in_text.or(&value.is(Kind::Number).or(&has_contents).and(&undecided(given)))
}
