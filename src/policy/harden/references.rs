//! Prints references with their guards. A reference to state also tells the gate what to load.

use regorus::unstable::{Expr, Ref};

use super::Printer;
use crate::contract::json;
use crate::policy::guards::Guard;
use crate::policy::state_paths;
use crate::policy::syntax::{Node, step_name, steps};

impl Printer<'_> {
    pub(super) fn reference(&mut self, expr: &Expr) -> String {
        if let Some(path) = self.loaded_path(expr) {
            return self.defined_call(expr, "__session", &["input".into(), path]);
        }
        let (holder, key) = match expr {
            Expr::RefDot { refr, field, .. } => (refr, json::of(&field.0.text()).to_string()),
            // The interpreter would assume that this reference may bind a bare variable, and would run the
            // statement too early.
            Expr::RefBrack { refr, index, .. } if self.is_strict() && self.is_declared(index) => {
                (refr, format!("__after(null, {})", self.operand(index)))
            }
            Expr::RefBrack { refr, index, .. } => (refr, self.operand(index)),
            _ => return self.defined(expr, self.variable(expr)),
        };
        let of_rule = self.analysis.rules.contains(&Node::of(expr));
        let text = match (self.guard("__field", expr, Guard::Present).filter(|_| !of_rule), expr) {
            (Some(guard), _) => return format!("{guard}{}, {key})", self.holder(holder, expr)),
            (None, Expr::RefDot { field, .. }) => format!("{}.{}", self.holder(holder, expr), field.0.text()),
            (None, _) if let Some(guard) = self.guard("__lookup", expr, Guard::Key) => {
                format!("{guard}{}, {key})", self.holder(holder, expr))
            }
            (None, _) if self.analysis.numbered.contains(&Node::of(expr)) => {
                format!("__entry({}, {key})", self.holder(holder, expr))
            }
            (None, _) => format!("{}[{key}]", self.holder(holder, expr)),
        };
        if of_rule { self.defined(expr, text) } else { text }
    }

    /// Prints a variable, with an import replaced by its full path. Given an alias, the interpreter would
    /// evaluate every rule of its package.
    fn variable(&self, expr: &Expr) -> String {
        match self.analysis.imports.get(&Node::of(expr)) {
            Some(path) => path.iter().fold("data".into(), |text, name| format!("{text}[{}]", json::of(name))),
            None => expr.span().text().into(),
        }
    }

    /// Prints the value that `step` indexes into. `input` followed by a constant key does not count as
    /// reading the whole input.
    fn holder(&mut self, expr: &Expr, step: &Expr) -> String {
        match self.input_path(expr).filter(|_| step_name(step).is_some()) {
            Some(path) if path.is_empty() => "input".into(),
            _ => self.iterated(expr),
        }
    }

    /// The keys from `input` down to `expr`, if `expr` is such a path and iterates over none of them.
    fn input_path(&mut self, expr: &Expr) -> Option<Vec<String>> {
        let (root, steps) = steps(expr);
        let mut path: Vec<_> = self
            .analysis
            .inputs
            .get(&Node::of(root))?
            .iter()
            .map(|name| json::of(name).to_string())
            .collect();
        for step in steps {
            path.push(match (step_name(step), step) {
                (Some((name, _)), _) => json::of(&name).to_string(),
                (None, Expr::RefBrack { index, .. })
                    if state_paths::is_collection(&unquoted(&path))
                        && self.analysis.keyed.contains(&Node::of(step)) =>
                {
                    self.operand(index)
                }
                _ => return None,
            });
        }
        Some(path)
    }

    /// `object.get` on the state or one of its collections, as a read of one entry.
    pub(super) fn recall(&mut self, function: &str, params: &[Ref<Expr>]) -> Option<String> {
        let ("object.get", [object, key, default]) = (function, params) else { return None };
        let path = self.input_path(object)?;
        state_paths::entry_depth(&unquoted(&path)).is_some_and(|depth| path.len() < depth).then(|| {
            format!(
                "__recall(input, [{}], {}, {})",
                path.join(", "),
                self.operand(key),
                self.operand(default)
            )
        })
    }

    /// If `expr` reads the session, the tenant's state or the whole input, the path that the gate must load.
    fn loaded_path(&mut self, expr: &Expr) -> Option<String> {
        let path = self.input_path(expr)?;
        let depth = state_paths::loaded_depth(&unquoted(&path))?;
        // A longer path is printed as steps from the loaded part, unless an import leads straight to it.
        let is_read = path.len() == depth || matches!(expr, Expr::Var { .. });
        is_read.then(|| format!("[{}]", path.join(", ")))
    }
}

fn unquoted(path: &[String]) -> Vec<&str> {
    path.iter().map(|key| key.trim_matches('"')).collect()
}
