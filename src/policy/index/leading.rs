//! Finding the simple conditions that a rule starts with. They use no variable, so the interpreter
//! too takes them first, and in this order.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use regorus::Value;
use regorus::unstable::{AssignOp, Expr, Literal, LiteralStmt, Ref, Rule, RuleHead, Span};

use super::condition::{Condition, Operand, Test};
use crate::policy::Bundle;
use crate::policy::program::{Path, Program, RuleAt, Unit, parameters};
use crate::policy::syntax::{Node, children, constant_path, head, pattern_variables};

/// How deep helpers are followed. They have not been checked for recursion yet.
const MAX_HELPERS: usize = 3;
/// Helpers can multiply them, and more would spare the interpreter little.
const MAX_CONDITIONS: usize = 16;

pub(super) struct Reader<'a> {
    pub program: &'a Program,
    pub bundle: &'a Bundle,
    /// The data files in the interpreter's form, once a rule has named one.
    pub data: OnceCell<Value>,
}

/// Where a name is read.
struct Place<'a> {
    file: &'a Unit,
    /// The body's variables, which hide rules and imports.
    variables: Vec<&'a str>,
}

impl Reader<'_> {
    pub(super) fn conditions(&self, at: &RuleAt) -> Vec<Condition> {
        let mut conditions = Vec::new();
        self.read_body(at, 0, &mut conditions);
        conditions
    }

    /// Adds conditions for as long as the statements are simple. `Some` if all of them were.
    fn read_body(&self, at: &RuleAt, depth: usize, conditions: &mut Vec<Condition>) -> Option<()> {
        let Rule::Spec { bodies, .. } = &*at.rule else { return None };
        let [body] = bodies.as_slice() else { return None };
        let declared =
            parameters(&at.rule).unwrap_or_default().iter().flat_map(|name| pattern_variables(name));
        let variables =
            declared.chain(body.query.stmts.iter().flat_map(declared_by)).map(Span::text).collect();
        let place = Place { file: self.program.files.get(at.file).filter(|_| !body.is_else)?, variables };
        for statement in &body.query.stmts {
            let (expr, expected) = match &statement.literal {
                _ if !statement.with_mods.is_empty() || conditions.len() >= MAX_CONDITIONS => return None,
                Literal::Expr { expr, .. } => (expr, true),
                Literal::NotExpr { expr, .. } => (expr, false),
                _ => return None,
            };
            match self.test(&place, expr) {
                Some(test) => conditions.push(Condition { test, expected, nodes: nodes(expr) }),
                None if expected && depth < MAX_HELPERS => {
                    self.read_body(self.helper(&place, expr)?, depth + 1, conditions)?;
                }
                None => return None,
            }
        }
        Some(())
    }

    fn test(&self, place: &Place<'_>, expr: &Expr) -> Option<Test> {
        let operand = |expr| self.operand(place, expr);
        Some(match expr {
            Expr::BoolExpr { op, lhs, rhs, .. } => Test::Compare(operand(lhs)?, op.clone(), operand(rhs)?),
            Expr::Membership { key: None, value, collection, .. } => {
                Test::Member(operand(value)?, operand(collection)?)
            }
            Expr::Call { fcn, params, .. } if self.program.function(place.file, fcn).is_none() => {
                let test: fn(&str, &str) -> bool = match fcn.span().text() {
                    "startswith" => |text, part| text.starts_with(part),
                    "endswith" => |text, part| text.ends_with(part),
                    "contains" => |text, part| text.contains(part),
                    _ => return None,
                };
                let [text, part] = params.as_slice() else { return None };
                Test::Text(operand(text)?, test, operand(part)?)
            }
            _ => Test::Truth(operand(expr)?),
        })
    }

    fn operand(&self, place: &Place<'_>, expr: &Expr) -> Option<Operand> {
        let Some(path) = self.resolve(place, expr) else { return literal(expr).map(Operand::Constant) };
        match path.split_first()? {
            (root, rest) if root == "data" => self.constant(rest).map(Operand::Constant),
            // The session is not there until a rule has asked for it.
            (_, keys) if keys.first()? == "session" => None,
            (_, keys) => Some(Operand::Input(keys.into())),
        }
    }

    /// The path of a reference, from `data` or `input` on.
    fn resolve(&self, place: &Place<'_>, expr: &Expr) -> Option<Path> {
        let written = constant_path(expr)?;
        let (root, rest) =
            written.split_first().filter(|(root, _)| !place.variables.contains(&root.as_str()))?;
        // Where a rule and an import share a name, the interpreter decides which is meant.
        let own = [place.file.package.as_slice(), std::slice::from_ref(root)].concat();
        if place.file.imports.contains_key(root) && self.program.under(&own).next().is_some() {
            return None;
        }
        Some([&self.program.resolve(place.file, root)?, rest].concat())
    }

    /// The one rule that has any say at `path`.
    fn sole_rule(&self, path: &[String]) -> Option<&RuleAt> {
        let is_inside_another = (1..path.len())
            .filter_map(|length| path.get(..length))
            .any(|above| !self.program.rules(above).is_empty());
        let [at] = self.program.rules(path) else { return None };
        let is_whole = constant_path(head(&at.rule)).is_some() && self.program.under(path).nth(1).is_none();
        (is_whole && !is_inside_another).then_some(at)
    }

    /// The rule that `expr` names, if it is true exactly when its body holds.
    fn helper(&self, place: &Place<'_>, expr: &Expr) -> Option<&RuleAt> {
        let path = self.resolve(place, expr)?;
        let at = self.sole_rule(path.strip_prefix(&["data".to_owned()])?)?;
        matches!(*at.rule, Rule::Spec { head: RuleHead::Compr { assign: None, .. }, .. }).then_some(at)
    }

    /// The value at `path` below `data`, if a data file has it or a rule writes it out.
    fn constant(&self, path: &[String]) -> Option<Value> {
        let mut splits = (1..=path.len()).filter_map(|length| path.split_at_checked(length));
        let Some((defined, keys)) = splits.find(|(above, _)| !self.program.rules(above).is_empty()) else {
            let data = self.data.get_or_init(|| serde_json::Value::Object(self.bundle.data.clone()).into());
            return inside(data, path)
                .filter(|_| self.program.under(path.get(..1).unwrap_or_default()).next().is_none());
        };
        let Rule::Spec { head: RuleHead::Compr { assign: Some(assign), .. }, bodies, .. } =
            &*self.sole_rule(defined)?.rule
        else {
            return None;
        };
        inside(&literal(&assign.value).filter(|_| bodies.is_empty())?, keys)
    }
}

fn inside(value: &Value, keys: &[String]) -> Option<Value> {
    keys.iter().try_fold(value, |value, key| value.as_object().ok()?.get(&key.as_str().into())).cloned()
}

fn declared_by(statement: &LiteralStmt) -> Vec<&Span> {
    match &statement.literal {
        Literal::SomeVars { vars, .. } => vars.iter().collect(),
        Literal::SomeIn { key, value, .. } => {
            key.iter().chain([value]).flat_map(|pattern| pattern_variables(pattern)).collect()
        }
        Literal::Expr { expr, .. } => match &**expr {
            Expr::AssignExpr { op: AssignOp::ColEq, lhs, .. } => pattern_variables(lhs),
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

fn literal(expr: &Expr) -> Option<Value> {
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

fn nodes(expr: &Expr) -> Vec<Node> {
    children(expr).into_iter().flat_map(nodes).chain([Node::of(expr)]).collect()
}
