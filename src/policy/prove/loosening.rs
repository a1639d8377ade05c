//! When one decision is looser than another: in its verdict, its approvers, its charges or its edits.

use std::rc::Rc;

use super::decision::Decision;
use super::edits::{Edit, exceeds};
use super::outputs::Given;
use super::patterns;
use super::terms::{Doubt, Sort, Term, all, any};
use super::values::{Kind, Symbolic};
use crate::chain::{Change, Pause};
use crate::contract::pattern;
use crate::policy::outputs::Output;

/// Whether everyone who could meet `new` together could meet `old` too, and could do as much there.
/// Both have their default roles.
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
    // Where different people may be needed, the new pause that covers one may be needed for another too.
    let may_be_distinct =
        old.pauses.iter().filter(|(_, terms)| terms.as_ref().is_none_or(|terms| terms.distinct));
    let may_be_shared = any(may_be_distinct.map(|(given, _)| given.member.exists())).not();
    let is_dropped = |(given, terms): &(Given, Option<Pause>)| {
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

fn undecided(given: &Given) -> Term {
    Term::free(Sort::Bool, "is loosened", vec![given.member.identity()], Some(given.doubt.clone()))
}

/// Whether less is charged to some account, or with a higher limit.
fn drops_charge(old: &Decision, new: &Decision) -> Term {
    let identity =
        |rule: &Vec<Given>| Term::tag("rule", rule.iter().map(|given| given.member.identity()).collect());
    let (removed, added) = changed(&old.charges, &new.charges, identity);
    let added: Vec<_> = added.into_iter().filter_map(|place| new.charges.get(place)).collect();
    // Equal values of one rule count once, so only a rule with one value has a known total.
    let single = |rule: &&Vec<Given>| match rule.as_slice() {
        [only] if only.member.loops.is_empty() => Some(only.clone()),
        _ => None,
    };
    let is_dropped = |rule: &&Vec<Given>| {
        let Some(charge) = single(rule) else {
            return any(rule.iter().map(|given| given.member.exists().and(&undecided(given))));
        };
        let is_same = |other: &Given, name| {
            let (own, other) = (charge.field(name), other.field(name));
            own.equals(&other, &charge.doubt).or(&own.shares_kind(&other, &[Kind::Undefined]))
        };
        let shares_account = |other: &Given| is_same(other, "budget").and(&is_same(other, "key"));
        // The gate takes `7` and `"7"` as one key, so an old charge counts unless it is plainly to another account.
        let may_share_account = |other: &Given| {
            let have_other_types = charge.field("key").shares_kind(&other.field("key"), &Kind::DEFINED).not();
            is_same(other, "budget").and(&is_same(other, "key").or(&have_other_types))
        };
        let total = |rules: &[&Vec<Given>], counts: &dyn Fn(&Given) -> Term| {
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
        let keeps_limit = new.charges.iter().flatten().map(Given::renamed).map(|other| {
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
        // Another edit may put there what this one then changes.
        let is_fed = [old, new].iter().flat_map(|decision| &decision.edits).any(|other| {
            other.output == Output::Set && other.given.member.identity() != given.member.identity()
        });
        let matters = reaches(input, &edit.path, &given.doubt, &|value| changes(edit, value));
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
    let is_same = |name| new.given.field(name).equals(&old.given.field(name), &old.given.doubt);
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
fn reaches(value: &Symbolic, path: &[String], doubt: &Rc<Doubt>, test: &dyn Fn(&Symbolic) -> Term) -> Term {
    match path.split_first() {
        None => test(value),
        Some((name, rest)) if name == "*" || name.parse::<usize>().is_ok() => {
            let in_member = value.has_member(doubt, |member| reaches(member, rest, doubt, test));
            in_member.or(&reaches(&value.field(name, doubt), rest, doubt, test))
        }
        Some((name, rest)) => reaches(&value.field(name, doubt), rest, doubt, test),
    }
}

/// True at least where `edit` would change `value`.
fn changes(edit: &Edit, value: &Symbolic) -> Term {
    let Edit { given, change, .. } = edit;
    let in_text = match change {
        Some(Change::Set(_)) => return given.field("value").equals(value, &given.doubt).not(),
        Some(Change::Cap(_)) => return exceeds(value, &given.field("max"), &given.doubt),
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
    // A mask of a result's text also goes over its JSON, where an escape may have hidden the match.
    let has_escape = Term::from(edit.path == ["result", "text"])
        .and(&value.text().test("str.contains", &Term::text("\\")));
    let unlikely = Rc::new(Doubt { is_choice: true, ..Doubt::clone(&given.doubt) });
    let in_escape =
        has_escape.and(&Term::free(Sort::Bool, "is escaped", vec![given.member.identity()], Some(unlikely)));
    let in_text = value.is(Kind::String).and(&in_text.unwrap_or_else(|| undecided(given)).or(&in_escape));
    let has_contents =
        value.has_member(&given.doubt, |member| member.is_any(&[Kind::Null, Kind::Bool]).not());
    in_text.or(&value.is(Kind::Number).or(&has_contents).and(&undecided(given)))
}
