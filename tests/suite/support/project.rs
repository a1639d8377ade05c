//! A project in a temporary folder, driven through the real binary.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// The URL of a PostgreSQL server, on which each new project then gets a schema for its store.
pub(crate) const STORE_VARIABLE: &str = "SEAMGATE_TEST_STORE";

/// The absolute path of a binary to run in place of the one that Cargo built.
const BINARY_VARIABLE: &str = "SEAMGATE_TEST_BINARY";

pub(crate) struct Project {
    folder: TempDir,
}

#[derive(Debug)]
pub(crate) struct Ran {
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    pub(crate) fn empty() -> Self {
        Self { folder: tempfile::tempdir().unwrap() }
    }

    pub(crate) fn new(config: &str) -> Self {
        let project = Self::empty();
        let store = std::env::var(STORE_VARIABLE).map(|url| {
            let schema = hex::encode(project.folder.path().file_name().unwrap().as_encoded_bytes());
            format!("\n[store]\nurl = \"{url}\"\nschema = \"s{schema}\"\nlease = \"2s\"\n")
        });
        project.write("seamgate.toml", config.to_owned() + &store.unwrap_or_default());
        project
    }

    /// Without any store that was left there by trying it out.
    pub(crate) fn copy_of(folder: &std::path::Path) -> Self {
        let project = Self::empty();
        assert!(
            Command::new("cp")
                .arg("-R")
                .arg(folder.join("."))
                .arg(project.path(""))
                .status()
                .unwrap()
                .success()
        );
        let _ = fs::remove_dir_all(project.path(".seamgate"));
        project
    }

    pub(crate) fn init(template: &str) -> Self {
        let project = Self::empty();
        project.run(&["init", "--template", template]).exits(0);
        project
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        if name.ends_with(".sh") {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        self
    }

    /// Writes `policies/<name>.rego`, with `rules` in the package `seamgate.<seam>.<name>`.
    pub(crate) fn policy(&self, seam: &str, name: &str, rules: &str) -> &Self {
        self.write(&format!("policies/{name}.rego"), format!("package seamgate.{seam}.{name}\n{rules}\n"))
    }

    /// A file's text, or an empty string if it is not there.
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn command(&self, words: &[&str]) -> Command {
        let binary = std::env::var_os(BINARY_VARIABLE);
        let mut command = Command::new(binary.unwrap_or_else(|| env!("CARGO_BIN_EXE_seamgate").into()));
        command.args(words).current_dir(self.folder.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn run(&self, words: &[&str]) -> Ran {
        self.run_with_input(words, "")
    }

    pub(crate) fn run_with_input(&self, words: &[&str], input: &str) -> Ran {
        let mut child = self.command(words).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_owned());
        // The command may exit, or fill its stdout, before it has read everything.
        std::thread::spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn replays(&self) -> Ran {
        self.run(&["audit", "verify", "--replay", "--json"]).exits(0)
    }
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that `text` is on stdout or stderr.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(said, "no {text:?} in stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    pub(crate) fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub(crate) fn last(&self) -> Value {
        self.lines().pop().unwrap_or_else(|| panic!("nothing on stdout; stderr:\n{}", self.stderr))
    }
}
