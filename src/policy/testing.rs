//! Rego's `test_` rules, run against the same hardened rules that decide.

use std::collections::BTreeSet;
use std::time::Duration;

use regorus::Value;

use super::guards::take_traces;
use super::program::rule_id;
use super::syntax::rule_name;
use super::{Bundle, Diagnostic, Loaded};

pub(crate) struct UnitTest {
    /// The package and the rule.
    pub name: String,
    /// The file and the line.
    pub place: String,
    pub failure: Option<String>,
    /// The ids of the output rules that gave a value.
    pub fired: BTreeSet<String>,
}

pub(crate) fn run_unit_tests(
    bundle: &Bundle,
    time_limit: Duration,
) -> Result<Vec<UnitTest>, Vec<Diagnostic>> {
    if !bundle.sources.iter().any(|source| source.is_test() || source.text.contains("test_")) {
        return Ok(Vec::new());
    }
    let loaded = Loaded::new(bundle, true)?;
    let mut tests = Vec::new();
    for (number, file) in loaded.program.files.iter().enumerate() {
        for (index, rule) in
            file.module.policy.iter().enumerate().filter(|(_, rule)| rule_name(rule).starts_with("test_"))
        {
            let path = file.path_of(rule);
            let mut engine = loaded.engines.take(time_limit);
            engine.set_input(Value::new_object());
            take_traces();
            let failure = match loaded.engines.evaluate(&mut engine, number, index, &path) {
                Ok(Value::Bool(true)) => None,
                Ok(Value::Undefined) => Some("its body does not hold".into()),
                Ok(other) => Some(format!("it gave {other}, not true")),
                Err(error) => Some(Diagnostic::from_engine(rule.span().source.file(), &error).brief()),
            };
            let printed = engine.take_prints().unwrap_or_default();
            let failure =
                failure.map(|failure| [failure].into_iter().chain(printed).collect::<Vec<_>>().join("\n"));
            tests.push(UnitTest {
                name: path.join("."),
                place: rule_id(rule),
                failure,
                fired: take_traces().fired,
            });
        }
    }
    Ok(tests)
}
