//! Runs the examples in the manual. A page's fenced blocks are taken in order, in one empty folder:
//!
//! | Fence | Meaning |
//! |---|---|
//! | any, with `file=NAME` | Is saved as `NAME`; with `append=NAME`, is added to its end |
//! | `console` | Each `$ ` line is run, and must print the lines below it. `…` stands for any text |
//! | `sh` | Is run, but for its `cargo` lines. A command may be denied or paused, but not fail |
//! | `rego` | Must load with no warning, in a project of its own that has a budget `refunds` |
//!
//! In a command, `apr_…` stands for the last id of that kind that was printed.

use std::path::Path;
use std::process::Command;

use regex::Regex;

use crate::support::{Project, Ran};

const SANDBOXED: [&str; 2] = ["sandbox", "everything"];

#[test]
fn readme() {
    follow("README.md");
}

#[test]
fn tutorial() {
    follow("docs/tutorial.md");
}

#[test]
fn how_a_call_is_decided() {
    follow("docs/how-a-call-is-decided.md");
}

#[test]
fn policies() {
    follow("docs/policies.md");
}

#[test]
fn debugging() {
    follow("docs/debugging.md");
}

#[test]
fn business_data() {
    follow("docs/business.md");
}

#[test]
fn cookbook() {
    follow("docs/cookbook.md");
}

#[test]
#[ignore = "needs z3"]
fn proofs() {
    follow("docs/prove.md");
}

#[test]
fn shell_and_paths() {
    follow("docs/shell.md");
}

#[test]
fn workspace_tools() {
    follow("docs/workspace.md");
}

#[test]
fn skills() {
    follow("docs/skills.md");
}

#[test]
fn hooks() {
    follow("docs/hooks.md");
}

#[test]
fn input() {
    follow("docs/input.md");
}

#[test]
fn provenance() {
    follow("docs/provenance.md");
}

#[test]
fn facts() {
    follow("docs/facts.md");
}

#[test]
fn sessions() {
    follow("docs/sessions.md");
}

#[test]
fn rpc() {
    follow("docs/rpc.md");
}

#[test]
fn redaction() {
    follow("docs/redaction.md");
}

/// Each in a copy of its own folder.
#[test]
fn the_example_of_each_control() {
    let examples =
        std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/controls")).unwrap();
    for example in examples.map(Result::unwrap) {
        let page = format!("examples/controls/{}/README.md", example.file_name().display());
        assert!(read("docs/controls.md").contains(&page), "docs/controls.md does not list {page}");
        if !SANDBOXED.iter().any(|name| example.file_name() == *name) {
            follow_in(&Project::copy_of(&example.path()), &page);
        }
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_examples_with_a_sandbox() {
    for folder in SANDBOXED.map(|name| format!("examples/controls/{name}")) {
        follow_in(
            &Project::copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join(&folder)),
            &format!("{folder}/README.md"),
        );
    }
}

#[test]
fn each_owasp_risk_names_tests_that_exist() {
    let suite = crate::layering::files(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite"));
    let source: String = suite.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    let page = read("docs/owasp.md");
    for risk in 1..=10 {
        let row = page.lines().find(|row| row.starts_with(&format!("| ASI{risk:02} "))).unwrap();
        for test in row.split(" | ").nth(2).unwrap().split(", ") {
            assert!(source.contains(&format!("fn {}()", test.trim_matches('`'))), "there is no test {test}");
        }
    }
}

#[test]
fn the_input_page_names_every_field_of_the_schema() {
    fn fields(schema: &serde_json::Value, path: &str) -> Vec<String> {
        match (schema["properties"].as_object(), &schema["items"]) {
            (Some(known), _) => {
                known.iter().flat_map(|(name, field)| fields(field, &format!("{path}.{name}"))).collect()
            }
            (None, items) if items["properties"].is_object() => fields(items, &format!("{path}[_]")),
            _ => vec![path[1..].into()],
        }
    }
    let page = read("docs/input.md");
    for seam in ["before_model", "after_model", "before_tool", "after_tool", "on_event"] {
        for field in fields(&Project::empty().run(&["policy", "schema", seam, "--json"]).exits(0).last(), "")
        {
            assert!(page.contains(&format!("`{field}`")), "docs/input.md lacks `{field}`");
        }
    }
}

fn read(page: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap()
}

fn follow(page: &str) {
    follow_in(&Project::empty(), page);
}

fn follow_in(project: &Project, page: &str) {
    let text = read(page);
    let (mut printed, mut checked) = (String::new(), 0);
    for block in Regex::new(r"(?ms)^```(\w+) ?([^\n]*)\n(.*?)^```$").unwrap().captures_iter(&text) {
        let (_, [language, option, body]) = block.extract();
        match (language, option.split_once('=')) {
            (_, Some(("file", name))) => drop(project.write(name, body)),
            (_, Some(("append", name))) => drop(project.write(name, project.read(name) + "\n" + body)),
            (_, Some(_)) => panic!("{page}: unknown option {option}"),
            ("console", _) => console(project, body, &mut printed),
            ("sh", _) => script(project, body),
            ("rego", _) => load(body),
            _ => continue,
        }
        checked += usize::from(option.is_empty());
    }
    assert!(checked > 0, "{page} has no example that runs");
}

fn shell(project: &Project, script: &str) -> Ran {
    let folder = Path::new(env!("CARGO_BIN_EXE_seamgate")).parent().unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let mut command = Command::new("sh");
    command.args(["-c", &format!("exec 2>&1\n{script}")]).env("PATH", path).current_dir(project.path(""));
    command.output().unwrap().into()
}

fn console(project: &Project, body: &str, printed: &mut String) {
    let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let elided_id = Regex::new(r"(\w+_)…").unwrap();
    for exchange in format!("\n{body}").split("\n$ ").skip(1) {
        let (command, expected) = exchange.split_once('\n').unwrap_or((exchange, ""));
        let last_id = |kind: &regex::Captures<'_>| {
            let ids = Regex::new(&format!(r"\b{}\w+", &kind[1])).unwrap();
            ids.find_iter(printed).last().expect("no such id was printed").as_str().to_owned()
        };
        let ran = shell(project, &elided_id.replace_all(command, last_id));
        let parts: Vec<_> = squeezed(expected).split('…').map(|part| regex::escape(part.trim())).collect();
        let pattern = Regex::new(&format!("^{}$", parts.join(".*"))).unwrap();
        assert!(pattern.is_match(&squeezed(&ran.stdout)), "$ {command}\n{}\nis not\n{expected}", ran.stdout);
        *printed += &ran.stdout;
    }
}

fn script(project: &Project, body: &str) {
    let lines = body.lines().filter(|line| !line.starts_with("cargo "));
    let checked: String =
        lines.map(|line| format!("{line}\ncase $? in 0|3|4) ;; *) exit 1;; esac\n")).collect();
    shell(project, &checked).exits(0);
}

fn load(rego: &str) {
    let project = Project::new("[budgets.refunds]\nlimit = 1");
    match rego.lines().any(|line| line.starts_with("package ")) {
        true => project.write("policies/example.rego", rego),
        false => project.policy("before_tool", "example", rego),
    };
    project.run(&["policy", "check", "--strict"]).exits(0);
}
