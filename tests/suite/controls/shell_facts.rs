//! Shell facts, as a policy of one's own sees them. Commands are parsed, and never run.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::controls::coding::{assert_verdicts, bash, judge};
use crate::support::Project;

fn project(rules: &str) -> Project {
    let project = Project::new("[tools.Bash]\nfacts.command = 'shell'");
    project.policy("before_tool", "own", rules).write("sub/a.rs", "").write("sub/b.rs", "");
    project
}

pub(crate) fn facts(lines: &[&str]) -> Vec<Value> {
    let project = project("deny contains json.marshal(input.facts.command) if true");
    let calls: Vec<_> = lines.iter().map(|line| bash(line)).collect();
    let read = |line: &Value| serde_json::from_str(line["reasons"][0].as_str().unwrap()).unwrap();
    judge(&project, "seamgate.toml", &calls, &[]).iter().map(read).collect()
}

fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn an_allowed_command_does_not_carry_another() {
    let project = project(
        r#"allow if {
            input.facts.command.known
            every command in input.facts.command.commands { command.subcommand in {"add", "status"} }
        }"#,
    );
    let cases = [(bash("git add . && git push"), "deny"), (bash("git add . && git status"), "allow")];
    assert_verdicts(&project, "seamgate.toml", &cases);
}

#[test]
fn text_is_told_from_commands() {
    let cases = [
        (r#"git commit -m "explain rm -rf build""#, json!(["git"])),
        (r#"echo "$(rm -rf build)""#, json!(["rm", "echo"])),
        ("cat <<'E'\n$(rm x)\nE", json!(["cat"])),
        ("cat <<E\n `rm x`\nE", json!(["rm", "cat"])),
        ("sudo -u me env A=1 timeout 5 sh -c 'a | b'", json!(["sudo", "env", "timeout", "sh", "a", "b"])),
        ("if a; then b; else (c) & fi; d <(e)", json!(["a", "b", "c", "e", "d"])),
    ];
    for ((line, programs), facts) in cases.iter().zip(facts(&cases.each_ref().map(|(line, _)| *line))) {
        assert_eq!(
            (&each(&facts["commands"], "program"), &facts["known"]),
            (programs, &json!(true)),
            "{line}"
        );
    }
}

#[test]
fn words_assignments_redirections_and_paths() {
    let facts = facts(&[r#"cd sub && A='x y' /bin/c\at "a"' b' *.rs >../log 2>&1"#]).remove(0);
    let command = &facts["commands"][1];
    assert_eq!(command["words"], json!(["/bin/cat", "a b", "a.rs", "b.rs"]));
    assert_eq!((&command["name"], &command["env"]), (&json!("cat"), &json!(["A=x y"])));
    assert_eq!(each(&facts["redirections"], "operator"), json!([">", "2>&"]));
    assert_eq!(
        each(&facts["paths"], "relative"),
        json!([".", "sub", "log", "sub/a b", "sub/a.rs", "sub/b.rs"])
    );
    assert_eq!(each(&facts["paths"], "access"), json!(["list", "list", "write", "read", "read", "read"]));
}

#[test]
fn sequences_keep_their_direction_and_step() {
    let facts = facts(&["a{2..1} {1..5..2} {c..a}"]).remove(0);
    assert_eq!(facts["commands"][0]["words"], json!(["a2", "a1", "1", "3", "5", "c", "b", "a"]));
}

#[test]
fn a_control_with_no_facts_of_its_kind_says_so() {
    for (control, parser) in [("web", "sql:postgres"), ("sql", "path"), ("coding", "path")] {
        let project = Project::new(&format!("[tools.one]\nfacts.it = '{parser}'\n[controls.{control}]"));
        project
            .run(&["policy", "check"])
            .exits(2)
            .says(&format!("the control `{control}` has nothing to judge"));
    }
}

#[test]
fn any_jumble_of_syntax_has_facts_and_is_known_only_if_parsed() {
    let tokens = "$( ) ( ${ } { , \" ' ` \\ << <<- <<'E' E \n \n ; && | > < $(( [[ ]] a é * ~ = sh -c find xargs git # for do done";
    let tokens: Vec<_> = tokens.split(' ').chain([" "; 12]).collect();
    let line = prop::collection::vec(prop::sample::select(tokens), 1..14).prop_map(|tokens| tokens.concat());
    let mut runner = TestRunner::deterministic();
    let lines: Vec<_> = (0..300).map(|_| line.new_tree(&mut runner).unwrap().current()).collect();
    let all = facts(&lines.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(all.iter().all(|facts| facts["parsed"] == true || facts["known"] == false));
    assert!(
        all.iter().any(|facts| facts["parsed"] == false) && all.iter().any(|facts| facts["known"] == true)
    );
}
