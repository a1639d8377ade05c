//! Whether this machine has what the configuration names.

use std::ffi::OsString;
use std::path::Path;

use rustix::fs::{Access, access};

use super::{Check, Report, mode};
use crate::contract::json;
use crate::contract::text::counted;
use crate::harness::config::{Project, Requirement};
use crate::tool::{SandboxBackend, sandbox};

type Backends = [(SandboxBackend, Result<(), String>)];

impl Report {
    pub(super) async fn machine(&mut self, project: &Project) {
        for problem in project.model_problems() {
            let made = self.require(Check::Model, problem.map_or(Ok(()), Err), "correct that section");
            made.inspect(|()| self.otherwise(Check::Model, "configured, and not contacted"));
        }
        let backends = sandbox::available().await;
        let mut programs = 0_u64;
        let mut variables = 0_u64;
        for (key, requirement) in project.requirements() {
            match requirement {
                Requirement::Program(program, path) => {
                    programs += 1;
                    self.program(&key, &project.folder, program, path);
                }
                Requirement::Variable(name) => {
                    variables += 1;
                    self.variable(&key, name);
                }
                Requirement::SecretFile(file) => self.secret_file(&key, &file),
                Requirement::Sandbox(wanted) => self.sandbox(&key, wanted, &backends),
            }
        }
        self.otherwise(Check::Commands, format!("{} found", counted(programs, "program")));
        self.otherwise(Check::Environment, format!("{} set", counted(variables, "variable")));
        let working =
            backends.iter().filter(|(_, works)| works.is_ok()).map(|(backend, _)| json::word(backend));
        match working.collect::<Vec<_>>().join(" and ") {
            none if none.is_empty() => {
                self.otherwise(Check::Sandbox, "none works here, and no tool needs one")
            }
            some => self.otherwise(Check::Sandbox, format!("{some} can be used")),
        }
    }

    fn program(&mut self, key: &str, folder: &Path, program: &str, path: Option<&str>) {
        let runs = |file: &Path| file.is_file() && access(file, Access::EXEC_OK).is_ok();
        let mut fail =
            |problem, remedy| self.fail(Check::Commands, format!("`{key}`: {program} {problem}"), remedy);
        if program.contains('/') {
            match folder.join(program) {
                file if runs(&file) => {}
                file if file.is_file() => fail("is not executable", "run `chmod +x` on it"),
                _ => fail("is not there", "correct the path, which starts from the configuration's folder"),
            }
        } else {
            let path = path.map(OsString::from).or_else(|| std::env::var_os("PATH")).unwrap_or_default();
            if !std::env::split_paths(&path).any(|place| runs(&folder.join(place).join(program))) {
                fail("is not on PATH", "install it, or give its path, like ./program");
            }
        }
    }

    fn variable(&mut self, key: &str, name: &str) {
        if std::env::var(name).is_ok_and(|value| !value.is_empty()) {
            return;
        }
        // A value that does not look like a variable's name is not shown, because it may be the secret
        // itself.
        let is_a_name = name.chars().all(|letter| matches!(letter, 'A'..='Z' | '0'..='9' | '_'));
        let name = if is_a_name { name } else { "a variable that it names" };
        self.fail(Check::Environment, format!("`{key}`: {name} is not set"), "set it where seamgate runs");
    }

    fn secret_file(&mut self, key: &str, file: &Path) {
        let shown = file.display();
        if let Err(error) = access(file, Access::READ_OK) {
            let problem = format!("`{key}`: cannot read {shown}: {error}");
            self.fail(Check::Environment, problem, "put the secret there, for this user to read");
        } else if mode(file) & 0o006 != 0 {
            self.warn(
                Check::Permissions,
                format!("`{key}`: {shown} is open to any user"),
                "run `chmod 600` on it",
            );
        }
    }

    fn sandbox(&mut self, key: &str, wanted: Option<SandboxBackend>, backends: &Backends) {
        const INSTALL: &str = "install bubblewrap, and let it make user namespaces";
        let fitting = backends.iter().filter(|(backend, _)| wanted.is_none_or(|only| only == *backend));
        match fitting.clone().find(|(_, works)| works.is_ok()) {
            Some((SandboxBackend::Landlock, _)) if wanted.is_none() => {
                let problem =
                    format!("`{key}` has only Landlock, which cannot protect files inside a writable folder");
                self.warn(Check::Sandbox, problem, INSTALL);
            }
            Some(_) => {}
            None => {
                let reasons: Vec<_> = fitting.filter_map(|(_, works)| works.clone().err()).collect();
                let remedy = match wanted {
                    Some(SandboxBackend::Landlock) => "use Linux 6.12 or later, or leave `backend` out",
                    _ => INSTALL,
                };
                self.fail(Check::Sandbox, format!("`{key}`: {}", reasons.join("\n")), remedy);
            }
        }
    }
}
