//! Evaluates rules with types in place of values. With one tool's name as a constant, a body that
//! is meant for another tool is seen not to hold, however many helpers lie in between.

use std::collections::HashMap;
use std::rc::Rc;

use regorus::unstable::{Expr, Rule, RuleBody, RuleHead, Span};

use super::notes::{Absence, Cause, Gap, GapUses, Inferred, Note, Polarity, Use};
use super::types::{Kinds, Origin, Type};
use super::{Context, Gathered};
use crate::contract::text::did_you_mean;
use crate::policy::Diagnostic;
use crate::policy::claims::{NEVER, is_of_claims};
use crate::policy::outputs::Output;
use crate::policy::program::{Path, RegoFile, RuleAt, parameters};
use crate::policy::structure::seam_of;
use crate::policy::syntax::{Node, head, rule_name, step_name, steps};

/// This is well past the depth at which the interpreter gives up, and well short of overflowing our own
/// stack.
const MAX_NESTING: usize = 32;
/// Deeper nesting gets a warning. The interpreter gives up at about 20 levels, and sooner if the expressions
/// are nested too.
const SAFE_NESTING: usize = 14;
/// A function is walked again for each call, so the number of walks can grow exponentially.
const MAX_WALKS: usize = 200_000;

pub(super) struct Walk<'a> {
    pub context: &'a Context<'a>,
    pub gathered: &'a mut Gathered,
    pub input: Rc<Type>,
    /// `None` on the first walk, which sees every rule and knows nothing of the input.
    pub tool: Option<&'a str>,
    pub frame: Frame<'a>,
    pub values: HashMap<Path, (Inferred, Rc<Vec<Note>>)>,
    active: Vec<Path>,
    walks: usize,
}

/// The body that is being walked.
#[derive(Clone, Default)]
pub(super) struct Frame<'a> {
    pub file: Option<&'a RegoFile>,
    pub variables: HashMap<String, Inferred>,
    /// The references that an earlier statement has shown to be defined.
    pub tested: Vec<String>,
    /// The conditions that have held so far, as they are written.
    pub shown: Vec<String>,
    pub notes: Vec<Note>,
    /// The variables that were read before anything bound them. Rego allows that, if a later statement binds
    /// them.
    pub unbound: Vec<Span>,
    pub names_tool: bool,
    /// Whether some statement can never hold.
    pub dead: bool,
    /// Whether some statement may not hold.
    pub may_not_hold: bool,
    pub in_test: bool,
    pub polarity: Polarity,
    /// Whether an `else` or a `default` gives the value if this body does not hold.
    pub has_fallback: bool,
    pub gap_uses: GapUses,
}

impl<'a> Walk<'a> {
    pub(super) fn new(
        context: &'a Context<'a>,
        gathered: &'a mut Gathered,
        input: Type,
        tool: Option<&'a str>,
    ) -> Self {
        let frame = Frame::default();
        let values = HashMap::new();
        Self { context, gathered, input: Rc::new(input), tool, frame, values, active: Vec::new(), walks: 0 }
    }

    pub(super) fn error(&mut self, span: &Span, message: impl Into<String>) {
        self.gathered.problems.insert(Diagnostic::at(span, message));
    }

    pub(super) fn warn(&mut self, span: &Span, message: impl Into<String>) {
        self.gathered.problems.insert(Diagnostic::at(span, message).into_warning());
    }

    /// Walks the definition at `path` as an entry point, and not because another rule refers to it.
    pub(super) fn start_at(&mut self, path: &Path) {
        let Some(first) = self.context.program.rules(path).first() else { return };
        let arguments =
            parameters(&first.rule).map(|names| vec![Type::any(Origin::Ours).into(); names.len()]);
        self.walks = 0;
        self.definition(path, arguments.as_deref(), head(&first.rule));
    }

    /// The value of a rule, or of a function for `arguments`, as it is referred to at `site`.
    pub(super) fn refer(&mut self, path: &Path, arguments: Option<&[Inferred]>, site: &Expr) -> Inferred {
        if self.tool.is_none() {
            let users =
                if self.frame.in_test { &mut self.gathered.used_by_tests } else { &mut self.gathered.used };
            users.insert(path.clone());
        }
        self.definition(path, arguments, site)
    }

    fn definition(&mut self, path: &Path, arguments: Option<&[Inferred]>, site: &Expr) -> Inferred {
        let memo = self.values.get(path).filter(|_| arguments.is_none()).cloned();
        let Some((known, notes)) = memo.or_else(|| self.evaluate(path, arguments, site.span())) else {
            return Type::any(Origin::Ours).into();
        };
        let polarity = if has_fallback(self.context.program.rules(path)) {
            Polarity::Restricts
        } else {
            Polarity::Inherited
        };
        self.frame.notes.push(Note::Body { names_tool: false, polarity, notes });
        // Other rules use this one in other ways, so the gaps inside it are attributed to this reference.
        let gaps = known.gaps.iter().map(|gap| Gap {
            node: Node::of(site),
            span: site.span().clone(),
            ..gap.clone()
        });
        Inferred { gaps: gaps.collect(), ..known }
    }

    fn evaluate(
        &mut self,
        path: &Path,
        arguments: Option<&[Inferred]>,
        site: &Span,
    ) -> Option<(Inferred, Rc<Vec<Note>>)> {
        self.walks += 1;
        if let Some(start) = self.active.iter().position(|active| active == path) {
            let names: Vec<_> = self
                .active
                .iter()
                .skip(start)
                .chain([path])
                .filter_map(|path| path.last().cloned())
                .collect();
            if self.tool.is_none() && self.gathered.cycles.insert(names.iter().cloned().collect()) {
                self.error(site, format!("Rego has no recursion, and this is one: {}", names.join(" → ")));
            }
            return None;
        }
        if self.active.len() >= MAX_NESTING || self.walks > MAX_WALKS {
            self.error(
                site,
                "these rules call one another too deeply, or too often, to be checked; flatten them",
            );
            return None;
        }
        if self.active.len() == SAFE_NESTING {
            self.warn(site, "these rules call one another so deeply that a call may be denied as a policy error; flatten them");
        }
        self.active.push(path.clone());
        let outer = std::mem::take(&mut self.frame);
        let mut alternatives = Vec::new();
        for at in self.rules(path) {
            self.rule(at, arguments.unwrap_or_default(), &mut alternatives);
        }
        let notes = Rc::new(std::mem::replace(&mut self.frame, outer).notes);
        self.active.pop();
        let evaluated = (either(alternatives), notes);
        if arguments.is_none() {
            self.values.insert(path.clone(), evaluated.clone());
        }
        Some(evaluated)
    }

    /// The rules at `path` that may hold for this input. Under `with`, its tool is not known.
    fn rules(&self, path: &Path) -> Vec<&'a RuleAt> {
        let name = || self.input.fields.get("tool")?.ty.fields.get("name")?.ty.constant()?.as_str();
        match name().zip(self.context.rules.get(path)) {
            Some((tool, rules)) => rules.get(tool).copied().collect(),
            None => self.context.program.rules(path).iter().collect(),
        }
    }

    /// Adds each value that one rule can give.
    fn rule(&mut self, at: &'a RuleAt, arguments: &[Inferred], alternatives: &mut Vec<Inferred>) {
        let Some(file) = self.context.program.files.get(at.file) else { return };
        (self.frame.file, self.frame.in_test) = (Some(file), file.is_for_tests(&at.rule));
        let (rule_head, bodies): (_, &[RuleBody]) = match &*at.rule {
            Rule::Default { value, .. } => {
                if value.span().text() != "false" {
                    self.require_defined(arguments.iter().flat_map(|argument| &argument.gaps));
                }
                return alternatives.push(self.expr(value));
            }
            Rule::Spec { head, bodies, .. } => (head, bodies),
        };
        let keys: Vec<_> =
            steps(head(&at.rule)).1.into_iter().skip_while(|step| step_name(step).is_some()).collect();
        if let RuleHead::Set { .. } = rule_head {
            alternatives.push(
                Type::holding(if keys.is_empty() { Kinds::SET } else { Kinds::OBJECT }, Type::default())
                    .into(),
            );
        } else if !keys.is_empty() {
            alternatives.push(Type::holding(Kinds::OBJECT, Type::default()).into());
        }
        let output =
            Output::named(rule_name(&at.rule)).filter(|_| matches!(seam_of(&file.package), Ok(Some(_))));
        // A claim that silently skips a call is as misleading as a restriction that does, so it counts as
        // one.
        let restricts = (is_of_claims(&file.package) && rule_name(&at.rule) == NEVER)
            || output
                .is_some_and(|output| ![Output::Allow, Output::Remember, Output::Alert].contains(&output));
        let has_default = self
            .context
            .program
            .rules(&file.path_of(&at.rule))
            .iter()
            .any(|at| matches!(*at.rule, Rule::Default { .. }));
        for (place, body) in bodies.iter().map(Some).chain(bodies.is_empty().then_some(None)).enumerate() {
            let walk_body = |walk: &mut Self| {
                walk.frame.polarity = if restricts { Polarity::Restricts } else { Polarity::Inherited };
                walk.frame.has_fallback = (has_default && output.is_none())
                    || bodies.get(place + 1).is_some_and(|next| next.is_else);
                walk.frame.gap_uses = GapUses::default();
                for (pattern, argument) in parameters(&at.rule).unwrap_or_default().iter().zip(arguments) {
                    walk.frame.may_not_hold |= !matches!(**pattern, Expr::Var { .. });
                    walk.bind(pattern, argument.clone(), true);
                }
                body.into_iter().for_each(|body| walk.statements(&body.query));
                if walk.is_skipped() {
                    return None;
                }
                let value = walk.accounting_for_gaps(|walk| walk.head_value(at, rule_head, body, &keys));
                walk.end_body(&value);
                walk.require_unmatched(arguments, &value);
                if !walk.frame.dead {
                    let Gathered { may_hold, may_hold_for_a_tool, .. } = walk.gathered;
                    if walk.tool.is_some() { may_hold_for_a_tool } else { may_hold }
                        .insert((at.file, at.index));
                }
                Some(value)
            };
            alternatives.extend(self.nested(walk_body).flatten());
            for variable in std::mem::take(&mut self.frame.unbound) {
                let rules = self.context.program.children(&file.package);
                let known =
                    rules.into_iter().chain(file.imports.keys().map(String::as_str)).chain(["input", "data"]);
                let hint = did_you_mean(
                    variable.text(),
                    known.chain(self.gathered.variables.iter().map(String::as_str)),
                );
                self.error(&variable, format!("`{}` is not defined{hint}", variable.text()));
            }
        }
    }

    fn head_value(
        &mut self,
        at: &RuleAt,
        rule_head: &RuleHead,
        body: Option<&RuleBody>,
        keys: &[&Expr],
    ) -> Inferred {
        for key in keys {
            if let Expr::RefBrack { index, .. } = key {
                let key = self.expr(index);
                self.consume(&key, Use::Match);
            }
        }
        let written = match (body.filter(|body| body.is_else), rule_head) {
            (Some(body), _) => body.assign.as_ref().map(|assign| &assign.value),
            (None, RuleHead::Set { key, .. }) => key.as_ref(),
            (None, RuleHead::Compr { assign, .. } | RuleHead::Func { assign, .. }) => {
                assign.as_ref().map(|assign| &assign.value)
            }
        };
        let mut known =
            written.map_or_else(|| Type::literal(true.into(), None).into(), |value| self.expr(value));
        self.check_output(at, &known, written.map_or(head(&at.rule), AsRef::as_ref));
        let is_set = matches!(rule_head, RuleHead::Set { .. });
        if is_set || !keys.is_empty() {
            let collected = self.put_in_reason(&known);
            self.consume(&collected, Use::Match);
            let kinds = keys.iter().map(|_| Kinds::OBJECT).chain(is_set.then_some(Kinds::SET));
            return kinds
                .rev()
                .fold(Type::clone(&known.ty), |element, kinds| Type::holding(kinds, element))
                .into();
        }
        if self.frame.may_not_hold {
            known.gaps.push(Gap {
                cause: Cause::DoesNotHold,
                ..Gap::new(head(&at.rule), Absence::Optional(Origin::Ours))
            });
            known.conditional = true;
        }
        Inferred { names_tool: known.names_tool || self.frame.names_tool, ..known }
    }

    /// Walks a body with variables of its own. `None` if it can never hold.
    pub(super) fn nested<T>(&mut self, inside: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let notes = std::mem::take(&mut self.frame.notes);
        let unbound = std::mem::take(&mut self.frame.unbound);
        let inner = Frame {
            names_tool: false,
            polarity: Polarity::Inherited,
            dead: false,
            may_not_hold: false,
            ..self.frame.clone()
        };
        let outer = std::mem::replace(&mut self.frame, inner);
        let value = inside(self);
        let skipped = self.is_skipped();
        let inner = std::mem::replace(&mut self.frame, Frame { notes, unbound, ..outer });
        self.frame.unbound.extend(
            inner
                .unbound
                .into_iter()
                .filter(|variable| !skipped && !inner.variables.contains_key(variable.text())),
        );
        if !inner.dead {
            self.frame.notes.push(Note::Body {
                names_tool: inner.names_tool,
                polarity: inner.polarity,
                notes: Rc::new(inner.notes),
            });
        }
        (!inner.dead).then_some(value)
    }

    /// Whether the rest of this body can be skipped. The first walk skips nothing.
    pub(super) fn is_skipped(&self) -> bool {
        self.frame.dead && self.tool.is_some()
    }
}

impl Inferred {
    /// Widens a type with no possible value to any type. A variable with no possible value would look
    /// unbound.
    pub(super) fn or_anything(self) -> Self {
        if self.ty.is_never() { Self { ty: Rc::new(Type::any(Origin::Ours)), ..self } } else { self }
    }
}

/// Whether one of these rules gives a value when a body does not hold, which may then make an `allow` hold.
fn has_fallback(rules: &[RuleAt]) -> bool {
    rules.iter().any(|at| match &*at.rule {
        Rule::Default { value, .. } => value.span().text() != "false",
        Rule::Spec { head, bodies, .. } => {
            matches!(head, RuleHead::Set { .. }) || bodies.iter().any(|body| body.is_else)
        }
    })
}

/// What is known of a rule that gives any of `alternatives`.
fn either(alternatives: Vec<Inferred>) -> Inferred {
    let certain =
        alternatives.iter().any(|known| known.gaps.is_empty() && !known.conditional && !known.ty.is_never());
    let gaps = alternatives.iter().flat_map(|known| &known.gaps);
    // One guard covers all the alternatives, and it cannot tell an entry that was not remembered from a key
    // that is undefined.
    let reads_state = gaps.clone().any(|gap| gap.cause == Cause::NotRemembered);
    let worst = gaps.max_by_key(|gap| (gap.absence, gap.cause, !gap.is_assigned)).filter(|_| !certain);
    let worst = worst
        .map(|gap| Gap { cause: if reads_state { Cause::NotRemembered } else { gap.cause }, ..gap.clone() });
    Inferred {
        ty: Rc::new(alternatives.iter().fold(Type::default(), |all, next| all.or(&next.ty))),
        gaps: worst.into_iter().collect(),
        conditional: !certain && alternatives.iter().any(|known| known.conditional),
        names_tool: alternatives.iter().any(|known| known.names_tool),
    }
}
