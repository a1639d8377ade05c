//! One session on each provider, against a mock that holds every message to the official SDKs' types.

use std::process::Command;

use crate::support::Ran;

/// The session is compacted, overflows, pauses for approval, and is killed and resumed.
fn carries_on(provider: &str) {
    let driver = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/providers/session.py");
    let mut python = Command::new("providers-python");
    python.args(["-B", driver, env!("CARGO_BIN_EXE_seamgate"), provider]);
    Ran::from(python.output().expect("providers-python is not on PATH")).exits(0);
}

#[test]
#[ignore = "needs the SDKs that .ci/install.d/provider-sdks installs"]
fn a_session_on_chat_completions_carries_on() {
    carries_on("openai");
}

#[test]
#[ignore = "needs the SDKs that .ci/install.d/provider-sdks installs"]
fn a_session_on_responses_carries_on() {
    carries_on("openai-responses");
}

#[test]
#[ignore = "needs the SDKs that .ci/install.d/provider-sdks installs"]
fn a_session_on_anthropic_carries_on() {
    carries_on("anthropic");
}
