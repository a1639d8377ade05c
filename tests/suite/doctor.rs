//! `seamgate doctor`, on sound projects and broken ones.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::shop::{amount, shop, text};
use crate::support::{Project, Ran};

/// Each failure as `check: message`. Nothing may change meanwhile, and every problem has a remedy.
#[track_caller]
fn failures(project: &Project, code: i32) -> Vec<String> {
    let files = || {
        let list = "find . | sort; find . -type f -exec cksum {} + | sort";
        Ran::from(Command::new("sh").args(["-c", list]).current_dir(project.path("")).output().unwrap())
            .stdout
    };
    let (before, mut lines) = (files(), project.run(&["doctor", "--json"]).exits(code).lines());
    assert_eq!((files(), &lines.pop().unwrap()["ok"]), (before, &(code == 0).into()));
    lines.retain(|line| line["status"] == "failed" || line["status"] == "warning");
    assert!(lines.iter().all(|line| line["type"] == "finding" && line["remedy"].is_string()), "{lines:?}");
    lines.retain(|line| line["status"] == "failed");
    lines.iter().map(|line| format!("{}: {}", text(&line["check"]), text(&line["message"]))).collect()
}

#[track_caller]
fn finds(project: &Project, code: i32, expected: &[(&str, &str)]) {
    let found = failures(project, code);
    let fits =
        |(found, (check, words)): (&String, &(&str, &str))| found.starts_with(check) && found.contains(words);
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(fits), "{found:#?}");
}

fn chmod(project: &Project, file: &str, mode: u32) {
    fs::set_permissions(project.path(file), PermissionsExt::from_mode(mode)).unwrap();
}

#[test]
fn new_projects_are_sound() {
    for template in ["support", "payables"] {
        finds(&Project::init(template), 0, &[]);
    }
    finds(&Project::empty(), 2, &[("configuration", "no seamgate.toml")]);
}

#[test]
fn it_goes_on_after_each_failure() {
    let shop = shop();
    shop.call_as("alice", "pay", &amount(1)).exits(0);
    finds(&shop, 0, &[]);
    shop.policy("before_tool", "typo", r#"deny contains "no" if input.principle.id == "x""#);
    shop.set("tools.gone", "command = ['./gone.sh']\nsecrets = ['DOCTOR_UNSET', 'sk-pasted']");
    shop.set("tools.plain", "command = ['./script.json']")
        .set("alerts", "notify.command = ['no-such-program']");
    chmod(&shop, "policies/grant.rego", 0o666);
    chmod(&shop, ".seamgate/store.db-key", 0o644);
    let expected = [
        ("policies", "principle"),
        ("permissions", "grant.rego"),
        ("commands", "./gone.sh is not there"),
        ("commands", "not executable"),
        ("commands", "not on PATH"),
        ("environment", "DOCTOR_UNSET is not set"),
        ("environment", "a variable that it names"),
        ("key", "open to other users"),
    ];
    finds(&shop, 2, &expected);
}

#[test]
fn it_finds_a_cut_log_a_wrong_key_and_a_file_that_is_no_store() {
    let (shop, other) = (shop(), shop());
    shop.set("audit", "publish.folder = 'witness'");
    for shop in [&shop, &other] {
        shop.call_as("alice", "pay", &amount(1)).exits(0);
    }
    let (store, backup) = (shop.path(".seamgate/store.db"), shop.path("backup.db"));
    let sql = |sql: &str| rusqlite::Connection::open(&store).unwrap().execute_batch(sql).unwrap();
    sql(&format!("VACUUM INTO '{}'", backup.display()));
    shop.crash("after").call_as("alice", "pay", &amount(2));
    shop.orphan();
    shop.run(&["audit", "checkpoint", "--publish"]).exits(0);
    shop.run(&["doctor"]).exits(0).says("1 call with an unknown outcome");

    sql("DELETE FROM records WHERE seq = (SELECT max(seq) FROM records)");
    shop.write(".seamgate/store.db-key", other.read(".seamgate/store.db-key"));
    finds(&shop, 1, &[("log", "head disagrees"), ("key", "is not the one")]);
    fs::copy(&backup, &store).unwrap();
    finds(&shop, 1, &[("key", "is not the one"), ("checkpoints", "but the log has")]);
    shop.write(".seamgate/store.db", "not a database at all");
    finds(&shop, 1, &[("store", "not a database")]);
}
