//! The values of `deny`, `charge` and the other rules that the chain reads.

use std::rc::Rc;

use regorus::unstable::{Expr, Span};

use super::Remembered;
use super::notes::{Cause, Inferred, Use};
use super::references::advice;
use super::types::{Kinds, Literal, Type};
use super::walk::Walk;
use crate::chain::{EditLimit, Pause, charge_mismatch, editable};
use crate::contract::{Seam, duration, pattern};
use crate::policy::outputs::{FOR_NEEDS_TENANT, Output, REASON_KEYS, read_lifetime};
use crate::policy::program::RuleAt;
use crate::policy::structure::{is_bare, seam_of};
use crate::policy::syntax::rule_name;

impl Walk<'_> {
    /// Checks the value that the rule `at` gives, if it is an output. It is written as `site`.
    pub(super) fn check_output(&mut self, at: &RuleAt, known: &Inferred, site: &Expr) {
        let seam = self.frame.file.and_then(|file| seam_of(&file.package).ok().flatten());
        let Some((output, seam)) = Output::named(rule_name(&at.rule)).zip(seam) else { return };
        if is_bare(&at.rule) {
            return;
        }
        // `deny contains reason`, where `reason` is a conditional rule, is meant not to fire when `reason` is
        // undefined.
        let is_reason = [Output::Deny, Output::Pause].contains(&output);
        let rest = if is_reason { self.put_in_reason(known) } else { known.clone() };
        match known.conditional {
            false if output != Output::Allow => self.consume(&rest, Use::Strict),
            false => self.dismiss(&rest.gaps),
            true => {
                self.dismiss(&rest.gaps);
                let is_only_condition = is_reason && self.frame.gap_uses.conditions == 0;
                self.require_defined(
                    rest.gaps.iter().filter(|gap| gap.cause != Cause::DoesNotHold && !is_only_condition),
                );
            }
        }
        let ty = &known.ty;
        let span = site.span();
        let (kinds, required, optional) = shape(output);
        if !ty.is_never() && !ty.kinds.meets(kinds) {
            return self.error(
                span,
                format!("`{}` cannot be {}; write `{}`", output.name(), ty.kinds.words(), output.example()),
            );
        }
        if ty.kinds == Kinds::OBJECT && !ty.open && ty.rest.is_none() {
            let keys = [required, optional].concat();
            if let Some(key) =
                ty.fields.keys().find(|key| !keys.contains(&key.as_str()) && !output.also_takes(key))
            {
                return self
                    .error(span, format!("`{}` has no key `{key}`{}", output.name(), advice(key, keys)));
            }
            let has_reason = REASON_KEYS.iter().any(|key| ty.fields.contains_key(*key));
            let has = |key: &str| ty.fields.contains_key(key) || (key == "reason" && has_reason);
            if let Some(key) = required.iter().find(|key| !has(key)) {
                return self.error(
                    span,
                    format!("`{}` needs the key `{key}`; write `{}`", output.name(), output.example()),
                );
            }
        }
        let field = |name: &str| ty.fields.get(name).map_or_else(Rc::default, |field| Rc::clone(&field.ty));
        match output {
            Output::Charge => {
                strings(&field("budget"), span).for_each(|(name, span)| self.check_budget(name, ty, span))
            }
            Output::Pause => self.check_pause(ty, seam, span),
            Output::Remember => self.check_remember(ty, span),
            Output::Mask | Output::Remove | Output::Cap | Output::Set => {
                for (text, span) in strings(&field("pattern"), span) {
                    pattern::compile(text).err().into_iter().for_each(|problem| self.error(span, problem));
                }
                for (path, span) in strings(ty, span).chain(strings(&field("path"), span)) {
                    let parts: Vec<_> = path.split('.').map(String::from).collect();
                    match editable(seam, &parts) {
                        Ok(()) => self.check_edited_path(&parts, span, site),
                        Err(problem) => self.error(span, problem),
                    }
                }
            }
            Output::Allow | Output::Deny | Output::Alert => {}
        }
    }

    fn check_pause(&mut self, pause: &Type, seam: Seam, span: &Span) {
        let field = |of: &Type, name: &str| {
            of.fields.get(name).map_or_else(Rc::default, |field| Rc::clone(&field.ty))
        };
        let escalate = field(pause, "escalate");
        for (of, name) in [(pause, "roles"), (pause, "approvers"), (pause, "exclude"), (&escalate, "roles")] {
            let list = field(of, name);
            if list.kinds == Kinds::STRING {
                let example = if name == "roles" { "[\"manager\"]" } else { "[id]" };
                self.warn(
                    span,
                    format!("`{name}` is a list, so this denies as a policy error; write `{example}`"),
                );
            }
            if name == "roles" {
                strings(&list.element(), span).for_each(|(role, span)| self.check_role(role, span));
            }
        }
        for (word, span) in strings(&field(pause, "edits"), span) {
            if serde_json::from_value::<EditLimit>(word.into()).is_err() {
                self.error(span, format!("`edits` is `any`, `lower` or `none`, not `{word}`"));
            }
        }
        for length in [field(pause, "standing"), field(&escalate, "after")] {
            for (text, span) in strings(&length, span) {
                duration::parse(text).err().into_iter().for_each(|problem| self.error(span, problem));
            }
        }
        let has_its_keys = escalate.fields.keys().map(String::as_str).eq(["after", "roles"]);
        let is_known = escalate.kinds == Kinds::OBJECT && !escalate.open && escalate.rest.is_none();
        if pause.fields.contains_key("escalate") && is_known && !has_its_keys {
            self.error(span, r#"write `escalate` as `{"after": "1h", "roles": ["director"]}`"#);
        }
        if pause.fields.contains_key("standing") && seam != Seam::BeforeTool {
            self.error(span, "`standing` has a meaning only at before_tool");
        }
    }

    fn check_budget(&mut self, name: &str, charge: &Type, span: &Span) {
        let budgets = &self.context.bundle.budgets;
        if !budgets.iter().any(|known| known == name) {
            let hint = advice(name, budgets.iter().map(String::as_str).collect());
            let hint =
                if hint.is_empty() { format!("; add `[budgets.{name}]` to the configuration") } else { hint };
            return self.error(span, format!("there is no budget `{name}`{hint}"));
        }
        let has_one_budget = charge.fields.get("budget").is_some_and(|field| field.ty.constant().is_some());
        if has_one_budget && !charge.open && charge.rest.is_none() {
            let has = |key: &str| charge.fields.contains_key(key);
            let is_by_key = self.context.bundle.budgets_by_key.contains(name);
            if let Some(problem) = charge_mismatch(name, is_by_key, has("key"), has("limit")) {
                self.error(span, problem);
            }
        }
    }

    /// An edit of a field that is not there does nothing, so a misspelt one must be caught here.
    fn check_edited_path(&mut self, path: &[String], span: &Span, site: &Expr) {
        let mut known = Inferred { ty: Rc::clone(&self.input), ..Inferred::default() };
        for part in path {
            let is_index = part == "*" || part.parse::<usize>().is_ok();
            known = if is_index {
                Inferred { ty: known.ty.element(), ..Inferred::default() }
            } else {
                self.member(&known, part, span, site)
            };
        }
    }

    fn check_remember(&mut self, remember: &Type, span: &Span) {
        let field =
            |name: &str| remember.fields.get(name).map_or_else(Rc::default, |field| Rc::clone(&field.ty));
        let scope = field("scope");
        let lifetime = field("for");
        for (word, span) in strings(&scope, span).filter(|(word, _)| !["session", "tenant"].contains(word)) {
            self.error(span, format!("the `scope` of `remember` is `session` or `tenant`, not `{word}`"));
        }
        for (text, span) in strings(&lifetime, span) {
            read_lifetime(text).err().into_iter().for_each(|problem| self.error(span, problem));
        }
        let is_known = !remember.open && remember.rest.is_none();
        let scope = match remember.fields.contains_key("scope") {
            true => scope.constant().and_then(|word| word.as_str()),
            false => is_known.then_some("session"),
        };
        if scope == Some("session") && remember.fields.contains_key("for") {
            self.error(span, FOR_NEEDS_TENANT);
        }
        let collection = field("collection");
        let value = field("value");
        let has_input = self.tool.is_some();
        if scope != Some("tenant") {
            self.gathered.session_state.note(&collection, &value, has_input);
        }
        if scope != Some("session") {
            self.gathered.tenant_state.note(&collection, &value, has_input);
        }
    }
}

impl Remembered {
    /// Records what a `remember` rule stores. Without `has_input`, the rule was walked with an unknown input,
    /// and only the collection's name counts.
    fn note(&mut self, collection: &Type, value: &Type, has_input: bool) {
        let Some(names) = &collection.literals else {
            self.is_open |= has_input && !collection.is_never();
            return;
        };
        for name in names.iter().filter_map(|name| name.value.as_str()) {
            let known = self.collections.entry(name.into()).or_default();
            if has_input {
                *known = std::mem::take(known).or(&value.as_remembered());
            }
        }
    }
}

/// The types that an output can have, and as an object its required and optional keys.
fn shape(output: Output) -> (Kinds, &'static [&'static str], &'static [&'static str]) {
    let path = Kinds::STRING.or(Kinds::ARRAY);
    match output {
        Output::Allow => (Kinds::BOOLEAN, &[], &[]),
        Output::Deny => (Kinds::STRING.or(Kinds::OBJECT), &["reason"], &["id"]),
        Output::Alert => (Kinds::STRING, &[], &[]),
        Output::Pause => (Kinds::STRING.or(Kinds::OBJECT), &["reason"], &Pause::KEYS),
        Output::Charge => (Kinds::OBJECT, &["budget", "amount"], &["item", "key", "limit"]),
        Output::Remember => (Kinds::OBJECT, &["collection", "key", "value"], &["scope", "for"]),
        Output::Mask => (path.or(Kinds::OBJECT), &["path"], &["text", "pattern"]),
        Output::Remove => (path, &[], &[]),
        Output::Cap => (Kinds::OBJECT, &["path", "max"], &[]),
        Output::Set => (Kinds::OBJECT, &["path", "value"], &[]),
    }
}

/// The strings that `ty` is known to be, each with where it is written.
fn strings<'a>(ty: &'a Type, fallback: &'a Span) -> impl Iterator<Item = (&'a str, &'a Span)> {
    ty.literals
        .iter()
        .flatten()
        .filter_map(move |Literal { value, span }| Some((value.as_str()?, span.as_ref().unwrap_or(fallback))))
}
