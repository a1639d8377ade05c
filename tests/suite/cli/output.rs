//! Completion scripts, and what the commands do when their output cannot be delivered.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::support::shop::wait_until;
use crate::support::{Project, Ran};

const SELECT: &[&str] = &["call", "sql", "--args", r#"{"query": "SELECT 1"}"#, "--as", "alice"];

fn closed_pipe() -> Stdio {
    std::io::pipe().unwrap().1.into()
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let project = Project::empty();
    project.write("script", project.run(&["completions", "bash"]).exits(0).stdout);
    let complete = r#". ./script; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _seamgate seamgate "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    for (typed, offered) in [
        ("appr", "approvals"),
        ("audit verify-proof --ch", "--checkpoint"),
        ("hook claude-code --dead", "--deadline"),
        ("init --template p", "payables"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-c", complete, "bash", "seamgate"]).args(typed.split(' ')).current_dir(project.path(""));
        assert_eq!(Ran::from(bash.output().unwrap()).exits(0).stdout.trim(), offered);
    }
}

#[test]
fn a_closed_stdout_changes_no_exit_code() {
    let project = Project::init("support");
    let run = |words: &[&str]| Ran::from(project.command(words).stdout(closed_pipe()).output().unwrap());
    run(&["run", "Order 1042 was charged twice", "--as", "alice", "--session", "s", "--json"]).exits(4);
    for line in [
        "--help",
        "completions zsh",
        "approvals list",
        "sessions export s --as alice",
        "audit show",
        "audit show --json",
        "audit show --csv",
        "audit checkpoint",
        "audit prove --record 0",
        "policy schema",
    ] {
        assert_eq!(run(&line.split(' ').collect::<Vec<_>>()).exits(0).stderr, "", "{line}");
    }
}

#[test]
fn eval_stops_reading_when_nobody_reads_its_answers() {
    let project = Project::init("support");
    let mut child = project.command(&["policy", "eval"]).stdout(closed_pipe()).spawn().unwrap();
    let mut still_open = child.stdin.take().unwrap();
    still_open.write_all(b"{\"tool\": \"sql\"}\n").unwrap();
    wait_until(|| child.try_wait().unwrap().is_some());
    assert!(child.wait().unwrap().success());
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_fails_a_report_but_not_a_call_that_was_made() {
    let project = Project::init("support");
    for (words, code) in [(SELECT, 0), (&["audit", "checkpoint"], 1), (&["audit", "key", "--json"], 1)] {
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let ran = Ran::from(project.command(words).stdout(full).output().unwrap());
        ran.exits(code).says("cannot write to stdout");
    }
}

#[test]
fn a_reason_cannot_steer_the_terminal_or_pose_as_another_halt() {
    let project = Project::init("support");
    let ran = project.run(&["halt", "--tool", "sql", "--reason", "x\u{1b}[2J\nhalted  everything"]).exits(0);
    assert_eq!(ran.says(r"x\u{1b}[2J halted").stdout.lines().count(), 1);
    project.run(SELECT).exits(3);
}
