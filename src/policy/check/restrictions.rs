//! In a rule that restricts, an undefined value is a fault unless the rule only tests or matches that value.
//!
//! A fault is the default: if an expression neither passes a gap on nor consumes it, the value is required to
//! be defined. So a form of Rego that the walk has no case for gets a guard, and cannot switch a restriction
//! off.

use std::rc::Rc;

use regorus::unstable::{Expr, Ref};

use super::notes::{Absence, Cause, Gap, GapUses, Inferred, Note, Polarity, Use};
use super::types::{Kinds, Names, Origin, Type};
use super::walk::Walk;
use crate::policy::Semantics;
use crate::policy::syntax::{Node, steps};

/// The builtins that test whether a value matches. A missing value simply does not match.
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

impl Walk<'_> {
    /// Whether the bundle's semantics make undefined values faults. An older bundle keeps the guards that it
    /// was first evaluated with.
    pub(super) fn is_strict(&self) -> bool {
        self.context.bundle.semantics >= Semantics::UNDEFINED_IS_A_FAULT
    }

    pub(super) fn consume(&mut self, known: &Inferred, usage: Use) {
        self.frame.notes.extend(known.gaps.iter().map(|gap| Note::Used(gap.clone(), usage)));
        self.dismiss(&known.gaps);
        if usage < Use::Strict {
            self.frame.gap_uses.matched.extend(known.gaps.iter().map(|gap| gap.node));
        }
    }

    /// Makes each of these gaps a fault, if the rule turns out to be a restriction.
    pub(super) fn require_defined<'g>(&mut self, gaps: impl IntoIterator<Item = &'g Gap>) {
        if self.is_strict() {
            let needed =
                |gap: &Gap| Note::Used(Gap { only_in_restrictions: true, ..gap.clone() }, Use::Strict);
            self.frame.notes.extend(gaps.into_iter().map(needed));
        }
    }

    /// Marks `gaps` as handled, because they were tested, or are carried on by a variable or a helper.
    pub(super) fn dismiss(&mut self, gaps: &[Gap]) {
        self.frame.gap_uses.pending.retain(|pending| gaps.iter().all(|gap| gap.node != pending.node));
    }

    /// Marks the value as tested. The current statement asks only about this value, so it may fail to hold if
    /// the value is undefined.
    pub(super) fn take_as_tested(&mut self, known: &Inferred) {
        self.dismiss(&known.gaps);
        self.frame.gap_uses.matched.extend(known.gaps.iter().map(|gap| gap.node));
    }

    /// Walks an expression or a statement. Each gap in its parts that it neither consumes nor passes on is
    /// required to be defined.
    pub(super) fn accounting_for_gaps(&mut self, walk: impl FnOnce(&mut Self) -> Inferred) -> Inferred {
        let outer = std::mem::take(&mut self.frame.gap_uses.pending);
        let known = walk(self);
        self.dismiss(&known.gaps);
        let lost = std::mem::replace(&mut self.frame.gap_uses.pending, outer);
        self.require_defined(&lost);
        self.frame.gap_uses.pending.extend(known.gaps.iter().cloned());
        known
    }

    /// Walks a statement that holds only if everything that it tests or matches is defined, and then closes
    /// those gaps.
    pub(super) fn closing_gaps(&mut self, walk: impl FnOnce(&mut Self)) {
        self.frame.gap_uses.matched.clear();
        walk(self);
        let GapUses { matched, closed, .. } = &mut self.frame.gap_uses;
        closed.append(matched);
    }

    /// Walks a `not`, an `every` or a comprehension, in which an undefined value does not simply end the body.
    pub(super) fn enclosed<T>(&mut self, polarity: Polarity, walk: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.frame.notes.len();
        let closed = self.frame.gap_uses.closed.len();
        let value = walk(self);
        self.frame.gap_uses.closed.truncate(closed);
        self.frame.gap_uses.matched.clear();
        let notes = Rc::new(self.frame.notes.split_off(start));
        self.frame.notes.push(Note::Body { names_tool: false, polarity, notes });
        value
    }

    /// Keeps the gaps of an assigned value with its variable. `x := table[key]` ends the body if there is no
    /// such entry, which is acceptable only if `x` is then just matched. For an entry of state, the
    /// assignment itself tests whether it has been remembered.
    pub(super) fn keep_assigned_gaps(&mut self, value: &Expr, gaps: &mut Vec<Gap>) {
        gaps.retain(|gap| self.is_strict() && gap.cause != Cause::NotRemembered);
        let (root, steps) = steps(value);
        // There is no warning if the entry or its table was tested, as in `count(parts) > 1`. Nor is there
        // one for a list's first or last element, which usually exists.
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
    pub(super) fn read_variable(&self, mut known: Inferred) -> Inferred {
        known.gaps.retain(|gap| !self.is_strict() || !self.frame.gap_uses.closed.contains(&gap.node));
        known
    }

    /// Handles a value that goes into the text of a reason. Returns it with only the gaps that are still to
    /// be consumed.
    pub(super) fn put_in_reason(&mut self, known: &Inferred) -> Inferred {
        let (assigned, others) = known.gaps.iter().cloned().partition(|gap| gap.is_assigned);
        self.dismiss(&known.gaps);
        self.frame.gap_uses.in_reasons.extend::<Vec<_>>(assigned);
        Inferred { gaps: others, ..known.clone() }
    }

    /// Ends a body that gives `result`. Each variable that it has not tested, matched or passed on is
    /// required to be defined.
    pub(super) fn end_body(&mut self, result: &Inferred) {
        let GapUses { in_reasons, conditions, of_variables, closed, matched, .. } =
            self.frame.gap_uses.clone();
        let others = in_reasons.iter().chain(&result.gaps).map(|gap| gap.node);
        let settled: Vec<_> = closed.into_iter().chain(matched).chain(others).collect();
        self.require_defined(of_variables.iter().filter(|gap| !settled.contains(&gap.node)));
        // `reason := blocked[vendor]` is itself the condition, if the body has no other.
        for gap in in_reasons.iter().filter(|_| conditions > 1) {
            match (gap.cause, self.frame.polarity) {
                (Cause::DoesNotHold, Polarity::Restricts) if self.tool.is_some() => self.warn(
                    &gap.span,
                    "this only gives the reason, but the rule does not fire if it has no value; \
                     give it an `else`, or if that is meant, test its variable on a line of its own",
                ),
                (Cause::DoesNotHold, _) => {}
                _ => self.require_defined([gap]),
            }
        }
    }

    /// The gaps of a test's operands, which its result inherits. They count as "false" only if the test is a
    /// whole statement.
    pub(super) fn gaps_of_test<'k>(&self, operands: impl IntoIterator<Item = &'k Inferred>) -> Vec<Gap> {
        let gaps = operands.into_iter().flat_map(|known| &known.gaps).filter(|_| self.is_strict());
        gaps.map(|gap| Gap { only_in_restrictions: true, ..gap.clone() }).collect()
    }

    /// A function is not called at all if an argument is undefined. That is acceptable only if this body
    /// matches the argument, so the others are required to be defined.
    pub(super) fn require_unmatched(&mut self, arguments: &[Inferred], result: &Inferred) {
        let is_unmatched = |gap: &&Gap| {
            !self.frame.gap_uses.closed.contains(&gap.node)
                && result.gaps.iter().all(|own| own.node != gap.node)
        };
        let unmatched: Vec<_> =
            arguments.iter().flat_map(|known| &known.gaps).filter(is_unmatched).cloned().collect();
        self.require_defined(&unmatched);
    }

    /// Requires each argument of a builtin to be defined, except one that the builtin only matches or
    /// transforms.
    pub(super) fn require_arguments(&mut self, name: &str, arguments: &[Inferred]) {
        if arguments.len() > 1 && !MATCHES.contains(&name) {
            let others =
                arguments.iter().enumerate().filter(|(place, _)| !TRANSFORMS.contains(&(name, *place)));
            self.require_defined(others.flat_map(|(_, argument)| &argument.gaps));
        }
    }

    /// Requires a pattern of variables to fit its value. A pattern with a constant in it, such as
    /// `["users", id]`, is a match and may fail.
    pub(super) fn require_fit(&mut self, pattern: &Expr) {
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
            self.require_defined([&Gap::new(pattern, Absence::Optional(Origin::Ours))]);
        }
    }

    /// Walks the arguments of a call. The array of parts for `sprintf` or `concat` is handled specially,
    /// since the text may only go into a reason.
    pub(super) fn arguments(&mut self, function: &str, written: &[Ref<Expr>]) -> Vec<Inferred> {
        let argument = |argument: &Ref<Expr>| match &**argument {
            Expr::Array { items, .. } if ["sprintf", "concat"].contains(&function) => {
                let parts = self.list(Kinds::ARRAY, items);
                let parts = self.put_in_reason(&parts);
                self.require_defined(&parts.gaps);
                parts
            }
            other => self.expr(other),
        };
        written.iter().map(argument).collect()
    }
}

/// Whether a value of this type, such as `0` or `""`, is what someone might mean by omitting the value.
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
