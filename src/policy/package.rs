//! A Rego package as a [`Policy`]. Each rule is evaluated on its own, so a finding names its line.

use std::sync::Arc;
use std::time::Duration;

use regorus::unstable::Rule;
use regorus::{Engine, LimitError, Value};

use super::Diagnostic;
use super::engine::Engines;
use super::guards::take_traces;
use super::outputs::{Output, Produced};
use super::program::rule_id;
use super::structure::{Declared, OutputRule};
use crate::chain::{Edit, Finding, Findings, Input, Phase, Policy, PolicyError, RuleFault};
use crate::contract::Seam;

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

    /// Everything that the rules of `phase` produce. One that fails gives a fault, and the others still count.
    fn evaluate(&self, phase: Phase, input: &Input) -> Vec<Produced> {
        let fresh_engine =
            || self.engines.take(self.time_limit, input.converted(|document| Value::from(document.clone())));
        let mut engine = fresh_engine();
        let (mut produced, mut allow) = (Vec::new(), None);
        for rule in self.declared.rules.iter().filter(|rule| rule.output.phase() == phase) {
            match self.produce(&mut engine, rule, &mut allow) {
                Ok(items) => produced.extend(items.into_iter().map(|item| rule.attribute(item))),
                Err(fault) => {
                    produced.push(rule.attribute(Produced::Finding(*fault)));
                    engine = fresh_engine();
                }
            }
        }
        self.engines.give_back(engine);
        take_traces().wants.into_iter().for_each(|want| input.want(want));
        produced
    }

    /// `allow` is the value that an earlier `allow` rule gave, which Rego does not let another contradict.
    fn produce(
        &self,
        engine: &mut Engine,
        rule: &OutputRule,
        allow: &mut Option<Value>,
    ) -> Result<Vec<Produced>, Box<Finding>> {
        let path = [self.declared.path.as_slice(), &[rule.output.name().into()]].concat();
        let value = match &*rule.at.rule {
            // A default only counts when no other rule does, so the whole of `allow` is asked.
            Rule::Default { value, .. } if value.span().text() == "false" => Ok(Value::Undefined),
            Rule::Default { .. } => engine.eval_rule(format!("data.{}", path.join("."))),
            Rule::Spec { .. } => self.engines.evaluate(engine, rule.at.file, rule.at.index, &path),
        };
        let elements = match value {
            Ok(Value::Undefined) => Vec::new(),
            Ok(Value::Bool(true)) if rule.output == Output::Deny => {
                vec![format!("denied by {}", self.name).into()]
            }
            Ok(Value::Bool(true)) if rule.output == Output::Pause => {
                vec![format!("paused by {}", self.name).into()]
            }
            Ok(Value::Set(ref elements)) if rule.output != Output::Allow => {
                elements.iter().cloned().collect()
            }
            Ok(value) if *allow.get_or_insert_with(|| value.clone()) == value => vec![value],
            Ok(_) => return Err(Finding::fault("`allow` is both true and false").into()),
            Err(error) if matches!(error.downcast_ref(), Some(LimitError::TimeLimitExceeded { .. })) => {
                return Err(Finding::overran(self.time_limit).into());
            }
            Err(error) => {
                return Err(Finding::fault(
                    Diagnostic::from_engine(rule.at.rule.span().source.file(), &error).brief(),
                )
                .into());
            }
        };
        let read = |element: &Value| {
            rule.output.read(serde_json::to_value(element).map_err(|error| error.to_string())?)
        };
        elements
            .iter()
            .filter_map(|element| read(element).transpose())
            .collect::<Result<_, _>>()
            .map_err(|detail| Finding::fault(detail).into())
    }

    fn judge(&self, input: &Input) -> Findings {
        let finding = |item| if let Produced::Finding(finding) = item { Some(finding) } else { None };
        Ok(self.evaluate(Phase::Judge, input).into_iter().filter_map(finding).collect())
    }
}

impl OutputRule {
    fn attribute(&self, item: Produced) -> Produced {
        match item {
            Produced::Edit(edit) => Produced::Edit(Edit { rule: rule_id(&self.at.rule), ..edit }),
            Produced::Finding(mut finding) => {
                if self.output == Output::Pause {
                    let words: Vec<_> = self.at.rule.span().text().split_whitespace().collect();
                    finding.fingerprint =
                        blake3::hash(words.join(" ").as_bytes()).to_hex().chars().take(16).collect();
                }
                Produced::Finding(finding.rule(rule_id(&self.at.rule)))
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
        let edit = |item| match item {
            Produced::Edit(edit) => Ok(edit),
            Produced::Finding(fault) => Err(RuleFault(Box::new(fault)).into()),
        };
        self.evaluate(Phase::Rewrite, input).into_iter().map(edit).collect()
    }
}
