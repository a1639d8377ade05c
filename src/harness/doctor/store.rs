//! The store, its log, its key and its checkpoints.

use std::path::Path;

use rustix::fs::{Access, access};

use super::{Check, Report, Status, mode};
use crate::auditor;
use crate::contract::Result;
use crate::contract::text::counted;
use crate::harness::config::Project;
use crate::ledger::CallState;
use crate::store::{Location, Store, Tx};

const RESTORE: &str = "restore the store from a backup";

impl Report {
    pub(super) fn store(&mut self, project: &Project, location: &Location) {
        if let Location::File(path) = location {
            self.store_file(path);
            self.disk(path);
        }
        let opened = Store::inspect(location);
        let Some(found) = self.require(Check::Store, opened, "check `[store]`, or restore it from a backup")
        else {
            return self.note(Check::Key, Status::Skipped, "it needs the store", None);
        };
        let Some(store) = found else {
            self.otherwise(Check::Store, format!("none yet {location}; the first call makes it"));
            return self.checkpoints(project, None);
        };
        if let Some(Some(faults)) = self.require(Check::Store, store.read(|tx| tx.corruption()), RESTORE) {
            let problem = format!("its file is corrupt, so a paid call could repeat: {faults}");
            self.fail(Check::Store, problem, "stop the agents, and restore the store from a backup");
        }
        match self.require(Check::Store, store.read(|tx| tx.versions()), RESTORE) {
            Some((version, latest)) if version < latest => {
                let problem = format!(
                    "its tables are version {version}, and the next command migrates them to {latest}"
                );
                return self.warn(
                    Check::Store,
                    problem,
                    "take a backup, and stop every process of the older version, first",
                );
            }
            Some((version, _)) => self.otherwise(Check::Store, format!("version {version}, {location}")),
            None => return,
        }
        if let Some(tree) = self.require(Check::Log, store.read(auditor::checked_head), RESTORE) {
            let records = counted(tree.size(), "record");
            self.ok(
                Check::Log,
                format!("{records} and a sound head; `seamgate audit verify` checks the rest"),
            );
        }
        let waiting = store.read(|tx| self.waiting(tx));
        self.require(Check::Store, waiting, RESTORE);
        self.key(&store, location);
        if let Some(status) = self.require(
            Check::Checkpoints,
            project.destinations().and_then(|to| auditor::status(&store, &to)),
            RESTORE,
        ) {
            self.checkpoints(project, Some(&status));
        }
    }

    fn store_file(&mut self, path: &Path) {
        let shown = path.display();
        let folder = path.parent().unwrap_or(path);
        if !(is_writable(path) && is_writable(folder)) {
            let problem = format!("this user cannot write {shown}, or its folder");
            self.fail(Check::Store, problem, "run seamgate as the user who owns the store");
        }
        let others_enter = mode(folder) & 0o001 != 0;
        if mode(folder) & 0o002 != 0 || (others_enter && mode(path) & 0o006 != 0) {
            let remedy = "run `chmod 700` on its folder, and `chmod 600` on the file";
            self.fail(Check::Permissions, format!("{shown} is open to any user"), remedy);
        }
    }

    /// Reports what needs an operator's attention: unknown outcomes, calls in flight, halts and undelivered
    /// messages.
    fn waiting(&mut self, tx: &Tx<'_>) -> Result<()> {
        let mut unknown = 0_u64;
        let mut running = 0_u64;
        for call in tx.unsettled_calls()? {
            match (call.state, call.attempt.hosted_until) {
                (CallState::InFlight, Some(until)) if until > tx.now => {}
                (CallState::InFlight, None) => running += 1,
                _ => unknown += 1,
            }
        }
        if unknown > 0 {
            let problem = format!("{} with an unknown outcome", counted(unknown, "call"));
            self.warn(Check::Effects, problem, "see `seamgate effects list`, and resolve each");
        }
        if running > 0 {
            let problem = format!("{} in flight, or left by a process that died", counted(running, "call"));
            self.warn(Check::Effects, problem, "`seamgate effects list` shows those that were left");
        }
        self.otherwise(Check::Effects, "no outcome is unknown");
        if let halts @ 1.. = tx.halts()?.len() {
            let remedy = "see `seamgate halt --list`; `seamgate unhalt --id ID` lifts one";
            self.warn(Check::Halts, format!("{} in force", counted(halts, "halt")), remedy);
        }
        if let alerts @ 1.. = tx.queued_records()? {
            let remedy = "check `alerts.notify`, `approvals.notify` and `approvals.slack`, and their receivers; the next call tries again";
            self.warn(Check::Alerts, format!("{} not yet delivered", counted(alerts, "message")), remedy);
        }
        Ok(())
    }

    fn key(&mut self, store: &Store, location: &Location) {
        let path = store.key_path().unwrap_or_default();
        let checked = auditor::check_key(store);
        if checked.is_err() && !path.exists() && matches!(location, Location::Postgres(_)) {
            let problem = format!("{} is missing, so this node cannot sign", path.display());
            return self.warn(Check::Key, problem, "copy it from a node that has it");
        }
        match self.require(Check::Key, checked, "let this user read it") {
            Some(true) => self.ok(Check::Key, format!("{} is private, and is the log's", path.display())),
            Some(false) => self.ok(Check::Key, "none yet; the first checkpoint makes it"),
            None => {}
        }
    }

    fn checkpoints(&mut self, project: &Project, status: Option<&auditor::Status>) {
        for witness in status.iter().flat_map(|status| status.failing_witnesses()) {
            let problem = format!(
                "the witness {} failed: {}",
                witness.name,
                witness.error.as_deref().unwrap_or_default()
            );
            self.warn(Check::Checkpoints, problem, "mend that, and run `seamgate audit checkpoint`");
        }
        if let Some(status) = status.filter(|status| !status.publishing && !status.witnesses.is_empty()) {
            let witnessed = status.witnessed.unwrap_or(0);
            let records = counted(status.records, "record");
            return self.otherwise(Check::Checkpoints, format!("{witnessed} of {records} cosigned"));
        }
        if !project.publishes() {
            let problem = "they go nowhere, so whoever can write the store could rewrite the log unseen";
            return self.warn(
                Check::Checkpoints,
                problem,
                "set `publish.url`, `publish.command` or `publish.folder` in `[audit]`",
            );
        }
        let records = status.map_or(0, |status| status.records);
        if let Some(folder) = project.checkpoint_folder() {
            if !is_writable(&folder) {
                let problem = format!("this user cannot write to {}", folder.display());
                self.fail(Check::Checkpoints, problem, "mount it, or correct `audit.publish.folder`");
            }
            if let Some(size) = auditor::largest_published_size(&folder).filter(|size| *size > records) {
                let problem = format!(
                    "one in {} covers {}, but the log has {records}",
                    folder.display(),
                    counted(size, "record")
                );
                self.fail(
                    Check::Checkpoints,
                    problem,
                    "find out what cut the log; after a restore, keep that folder and publish to a new one",
                );
            } else if let Some(problem) = status.and_then(|status| status.contradiction.as_ref()) {
                self.fail(
                    Check::Checkpoints,
                    problem,
                    "run `seamgate audit verify --checkpoint` with that folder",
                );
            }
        }
        if let Some(cause) = status.and_then(|status| status.publication.error.as_ref()) {
            let remedy = "mend the destination, and run `seamgate audit checkpoint --publish`";
            self.fail(Check::Checkpoints, format!("the last one was not published: {cause}"), remedy);
        }
        let published = status.and_then(|status| status.publication.published).unwrap_or(0);
        self.otherwise(
            Check::Checkpoints,
            format!("{published} of {} published", counted(records, "record")),
        );
    }
}

/// Whether this user can write `path`, or create it if it does not exist.
fn is_writable(path: &Path) -> bool {
    let nearest = path.ancestors().find(|above| above.exists());
    nearest.is_some_and(|found| (found == path || found.is_dir()) && access(found, Access::WRITE_OK).is_ok())
}
