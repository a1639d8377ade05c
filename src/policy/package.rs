//! A Rego package as a [`Policy`]. Each rule is evaluated on its own, so a finding names its line.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use regorus::unstable::Rule;
use regorus::{Engine, LimitError, Value};

use super::Diagnostic;
use super::engine::Engines;
use super::guards::take_traces;
use super::index::{Body, Evaluation, Index, Reads};
use super::memory::{self, MAX_OUTPUT_BYTES};
use super::names::RuleNames;
use super::outputs::{Output, Produced};
use super::program::{Path, Program, RuleAt, rule_id};
use super::structure::{OutputRule, PolicyPackage};
use crate::chain::{
    ByTool, Claim, Edit, Finding, Findings, Input, MountedPolicy, Phase, Policy, PolicyError, RuleFault,
};
use crate::contract::Seam;
use crate::contract::stack::on_stack_for;

/// No deadline applies to the index, so its steps for one package are limited. On the caller's thread they
/// take under a millisecond.
const STEPS_AT_ONCE: usize = 20_000;
const STEPS_ON_A_WORKER: usize = 500_000;

pub(super) struct Package {
    name: String,
    seam: Seam,
    rewriting: ByTool<Prepared>,
    judging: ByTool<Prepared>,
    of_bundle: Arc<Engines>,
    /// The files that the package needs, and engines with only those files, which are built on first use.
    narrowed: Option<(BTreeSet<usize>, OnceLock<Option<Engines>>)>,
    time_limit: Duration,
    reads_result_json: bool,
}

/// An output rule, with all that can be known of it before a call.
struct Prepared {
    output: Output,
    at: RuleAt,
    id: String,
    /// Where its value is, below `data`.
    path: Path,
    body: Arc<Body>,
    reads: Reads,
    /// For a pause, a digest of the rule's text with whitespace normalised. An approval is bound to it.
    fingerprint: String,
    names: RuleNames,
}

/// Searches the source text and not the syntax tree, because an edit's path is a string, and a rule may give
/// the result another name.
fn mentions_result_json(source: &str) -> bool {
    let mut code = source.lines().filter(|line| !line.trim_start().starts_with('#'));
    code.any(|line| {
        ["result.json", ".json.", ".json[", r#""json""#].iter().any(|spelling| line.contains(spelling))
    })
}

impl Package {
    pub(super) fn new(
        declared: PolicyPackage,
        program: &Program,
        index: &Index,
        of_bundle: Arc<Engines>,
        time_limit: Duration,
    ) -> Self {
        let PolicyPackage { path, seam, rules } = declared;
        let rules = |phase| {
            let prepare = |rule: &OutputRule| {
                let prepared = Prepared::new(rule, &path, program, index);
                let only = prepared.body.matters_for(of_bundle.guards());
                (prepared, only)
            };
            let says_nothing = |rule: &OutputRule| matches!(&*rule.at.rule, Rule::Default { value, .. } if value.span().text() == "false");
            rules
                .iter()
                .filter(|rule| rule.output.phase() == phase && !says_nothing(rule))
                .map(prepare)
                .collect()
        };
        let rewriting = rules(Phase::Rewrite);
        let judging = rules(Phase::Judge);
        let narrowed = index.files(&path).map(|files| (files, OnceLock::new()));
        let is_needed = |file: &usize| narrowed.as_ref().is_none_or(|(files, _)| files.contains(file));
        let mut needed = program.files.iter().enumerate().filter(|(file, _)| is_needed(file));
        let reads_result_json = seam == Seam::AfterTool
            && needed.any(|(_, unit)| mentions_result_json(unit.module.package.span.source.contents()));
        Self {
            name: path.join("."),
            seam,
            rewriting,
            judging,
            of_bundle,
            narrowed,
            time_limit,
            reads_result_json,
        }
    }

    fn engines(&self) -> &Engines {
        let narrowed = self.narrowed.as_ref();
        let own =
            narrowed.and_then(|(files, own)| own.get_or_init(|| self.of_bundle.narrowed(files)).as_ref());
        own.unwrap_or(&self.of_bundle)
    }

    pub(super) fn mount(self) -> MountedPolicy {
        let rewrites = !self.rewriting.is_empty();
        let rewrites_only = self.rewriting.only();
        let judges_only = self.judging.only();
        let package = Arc::new(self);
        let mounted =
            MountedPolicy::new(package.clone()).rewrites(rewrites).only_for(rewrites_only, judges_only);
        let granter = Arc::clone(&package);
        mounted
            .reading_result_json(package.reads_result_json)
            .granting_only_if(move |caller| granter.may_grant(caller))
            .judging_at_once(move |input| package.judge_at_once(input))
    }

    /// False if each `allow` rule fails on the principal and the tool alone.
    fn may_grant(&self, caller: &Input) -> bool {
        let mut evaluation = Evaluation::new(caller, self.of_bundle.guards(), STEPS_AT_ONCE);
        self.judging.get(caller.tool()).filter(|rule| rule.output == Output::Allow).any(|rule| {
            !matches!(evaluation.rule(&rule.body), Some(Value::Undefined | Value::Bool(false)))
                || evaluation.has_read_the_call
        })
    }

    /// The findings, if no rule needs the interpreter.
    fn judge_at_once(&self, input: &Input) -> Option<Vec<Finding>> {
        let mut evaluation = Evaluation::new(input, self.of_bundle.guards(), STEPS_AT_ONCE);
        let mut allow = None;
        let mut produced = Vec::new();
        for rule in self.judging.get(input.tool()) {
            let value = evaluation.rule(&rule.body)?;
            let items = self.read(rule, Ok(value), &mut allow).ok()?;
            produced.extend(items.into_iter().map(|item| rule.attribute(item)));
        }
        let findings = findings(produced);
        debug_assert!(self.is_as_interpreted(&findings, input), "the index and the interpreter disagree");
        Some(findings)
    }

    /// Whether the interpreter gives the same findings. A debug build, and so every test, checks the index
    /// this way on each decision.
    fn is_as_interpreted(&self, found: &[Finding], input: &Input) -> bool {
        let overran = |finding: &Finding| matches!(&finding.claim, Claim::Fault { overran, detail } if *overran || detail.contains("nesting exceeds"));
        let interpreted = on_stack_for(0, || findings(self.evaluate(&self.judging, input, |_| None)));
        interpreted.is_none_or(|interpreted| interpreted == found || interpreted.iter().any(overran))
    }

    fn produce(&self, rules: &ByTool<Prepared>, input: &Input) -> Vec<Produced> {
        let mut evaluation = Evaluation::new(input, self.of_bundle.guards(), STEPS_ON_A_WORKER);
        self.evaluate(rules, input, |rule| evaluation.rule(&rule.body))
    }

    /// Everything that `rules` produce. The interpreter evaluates each rule for which `known` gives no value.
    /// A rule that fails gives a fault, and the other rules still count.
    fn evaluate(
        &self,
        rules: &ByTool<Prepared>,
        input: &Input,
        mut known: impl FnMut(&Prepared) -> Option<Value>,
    ) -> Vec<Produced> {
        let mut produced = Vec::new();
        let mut allow = None;
        let mut held = None;
        let mut output_bytes = 0;
        for rule in rules.get(input.tool()) {
            let value = known(rule).map(Ok).unwrap_or_else(|| {
                let engine = held.get_or_insert_with(|| self.engines().take(self.time_limit));
                engine.set_input(rule.reads.convert(input.json(), &input.kept()));
                self.interpret(engine, rule)
            });
            let value = value.and_then(|value| {
                output_bytes = memory::size(&value, MAX_OUTPUT_BYTES).saturating_add(output_bytes);
                let is_within = output_bytes <= MAX_OUTPUT_BYTES || !self.of_bundle.bounds_memory();
                anyhow::ensure!(
                    is_within,
                    "the rules give more than the limit of {MAX_OUTPUT_BYTES} bytes; quote less of the input"
                );
                Ok(value)
            });
            match self.read(rule, value, &mut allow) {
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

    fn interpret(&self, engine: &mut Engine, rule: &Prepared) -> anyhow::Result<Value> {
        match &*rule.at.rule {
            // A default applies only when no other rule gives a value, so the whole of `allow` is evaluated.
            Rule::Default { .. } => engine.eval_rule(format!("data.{}", rule.path.join("."))),
            Rule::Spec { .. } => self.engines().evaluate(engine, rule.at.file, rule.at.index, &rule.path),
        }
    }

    /// What a rule's `value` stands for. `allow` is the value that an earlier `allow` rule gave,
    /// which Rego does not let another contradict.
    fn read(
        &self,
        rule: &Prepared,
        value: anyhow::Result<Value>,
        allow: &mut Option<Value>,
    ) -> Result<Vec<Produced>, Box<Finding>> {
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
        Ok(findings(self.produce(&self.judging, input)))
    }
}

fn findings(produced: Vec<Produced>) -> Vec<Finding> {
    let finding = |item| if let Produced::Finding(finding) = item { Some(finding) } else { None };
    produced.into_iter().filter_map(finding).collect()
}

impl Prepared {
    fn new(
        rule @ OutputRule { output, at }: &OutputRule,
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
            body: index.body(at).cloned().unwrap_or_default(),
            reads: index.reads(program, at),
            fingerprint: if *output == Output::Pause { fingerprint() } else { String::new() },
            names: RuleNames::of(program, rule),
        }
    }

    fn attribute(&self, item: Produced) -> Produced {
        match item {
            Produced::Edit(edit) => Produced::Edit(Edit { rule: self.id.clone(), ..edit }),
            Produced::Finding(finding) => {
                let finding = self.names.give_to(finding);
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
        self.produce(&self.rewriting, input).into_iter().map(edit).collect()
    }
}
