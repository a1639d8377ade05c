//! The regorus interpreter, set up strictly. Its faster VM turns errors into rules that do not fire.

use std::collections::{BTreeMap, BTreeSet};
use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use regorus::unstable::{Module, Ref, Rule};
use regorus::utils::limits::ExecutionTimerConfig;
use regorus::{Engine, PolicyLengthConfig, Value};

use super::guards::Guards;
use super::keys::child;
use super::{Bundle, Diagnostic, Semantics, Source, builtins, imports, memory};
use crate::contract::lock;

/// How many steps pass between checks of the time limit. At this interval, reading the clock has no
/// measurable cost.
const TIMER_INTERVAL: NonZeroU32 = NonZeroU32::MIN.saturating_add(31);

/// An engine that has read `sources`, and done nothing else.
pub(super) fn parse<'a>(sources: impl IntoIterator<Item = &'a Source>) -> Result<Engine, Vec<Diagnostic>> {
    let mut engine = Engine::new();
    engine.set_strict_builtin_errors(true);
    // Otherwise `print` writes input to stderr.
    engine.set_gather_prints(true);
    // Files are bounded when they are read, and hardening makes their lines longer.
    let longest = NonZeroUsize::MIN.saturating_add(u32::MAX as usize / 2);
    engine.set_policy_length_config(PolicyLengthConfig {
        max_col: NonZeroU32::MAX,
        max_file_bytes: longest,
        max_lines: longest,
    });
    let add = |source: &Source| {
        let error = engine.add_policy(source.path.clone(), imports::moved_to_top(&source.text)).err()?;
        Some(Diagnostic::from_engine(&source.path, &error).with_remedy())
    };
    let problems: Vec<_> = sources.into_iter().filter_map(add).collect();
    if problems.is_empty() { Ok(engine) } else { Err(problems) }
}

/// Prepared engines for some or all of a bundle's files. An engine serves one evaluation at a time.
pub(super) struct Engines {
    parts: Arc<Parts>,
    prepared: Engine,
    /// Keyed by the file's position in the bundle.
    modules: BTreeMap<usize, Ref<Module>>,
    idle: Mutex<Vec<Engine>>,
}

/// What engines are made of.
#[derive(Clone)]
struct Parts {
    hardened: Vec<Source>,
    data: Value,
    guards: Arc<Guards>,
    semantics: Semantics,
}

impl Engines {
    /// `hardened` has a file for each of the bundle's, with the same rules on the same lines.
    pub(super) fn new(
        bundle: &Bundle,
        hardened: Vec<Source>,
        data: Value,
        guards: Guards,
    ) -> Result<Self, Vec<Diagnostic>> {
        let all = (0..hardened.len()).collect();
        Self::of_files(
            Arc::new(Parts { hardened, data, guards: Arc::new(guards), semantics: bundle.semantics }),
            &all,
        )
        .map_err(|problems| problems.into_iter().map(|problem| problem.quoting(&bundle.sources)).collect())
    }

    /// Engines that have read only `files`.
    pub(super) fn narrowed(&self, files: &BTreeSet<usize>) -> Option<Self> {
        Self::of_files(Arc::clone(&self.parts), files).ok()
    }

    /// Engines that have read `files`, or all if that is `None`, with `rules` added to the end of `file`.
    pub(super) fn with_rules(
        &self,
        files: Option<&BTreeSet<usize>>,
        file: usize,
        rules: &str,
    ) -> Option<Self> {
        let mut parts = Parts::clone(&self.parts);
        parts.hardened.get_mut(file)?.text += &format!("\n{rules}\n");
        Self::of_files(Arc::new(parts), files.unwrap_or(&self.modules.keys().copied().collect())).ok()
    }

    pub(super) fn hardened_rules(&self, file: usize) -> &[Ref<Rule>] {
        self.modules.get(&file).map_or(&[], |module| &module.policy)
    }

    fn of_files(parts: Arc<Parts>, files: &BTreeSet<usize>) -> Result<Self, Vec<Diagnostic>> {
        let mut engine = parse(files.iter().filter_map(|file| parts.hardened.get(*file)))?;
        builtins::install(&mut engine, parts.semantics)
            .and_then(|()| parts.guards.install(&mut engine))
            .and_then(|()| engine.add_data(parts.data.clone()))
            .and_then(|()| engine.eval_query("true".into(), false))
            .map_err(|error| vec![Diagnostic::from_engine("the policies", &error)])?;
        let modules = files.iter().copied().zip(engine.get_modules().iter().cloned()).collect();
        Ok(Self { parts, modules, prepared: engine, idle: Mutex::default() })
    }

    pub(super) fn bounds_memory(&self) -> bool {
        self.parts.semantics >= Semantics::UNDEFINED_IS_A_FAULT
    }

    pub(super) fn guards(&self) -> &Guards {
        &self.parts.guards
    }

    pub(super) fn take(&self, limit: Duration) -> Engine {
        memory::reset();
        let idle = self.idle().pop();
        let mut engine = idle.unwrap_or_else(|| self.prepared.clone());
        engine.set_execution_timer_config(ExecutionTimerConfig { limit, check_interval: TIMER_INTERVAL });
        engine
    }

    /// The value at `path` that the rule at `index` of a file gives, on its own.
    pub(super) fn evaluate(
        &self,
        engine: &mut Engine,
        file: usize,
        index: usize,
        path: &[String],
    ) -> anyhow::Result<Value> {
        let rule = self.modules.get(&file).and_then(|module| Some((module, module.policy.get(index)?)));
        let (module, rule) = rule.ok_or_else(|| anyhow::anyhow!("the rule was lost in hardening"))?;
        memory::reset();
        let data = engine.eval_rule_in_module(module, rule, false).inspect_err(|_| memory::reset())?;
        Ok(path.iter().fold(data, |value, name| child(&value, &name.as_str().into())))
    }

    /// Returns `engine` to the pool. Do not return one that met an error, which can leave it halfway through
    /// a `with`.
    pub(super) fn give_back(&self, mut engine: Engine) {
        memory::reset();
        let _ = engine.take_prints();
        engine.set_input(Value::Undefined);
        self.idle().push(engine);
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Engine>> {
        lock(&self.idle)
    }
}
