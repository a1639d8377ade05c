//! The agent fixes a failing test and commits, in the sandbox, in repositories like those that people have.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Project, Ran};

/// A repository, and the home folder of its user.
struct Repository {
    project: Project,
    home: Project,
}

impl Repository {
    /// A copy of a folder that `.ci/install.d/repositories` made.
    fn copy_of(name: &str) -> Self {
        let prefix =
            Command::new("repositories-prefix").output().expect("repositories-prefix is not on PATH");
        let prefix = Ran::from(prefix).exits(0).stdout;
        let home = Project::empty();
        home.write(".gitconfig", "[user]\nname = Ada Lovelace\nemail = ada@example.com\n");
        Self { project: Project::copy_of(&Path::new(prefix.trim()).join(name)), home }
    }

    /// With no identity in the environment, git has only the one in the home folder.
    fn as_user(&self, command: &mut Command) -> Ran {
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.home.path(""));
        Ran::from(command.current_dir(self.project.path("")).output().unwrap()).exits(0)
    }

    fn git(&self, words: &[&str]) -> String {
        self.as_user(Command::new("git").args(words)).stdout
    }

    /// Commits everything, with a model that will run `test` before and after it makes the `edit`.
    fn start(&self, test: &str, edit: Value) {
        let step = |tool: &str, args: Value| json!({"calls": [{"tool": tool, "args": args}]});
        let shell = |line: &str| step("shell", json!({"command": line}));
        let script = json!([
            shell(test),
            step("edit", edit),
            shell(test),
            shell("git status --short"),
            shell("git diff"),
            shell("git add -A"),
            shell("git commit -m 'Fix the test'"),
            {"say": "Fixed."}
        ]);
        self.project.run(&["init", "--template", "coding"]).exits(0);
        let config =
            self.project.read("seamgate.toml") + "[model]\nprovider = 'script'\nscript = 'script.json'\n";
        self.project.write("seamgate.toml", config).write("script.json", script.to_string());
        self.git(&["init", "-q"]);
        self.git(&["add", "-A"]);
        self.git(&["commit", "-qm", "Start"]);
    }

    /// Runs the agent, which must commit `file` and nothing else, as the user.
    fn fix(&self, file: &str) -> Ran {
        let ran = self.as_user(&mut self.project.command(&["--json", "run", "Fix the failing tests"]));
        let results: Vec<Value> =
            ran.lines().into_iter().filter(|event| event["type"] == "tool_result").collect();
        let statuses: Vec<&str> = results.iter().map(|result| result["status"].as_str().unwrap()).collect();
        assert_eq!(statuses, ["failed", "done", "done", "done", "done", "done", "done"], "{}", ran.stdout);
        assert_eq!(results[3]["text"], format!(" M {file}"));
        assert_eq!(ran.last()["answer"], "Fixed.");

        let user = "Ada Lovelace <ada@example.com>";
        assert_eq!(
            self.git(&["log", "-1", "--format=%an <%ae>, %cn <%ce>: %s", "--name-only"]),
            format!("{user}, {user}: Fix the test\n\n{file}\n")
        );
        self.project.replays();
        ran
    }
}

#[test]
#[ignore = "needs bubblewrap, git, python3 and what .ci/install.d/repositories installs"]
fn the_agent_fixes_and_commits_in_a_published_python_project() {
    let repository = Repository::copy_of("python");
    let (file, right, wrong) = ("schedule/__init__.py", r#"self.unit = "hours""#, r#"self.unit = "hour""#);
    let published = repository.project.read(file);
    repository.project.write(file, published.replace(right, wrong)).write(".gitignore", "__pycache__\n");
    repository.start("python3 -m unittest", json!({"path": file, "old": wrong, "new": right}));

    repository.fix(file).says("test_time_units").says("Ran 81 tests");
    assert_eq!(repository.project.read(file), published);
    assert_eq!(repository.git(&["status", "--porcelain"]), "");
}

const NODE_TEST: &str = "import assert from 'node:assert/strict';
import test from 'node:test';
import { total } from './total';

test('total', () => assert.equal(total(2, 3), 6));
";

#[test]
#[ignore = "needs bubblewrap, git, npm and what .ci/install.d/repositories installs"]
fn the_agent_fixes_and_commits_in_a_node_project_that_tracks_its_npmrc() {
    let repository = Repository::copy_of("node");
    let (project, tracked) = (&repository.project, "engine-strict=true\n");
    let mut package: Value = serde_json::from_str(&project.read("package.json")).unwrap();
    // `pretest` shows what a program in the sandbox finds in the file.
    package["scripts"] = json!({"pretest": "cat .npmrc", "test": "tsx --test total.test.ts"});
    project
        .write("package.json", package.to_string())
        .write(".gitignore", "node_modules\n")
        .write(".npmrc", tracked)
        .write("total.ts", "export const total = (price: number, count: number): number => price + count;\n")
        .write("total.test.ts", NODE_TEST);
    repository.start("npm test", json!({"path": "total.ts", "old": "price + count", "new": "price * count"}));
    let with_token = format!("{tracked}//private.example.com/:_authToken=hunter2\n");
    project.write(".npmrc", &with_token);

    let said = repository.fix("total.ts").says("fail 1").says("pass 1").says("engine-strict=true").stdout;
    // Redaction might mask the token, but not the host.
    assert!(!said.contains("hunter2") && !said.contains("private.example.com"), "{said}");
    assert_eq!(project.read(".npmrc"), with_token);
    assert_eq!(repository.git(&["show", "HEAD:.npmrc"]), tracked);
    assert_eq!(repository.git(&["status", "--porcelain"]), " M .npmrc\n");
}
