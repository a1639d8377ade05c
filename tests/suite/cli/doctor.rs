//! `seamgate doctor`, on sound projects and broken ones.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::shop::{amount, shop, text};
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

#[test]
fn a_flipped_bit_in_the_index_of_business_keys_is_found() {
    let shop = shop();
    shop.call_as("alice", "refund", &crate::support::shop::order("A", 1)).exits(0);
    let store = shop.store();
    let key: String = store.query_row("SELECT key FROM calls", [], |row| row.get(0)).unwrap();
    let root =
        "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size WHERE name = 'calls_by_key'";
    let page = store.query_row(root, [], |row| row.get::<_, u32>(0)).unwrap() as usize;
    store.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    drop(store);
    let mut bytes = fs::read(shop.path(".seamgate/store.db")).unwrap();
    let place = page + bytes[page..].windows(key.len()).position(|found| found == key.as_bytes()).unwrap();
    bytes[place] ^= 1;
    shop.write(".seamgate/store.db", bytes);

    finds(&shop, 1, &[("store", "missing from index calls_by_key")]);
    assert_eq!(shop.run(&["audit", "verify", "--json"]).exits(1).last()["damage"], "corrupt_store");
}

#[test]
fn a_fifo_or_a_device_is_refused_wherever_a_file_is_loaded() {
    let fifo = |shop: &Project, file: &str| {
        shop.write(file, "");
        fs::remove_file(shop.path(file)).unwrap();
        assert!(Command::new("mkfifo").arg(shop.path(file)).status().unwrap().success());
    };
    let (call, held) = (["call", "mail", "--as", "alice"], ["audit", "verify", "--checkpoint", "held"]);
    for (file, command) in [
        ("policies/pipe.rego", &call[..]),
        ("policies/limits.yaml", &call),
        ("seamgate.toml", &call),
        ("script.json", &["run", "hello", "--as", "alice"]),
        (".seamgate/store.db", &["audit", "show"]),
        ("held", &held),
    ] {
        let shop = shop();
        fifo(&shop, file);
        assert_ne!(shop.run(command).says(&format!("{file}: it is a FIFO")).code, 0);
    }

    let shop = shop();
    shop.run(&call).exits(0);
    let checkpoint = shop.run(&["audit", "checkpoint"]).stdout;
    shop.run_with_input(&["audit", "verify", "--checkpoint", "/dev/stdin"], &checkpoint).exits(0);
    std::os::unix::fs::symlink("/dev/zero", shop.path("policies/zero.rego")).unwrap();
    shop.run(&call).exits(2).says("zero.rego: it is a device");
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_clock_before_1970_is_an_error_and_nothing_runs() {
    const CLOCK: &str = "#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *time) {
    int failed = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME) time->tv_sec = -86400;
    return failed;
}";
    let shop = shop();
    shop.call_as("alice", "pay", &amount(1)).exits(0);
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-o", "clock.so", "clock.c"]);
    assert!(compile.current_dir(shop.write("clock.c", CLOCK).path("")).status().unwrap().success());
    for words in [&["doctor"][..], &["call", "mail", "--as", "alice"], &["audit", "show", "--since", "7d"]] {
        let ran = shop.command(words).env("LD_PRELOAD", shop.path("clock.so")).output().unwrap();
        Ran::from(ran).exits(1).says("1969-12-31, which is before 1970").says("set the clock");
    }
    assert_eq!(shop.sent().len(), 1);
}

#[test]
fn a_look_up_that_the_gate_cannot_run_and_missing_context_are_failures() {
    let project = Project::new(
        "[agent]\ncontext = [{ file = 'gone.md' }]\n[tools.get]\neffect = 'read'\n[tools.pay]\nlookups.order = { tool = 'get' }",
    );
    project.run(&["doctor"]).exits(2).says("`get`, which is only declared").says("`agent.context`: ");
}
