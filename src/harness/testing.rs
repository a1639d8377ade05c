//! Finding a project's policy tests, of both kinds, and running them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::HarnessBuilder;
use super::config::Project;
use super::files::{files_under, read_document, read_text};
use super::policies::FileKind;
use crate::contract::{Error, Result};
use crate::gate::{Prompt, Rules};
use crate::policy::{self, Bundle, Diagnostic, RuleInfo};
use crate::scenario::{Failure, Stage};

pub(crate) struct TestReport {
    /// By file, and in the order written.
    pub tests: Vec<Test>,
    /// Whether every test ran. If some did not, `never_fired` is not meaningful.
    pub complete: bool,
    /// How many output rules the policies have.
    pub rules: usize,
    pub never_fired: Vec<RuleInfo>,
}

pub(crate) struct Test {
    pub file: String,
    /// Only for a Rego test.
    pub line: Option<u32>,
    pub name: String,
    pub failure: Option<Failure>,
    /// Only for a scenario.
    pub took: Option<Duration>,
}

/// All that the outcome of the tests depends on.
#[derive(PartialEq)]
pub(crate) struct TestInputs {
    configuration: String,
    bundle: Bundle,
    scenarios: BTreeMap<String, serde_json::Value>,
}

impl Project {
    /// Runs the tests whose file or name contains `filter`. A malformed one is an error, whatever
    /// its name. With `fail_fast`, no scenario starts once a test has failed.
    pub(crate) fn test(&self, filter: &str, fail_fast: bool) -> Result<TestReport> {
        let builder = self.builder()?;
        let catalog = builder.catalog()?.open_if_empty();
        let bundle = builder.bundle(&catalog)?;
        let unit_tests =
            policy::run_unit_tests(&bundle, builder.settings.time_limit).map_err(Diagnostic::refusal)?;
        let stage =
            self.stage(&builder, Rules::new(bundle, &builder.policies.native, catalog, &builder.settings)?);
        let mut scenarios = Vec::new();
        for (file, document) in scenario_files(&builder)? {
            let read = stage.read(document).map_err(|problem| Error::config(format!("{file}: {problem}")))?;
            scenarios.extend(read.into_iter().map(|scenario| (file.clone(), scenario)));
        }
        let filter = filter.to_lowercase();
        let chosen =
            |file: &str, name: &str| [file, name].iter().any(|text| text.to_lowercase().contains(&filter));

        let mut tests = Vec::new();
        let mut fired = BTreeSet::new();
        for test in unit_tests {
            let (file, line) = test.place.rsplit_once(':').unwrap_or((&test.place, ""));
            if chosen(file, &test.name) {
                fired.extend(test.fired);
                let failure = test.failure.map(|message| Failure { message, ..Failure::default() });
                tests.push(Test {
                    file: file.into(),
                    line: line.parse().ok(),
                    name: test.name,
                    failure,
                    took: None,
                });
            }
        }
        let mut complete = filter.is_empty();
        for (file, scenario) in scenarios.into_iter().filter(|(file, scenario)| chosen(file, &scenario.name))
        {
            if fail_fast && tests.iter().any(|test| test.failure.is_some()) {
                complete = false;
                break;
            }
            let started = Instant::now();
            let played = stage.play(&scenario)?;
            fired.extend(played.fired);
            let took = Some(started.elapsed());
            tests.push(Test { file, line: None, name: scenario.name, failure: played.failure, took });
        }
        tests.sort_by(|a, b| a.file.cmp(&b.file));
        let rules = &stage.rules.outputs;
        let never_fired = rules.iter().filter(|rule| !fired.contains(&rule.id)).cloned().collect();
        Ok(TestReport { tests, complete, rules: rules.len(), never_fired })
    }

    pub(crate) fn test_inputs(&self) -> Result<TestInputs> {
        let builder = self.builder()?;
        Ok(TestInputs {
            configuration: read_text(&self.file)?,
            bundle: builder.bundle(&builder.catalog()?)?,
            scenarios: scenario_files(&builder)?,
        })
    }

    /// The name that the model seams see where no model runs.
    pub(crate) fn model_name_for_tests(&self, builder: &HarnessBuilder) -> String {
        let built = builder.model.as_ref().ok().map(|model| model.name());
        built.or(self.model_name()).unwrap_or("model").into()
    }

    fn stage(&self, builder: &HarnessBuilder, rules: Rules) -> Stage {
        let HarnessBuilder { tools, conduct, settings, .. } = builder;
        Stage {
            rules: Arc::new(rules),
            settings: settings.clone(),
            principals: self.principal_names().map(|name| (name.into(), self.principal(name))).collect(),
            model: self.model_name_for_tests(builder),
            prompt: Prompt {
                system: conduct.system_prompt.clone(),
                tools: tools.iter().map(|tool| tool.spec().name.clone()).collect(),
                temperature: conduct.options.temperature,
                max_output_tokens: conduct.options.max_output_tokens,
                ..Prompt::default()
            },
        }
    }
}

/// Each document, under its file's path from the project's folder.
fn scenario_files(builder: &HarnessBuilder) -> Result<BTreeMap<String, serde_json::Value>> {
    let mut documents = BTreeMap::new();
    for (base, path) in &builder.policies.paths {
        for file in files_under(path, 0)?.iter().filter(|file| FileKind::of(file) == FileKind::Scenario) {
            documents
                .insert(file.strip_prefix(base).unwrap_or(file).display().to_string(), read_document(file)?);
        }
    }
    Ok(documents)
}
