//! MCP's conformance suite, against a fixture server: directly, and then through the proxy.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::Project;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/mcp/fixture.py");
/// Its table of differences is the only list of them.
const MANUAL: &str = include_str!("../../../docs/mcp.md");

/// The statuses of each check, by scenario and id, and what was said of them.
type Checks = BTreeMap<(String, String), (BTreeSet<String>, String)>;

struct Listening {
    process: Child,
    url: String,
}

impl Listening {
    /// Starts a server that names its address on stdout or stderr.
    fn start(mut command: Command) -> Self {
        let (output, writer) = std::io::pipe().unwrap();
        let process =
            command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        drop(command);
        let mut server = Self { process, url: String::new() };
        let mut output = BufReader::new(output);
        let mut lines = output.by_ref().lines().map(Result::unwrap).inspect(|line| eprintln!("{line}"));
        let url =
            lines.find_map(|line| Some(line.split(' ').find(|word| word.starts_with("http://"))?.into()));
        server.url = url.expect("the server ended without listening");
        std::thread::spawn(move || std::io::copy(&mut output, &mut std::io::sink()));
        server
    }

    fn checks(&self, revision: &str) -> Checks {
        let folder = tempfile::tempdir().unwrap();
        let mut suite = Command::new("mcp-conformance");
        suite.args(["server", "--url", &self.url, "--requirements", revision, "--output-dir"]);
        suite.arg(folder.path()).output().unwrap();
        let mut checks = Checks::new();
        for entry in fs::read_dir(folder.path()).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            let scenario = &name["server-".len()..name.len() - "-2026-01-01T00-00-00-000Z".len()];
            let found: Vec<Value> =
                serde_json::from_slice(&fs::read(entry.path().join("checks.json")).unwrap()).unwrap();
            // The fixture has no tasks, which are an extension.
            for check in
                found.iter().filter(|check| check["status"] != "INFO" && !scenario.starts_with("tasks-"))
            {
                let word = |key: &str| check[key].as_str().unwrap_or_default().to_owned();
                let (statuses, said) = checks.entry((scenario.into(), word("id"))).or_default();
                statuses.insert(word("status"));
                said.push_str(&word("errorMessage"));
            }
        }
        checks
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        let _ = self.process.wait();
    }
}

/// The checks in the rows of the manual's table that are about `revision`.
fn documented(revision: &str) -> BTreeSet<(String, String)> {
    let mut checks = BTreeSet::new();
    for row in MANUAL.lines().filter_map(|line| line.strip_prefix(&format!("| {revision} |"))) {
        let cells: Vec<_> = row.split('|').collect();
        let scenario = cells[0].trim().trim_matches('`');
        checks.extend(cells[1].split('`').skip(1).step_by(2).map(|id| (scenario.into(), id.into())));
    }
    checks
}

fn compare(revision: &str, scored_scenarios: usize) {
    let mut command = Command::new("mcp-python");
    command.args([FIXTURE, "--http"]);
    let fixture = Listening::start(command);
    let direct = fixture.checks(revision);
    let failed: Vec<_> = direct.iter().filter(|(_, (statuses, _))| statuses.contains("FAILURE")).collect();
    assert!(failed.is_empty(), "the fixture itself fails {failed:#?}");
    let scenarios: BTreeSet<_> = direct.keys().map(|(scenario, _)| scenario).collect();
    assert!(scenarios.len() >= scored_scenarios, "only {scenarios:?} ran");

    let over_http = format!("[mcp.fixture]\nurl = '{}'", fixture.url);
    let over_stdio = format!("[mcp.fixture]\ncommand = ['mcp-python', '{FIXTURE}']");
    let mut surprises = Vec::new();
    for upstream in [over_stdio, over_http] {
        let project = Project::new(&upstream);
        project.policy("before_tool", "everything", "allow := true");
        let proxied = Listening::start(project.command(&["mcp", "--listen", "127.0.0.1:0"])).checks(revision);
        let statuses = |checks: &Checks, key| checks.get(key).map(|(statuses, _)| statuses.clone());
        let passed = Some(BTreeSet::from(["SUCCESS".into()]));
        let is_worse = |key| ![&statuses(&direct, key), &passed].contains(&&statuses(&proxied, key));
        let differing: BTreeSet<_> =
            direct.keys().chain(proxied.keys()).filter(|key| is_worse(*key)).cloned().collect();
        println!("{revision}, {upstream:?}: {} of {} checks differ", differing.len(), direct.len());
        for key in differing.symmetric_difference(&documented(revision)) {
            surprises.push(format!(
                "{upstream:?} {key:?}: directly {:?}, proxied {:?}",
                direct.get(key),
                proxied.get(key)
            ));
        }
        project.run(&["audit", "verify", "--replay"]).exits(0);
    }
    assert!(
        surprises.is_empty(),
        "docs/mcp.md must list exactly the checks that differ:\n{}",
        surprises.join("\n")
    );
}

#[test]
#[ignore = "needs MCP's conformance suite and Python SDK"]
fn the_proxy_conforms_as_its_server_does_with_a_handshake() {
    compare("2025-11-25", 30);
}

#[test]
#[ignore = "needs MCP's conformance suite and Python SDK"]
fn the_proxy_conforms_as_its_server_does_when_stateless() {
    compare("2026-07-28", 37);
}
