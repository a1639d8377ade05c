//! In a rule that restricts, an undefined value is a fault unless the rule only tests or matches that value.
//!
//! The default is the fault: a gap that an expression neither passes on nor consumes is needed. So a form
//! of Rego that the walk has no case for gets a guard, and cannot switch a restriction off.

use std::rc::Rc;

use regorus::unstable::{Expr, Ref, Rule, RuleHead};

use super::notes::{Absence, Cause, Gap, Known, Note, Role, Use};
use super::types::{Kinds, Names, Origin, Type};
use super::walk::Walk;
use crate::policy::Semantics;
use crate::policy::program::RuleAt;
use crate::policy::syntax::{Node, steps};

/// The builtins that ask whether a value matches. One that is missing does not.
const MATCHES: [&str; 10] = [
    "contains",
    "endswith",
    "glob.match",
    "net.cidr_contains",
    "net.cidr_intersects",
    "regex.match",
    "regex.template_match",
    "startswith",
    "strings.any_prefix_match",
    "strings.any_suffix_match",
];

/// The builtins of several arguments that only transform one of them, with its position.
const TRANSFORMS: [(&str, usize); 14] = [
    ("array.slice", 0),
    ("indexof", 0),
    ("regex.find_all_string_submatch_n", 1),
    ("regex.find_n", 1),
    ("regex.replace", 0),
    ("regex.split", 1),
    ("replace", 0),
    ("split", 0),
    ("substring", 0),
    ("trim", 0),
    ("trim_left", 0),
    ("trim_prefix", 0),
    ("trim_right", 0),
    ("trim_suffix", 0),
];

/// What a body has done with its gaps so far.
#[derive(Clone, Default)]
pub(super) struct GapUses {
    /// Those of the expressions just walked, which nothing has consumed yet.
    pending: Vec<Gap>,
    /// Those that the statement at hand tests or matches.
    pub matched: Vec<Node>,
    /// Those that an earlier statement has tested or matched, so that they are closed from there on.
    pub closed: Vec<Node>,
    /// Those of assigned variables that go into the text of a reason.
    in_reasons: Vec<Gap>,
    /// How many statements may not hold, apart from iteration.
    pub conditions: usize,
    /// Those of the body's variables. Each ends the body at its assignment, whatever comes after.
    pub of_variables: Vec<Gap>,
}

impl Walk<'_> {
    /// Whether the bundle's semantics have this rule. An older bundle keeps the guards that decided with it.
    pub(super) fn is_strict(&self) -> bool {
        self.setting.bundle.semantics >= Semantics::UNDEFINED_IS_A_FAULT
    }

    pub(super) fn consume(&mut self, known: &Known, usage: Use) {
        self.frame.notes.extend(known.gaps.iter().map(|gap| Note::Used(gap.clone(), usage)));
        self.dismiss(&known.gaps);
        if usage < Use::Strict {
            self.frame.gap_uses.matched.extend(known.gaps.iter().map(|gap| gap.node));
        }
    }

    /// In a restriction, each of these gaps is a fault.
    pub(super) fn need<'g>(&mut self, gaps: impl IntoIterator<Item = &'g Gap>) {
        if self.is_strict() {
            let needed =
                |gap: &Gap| Note::Used(Gap { only_in_restrictions: true, ..gap.clone() }, Use::Strict);
            self.frame.notes.extend(gaps.into_iter().map(needed));
        }
    }

    /// Takes `gaps` as dealt with, because they live on in a variable or a helper, or were tested.
    pub(super) fn dismiss(&mut self, gaps: &[Gap]) {
        self.frame.gap_uses.pending.retain(|pending| gaps.iter().all(|gap| gap.node != pending.node));
    }

    /// The statement at hand asks only about this value, so it is fair that it does not hold without it.
    pub(super) fn take_as_tested(&mut self, known: &Known) {
        self.dismiss(&known.gaps);
        self.frame.gap_uses.matched.extend(known.gaps.iter().map(|gap| gap.node));
    }

    /// Walks an expression or a statement, and needs each gap of its parts that it has lost.
    pub(super) fn accounting_for_gaps(&mut self, walk: impl FnOnce(&mut Self) -> Known) -> Known {
        let outer = std::mem::take(&mut self.frame.gap_uses.pending);
        let known = walk(self);
        self.dismiss(&known.gaps);
        let lost = std::mem::replace(&mut self.frame.gap_uses.pending, outer);
        self.need(&lost);
        self.frame.gap_uses.pending.extend(known.gaps.iter().cloned());
        known
    }

    /// Walks a statement that holds only if all that it tests or matches is there.
    pub(super) fn closing_gaps(&mut self, walk: impl FnOnce(&mut Self)) {
        self.frame.gap_uses.matched.clear();
        walk(self);
        let GapUses { matched, closed, .. } = &mut self.frame.gap_uses;
        closed.append(matched);
    }

    /// Walks a `not`, an `every` or a comprehension, in which an undefined value does not simply end the body.
    pub(super) fn enclosed<T>(&mut self, role: Role, walk: impl FnOnce(&mut Self) -> T) -> T {
        let (start, closed) = (self.frame.notes.len(), self.frame.gap_uses.closed.len());
        let value = walk(self);
        self.frame.gap_uses.closed.truncate(closed);
        self.frame.gap_uses.matched.clear();
        let notes = Rc::new(self.frame.notes.split_off(start));
        self.frame.notes.push(Note::Body { names_tool: false, role, notes });
        value
    }

    /// `x := table[key]` ends the body if there is no such entry, which is fair only if `x` is then just
    /// matched. For an entry of state, the assignment itself asks whether it has been remembered.
    pub(super) fn keep_assigned_gaps(&mut self, value: &Expr, gaps: &mut Vec<Gap>) {
        gaps.retain(|gap| self.is_strict() && gap.cause != Cause::NotRemembered);
        let (root, steps) = steps(value);
        // A test of the entry, or of its table, as in `count(parts) > 1`. A list's ends are usually there.
        let tested = |step: &&Expr| match step {
            Expr::RefBrack { refr, index, .. } => {
                let index = index.span().text();
                index == "0"
                    || index.contains("count(")
                    || self.frame.shown.iter().any(|shown| shown.contains(refr.span().text()))
            }
            _ => false,
        };
        let is_shown = |gap: &Gap| {
            self.frame.shown.iter().any(|shown| shown == gap.span.text())
                || steps.iter().any(|step| Node::of(step) == gap.node && tested(step))
        };
        let is_of_value = |gap: &Gap| steps.iter().chain([&root]).any(|step| Node::of(step) == gap.node);
        let warned_of = gaps.iter().find(|gap| is_of_value(gap) && !is_shown(gap)).map(|gap| gap.node);
        for gap in gaps {
            (gap.is_assigned, gap.only_in_restrictions) = (true, true);
            self.frame.notes.extend((warned_of != Some(gap.node)).then_some(Note::Quiet(gap.node)));
        }
    }

    /// A variable's value where it is read.
    pub(super) fn read_variable(&self, mut known: Known) -> Known {
        known.gaps.retain(|gap| !self.is_strict() || !self.frame.gap_uses.closed.contains(&gap.node));
        known
    }

    /// A value that goes into the text of a reason. Gives what is left to consume of it.
    pub(super) fn put_in_reason(&mut self, known: &Known) -> Known {
        let (assigned, others) = known.gaps.iter().cloned().partition(|gap| gap.is_assigned);
        self.dismiss(&known.gaps);
        self.frame.gap_uses.in_reasons.extend::<Vec<_>>(assigned);
        Known { gaps: others, ..known.clone() }
    }

    /// Needs each variable that the body, which gives `result`, has not tested, matched or passed on.
    pub(super) fn end_body(&mut self, result: &Known) {
        let GapUses { in_reasons, conditions, of_variables, closed, matched, .. } =
            self.frame.gap_uses.clone();
        let others = in_reasons.iter().chain(&result.gaps).map(|gap| gap.node);
        let settled: Vec<_> = closed.into_iter().chain(matched).chain(others).collect();
        self.need(of_variables.iter().filter(|gap| !settled.contains(&gap.node)));
        // `reason := blocked[vendor]` is the test if the body has no other.
        for gap in in_reasons.iter().filter(|_| conditions > 1) {
            match (gap.cause, self.frame.role) {
                (Cause::DoesNotHold, Role::Restricts) if self.tool.is_some() => self.warn(
                    &gap.span,
                    "this only gives the reason, but the rule does not fire if it has no value; \
                     give it an `else`, or if that is meant, test its variable on a line of its own",
                ),
                (Cause::DoesNotHold, _) => {}
                _ => self.need([gap]),
            }
        }
    }

    /// The gaps of a test's operands, which its result has too. Only a whole statement takes them for a "no".
    pub(super) fn gaps_of_test<'k>(&self, operands: impl IntoIterator<Item = &'k Known>) -> Vec<Gap> {
        let gaps = operands.into_iter().flat_map(|known| &known.gaps).filter(|_| self.is_strict());
        gaps.map(|gap| Gap { only_in_restrictions: true, ..gap.clone() }).collect()
    }

    /// A function is not called at all if an argument is missing. That is fair only if this body matches it.
    pub(super) fn need_unmatched(&mut self, arguments: &[Known], result: &Known) {
        let is_unmatched = |gap: &&Gap| {
            !self.frame.gap_uses.closed.contains(&gap.node)
                && result.gaps.iter().all(|own| own.node != gap.node)
        };
        let unmatched: Vec<_> =
            arguments.iter().flat_map(|known| &known.gaps).filter(is_unmatched).cloned().collect();
        self.need(&unmatched);
    }

    /// Needs each argument of a builtin, but for one that it only matches or transforms.
    pub(super) fn need_arguments(&mut self, name: &str, arguments: &[Known]) {
        if arguments.len() > 1 && !MATCHES.contains(&name) {
            let others =
                arguments.iter().enumerate().filter(|(place, _)| !TRANSFORMS.contains(&(name, *place)));
            self.need(others.flat_map(|(_, argument)| &argument.gaps));
        }
    }

    /// A pattern of variables must fit. One with a constant in it, such as `["users", id]`, is a match.
    pub(super) fn need_to_fit(&mut self, pattern: &Expr) {
        fn is_all_variables(pattern: &Expr) -> bool {
            match pattern {
                Expr::Var { .. } => true,
                Expr::Array { items, .. } => items.iter().all(|item| is_all_variables(item)),
                Expr::Object { fields, .. } => fields
                    .iter()
                    .all(|(_, key, value)| matches!(**key, Expr::String { .. }) && is_all_variables(value)),
                _ => false,
            }
        }
        fn has_array(pattern: &Expr) -> bool {
            match pattern {
                Expr::Object { fields, .. } => fields.iter().any(|(_, _, value)| has_array(value)),
                other => matches!(other, Expr::Array { .. }),
            }
        }
        // A missing field of an object is a gap of its variable.
        if is_all_variables(pattern) && has_array(pattern) {
            self.need([&Gap::new(pattern, Absence::Optional(Origin::Ours))]);
        }
    }

    /// The arguments of a call. The parts of a text stay apart, since they may only go into a reason.
    pub(super) fn arguments(&mut self, function: &str, written: &[Ref<Expr>]) -> Vec<Known> {
        let argument = |argument: &Ref<Expr>| match &**argument {
            Expr::Array { items, .. } if ["sprintf", "concat"].contains(&function) => {
                let parts = self.list(Kinds::ARRAY, items);
                let parts = self.put_in_reason(&parts);
                self.need(&parts.gaps);
                parts
            }
            other => self.expr(other),
        };
        written.iter().map(argument).collect()
    }
}

/// Whether one of these rules gives a value when a body does not hold, which may then make an `allow` hold.
pub(super) fn has_fallback(rules: &[RuleAt]) -> bool {
    rules.iter().any(|at| match &*at.rule {
        Rule::Default { value, .. } => value.span().text() != "false",
        Rule::Spec { head, bodies, .. } => {
            matches!(head, RuleHead::Set { .. }) || bodies.iter().any(|body| body.is_else)
        }
    })
}

/// Whether a value of this type, such as `0` or `""`, is what someone might mean by leaving one out.
pub(super) fn is_blank(ty: &Type) -> bool {
    let is_empty_collection = ty.kinds.within(Kinds::COLLECTION)
        && !ty.open
        && ty.origin == Origin::Ours
        && ty.fields.is_empty()
        && (ty.exact || ty.kinds == Kinds::OBJECT)
        && ty.rest.as_ref().is_none_or(|rest| rest.is_never());
    let is_blank =
        |value: &serde_json::Value| value.is_null() || value == false || value == "" || value == 0.0;
    (is_empty_collection && !ty.is_never())
        || (ty.names == Names::Nothing && ty.constant().is_some_and(is_blank))
}
