//! What the walk over a rule notes down, and what is made of those notes once every tool is done.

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
    Foreign(Node),
    /// Its name is known to be right, and it is allowed to be missing.
    Optional(Origin),
    /// No schema covers it, so it may be misspelt.
    Unchecked(Origin),
    /// The rule names this tool, which has no such look-up.
    Undeclared,
}

/// A place where evaluation can silently stop, for want of a value.
#[derive(Clone)]
pub(super) struct Gap {
    pub node: Node,
    pub span: Span,
    pub absence: Absence,
    /// Whether it is a fault only in a rule that restricts.
    pub only_in_restrictions: bool,
    /// Whether it is that of a table's entry or a conditional helper, which was assigned to a variable.
    pub is_assigned: bool,
    pub cause: Cause,
}

/// What it means that a value is undefined, from the most harmless.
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
        let (node, span) = (Node::of(site), site.span().clone());
        Self { node, span, absence, only_in_restrictions: false, is_assigned: false, cause: Cause::Missing }
    }
}

/// What is done with a value, from what tolerates its absence most to what does least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    /// `input.args.force`: absent is a fair "no".
    Truth,
    /// `==`, `in`, `startswith`, iteration: absent is a fair "no", if the name is right.
    Match,
    /// `>`, `!=`, arithmetic, a message: absent has no fair answer.
    Strict,
}

/// What is known of one expression.
#[derive(Clone, Default)]
pub(super) struct Known {
    pub ty: Rc<Type>,
    /// The gaps that it came through.
    pub gaps: Vec<Gap>,
    /// Whether it is a table's entry or a conditional rule, and so often has no value: `orders[id]`.
    pub conditional: bool,
    /// Whether it holds because the tool was named.
    pub names_tool: bool,
}

impl From<Type> for Known {
    fn from(ty: Type) -> Self {
        Self { ty: Rc::new(ty), ..Self::default() }
    }
}

/// Notes count only if their body can hold for the tool at hand, so they wait in a tree of bodies.
#[derive(Clone)]
pub(super) enum Note {
    Used(Gap, Use),
    /// An operation whose operands may have the wrong type.
    Typed(Node, Span, Guard, Strictness),
    /// What one tool's schema says of a name. It is wrong only if no tool's knows it.
    Looked(Node, Sighting),
    /// The policy asks somewhere whether this field is there.
    Tested(String),
    /// This gap needs no warning: an earlier statement has tested it, or another gap has the warning.
    Quiet(Node),
    Body {
        names_tool: bool,
        role: Role,
        notes: Rc<Vec<Note>>,
    },
}

/// Whether more may be allowed if a body does not hold.
#[derive(Clone, Copy, Default)]
pub(super) enum Role {
    /// Just if that is so of whatever uses it.
    #[default]
    AsItsUser,
    /// Just if that is not so of whatever uses it, as under `not`.
    Opposite,
    Restricts,
}

#[derive(Clone)]
pub(super) enum Sighting {
    Declared,
    Unchecked,
    /// The flag says whether a declared name is close to it.
    Refused(Rc<Diagnostic>, bool),
}

#[derive(Default)]
struct Sightings {
    declared: bool,
    unchecked: bool,
    refusal: Option<(Rc<Diagnostic>, bool)>,
}

#[derive(Default)]
pub(super) struct Tally {
    /// Each with the tool, and whether a rule on the way named it.
    uses: Vec<(Gap, Use, Rc<str>, bool)>,
    sightings: HashMap<Node, Sightings>,
    tested: BTreeSet<String>,
    quiet: HashSet<Node>,
    guards: Guards,
}

impl Tally {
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
                Note::Looked(node, sighting) => {
                    let sightings = self.sightings.entry(*node).or_default();
                    match sighting {
                        Sighting::Declared => sightings.declared = true,
                        Sighting::Unchecked => sightings.unchecked = true,
                        Sighting::Refused(problem, close)
                            if sightings
                                .refusal
                                .as_ref()
                                .is_none_or(|(_, was_close)| *close && !was_close) =>
                        {
                            sightings.refusal = Some((Rc::clone(problem), *close));
                        }
                        Sighting::Refused(..) => {}
                    }
                }
                Note::Body { names_tool, role, notes } => {
                    let restricts = match role {
                        Role::AsItsUser => in_restriction,
                        Role::Opposite => !in_restriction,
                        Role::Restricts => true,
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
        for sightings in self.sightings.values().filter(|sightings| !sightings.declared) {
            let refusal = sightings.refusal.as_ref().filter(|(_, close)| *close || !sightings.unchecked);
            problems.extend(refusal.map(|(problem, _)| Diagnostic::clone(problem)));
        }
        let mut warnings = BTreeMap::new();
        for (gap, usage, tool, named) in &self.uses {
            let absence = match gap.absence {
                Absence::Foreign(name)
                    if self.sightings.get(&name).is_some_and(|seen| seen.unchecked && !seen.declared) =>
                {
                    Absence::Unchecked(Origin::Arguments)
                }
                absence => absence,
            };
            let strictness = match (absence, usage) {
                (Absence::Undeclared, _) => Some(Strictness::Always),
                (_, Use::Truth) | (Absence::Foreign(_) | Absence::Optional(_), Use::Match) => None,
                (Absence::Foreign(_), Use::Strict) => named.then_some(Strictness::Always),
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
            (Absence::Foreign(name), Use::Strict)
                if named && !tested() && self.sightings.get(&name).is_some_and(|seen| seen.declared) =>
            {
                Some(format!(
                    "{of_tool} has no such field, so this rule denies its calls as a policy error; leave that tool out of the rule"
                ))
            }
            _ => None,
        }
    }
}
