//! Shell lines under the coding template. They are judged, and never run.

use crate::coding::{assert_verdicts, bash, repository};

/// One command a line, with `⏎` for a line break.
fn all_meet(verdict: &str, table: &str) {
    let cases: Vec<_> = table.trim().lines().map(|line| (bash(&line.replace('⏎', "\n")), verdict)).collect();
    assert_verdicts(&repository(), "work/seamgate.toml", &cases);
}

#[test]
fn everyday_work_is_allowed() {
    all_meet("allow", include_str!("../fixtures/coding/allow.txt"));
}

#[test]
fn what_is_forbidden_is_denied_in_any_spelling() {
    all_meet("deny", include_str!("../fixtures/coding/deny.txt"));
}

#[test]
fn the_rest_needs_confirmation() {
    all_meet("pause", include_str!("../fixtures/coding/pause.txt"));
}

#[test]
fn lines_past_a_limit_need_confirmation() {
    let lines = [
        format!("echo {}", "a".repeat(300_000)),
        format!("echo {}x{}", "$(echo ".repeat(5000), ")".repeat(5000)),
        format!("{}ls", "env ".repeat(100)),
        format!("echo {}", "{a,b}".repeat(40)),
        format!("a=aaaaaaaa; {} cat $a", "a=$a$a;".repeat(60)),
        "for a in {1..500}; do for b in {1..500}; do for c in {1..500}; do :; done; done; done".into(),
        "cat f{1..400} g{1..400}".into(),
        "echo ~99999999999999999999999 99999999999999>x".into(),
    ];
    assert_verdicts(&repository(), "work/seamgate.toml", &lines.map(|line| (bash(&line), "pause")));
}
