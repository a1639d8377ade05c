//! Facts that claim to be complete leave nothing out.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::LazyLock;

use serde_json::Value;

use super::{Target, in_repository, literals, scratch};
use crate::facts::{Parser, Workspace};

pub(super) const TARGETS: &[Target] = &[
    Target {
        name: "shell",
        check: shell,
        seeds: lines,
        sources: &["src/facts/shell", "tests/suite/controls/shell_facts.rs"],
    },
    Target {
        name: "sql",
        check: sql,
        seeds: statements,
        sources: &["src/facts/sql", "tests/suite/controls/sql_facts.rs"],
    },
    Target {
        name: "url",
        check: url,
        seeds: || literals("src/facts/url.rs"),
        sources: &["src/facts/url.rs"],
    },
    Target { name: "path", check: path, seeds: names, sources: &["fuzz/targets/facts.rs"] },
    Target {
        name: "glob",
        check: glob,
        seeds: names,
        sources: &["fuzz/targets/facts.rs", "src/facts/glob.rs"],
    },
    Target { name: "patch", check: patch, seeds: patches, sources: &["src/facts/patch.rs"] },
];

const DIALECTS: [&str; 4] = ["postgres", "mysql", "sqlite", "tsql"];

static WORKSPACE: LazyLock<Workspace> = LazyLock::new(|| {
    let root = scratch().join("root");
    fs::create_dir_all(root.join("src/deep")).unwrap();
    for file in [".env", "src/a.rs", "../outside"] {
        fs::write(root.join(file), "").unwrap();
    }
    for (link, target) in [("in", "src/deep"), ("out", "../outside"), ("loop", "loop"), ("src/up", "..")] {
        symlink(target, root.join(link)).unwrap();
    }
    Workspace { root, ..Workspace::default() }
});

fn facts(parser: &str, text: &str) -> Value {
    parser.parse::<Parser>().unwrap().facts(Some(&text.into()), &WORKSPACE, None)
}

fn any(list: &Value, field: &str, wanted: impl Into<Value>) -> bool {
    let wanted = wanted.into();
    list.as_array().unwrap().iter().any(|item| item[field] == wanted)
}

fn lines() -> Vec<Vec<u8>> {
    let read = |verdict| fs::read(in_repository(&format!("tests/fixtures/coding/{verdict}.txt"))).unwrap();
    let cases = ["allow", "deny", "pause"].map(read).concat();
    cases
        .split(|byte| *byte == b'\n')
        .map(Vec::from)
        .chain(literals("tests/suite/controls/shell_facts.rs"))
        .collect()
}

fn shell(input: &[u8]) {
    let Ok(line) = str::from_utf8(input) else { return };
    let alone = facts("shell", line);
    if alone["known"] == true {
        assert_eq!(alone["parsed"], true);
        let longer = facts("shell", &format!("{line}\n\ngit push -f"));
        assert!(longer["known"] == false || any(&longer["commands"], "force_push", true), "{longer}");
    }
}

fn statements() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (choice, dialect) in (0..).zip(DIALECTS) {
        let cases = fs::read_to_string(in_repository(&format!("tests/fixtures/sql/{dialect}.txt"))).unwrap();
        let statements = cases.lines().filter_map(|case| case.split_once(' '));
        seeds.extend(statements.map(|(_, statement)| [&[choice], statement.as_bytes()].concat()));
    }
    seeds
}

/// The first byte picks the dialect.
fn sql(input: &[u8]) {
    let Some((choice, Ok(text))) = input.split_first().map(|(first, rest)| (first, str::from_utf8(rest)))
    else {
        return;
    };
    let dialect = &format!("sql:{}", DIALECTS[usize::from(*choice) % DIALECTS.len()]);
    if facts(dialect, text)["read_only"] == false {
        return;
    }
    assert_eq!(facts(dialect, &format!("{text}\n/**/;DELETE FROM t"))["read_only"], false);
    if dialect == "sql:sqlite" {
        let database = rusqlite::Connection::open_in_memory().unwrap();
        database.execute_batch("CREATE TABLE t (a, b, id); CREATE TABLE orders (id)").unwrap();
        // SQLite calls some pragmas and plans writes, even where they only ask.
        let asks = ["pragma", "explain"].iter().any(|word| text.to_lowercase().contains(word));
        assert!(asks || database.prepare(text).ok().is_none_or(|statement| statement.readonly()));
    }
}

/// A tool that is given the normalised URL goes where the facts said.
fn url(input: &[u8]) {
    let first = facts("url", &String::from_utf8_lossy(input));
    if first["parsed"] == false {
        return assert_eq!(first["private"], true);
    }
    let again = facts("url", first["url"].as_str().unwrap());
    for field in ["scheme", "host", "port", "range"] {
        assert!(again["parsed"] == false || first[field] == again[field], "{first} {again}");
    }
    assert_eq!(again["has_credentials"], false);
}

fn names() -> Vec<Vec<u8>> {
    let names =
        "src/a.rs in/../a.rs out loop/x src/up/.env ../outside ~/x ./src// **/*.{rs,pem} .e[n]v* !src/?";
    names.split(' ').map(Vec::from).collect()
}

/// The kernel is the judge of where a path leads.
fn path(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let found = facts("path", text);
    let real = WORKSPACE.root.join(text).canonicalize().ok().filter(|_| found["known"] == true);
    if let Some(real) = real.filter(|_| !text.starts_with('~')) {
        assert_eq!(found["inside"], real.starts_with(&WORKSPACE.root), "{found}");
        assert!(found["inside"] == false || found["path"] == real.to_str().unwrap(), "{found}");
    }
}

fn glob(input: &[u8]) {
    let found = facts("glob", &format!(".env,{}", String::from_utf8_lossy(input)));
    assert!(found["known"] == false || any(&found["paths"], "relative", ".env"), "{found}");
}

fn patches() -> Vec<Vec<u8>> {
    vec!["*** Begin Patch\n*** Update File: src/a.rs\n*** Move to: out\n@@\n+a\n *** Add File: b\r\n*** End Patch".into()]
}

fn patch(input: &[u8]) {
    let found = facts("patch", &format!("{}\n*** Delete File: .env", String::from_utf8_lossy(input)));
    assert!(found["known"] == false || any(&found["paths"], "relative", ".env"), "{found}");
}
