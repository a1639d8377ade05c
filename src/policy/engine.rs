//! The regorus interpreter, set up strictly. Its faster VM turns errors into rules that do not fire.

use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use regorus::unstable::{Module, Ref};
use regorus::{Engine, PolicyLengthConfig};
use serde_json::Value;

use super::{Bundle, Diagnostic};
use crate::contract::limits::FILE_BYTES;

/// Prepared engines for one bundle. An engine serves one evaluation at a time.
pub(super) struct Engines {
    prepared: Engine,
    modules: Vec<Ref<Module>>,
    idle: Mutex<Vec<Engine>>,
}

impl Engines {
    pub(super) fn new(bundle: &Bundle) -> Result<Self, Vec<Diagnostic>> {
        let mut engine = Engine::new();
        engine.set_strict_builtin_errors(true);
        // Otherwise `print` writes input to stderr.
        engine.set_gather_prints(true);
        let longest = NonZeroUsize::MIN.saturating_add(FILE_BYTES);
        engine.set_policy_length_config(PolicyLengthConfig {
            max_col: NonZeroU32::MAX,
            max_file_bytes: longest,
            max_lines: longest,
        });

        let mut problems = Vec::new();
        for source in &bundle.sources {
            if let Err(error) = engine.add_policy(source.path.clone(), source.text.clone()) {
                problems.push(Diagnostic::from_engine(&source.path, &error));
            }
        }
        if !problems.is_empty() {
            return Err(problems);
        }
        engine
            .add_data(Value::Object(bundle.data.clone()).into())
            .and_then(|()| engine.eval_query("true".into(), false))
            .map_err(|error| vec![Diagnostic::from_engine("the policies", &error)])?;
        Ok(Self { modules: engine.get_modules().clone(), prepared: engine, idle: Mutex::default() })
    }

    pub(super) fn modules(&self) -> &[Ref<Module>] {
        &self.modules
    }

    pub(super) fn take(&self) -> Engine {
        self.idle().pop().unwrap_or_else(|| self.prepared.clone())
    }

    /// Only for an engine that met no error, which can leave it halfway through a `with`.
    pub(super) fn give_back(&self, mut engine: Engine) {
        let _ = engine.take_prints();
        engine.set_input(regorus::Value::Undefined);
        self.idle().push(engine);
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Engine>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
