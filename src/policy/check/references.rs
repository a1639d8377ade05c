//! References: through variables, imports, rules and data, to the field that they end in.

use std::rc::Rc;

use regorus::unstable::{Expr, Span};

use super::notes::{Absence, Cause, Gap, Inferred, Note, Resolution, Use};
use super::types::{Kinds, Names, Origin, Type};
use super::walk::Walk;
use crate::contract::Seam;
use crate::contract::text::{did_you_mean, nearest};
use crate::policy::guards::{Guard, Strictness};
use crate::policy::program::{Path, parameters};
use crate::policy::syntax::{Node, step_name, steps};
use crate::policy::{Diagnostic, input_schema};

/// The most names that a hint lists. Nobody would read a longer list.
const NAMES_LISTED: usize = 12;

impl Walk<'_> {
    pub(super) fn reference(&mut self, expr: &Expr) -> Inferred {
        let (root, all) = steps(expr);
        let mut steps = all.as_slice();
        let mut known = match root {
            Expr::Var { span, .. } => self.variable(root, span, &mut steps),
            other => self.expr(other),
        };
        let mut base = all.iter().rev().nth(steps.len()).copied().unwrap_or(root);
        for step in steps {
            known = self.step(base, &known, step);
            base = step;
        }
        known
    }

    /// The value that a reference starts from. Uses up the steps that only name a package.
    fn variable<'e>(&mut self, root: &'e Expr, name: &Span, steps: &mut &[&'e Expr]) -> Inferred {
        let local = self.frame.variables.get(name.text()).cloned();
        let global = self.frame.file.and_then(|file| self.context.program.resolve(file, name.text()));
        match (local, global.as_deref()) {
            (Some(local), _) => self.read_variable(local.or_anything()),
            (None, Some([first, path @ ..])) if first == "input" => {
                if path.is_empty() && steps.first().and_then(|step| step_name(step)).is_none() {
                    self.warn_of_whole_input(name);
                }
                self.imported_input(root, name, path)
            }
            (None, Some([_, path @ ..])) => {
                if self.frame.file.is_some_and(|file| file.imports.contains_key(name.text())) {
                    self.gathered.imports.insert(Node::of(root), path.into());
                }
                self.data(root, path.into(), steps)
            }
            _ => {
                self.frame.unbound.extend((name.text() != "_").then(|| name.clone()));
                Type::any(Origin::Ours).into()
            }
        }
    }

    fn warn_of_whole_input(&mut self, written: &Span) {
        if self.tool.is_some() && !self.gathered.tenant_state.collections.is_empty() {
            let message = "this takes `input` as a whole, so each decision loads all of the tenant's state, \
                and is denied once that is large; take only a part, such as `input.args`";
            self.gathered.problems.insert(Diagnostic::at(written, message).into_warning());
        }
    }

    /// `input`, or the part of it that an import stands for.
    fn imported_input(&mut self, root: &Expr, alias: &Span, path: &[String]) -> Inferred {
        self.gathered.inputs.insert(Node::of(root), path.into());
        let written = self
            .frame
            .file
            .and_then(|file| file.imports.get(alias.text()))
            .map_or(alias, |(_, span)| span)
            .clone();
        let mut known = Inferred { ty: Rc::clone(&self.input), ..Inferred::default() };
        for name in path {
            known = self.member(&known, name, &written, root);
        }
        known
    }

    fn data<'e>(&mut self, mut site: &'e Expr, mut path: Path, steps: &mut &[&'e Expr]) -> Inferred {
        let program = self.context.program;
        let mut written = site.span();
        while program.rules(&path).is_empty() && (path.is_empty() || program.under(&path).next().is_some()) {
            let Some((step, (name, span))) = steps.first().and_then(|step| Some((*step, step_name(step)?)))
            else {
                break;
            };
            path.push(name.into());
            (site, written, *steps) = (step, span, steps.get(1..).unwrap_or_default());
        }
        let below: Vec<_> = program
            .under(&path)
            .filter(|(_, rules)| rules.iter().all(|at| parameters(&at.rule).is_none_or(<[_]>::is_empty)))
            .collect();
        match below.as_slice() {
            [(only, _)] if **only == path => {
                self.gathered.rules.insert(Node::of(site));
                self.refer(&path, None, site)
            }
            [] if !program.rules(&path).is_empty() => {
                self.error(
                    site.span(),
                    format!("`{}` is a function, so it needs arguments", site.span().text()),
                );
                Type::any(Origin::Ours).into()
            }
            [] => self.data_file(&path, written, Some(site)),
            several => {
                several.iter().for_each(|(path, _)| drop(self.refer(path, None, site)));
                Type::any(Origin::Ours).into()
            }
        }
    }

    /// Resolves a path that no rule defines. A data file must define it, unless the rule at `site` falls back
    /// on another value.
    pub(super) fn data_file(&mut self, path: &[String], written: &Span, site: Option<&Expr>) -> Inferred {
        let mut ty = Some(Rc::clone(&self.context.data));
        let mut value = Some(&*self.context.bundle.data);
        for (depth, name) in path.iter().enumerate() {
            let prefix = path.get(..depth).unwrap_or_default();
            let packages = self.context.program.children(prefix);
            value = value.and_then(|holder| holder.get(name));
            let next = ty.as_ref().filter(|_| value.is_some()).and_then(|ty| {
                ty.fields.get(name).map(|field| Rc::clone(&field.ty)).or_else(|| ty.rest.clone())
            });
            if next.is_none() && !packages.contains(name.as_str()) && !self.frame.in_test {
                let names: Vec<_> = packages
                    .into_iter()
                    .chain(ty.iter().flat_map(|ty| ty.fields.keys()).map(String::as_str))
                    .collect();
                let is_override = self.frame.has_fallback && nearest(name, names.iter().copied()).is_none();
                if let Some(site) = site.filter(|_| is_override) {
                    let gaps = vec![Gap::new(site, Absence::Optional(Origin::Ours))];
                    return Inferred { gaps, conditional: true, ..Type::any(Origin::Ours).into() };
                }
                let place = ["data".into()].iter().chain(prefix).cloned().collect::<Vec<_>>().join(".");
                self.error(
                    written,
                    format!("no rule or data file defines `{place}.{name}`{}", advice(name, names)),
                );
                break;
            }
            ty = next;
            if let Some(ty) = ty.clone().filter(|_| depth + 1 == path.len()) {
                return Inferred { ty, ..Inferred::default() };
            }
        }
        Type::any(Origin::Ours).into()
    }

    fn step(&mut self, base: &Expr, known: &Inferred, step: &Expr) -> Inferred {
        let index = match (step_name(step), step) {
            (Some((name, span)), _) => return self.member(known, name, span, step),
            (None, Expr::RefBrack { index, .. }) => index,
            _ => return known.clone(),
        };
        if self.binds(index) {
            let element = self.iterate(base, known);
            self.frame.gap_uses.closed.extend(known.gaps.iter().map(|gap| gap.node));
            // Iterating over a set binds its elements; over anything else, keys.
            let key = match known.ty.kinds {
                Kinds::SET => element.clone(),
                _ if known.ty.text_keys => known.ty.key().into(),
                _ => Type::any(Origin::Ours).into(),
            };
            self.bind(index, key, false);
            return Inferred { conditional: true, ..element };
        }
        self.gathered.keyed.insert(Node::of(step));
        let key = self.expr(index);
        self.consume(&key, Use::Match);
        if self.tool.is_some() && key.ty.kinds.meets(Kinds::NUMBER) && known.ty.kinds.meets(Kinds::OBJECT) {
            self.gathered.numbered.insert(Node::of(step));
        }
        if key.ty.origin == Origin::Arguments && key.ty.is_unchecked() {
            self.frame.notes.push(Note::Typed(
                Node::of(step),
                step.span().clone(),
                Guard::Key,
                Strictness::Always,
            ));
        }
        if known.ty.kinds == Kinds::ARRAY && key.ty.kinds == Kinds::STRING {
            self.warn(
                step.span(),
                "this is a list, which has no entry under a string; write `value in list`",
            );
        }
        if key.ty.names == Names::Tool {
            self.check_tool_keys(&known.ty, base.span());
        }
        let field = key
            .ty
            .constant()
            .and_then(|key| key.as_str())
            .filter(|_| !known.ty.open && known.ty.rest.is_none())
            .map(|key| known.ty.fields.get(key));
        let (ty, optional) = match field {
            Some(field) if key.ty.names == Names::Tool => {
                field.map_or((Rc::default(), true), |field| (Rc::clone(&field.ty), field.optional))
            }
            _ if known.ty.is_never() => (Rc::default(), true),
            _ => (Inferred { ty: known.ty.element(), ..Inferred::default() }.or_anything().ty, true),
        };
        let mut gaps = [known.gaps.clone(), key.gaps].concat();
        let cause = if known.ty.text_keys { Cause::NotRemembered } else { Cause::Missing };
        gaps.extend(optional.then(|| Gap { cause, ..Gap::new(step, Absence::Optional(Origin::Ours)) }));
        if known.ty.kinds == Kinds::SET {
            self.compare_names(&key.ty, &ty, step, index.span());
        }
        Inferred { ty, gaps, conditional: true, names_tool: false }
    }

    /// What iterating over `collection`, written as `expr`, gives.
    pub(super) fn iterate(&mut self, expr: &Expr, collection: &Inferred) -> Inferred {
        self.consume(collection, Use::Match);
        self.check_iterable(expr, &collection.ty);
        if !collection.ty.kinds.within(Kinds::COLLECTION.or(Kinds::NULL)) {
            self.frame.notes.push(Note::Typed(
                Node::of(expr),
                expr.span().clone(),
                Guard::Collection,
                strictness(&collection.ty),
            ));
        }
        Inferred { ty: collection.ty.element(), ..Inferred::default() }.or_anything()
    }

    /// Reports iteration over a value that is not a collection. For example, `"x" in text` looks like a
    /// substring search, but never holds.
    pub(super) fn check_iterable(&mut self, expr: &Expr, ty: &Type) {
        let resolution = match ty.kinds {
            Kinds::NONE => return,
            kinds if kinds.meets(Kinds::COLLECTION) => Resolution::Declared,
            kinds => {
                let hint = if kinds.meets(Kinds::STRING) {
                    "; to search text, use `contains(text, part)`"
                } else {
                    ""
                };
                let message = format!("this is {}, not an array, a set or an object{hint}", kinds.words());
                Resolution::Refused(Rc::new(Diagnostic::at(expr.span(), message)), false)
            }
        };
        self.frame.notes.push(Note::Resolved(Node::of(expr).part("[_]"), resolution));
    }

    /// The field `name` of `known`. It is written at `written`, and read by the expression `site`.
    pub(super) fn member(&mut self, known: &Inferred, name: &str, written: &Span, site: &Expr) -> Inferred {
        let ty = &known.ty;
        let node = Node::of(site).part(name);
        let maybe_no_object = !ty.kinds.within(Kinds::OBJECT);
        let (member, absence, resolution) = match (ty.fields.get(name), &ty.rest) {
            _ if ty.is_never() => return known.clone(),
            (Some(field), _) => {
                let absence = (field.optional || maybe_no_object).then_some(Absence::Optional(ty.origin));
                (Rc::clone(&field.ty), absence, Resolution::Declared)
            }
            (None, _) if ty.open && ty.kinds.meets(Kinds::OBJECT.or(Kinds::SET)) => {
                let absence = if ty.origin == Origin::Ours {
                    Absence::Optional(ty.origin)
                } else {
                    Absence::Unchecked(ty.origin)
                };
                let close = nearest(name, ty.fields.keys().map(String::as_str)).is_some();
                let resolution =
                    if close { self.refusal(ty, name, written, site) } else { Resolution::Unchecked };
                (Rc::new(Type::any(ty.origin)), Some(absence), resolution)
            }
            (None, Some(rest)) if ty.kinds.meets(Kinds::OBJECT.or(Kinds::SET)) => {
                let absence = if ty.origin == Origin::Arguments {
                    Absence::Unchecked(ty.origin)
                } else {
                    Absence::Optional(ty.origin)
                };
                (
                    Inferred { ty: Rc::clone(rest), ..Inferred::default() }.or_anything().ty,
                    Some(absence),
                    Resolution::Declared,
                )
            }
            _ if self.frame.has_fallback
                && site.span().text().starts_with("data.")
                && ty.kinds == Kinds::OBJECT
                && nearest(name, ty.fields.keys().map(String::as_str)).is_none() =>
            {
                (
                    Rc::new(Type::any(Origin::Ours)),
                    Some(Absence::Optional(Origin::Ours)),
                    Resolution::Declared,
                )
            }
            // A tool that a rule names may simply have been given no such look-up.
            _ if self.frame.names_tool && is_part_of_input(ty, &self.input, "lookups") => (
                Rc::new(Type::any(ty.origin)),
                Some(Absence::Undeclared),
                self.refusal(ty, name, written, site),
            ),
            _ => (
                Rc::new(Type::any(ty.origin)),
                Some(Absence::NotInSchema(node)),
                self.refusal(ty, name, written, site),
            ),
        };
        self.frame.notes.push(Note::Resolved(node, resolution));
        let mut gaps = known.gaps.clone();
        // Below a field that this tool does not have, everything is missing for the same reason.
        let foreign =
            gaps.iter().any(|gap| matches!(gap.absence, Absence::NotInSchema(_))) && ty.kinds == Kinds::ANY;
        gaps.extend(absence.filter(|_| !foreign).map(|absence| Gap::new(site, absence)));
        if foreign {
            self.frame.notes.pop();
        }
        if self.frame.tested.iter().any(|tested| tested == site.span().text()) {
            self.dismiss(&gaps);
            gaps.clear();
        }
        let conditional =
            known.conditional && absence.is_none_or(|absence| !matches!(absence, Absence::Unchecked(_)));
        Inferred { ty: member, gaps, conditional, names_tool: false }
    }

    fn refusal(&self, ty: &Type, name: &str, written: &Span, site: &Expr) -> Resolution {
        let holder = match site {
            Expr::RefDot { refr, .. } | Expr::RefBrack { refr, .. } => format!("`{}`", refr.span().text()),
            _ => "this".into(),
        };
        let names: Vec<_> = ty.fields.keys().map(String::as_str).collect();
        let close = nearest(name, names.iter().copied()).is_some();
        let has_field = |seam: &Seam| {
            input_schema(*seam, None).get("properties").is_some_and(|fields| fields.get(name).is_some())
        };
        let tool = self.tool.unwrap_or_default();
        let message = match Seam::ALL.into_iter().find(has_field) {
            Some(seam) if std::ptr::eq(ty, Rc::as_ptr(&self.input)) => {
                format!("`input.{name}` does not exist at this seam; it does at {seam}")
            }
            _ if !ty.kinds.meets(Kinds::OBJECT) => {
                format!("{holder} is {}, so it has no field `{name}`", ty.kinds.words())
            }
            _ if ty.origin == Origin::Arguments => {
                format!("the schema of `{tool}` has no `{name}` in {holder}{}", advice(name, names))
            }
            _ if holder == "`input.facts`" => format!(
                "`{tool}` has no facts about `{name}`; declare them in its `facts`{}",
                did_you_mean(name, names)
            ),
            _ if holder == "`input.lookups`" => format!(
                "`{tool}` has no look-up `{name}`; declare it as `[tools.{tool}.lookups.{name}]`{}",
                did_you_mean(name, names)
            ),
            _ if holder == "`input.state`" => format!(
                "no `remember` rule with `\"scope\": \"tenant\"` has the collection `{name}`{}",
                advice(name, names)
            ),
            _ => format!("{holder} has no field `{name}`{}", advice(name, names)),
        };
        Resolution::Refused(Rc::new(Diagnostic::at(written, message)), close)
    }
}

fn is_part_of_input(ty: &Rc<Type>, input: &Type, name: &str) -> bool {
    input.fields.get(name).is_some_and(|field| Rc::ptr_eq(&field.ty, ty))
}

/// A null in a result is just an empty cell, but a null from the model could be a way to get round a rule.
pub(super) fn strictness(ty: &Type) -> Strictness {
    if ty.origin == Origin::Arguments && ty.is_unchecked() {
        Strictness::Always
    } else {
        Strictness::UnlessNull
    }
}

/// A hint that suggests the closest of `names`, or else lists them all.
pub(super) fn advice(name: &str, names: Vec<&str>) -> String {
    match did_you_mean(name, names.iter().copied()) {
        hint if hint.is_empty() && (1..=NAMES_LISTED).contains(&names.len()) => {
            format!("; there is only `{}`", names.join("`, `"))
        }
        hint => hint,
    }
}
