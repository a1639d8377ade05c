//! Examining an installation. Nothing is changed, and nothing but the store is contacted.

mod disk;
mod machine;
mod store;

use std::fmt::Display;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::Serialize;

use super::HarnessBuilder;
use super::config::Project;
use super::files::files_under;
use crate::contract::Result;
use crate::contract::text::counted;
use crate::policy;
use crate::store::Store;
use crate::store::{check_clock, system_time};

#[derive(Serialize)]
#[serde(tag = "type", rename = "finding")]
pub(crate) struct Finding {
    pub check: Check,
    pub status: Status,
    pub message: String,
    /// Every warning and failure has one.
    pub remedy: Option<String>,
}

/// In the order in which they are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Check {
    Clock,
    Configuration,
    Policies,
    Permissions,
    Model,
    Commands,
    Environment,
    Sandbox,
    Disk,
    Store,
    Log,
    Effects,
    Halts,
    Alerts,
    Key,
    Checkpoints,
    Hooks,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Ok,
    /// An earlier failure is in the way.
    Skipped,
    Warning,
    Failed,
}

#[derive(Default)]
struct Report(Vec<Finding>);

pub(crate) async fn examine(project: Result<Project>) -> Vec<Finding> {
    const MEND: &str = "correct that, and run `seamgate doctor` again";
    let mut report = Report::default();
    if report.require(Check::Clock, check_clock(system_time()), MEND).is_none() {
        return report.0;
    }
    let Some(project) = report.require(Check::Configuration, project, MEND) else { return report.0 };
    match report.require(Check::Configuration, project.server().and_then(|_| project.builder()), MEND) {
        Some(builder) => {
            report.ok(Check::Configuration, project.file.display());
            match builder.policies.are_published {
                true => report.published_policies(&project, &builder),
                false => report.policies(&builder),
            }
            report.writers(&project, &builder);
            for tool in project.lookup_tools_without_handlers() {
                let problem =
                    format!("a look-up uses `{tool}`, which is only declared, so the gate cannot run it");
                let remedy = "give that tool a `command`, `http`, `sqlite` or `postgres`";
                report.note(Check::Configuration, Status::Failed, problem, Some(remedy.into()));
            }
            let guidance = builder.guidance.briefing(&builder.bounds(), &[]);
            report.require(Check::Configuration, guidance, "restore that file, or correct its name");
        }
        None => report.note(Check::Policies, Status::Skipped, "they need the configuration", None),
    }
    report.machine(&project).await;
    match project.store_location() {
        Ok(location) => report.store(&project, &location),
        Err(error) => report.note(Check::Store, Status::Skipped, error, None),
    }
    report.0.sort_by_key(|finding| finding.check);
    report.0
}

impl Report {
    fn note(&mut self, check: Check, status: Status, message: impl Display, remedy: Option<String>) {
        self.0.push(Finding { check, status, message: message.to_string(), remedy });
    }

    fn ok(&mut self, check: Check, message: impl Display) {
        self.note(check, Status::Ok, message, None);
    }

    fn warn(&mut self, check: Check, message: impl Display, remedy: impl Display) {
        self.note(check, Status::Warning, message, Some(remedy.to_string()));
    }

    fn fail(&mut self, check: Check, message: impl Display, remedy: impl Display) {
        self.note(check, Status::Failed, message, Some(remedy.to_string()));
    }

    /// Reports an error as a failure. Most error messages end with their own remedy, and `otherwise` is the
    /// remedy for the rest.
    fn require<T>(&mut self, check: Check, result: Result<T>, otherwise: &str) -> Option<T> {
        let failed = |error: crate::contract::Error| {
            let text = error.to_string();
            let (cause, remedy) =
                text.rsplit_once("; ").filter(|_| !text.contains('\n')).unwrap_or((&text, otherwise));
            self.fail(check, cause, remedy);
        };
        result.map_err(failed).ok()
    }

    /// Reports `message` as a success, unless `check` already has a finding.
    fn otherwise(&mut self, check: Check, message: impl Display) {
        if !self.0.iter().any(|finding| finding.check == check) {
            self.ok(check, message);
        }
    }

    fn policies(&mut self, builder: &HarnessBuilder) {
        const MEND: &str = "correct that, and run `seamgate policy check`";
        let read = builder.catalog().and_then(|catalog| Ok((builder.bundle(&catalog)?, catalog)));
        let Some((bundle, catalog)) = self.require(Check::Policies, read, MEND) else { return };
        let compiled = policy::compile(&bundle, builder.settings.time_limit);
        let unloaded = builder.policies.unloaded_files().unwrap_or_default();
        let problems = compiled.as_ref().map_or_else(|problems| problems, |compiled| &compiled.warnings);
        for problem in problems.iter().chain(&unloaded) {
            let status = if problem.is_warning() { Status::Warning } else { Status::Failed };
            self.note(Check::Policies, status, problem, Some(MEND.into()));
        }
        let Ok(compiled) = compiled else { return };
        match (self.require(Check::Policies, builder.rules(catalog), MEND), compiled.policies.len()) {
            (None, _) => {}
            (_, 0) => self.warn(
                Check::Policies,
                "there are none, so no tool can be called",
                "add one to `policies/`",
            ),
            (_, packages) => {
                let rules = counted(compiled.rules.len(), "rule");
                let packages = counted(packages, "package");
                self.ok(Check::Policies, format!("{rules} in {packages}"));
            }
        }
    }

    fn published_policies(&mut self, project: &Project, builder: &HarnessBuilder) {
        const PUBLISH: &str = "run `seamgate policy publish` where the policy files are";
        // Store errors are ignored here, because the store's own check reports them.
        let store = project.store_location().and_then(|location| Store::inspect(&location)).ok().flatten();
        let published = store.and_then(|store| {
            let digest = store.read(|tx| tx.published_bundle()).ok()??;
            Some((store.read(|tx| tx.bundle_bytes(&digest)).ok()??, digest))
        });
        let Some((text, digest)) = published else {
            return self.warn(Check::Policies, "none have been published, so everything is denied", PUBLISH);
        };
        let rules = builder.catalog().and_then(|catalog| builder.unpublished_rules(catalog));
        let rules = rules.and_then(|rules| rules.published(&text, &builder.settings));
        if let Some(rules) =
            self.require(Check::Policies, rules, "give this node the tools and budgets that they name")
        {
            let rules = counted(rules.outputs.len(), "rule");
            self.ok(Check::Policies, format!("{rules} in the published bundle {digest}"));
        }
    }

    /// Checks that the configuration and the policies are not world-writable, because whoever can write them
    /// decides what agents may do.
    fn writers(&mut self, project: &Project, builder: &HarnessBuilder) {
        let mut paths = vec![project.folder.clone(), project.file.clone()];
        for (_, path) in &builder.policies.paths {
            paths.extend(files_under(path, 0).unwrap_or_default().into_iter().chain([path.clone()]));
        }
        paths.dedup();
        for path in paths.iter().filter(|path| mode(path) & 0o002 != 0) {
            let problem = format!("any user can change {}, and so the rules", path.display());
            self.fail(Check::Permissions, problem, "run `chmod o-w` on it");
        }
    }
}

/// The permission bits of `path`, or 0 if it does not exist.
fn mode(path: &Path) -> u32 {
    path.metadata().map_or(0, |metadata| metadata.permissions().mode())
}
