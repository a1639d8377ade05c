//! Evaluating an expression part of the way through a rule's body.
//!
//! The interpreter has no tracer. So a rule is added to the hardened file, which repeats the statements
//! so far and collects the expression's values. Those statements keep their guards and their exact
//! arithmetic, and so hold just when they held in the decision.

use std::collections::BTreeSet;
use std::time::Duration;

use regorus::Value;

use crate::policy::engine::Engines;
use crate::policy::program::Path;

/// Authors cannot use names that start with `__`, so these clash with none.
const RULE: &str = "__probe";
const ARGUMENTS: &str = "__arguments";

pub(super) struct Probe<'a> {
    pub engines: &'a Engines,
    /// The files that the rule needs, or `None` for all of them.
    pub files: Option<&'a BTreeSet<usize>>,
    pub time_limit: Duration,
    pub input: &'a Value,
    pub file: usize,
    pub package: &'a Path,
    /// For a function, its parameters as they are written, and the values that it was called with.
    pub parameters: Vec<&'a str>,
    pub arguments: &'a [Value],
}

impl Probe<'_> {
    /// The value of `term` for each way in which `statements` hold. `None` if that cannot be worked out,
    /// or if the arguments do not fit the parameters.
    pub(super) fn values(&self, statements: &[&str], term: &str) -> Option<Vec<Value>> {
        let body = statements.iter().map(|statement| format!("{statement}; ")).collect::<String>();
        let values = format!("[__value | {body}__value := {term}]");
        let rules = if self.parameters.is_empty() {
            format!("{RULE} := {values}")
        } else {
            let arguments = (0..self.arguments.len()).map(|place| format!("data.{ARGUMENTS}[{place}]"));
            let parameters = self.parameters.join(", ");
            let arguments = Vec::from_iter(arguments).join(", ");
            format!("{RULE}_of({parameters}) := {values}\n{RULE} := {RULE}_of({arguments})")
        };
        let engines = self.engines.with_rules(self.files, self.file, &rules)?;
        let mut engine = engines.take(self.time_limit);
        let data = [(ARGUMENTS.into(), Value::from(self.arguments.to_vec()))];
        engine.add_data(std::collections::BTreeMap::<Value, Value>::from(data).into()).ok()?;
        engine.set_input(self.input.clone());
        let last = engines.hardened_rules(self.file).len().checked_sub(1)?;
        let path = [self.package.as_slice(), &[RULE.into()]].concat();
        let found = engines.evaluate(&mut engine, self.file, last, &path).ok()?;
        Some(found.as_array().ok()?.iter().cloned().collect())
    }
}
