//! A module imports only from lower levels, the levels that decide touch nothing outside, and the
//! front doors do not touch the store.
//!
//! This reads the source as text. It catches slips, and is no defence against a disguise.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Every top-level module, lowest level first.
const LEVELS: [&[&str]; 11] = [
    &["contract"],
    &["chain", "audit", "net", "redact"],
    &["policy", "ledger"],
    &["machine", "store", "facts", "validation", "regular_file"],
    &["gate", "auditor", "replay"],
    &["tool", "model", "scenario", "admin"],
    &["outbox"],
    &["agent"],
    &["harness"],
    &["door"],
    &["cli"],
];
/// The only imports within a level.
const SIDEWAYS: [(&str, &str); 5] = [
    ("store", "regular_file"),
    ("facts", "regular_file"),
    ("auditor", "gate"),
    ("replay", "gate"),
    ("replay", "auditor"),
];
/// Up to here, `net` aside, the same input always gives the same decision.
const LAST_PURE_LEVEL: usize = 2;
const IMPURE: &str = concat!(
    r"\b(fs|net|env|process|thread)::|\bstd::(\{[^;]*\b)?(fs|net|env|process|thread|os)\b",
    r"|\b(File|Instant|SystemTime|RandomState|stdin|stdout|stderr)\b|\b(Utc|Local)::now\b|\be?print(ln)?!",
    r"|\b(tokio|tokio_util|reqwest|rusqlite|rustix|tempfile|whoami|getrandom|rand)::|_from_file\b",
);
/// The state machine runs under the lock, so it must have no way to ask a policy.
const RUNS_POLICIES: &str = r"\bcrate::(policy|redact)\b|\b(Chain|MountedPolicy|Policy|Runner)\b";

/// A door that read the store itself would have to remember the caller's tenant.
const STORE_ACCESS: &str = r"\b(Store|Tx)\b|\.store\(\)|:store\(";

fn level(module: &str) -> Option<usize> {
    LEVELS.iter().position(|level| level.contains(&module))
}

/// What is wrong with `source`, as the file at `path` below `src`.
fn violations(path: &str, source: &str) -> Vec<String> {
    let module = path.split(['/', '.']).next().unwrap();
    let Some(own) = level(module) else { return vec![format!("{path}: `{module}` has no level")] };
    let shipped = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: Vec<_> = shipped.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code.join("\n");

    // So many `super`s lead to the crate's root too.
    let depth = path.trim_end_matches("/mod.rs").split('/').count();
    let imports = Regex::new(&format!(r"\b(?:crate::|(?:super::){{{depth}}})(\w+|.)")).unwrap();
    let mut found = Vec::new();
    for import in imports.captures_iter(&code) {
        let target = &import[1];
        // A re-export, a group or a glob would hide the module, and so has no level.
        let lower = level(target).is_some_and(|level| level < own);
        if !(lower || target == module || SIDEWAYS.contains(&(module, target))) {
            found.push(format!("{path}: `{module}` may not use `{}`", &import[0]));
        }
    }
    // A thread that is joined at once is only a deeper stack.
    if (own <= LAST_PURE_LEVEL || module == "machine") && module != "net" && path != "contract/stack.rs" {
        let impure = Regex::new(IMPURE).unwrap();
        let mut impure = impure.find_iter(&code).collect::<Vec<_>>();
        if module == "machine" {
            impure.extend(Regex::new(RUNS_POLICIES).unwrap().find_iter(&code));
        }
        found.extend(impure.iter().map(|used| format!("{path}: `{}` is not pure", used.as_str())));
    }
    if module == "door" {
        let access = Regex::new(STORE_ACCESS).unwrap();
        found.extend(
            access.find_iter(&code).map(|used| format!("{path}: a door may not use `{}`", used.as_str())),
        );
    }
    found
}

pub(crate) fn files(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

#[test]
fn the_source_keeps_to_its_levels() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut found, mut checked) = (Vec::new(), 0);
    for file in files(root.clone()) {
        let path = file.strip_prefix(&root).unwrap().to_str().unwrap();
        let is_test = path.ends_with("tests.rs") || path.starts_with("simulation/");
        if path.ends_with(".rs") && !is_test && !["lib.rs", "main.rs"].contains(&path) {
            found.extend(violations(path, &fs::read_to_string(&file).unwrap()));
            checked += 1;
        }
    }
    assert!(checked > LEVELS.len() && found.is_empty(), "{}", found.join("\n"));
}

/// The folders whose modules must not import one another in a circle.
const WITHOUT_CYCLES: [&str; 7] =
    ["auditor", "cli", "door/http/console", "facts", "facts/shell", "harness", "harness/config"];

/// Each module of `folder`, with the others there that it imports by name.
fn imports_within(folder: &str) -> BTreeMap<String, BTreeSet<String>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder);
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for file in files(root.clone()) {
        let path = file.strip_prefix(&root).unwrap().to_str().unwrap();
        if path == "mod.rs" || path.contains("tests") || !path.ends_with(".rs") {
            continue;
        }
        let depth = path.trim_end_matches("/mod.rs").split('/').count();
        let start = format!(r"crate::{}::|(?:super::){{{depth}}}", folder.replace('/', "::"));
        let import = Regex::new(&format!(r"(?m)^use (?:{start})(\{{[^;]*|\w+)")).unwrap();
        let source = fs::read_to_string(&file).unwrap();
        let listed = import
            .captures_iter(&source)
            .flat_map(|found| found.get(1).unwrap().as_str().split(['{', '}', ',']));
        let names = listed.map(|item| item.trim().split("::").next().unwrap().to_owned());
        imports.entry(path.split(['/', '.']).next().unwrap().into()).or_default().extend(names);
    }
    imports
}

/// The modules that are in a cycle, or import one.
fn in_cycles(mut imports: BTreeMap<String, BTreeSet<String>>) -> Vec<String> {
    loop {
        let left: BTreeSet<_> = imports.keys().cloned().collect();
        imports.retain(|module, used| used.iter().any(|other| other != module && left.contains(other)));
        if imports.len() == left.len() {
            return left.into_iter().collect();
        }
    }
}

#[test]
fn modules_in_one_folder_import_one_way() {
    for folder in WITHOUT_CYCLES {
        let mut imports = imports_within(folder);
        assert_eq!(in_cycles(imports.clone()), [""; 0], "in {folder}");

        let edges = imports.iter().flat_map(|(module, used)| used.iter().map(move |other| (module, other)));
        let mut edges = edges.filter(|(module, other)| module != other && imports.contains_key(*other));
        let (module, other) = edges.next().map(|(module, other)| (module.clone(), other.clone())).unwrap();
        imports.get_mut(&other).unwrap().insert(module);
        assert!(!in_cycles(imports).is_empty(), "a cycle in {folder} would go unnoticed");
    }
}

#[test]
fn the_check_can_fail() {
    for (path, source, allowed) in [
        ("gate/admit.rs", "use crate::store::Store;", true),
        ("gate/admit.rs", "use super::Gate; // std::fs", true),
        ("auditor/mod.rs", "use crate::gate::Gate;", true),
        ("net.rs", "use reqwest::Client;", true),
        ("gate/admit.rs", "use crate::tool::Tool;", false),
        ("gate/admit.rs", "fn f() { crate::auditor::sign() }", false),
        ("gate/admit.rs", "use super::super::cli;", false),
        ("gate/mod.rs", "use super::cli;", false),
        ("gate/mod.rs", "use crate::Harness;", false),
        ("gate/mod.rs", "use crate::{cli, store};", false),
        ("tool/mod.rs", "use crate::model::Model;", false),
        ("door/rpc/mod.rs", "use crate::store::new_id;", true),
        ("door/rpc/mod.rs", "use crate::store::Store;", false),
        ("door/rpc/mod.rs", "fn f(tx: &Tx<'_>) {}", false),
        ("door/rpc/mod.rs", "gate.store().now()", false),
        ("newcomer/mod.rs", "", false),
        ("chain/mod.rs", "use std::{fmt, fs};", false),
        ("policy/mod.rs", "use crate::net;\nnet::client();", false),
        ("ledger/mod.rs", "let now = Utc::now();", false),
        ("machine/admit.rs", "use crate::chain::Finding;", true),
        ("machine/admit.rs", "use crate::chain::{Chain, Finding};", false),
        ("machine/admit.rs", "use crate::store::Tx;", false),
        ("machine/admit.rs", "let now = Utc::now();", false),
        ("contract/mod.rs", "getrandom::fill(&mut id);", false),
    ] {
        assert_eq!(violations(path, source).is_empty(), allowed, "{path}: {source}");
    }
}
