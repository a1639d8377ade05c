//! A Rego package as a [`Policy`]. Each rule is evaluated on its own, so a finding names its line.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use regorus::unstable::Rule;
use regorus::utils::limits::ExecutionTimerConfig;
use regorus::{Engine, LimitError, Value};

use super::Diagnostic;
use super::engine::Engines;
use super::outputs::{Output, Produced};
use super::structure::{Declared, OutputRule};
use crate::chain::{Edit, Finding, Findings, Input, Phase, Policy, PolicyError, RuleFault};
use crate::contract::Seam;

/// Reading the clock this rarely costs nothing that can be measured.
const TIMER_INTERVAL: NonZeroU32 = NonZeroU32::MIN.saturating_add(31);

pub(super) struct Package {
    name: String,
    declared: Declared,
    engines: Arc<Engines>,
    time_limit: Duration,
}

impl Package {
    pub(super) fn new(declared: Declared, engines: Arc<Engines>, time_limit: Duration) -> Self {
        Self { name: declared.path.join("."), declared, engines, time_limit }
    }

    pub(super) fn rewrites(&self) -> bool {
        self.declared.rules.iter().any(|rule| rule.output.phase() == Phase::Rewrite)
    }

    /// Everything that the rules of `phase` produce, or the first fault.
    fn evaluate(&self, phase: Phase, input: &Input) -> Result<Vec<Produced>, Box<Finding>> {
        let mut engine = self.engines.take();
        engine.set_execution_timer_config(ExecutionTimerConfig {
            limit: self.time_limit,
            check_interval: TIMER_INTERVAL,
        });
        engine.set_input(input.converted(|document| Value::from(document.clone())));

        let mut produced = Vec::new();
        let mut first_allow = None;
        for rule in self.declared.rules.iter().filter(|rule| rule.output.phase() == phase) {
            let fault = |finding: Finding| Box::new(finding.rule(rule.id()));
            let values = self.values(&mut engine, rule).map_err(fault)?;
            for value in values {
                if rule.output == Output::Allow && *first_allow.get_or_insert_with(|| value.clone()) != value
                {
                    return Err(fault(Finding::fault("`allow` is both true and false")));
                }
                let read = rule.output.read(value).map_err(|detail| fault(Finding::fault(detail)))?;
                produced.extend(read.map(|item| rule.attribute(item)));
            }
        }
        self.engines.give_back(engine);
        Ok(produced)
    }

    fn values(&self, engine: &mut Engine, rule: &OutputRule) -> Result<Vec<serde_json::Value>, Finding> {
        let name = rule.output.name();
        let value = match &*rule.rule {
            // A default only counts when no other rule does, so the whole of `allow` is asked.
            Rule::Default { value, .. } if value.span().text() == "false" => Ok(Value::Undefined),
            Rule::Default { .. } => engine.eval_rule(format!("data.{}.{name}", self.name)),
            Rule::Spec { .. } => engine.eval_rule_in_module(&rule.module, &rule.rule, false).map(|data| {
                let path = self.declared.path.iter().map(String::as_str).chain([name]);
                path.fold(data, |value, part| field(&value, part))
            }),
        };
        let elements = match value {
            Ok(Value::Undefined) => Vec::new(),
            Ok(Value::Set(ref elements)) if rule.output != Output::Allow => {
                elements.iter().cloned().collect()
            }
            Ok(value) => vec![value],
            Err(error) if matches!(error.downcast_ref(), Some(LimitError::TimeLimitExceeded { .. })) => {
                return Err(Finding::overran(self.time_limit));
            }
            Err(error) => return Err(Finding::fault(Diagnostic::from_engine(rule.file(), &error).brief())),
        };
        elements.iter().map(|element| serde_json::to_value(element).map_err(Finding::fault)).collect()
    }

    fn judge(&self, input: &Input) -> Findings {
        let finding = |item| if let Produced::Finding(finding) = item { Some(finding) } else { None };
        Ok(match self.evaluate(Phase::Judge, input) {
            Ok(produced) => produced.into_iter().filter_map(finding).collect(),
            Err(fault) => vec![*fault],
        })
    }
}

fn field(value: &Value, name: &str) -> Value {
    value
        .as_object()
        .ok()
        .and_then(|object| object.get(&Value::from(name)))
        .cloned()
        .unwrap_or(Value::Undefined)
}

impl OutputRule {
    fn file(&self) -> &str {
        self.rule.span().source.file()
    }

    fn id(&self) -> String {
        format!("{}:{}", self.file(), self.rule.span().line)
    }

    fn attribute(&self, item: Produced) -> Produced {
        match item {
            Produced::Edit(edit) => Produced::Edit(Edit { rule: self.id(), ..edit }),
            Produced::Finding(mut finding) => {
                if self.output == Output::Pause {
                    let words: Vec<_> = self.rule.span().text().split_whitespace().collect();
                    finding.fingerprint =
                        blake3::hash(words.join(" ").as_bytes()).to_hex().chars().take(16).collect();
                }
                Produced::Finding(finding.rule(self.id()))
            }
        }
    }
}

impl Policy for Package {
    fn name(&self) -> &str {
        &self.name
    }

    fn seams(&self) -> &[Seam] {
        std::slice::from_ref(&self.declared.seam)
    }

    fn before_model(&self, input: &Input) -> Findings {
        self.judge(input)
    }

    fn after_model(&self, input: &Input) -> Findings {
        self.judge(input)
    }

    fn before_tool(&self, input: &Input) -> Findings {
        self.judge(input)
    }

    fn after_tool(&self, input: &Input) -> Findings {
        self.judge(input)
    }

    fn on_event(&self, input: &Input) -> Findings {
        self.judge(input)
    }

    fn rewrite(&self, input: &Input) -> Result<Vec<Edit>, PolicyError> {
        let edit = |item| if let Produced::Edit(edit) = item { Some(edit) } else { None };
        Ok(self.evaluate(Phase::Rewrite, input).map_err(RuleFault)?.into_iter().filter_map(edit).collect())
    }
}
