//! Changing the policies of a harness that is running.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::controls::Control;
use super::{Harness, policies};
use crate::chain::Policy;
use crate::contract::Result;
use crate::contract::lock;
use crate::gate::{Catalog, Rules, Settings};
use crate::policy::Bundle;

/// Where the policies come from.
#[derive(Clone, Default)]
pub(crate) struct PolicySources {
    pub native: Vec<Arc<dyn Policy>>,
    pub controls: Vec<Control>,
    /// What was given as text or settings, rather than as files.
    pub given: Bundle,
    /// Pairs of a base folder and a path to load. Files are named relative to the base folder.
    pub paths: Vec<(PathBuf, PathBuf)>,
    /// Whether the gate enforces the bundle that is published in the store. If so, the other fields only
    /// describe what would be published.
    pub are_published: bool,
}

impl PolicySources {
    /// The policies and their data as they are on disk now, tests included.
    pub(crate) fn read(&self, catalog: &Catalog, settings: &Settings) -> Result<Bundle> {
        let mut bundle = self.given.clone();
        self.paths.iter().try_for_each(|(base, path)| policies::load(base, path, &mut bundle))?;
        self.controls.iter().try_for_each(|control| control.load(&mut bundle))?;
        Ok(bundle.for_gate(&self.native, catalog, settings))
    }
}

pub(super) struct Reloader {
    pub sources: PolicySources,
    pub catalog: Catalog,
    pub settings: Settings,
    /// The bundle in force. The lock also stops an older read of the files from replacing a newer one.
    pub loaded: Mutex<Bundle>,
    /// Whether the latest attempt to load the files failed.
    pub has_failed: AtomicBool,
}

/// Which policies a process enforces, for its monitoring.
#[cfg(feature = "server")]
pub(crate) struct PolicyStatus {
    /// The digest of the bundle in force: as it was published, if it is from the store. `None` if there is
    /// none, so that everything is denied.
    pub bundle: Option<String>,
    pub reload_failed: bool,
}

impl Harness {
    /// Reads the policy files again, and says whether they had changed.
    ///
    /// Each decision uses either all of the old policies or all of the new. If the new ones do not
    /// load, the old ones stay in force and the error says why.
    ///
    /// With `source = "store"` it reads the published bundle instead, as any decision does when that has
    /// changed. If that does not load, everything is denied.
    pub fn reload_policies(&self) -> Result<bool> {
        self.reload_if(|_| true)
    }

    /// Reloads the policies whenever their files have changed, for as long as the future is polled.
    ///
    /// The files must read the same twice, `interval` apart, so that a half-copied folder is not
    /// put in force. `report` is told of each reload, and of each new reason why one failed.
    pub async fn watch_policies(&self, interval: Duration, report: impl Fn(Result<()>)) -> Infallible {
        let mut last_read = None;
        let mut last_failure = None;
        loop {
            tokio::time::sleep(interval).await;
            let harness = self.clone();
            let reload = move |_: &_| {
                let reloaded =
                    harness.reload_if(|read| last_read.replace(read.clone()).as_ref() == Some(read));
                (reloaded, last_read)
            };
            let reloaded;
            (reloaded, last_read) =
                self.gate().blocking(reload).await.unwrap_or_else(|error| (Err(error), None));
            let failure = reloaded.as_ref().err().map(ToString::to_string);
            if matches!(reloaded, Ok(true)) || (failure.is_some() && failure != last_failure) {
                report(reloaded.map(drop));
            }
            last_failure = failure;
        }
    }

    #[cfg(feature = "server")]
    pub(crate) fn policy_status(&self) -> PolicyStatus {
        let rules = self.gate().rules();
        let digest = rules.published_as().unwrap_or(&rules.bundle.digest);
        PolicyStatus {
            bundle: rules.unavailable.is_none().then(|| digest.into()),
            reload_failed: rules.unavailable.is_some() || self.reloader.has_failed.load(Ordering::Relaxed),
        }
    }

    fn reload_if(&self, is_settled: impl FnOnce(&Bundle) -> bool) -> Result<bool> {
        let Reloader { sources, catalog, settings, loaded, has_failed } = &*self.reloader;
        if sources.are_published {
            let has_changed = self.gate().load_published_policies()?;
            let rules = self.gate().rules();
            return rules.unavailable.as_ref().map_or(Ok(has_changed), |why| Err(why.cause.clone()));
        }
        let mut loaded = lock(loaded);
        let fail = |_: &_| has_failed.store(true, Ordering::Relaxed);
        let bundle = sources.read(catalog, settings).inspect_err(fail)?;
        if !is_settled(&bundle) {
            return Ok(false);
        }
        let has_changed = bundle != *loaded;
        if has_changed {
            let rules = Rules::new(bundle.clone(), &sources.native, catalog.clone(), settings);
            self.gate().enforce(rules.inspect_err(fail)?);
            *loaded = bundle;
        }
        has_failed.store(false, Ordering::Relaxed);
        Ok(has_changed)
    }
}
