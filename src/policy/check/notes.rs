//! The notes that the walk over a rule takes, and how they become guards and diagnostics once every tool has
//! been checked.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use regorus::unstable::{Expr, Span};

use super::types::{Origin, Type};
use crate::policy::Diagnostic;
use crate::policy::guards::{Guard, Guards, Strictness};
use crate::policy::syntax::Node;

/// Why an expression may be undefined.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Absence {
    /// This tool's schema has no such field. The rule may be meant for other tools.
    NotInSchema(Node),
    /// The field's name is known to be right, and the field is allowed to be missing.
    Optional(Origin),
    /// No schema covers the field, so its name may be misspelt.
    Unchecked(Origin),
    /// The rule names this tool, which has no such look-up.
    Undeclared,
}

/// A gap is an expression that may be undefined, so that evaluation can silently stop there.
#[derive(Clone)]
pub(super) struct Gap {
    pub node: Node,
    pub span: Span,
    pub absence: Absence,
    /// Whether the gap is a fault only in a rule that restricts.
    pub only_in_restrictions: bool,
    /// Whether the gap comes from a table's entry or a conditional helper that was assigned to a variable.
    pub is_assigned: bool,
    pub cause: Cause,
}

/// What a body has done with its gaps so far.
#[derive(Clone, Default)]
pub(super) struct GapUses {
    /// The gaps of the expressions just walked, which nothing has consumed yet.
    pub pending: Vec<Gap>,
    /// The gaps that the current statement tests or matches.
    pub matched: Vec<Node>,
    /// The gaps that an earlier statement has tested or matched. Their values are defined from there on.
    pub closed: Vec<Node>,
    /// The gaps of assigned variables that go into the text of a reason.
    pub in_reasons: Vec<Gap>,
    /// How many statements may not hold, apart from iteration.
    pub conditions: usize,
    /// The gaps of the body's variables. An undefined value ends the body at its assignment, whatever comes
    /// after.
    pub of_variables: Vec<Gap>,
}

/// What it means that a value is undefined, ordered from the most harmless cause to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    /// A helper's condition is false.
    DoesNotHold,
    /// Nothing has been remembered under that key.
    NotRemembered,
    Missing,
}

impl Gap {
    pub(super) fn new(site: &Expr, absence: Absence) -> Self {
        let node = Node::of(site);
        let span = site.span().clone();
        Self { node, span, absence, only_in_restrictions: false, is_assigned: false, cause: Cause::Missing }
    }
}

/// How a value is used, ordered from the use that best tolerates a missing value to the one that tolerates it
/// least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    /// A bare test, such as `input.args.force`. A missing value reasonably counts as false.
    Truth,
    /// `==`, `in`, `startswith` or iteration. A missing value reasonably counts as no match, if its name is
    /// spelt right.
    Match,
    /// `>`, `!=`, arithmetic or a message. With a missing value, neither true nor false is a safe answer.
    Strict,
}

/// What the checker has inferred about one expression.
#[derive(Clone, Default)]
pub(super) struct Inferred {
    pub ty: Rc<Type>,
    /// The places where the expression, or a value that it depends on, may be undefined.
    pub gaps: Vec<Gap>,
    /// Whether it is a table's entry or a conditional rule, and so often has no value: `orders[id]`.
    pub conditional: bool,
    /// Whether the expression holds because it tests the tool's name.
    pub names_tool: bool,
}

impl From<Type> for Inferred {
    fn from(ty: Type) -> Self {
        Self { ty: Rc::new(ty), ..Self::default() }
    }
}

/// Something that the walk found. A note counts only if its body can hold for the current tool, so notes are
/// kept in a tree of bodies.
#[derive(Clone)]
pub(super) enum Note {
    Used(Gap, Use),
    /// An operation whose operands may have the wrong type.
    Typed(Node, Span, Guard, Strictness),
    /// What one tool's schema says about a name. The name is an error only if no tool's schema has it.
    Resolved(Node, Resolution),
    /// The policy asks somewhere whether this field is there.
    Tested(String),
    /// This gap needs no warning: an earlier statement has tested it, or another gap has the warning.
    Quiet(Node),
    Body {
        names_tool: bool,
        polarity: Polarity,
        notes: Rc<Vec<Note>>,
    },
}

/// Whether more calls may be allowed if a body does not hold. If so, the body restricts.
#[derive(Clone, Copy, Default)]
pub(super) enum Polarity {
    /// The body restricts exactly when the rule that uses it does.
    #[default]
    Inherited,
    /// The body restricts exactly when the rule that uses it does not, as under `not`.
    Negated,
    Restricts,
}

#[derive(Clone)]
pub(super) enum Resolution {
    Declared,
    Unchecked,
    /// The name is wrong for this tool. The flag says whether a declared name is close to it.
    Refused(Rc<Diagnostic>, bool),
}

#[derive(Default)]
struct Resolutions {
    declared: bool,
    unchecked: bool,
    refusal: Option<(Rc<Diagnostic>, bool)>,
}

#[derive(Default)]
pub(super) struct NoteSummary {
    /// Each use of a gap, with the tool, and whether a rule on the way to it named that tool.
    uses: Vec<(Gap, Use, Rc<str>, bool)>,
    resolutions: HashMap<Node, Resolutions>,
    tested: BTreeSet<String>,
    quiet: HashSet<Node>,
    guards: Guards,
}

impl NoteSummary {
    /// Adds what was noted while checking for `tool`, which is empty where there is none.
    pub(super) fn add(&mut self, tool: &str, notes: &[Note]) {
        self.visit(&tool.into(), notes, (false, false), &mut HashSet::new());
    }

    fn visit(
        &mut self,
        tool: &Rc<str>,
        notes: &[Note],
        (named, in_restriction): (bool, bool),
        seen: &mut HashSet<(*const Vec<Note>, (bool, bool))>,
    ) {
        for note in notes {
            match note {
                Note::Used(gap, _) if gap.only_in_restrictions && !in_restriction => {}
                Note::Quiet(node) => drop(self.quiet.insert(*node)),
                Note::Used(gap, usage) => self.uses.push((gap.clone(), *usage, Rc::clone(tool), named)),
                Note::Typed(node, span, guard, strictness) => {
                    self.guards.require(*node, *guard, span, tool, *strictness)
                }
                Note::Tested(name) => drop(self.tested.insert(name.clone())),
                Note::Resolved(node, resolution) => {
                    let resolutions = self.resolutions.entry(*node).or_default();
                    match resolution {
                        Resolution::Declared => resolutions.declared = true,
                        Resolution::Unchecked => resolutions.unchecked = true,
                        Resolution::Refused(problem, close)
                            if resolutions
                                .refusal
                                .as_ref()
                                .is_none_or(|(_, was_close)| *close && !was_close) =>
                        {
                            resolutions.refusal = Some((Rc::clone(problem), *close));
                        }
                        Resolution::Refused(..) => {}
                    }
                }
                Note::Body { names_tool, polarity, notes } => {
                    let restricts = match polarity {
                        Polarity::Inherited => in_restriction,
                        Polarity::Negated => !in_restriction,
                        Polarity::Restricts => true,
                    };
                    let inside = (named || *names_tool, restricts);
                    if seen.insert((Rc::as_ptr(notes), inside)) {
                        self.visit(tool, notes, inside, seen);
                    }
                }
            }
        }
    }

    /// The checks to make at run time. Errors and warnings go to `problems`.
    pub(super) fn conclude(mut self, problems: &mut BTreeSet<Diagnostic>) -> Guards {
        for resolutions in self.resolutions.values().filter(|resolutions| !resolutions.declared) {
            let refusal = resolutions.refusal.as_ref().filter(|(_, close)| *close || !resolutions.unchecked);
            problems.extend(refusal.map(|(problem, _)| Diagnostic::clone(problem)));
        }
        let mut warnings = BTreeMap::new();
        for (gap, usage, tool, named) in &self.uses {
            let absence = match gap.absence {
                Absence::NotInSchema(name)
                    if self.resolutions.get(&name).is_some_and(|seen| seen.unchecked && !seen.declared) =>
                {
                    Absence::Unchecked(Origin::Arguments)
                }
                absence => absence,
            };
            let strictness = match (absence, usage) {
                (Absence::Undeclared, _) => Some(Strictness::Always),
                (_, Use::Truth) | (Absence::NotInSchema(_) | Absence::Optional(_), Use::Match) => None,
                (Absence::NotInSchema(_), Use::Strict) => named.then_some(Strictness::Always),
                (Absence::Unchecked(Origin::Outside), _)
                    if *usage == Use::Match || gap.only_in_restrictions =>
                {
                    Some(Strictness::UnlessNull)
                }
                _ => Some(Strictness::Always),
            };
            if let Some(strictness) = strictness {
                self.guards.require(gap.node, Guard::Present, &gap.span, tool, strictness);
            }
            if let Some(warning) = self.warning(gap, absence, *usage, tool, *named) {
                warnings.entry(gap.node).or_insert_with(|| Diagnostic::at(&gap.span, warning).into_warning());
            }
        }
        problems.extend(warnings.into_values());
        self.guards
    }

    fn warning(&self, gap: &Gap, absence: Absence, usage: Use, tool: &str, named: bool) -> Option<String> {
        let text = gap.span.text();
        let of_tool = if tool.is_empty() { "the tool".into() } else { format!("`{tool}`") };
        let tested = || self.tested.contains(text.rsplit('.').next().unwrap_or_default());
        match (absence, usage) {
            (Absence::Undeclared, _) => Some(format!(
                "{of_tool} has no such look-up, so this rule denies its calls as a policy error; give it one, or leave it out of the rule"
            )),
            (Absence::Unchecked(Origin::Arguments), Use::Truth) => Some(format!(
                "this bare truth test is unchecked: no schema of {of_tool} describes it, so a misspelling would read as false; declare it in `parameters`, or for a look-up in `returns`"
            )),
            (Absence::Optional(Origin::Arguments), Use::Strict) if !tested() => Some(format!(
                "this is optional, and a call of {of_tool} without it is denied as a policy error; make it required, or test `{text}` first"
            )),
            (Absence::Optional(Origin::Ours | Origin::Outside), Use::Strict)
                if gap.is_assigned && !self.quiet.contains(&gap.node) =>
            {
                Some(format!(
                    "this may be undefined, and the call is then denied as a policy error; \
                     to skip the rule instead, test `{text}` or its variable on a line of its own"
                ))
            }
            (Absence::Optional(Origin::Ours), Use::Strict) if text.starts_with("input.session.tools.") && !tested() => {
                Some("this is missing until that tool has run, and the call is then denied as a policy error; \
                      use `object.get(input.session.tools, name, 0)`".into())
            }
            (Absence::NotInSchema(name), Use::Strict)
                if named && !tested() && self.resolutions.get(&name).is_some_and(|seen| seen.declared) =>
            {
                Some(format!(
                    "{of_tool} has no such field, so this rule denies its calls as a policy error; leave that tool out of the rule"
                ))
            }
            _ => None,
        }
    }
}
