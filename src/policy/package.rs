//! A Rego package as a [`Policy`]. Each rule is evaluated on its own, so a finding names its line.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use regorus::unstable::Rule;
use regorus::{Engine, LimitError, Value};

use super::Diagnostic;
use super::engine::Engines;
use super::guards::take_traces;
use super::index::{Condition, Converted, Index, Reads};
use super::outputs::{Output, Produced};
use super::program::{Path, Program, RuleAt, rule_id};
use super::structure::{Declared, OutputRule};
use crate::chain::{ByTool, Edit, Finding, Findings, Input, Mounted, Phase, Policy, PolicyError, RuleFault};
use crate::contract::Seam;

pub(super) struct Package {
    name: String,
    seam: Seam,
    rewriting: ByTool<Prepared>,
    judging: ByTool<Prepared>,
    of_bundle: Arc<Engines>,
    /// The files that it needs, and engines with only those, which are made when it is first asked.
    narrowed: Option<(BTreeSet<usize>, OnceLock<Option<Engines>>)>,
    time_limit: Duration,
}

/// An output rule, with all that can be known of it before a call.
struct Prepared {
    output: Output,
    at: RuleAt,
    id: String,
    /// Where its value is, below `data`.
    path: Path,
    conditions: Vec<Condition>,
    reads: Reads,
    /// For a pause, a digest of its words, to which an approval is bound.
    fingerprint: String,
}

impl Package {
    pub(super) fn new(
        declared: Declared,
        program: &Program,
        index: &Index,
        of_bundle: Arc<Engines>,
        time_limit: Duration,
    ) -> Self {
        let Declared { path, seam, rules } = declared;
        let rules = |phase| {
            let prepare = |rule: &OutputRule| {
                (Prepared::new(rule, &path, program, index), index.matters_for(&rule.at, of_bundle.guards()))
            };
            rules.iter().filter(|rule| rule.output.phase() == phase).map(prepare).collect()
        };
        let (rewriting, judging) = (rules(Phase::Rewrite), rules(Phase::Judge));
        let narrowed = index.files(&path).map(|files| (files, OnceLock::new()));
        Self { name: path.join("."), seam, rewriting, judging, of_bundle, narrowed, time_limit }
    }

    fn engines(&self) -> &Engines {
        let narrowed = self.narrowed.as_ref();
        let own =
            narrowed.and_then(|(files, own)| own.get_or_init(|| self.of_bundle.narrowed(files)).as_ref());
        own.unwrap_or(&self.of_bundle)
    }

    pub(super) fn mount(self) -> Mounted {
        let (rewrites, rewrites_only, judges_only) =
            (!self.rewriting.is_empty(), self.rewriting.only(), self.judging.only());
        Mounted::new(Arc::new(self)).rewrites(rewrites).only_for(rewrites_only, judges_only)
    }

    /// Everything that `rules` produce. One that fails gives a fault, and the others still count.
    fn evaluate(&self, rules: &ByTool<Prepared>, input: &Input) -> Vec<Produced> {
        let (document, converted) = (input.json(), input.kept::<Converted>());
        let (mut produced, mut allow, mut held) = (Vec::new(), None, None);
        for rule in rules.get(input.tool()) {
            if Condition::rule_out(&rule.conditions, document, &converted) {
                continue;
            }
            let engine = held.get_or_insert_with(|| self.engines().take(self.time_limit));
            engine.set_input(rule.reads.convert(document, &converted));
            match self.produce(engine, rule, &mut allow) {
                Ok(items) => produced.extend(items.into_iter().map(|item| rule.attribute(item))),
                Err(fault) => {
                    produced.push(rule.attribute(Produced::Finding(*fault)));
                    held = None;
                }
            }
        }
        held.into_iter().for_each(|engine| self.engines().give_back(engine));
        take_traces().wants.into_iter().for_each(|want| input.want(want));
        produced
    }

    /// `allow` is the value that an earlier `allow` rule gave, which Rego does not let another contradict.
    fn produce(
        &self,
        engine: &mut Engine,
        rule: &Prepared,
        allow: &mut Option<Value>,
    ) -> Result<Vec<Produced>, Box<Finding>> {
        let value = match &*rule.at.rule {
            // A default only counts when no other rule does, so the whole of `allow` is asked.
            Rule::Default { value, .. } if value.span().text() == "false" => Ok(Value::Undefined),
            Rule::Default { .. } => engine.eval_rule(format!("data.{}", rule.path.join("."))),
            Rule::Spec { .. } => self.engines().evaluate(engine, rule.at.file, rule.at.index, &rule.path),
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
        Ok(self.evaluate(&self.judging, input).into_iter().filter_map(finding).collect())
    }
}

impl Prepared {
    fn new(
        OutputRule { output, at }: &OutputRule,
        package: &[String],
        program: &Program,
        index: &Index,
    ) -> Self {
        let fingerprint = || {
            let words: Vec<_> = at.rule.span().text().split_whitespace().collect();
            blake3::hash(words.join(" ").as_bytes()).to_hex().chars().take(16).collect()
        };
        Self {
            output: *output,
            at: at.clone(),
            id: rule_id(&at.rule),
            path: [package, &[output.name().into()]].concat(),
            conditions: index.conditions(at).into(),
            reads: index.reads(program, at),
            fingerprint: if *output == Output::Pause { fingerprint() } else { String::new() },
        }
    }

    fn attribute(&self, item: Produced) -> Produced {
        match item {
            Produced::Edit(edit) => Produced::Edit(Edit { rule: self.id.clone(), ..edit }),
            Produced::Finding(finding) => {
                Produced::Finding(Finding { fingerprint: self.fingerprint.clone(), ..finding }.rule(&self.id))
            }
        }
    }
}

impl Policy for Package {
    fn name(&self) -> &str {
        &self.name
    }

    fn seams(&self) -> &[Seam] {
        std::slice::from_ref(&self.seam)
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
        self.evaluate(&self.rewriting, input).into_iter().map(edit).collect()
    }
}
