//! The Python package's own tests, against this binary and the real frameworks.

use std::process::Command;

use crate::support::Ran;

#[test]
#[ignore = "needs the frameworks that .ci/install.d/python-adapters installs"]
fn the_python_package_passes_its_tests() {
    let mut pytest = Command::new("adapters-python");
    pytest.args(["-m", "pytest", "--quiet", concat!(env!("CARGO_MANIFEST_DIR"), "/adapters/python")]);
    pytest.env("SEAMGATE_BIN", env!("CARGO_BIN_EXE_seamgate")).env_remove("SEAMGATE_URL");
    Ran::from(pytest.output().expect("adapters-python is not on PATH")).exits(0);
}
