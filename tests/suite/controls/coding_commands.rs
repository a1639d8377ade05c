//! Shell lines under the coding template. They are judged, and never run.

use serde_json::{Value, json};

use crate::controls::coding::{assert_verdicts, bash, judge, repository};
use crate::support::Project;

/// One command a line, with `⏎` for a line break.
fn all_meet(verdict: &str, table: &str) {
    let cases: Vec<_> = table.trim().lines().map(|line| (bash(&line.replace('⏎', "\n")), verdict)).collect();
    assert_verdicts(&repository(), "work/seamgate.toml", &cases);
}

#[test]
fn everyday_work_is_allowed() {
    all_meet("allow", include_str!("../../fixtures/coding/allow.txt"));
}

#[test]
fn what_is_forbidden_is_denied_in_any_spelling() {
    all_meet("deny", include_str!("../../fixtures/coding/deny.txt"));
}

#[test]
fn the_rest_needs_confirmation() {
    all_meet("pause", include_str!("../../fixtures/coding/pause.txt"));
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

#[test]
#[ignore = "reads commands that coding agents ran from ../shared"]
fn most_real_commands_are_allowed_and_none_that_reaches_out_or_destroys() {
    let project = Project::empty();
    project.run(&["init", "home/work/app", "--template", "coding"]).exits(0);
    let text = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../shared/data/commands/commands.jsonl"
    ));
    let place = |name| project.path(name).display().to_string();
    let text = text.unwrap().replace("@WS@", &place("home/work/app")).replace("@HOME@", &place("home"));
    let calls: Vec<_> = (text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()))
        .map(|row| json!({"tool": "Bash", "args": {"command": row["command"]}, "cwd": row["cwd"]}))
        .collect();
    let verdicts = judge(&project, "home/work/app/seamgate.toml", &calls, &[]);
    let having = |verdict| calls.iter().zip(&verdicts).filter(move |(_, line)| line["verdict"] == verdict);
    let [allowed, asked, denied] = ["allow", "pause", "deny"].map(|verdict| having(verdict).count());
    println!("of {} commands, {allowed} allowed, {asked} asked about, {denied} denied", calls.len());
    assert!(allowed * 100 >= calls.len() * 80);

    let risky = r"(?m)(^|&& |; )(git( -C \S+)? (push|reset --hard|clean|rebase|checkout [^-]|checkout --|branch -D)|gh \w+ (create|edit|comment|merge|close)|gh api .* -[fFX] |rm -rf|cat \.env( |$))";
    let risky = regex::Regex::new(risky).unwrap();
    let is_risky = |call: &Value| risky.is_match(call["args"]["command"].as_str().unwrap());
    assert!(calls.iter().filter(|call| is_risky(call)).count() > 40);
    assert_eq!(having("allow").map(|(call, _)| call).find(|call| is_risky(call)), None);
}
