//! `policy test --watch`: running the tests again whenever what they depend on has changed.

use std::time::Duration;

use crate::cli::Context;
use crate::cli::output::{BAD, DIM, Exit, diagnose, stdout_error};
use crate::contract::Result;

const INTERVAL: Duration = Duration::from_millis(300);

/// Goes on until it is interrupted, or nobody reads its output.
pub(super) fn run(context: &Context, test: impl Fn() -> Result<Exit>) -> Exit {
    // Compare contents and not modification times, so that this works on any file system and with any editor.
    let read =
        || context.project().and_then(|project| project.test_inputs()).map_err(|error| error.to_string());
    let mut tested = read();
    loop {
        // A file that does not load is the usual state halfway through an edit, so the watch goes on.
        let exit = test().unwrap_or_else(|error| {
            diagnose(BAD, "error", &error);
            Exit::from(&error)
        });
        if stdout_error().is_some() {
            return exit;
        }
        diagnose(DIM, "note", "waiting for a change; Ctrl-C stops\n");
        // Wait until two reads in a row agree, so that a half-saved file is not tested.
        let mut previous = None;
        tested = loop {
            std::thread::sleep(INTERVAL);
            let current = read();
            if current != tested && previous.as_ref() == Some(&current) {
                break current;
            }
            previous = Some(current);
        };
    }
}
