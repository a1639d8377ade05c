//! The TypeScript package's own tests, and the table of `doors`, against this binary and the real Vercel AI SDK.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Once;

use serde_json::json;

use crate::doors::same_answers::{assert_same, project, returns, table};
use crate::support::Ran;
use crate::support::shop::text;

const PACKAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/adapters/typescript");

/// A command in the package's folder. The package is compiled first, once for all tests.
fn in_package(program: &str) -> Command {
    static BUILD: Once = Once::new();
    BUILD.call_once(|| {
        let built = Command::new("npm").args(["run", "build:tests"]).current_dir(PACKAGE).output();
        Ran::from(built.expect("npm is not on PATH")).exits(0);
    });
    let mut command = Command::new(program);
    command.current_dir(PACKAGE);
    command.env("SEAMGATE_BIN", env!("CARGO_BIN_EXE_seamgate")).env_remove("SEAMGATE_URL");
    command
}

#[test]
#[ignore = "needs the packages that .ci/install.d/typescript installs"]
fn the_typescript_package_passes_its_tests() {
    Ran::from(in_package("npm").arg("test").output().unwrap()).exits(0);
}

#[test]
#[ignore = "needs the packages that .ci/install.d/typescript installs"]
fn the_vercel_ai_sdk_tells_the_model_what_every_door_does() {
    for api in ["responses", "chat"] {
        for mode in ["generate", "stream"] {
            let project = project(false);
            let mut driver = in_package("node");
            driver.args(["build/doors.js", api, mode]).arg(project.path("seamgate.toml"));
            let mut driver = driver.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            for (tool, amount, ..) in table() {
                let call = json!({"tool": tool, "args": {"amount": amount}, "principal": "ann", "session": "s", "returns": returns(tool)});
                writeln!(driver.stdin.as_ref().unwrap(), "{call}").unwrap();
            }
            driver.stdin.take();
            let mut answers = Ran::from(driver.wait_with_output().unwrap()).exits(0).lines().into_iter();
            assert_same(&project, |_, _| {
                let answer = answers.next().unwrap();
                (answer["ran"] == true, text(&answer["message"]))
            });
        }
    }
}
