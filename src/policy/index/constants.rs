//! The values that are the same for every call: literals, and rules and data files that write one out.

use std::collections::{BTreeMap, BTreeSet};

use regorus::Value;
use regorus::unstable::{Expr, Ref, Rule, RuleHead};

use crate::policy::program::{Program, RuleAt};
use crate::policy::syntax::{constant_path, head};

/// The value at `path` below `data`.
pub(super) fn constant_at(program: &Program, data: &Value, path: &[String]) -> Option<Value> {
    let mut splits = (1..=path.len()).filter_map(|length| path.split_at_checked(length));
    let Some((defined, keys)) = splits.find(|(above, _)| !program.rules(above).is_empty()) else {
        let is_beside_rules = program.under(path.get(..1)?).next().is_some();
        return inside(data, path).filter(|_| !is_beside_rules);
    };
    let [at] = whole_definition(program, defined)? else { return None };
    match &*at.rule {
        Rule::Spec { head: RuleHead::Compr { assign: Some(assign), .. }, bodies, .. }
            if bodies.is_empty() =>
        {
            inside(&literal(&assign.value)?, keys)
        }
        _ => None,
    }
}

/// The rules at `path`, if there are some and no rule above or below that path contributes to the value.
pub(super) fn whole_definition<'a>(program: &'a Program, path: &[String]) -> Option<&'a [RuleAt]> {
    let rules = program.rules(path);
    let mut above = (1..path.len()).filter_map(|length| path.get(..length));
    let is_alone = program.under(path).nth(1).is_none() && above.all(|above| program.rules(above).is_empty());
    let are_whole = rules.iter().all(|at| constant_path(head(&at.rule)).is_some());
    (is_alone && are_whole && !rules.is_empty()).then_some(rules)
}

fn inside(value: &Value, keys: &[String]) -> Option<Value> {
    keys.iter().try_fold(value, |value, key| value.as_object().ok()?.get(&key.as_str().into())).cloned()
}

pub(super) fn literal(expr: &Expr) -> Option<Value> {
    let all = |items: &[Ref<Expr>]| items.iter().map(|item| literal(item)).collect::<Option<Vec<_>>>();
    match expr {
        Expr::String { value, .. }
        | Expr::RawString { value, .. }
        | Expr::Number { value, .. }
        | Expr::Bool { value, .. }
        | Expr::Null { value, .. } => Some(value.clone()),
        Expr::Array { items, .. } => Some(all(items)?.into()),
        Expr::Set { items, .. } => Some(BTreeSet::from_iter(all(items)?).into()),
        Expr::Object { fields, .. } => {
            let pairs = fields.iter().map(|(_, key, value)| literal(key).zip(literal(value)));
            let object: BTreeMap<_, _> = pairs.collect::<Option<_>>()?;
            (object.len() == fields.len()).then(|| object.into())
        }
        _ => None,
    }
}
