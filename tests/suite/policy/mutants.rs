//! Every name in every shipped policy is misspelt, one at a time, and `policy test` must notice.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use regex::Regex;

use crate::layering::files;
use crate::support::Project;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Comments, strings and words.
const TOKEN: &str = r#"#.*|`[^`]*`|"(?:[^"\\]|\\.)*"|\b[A-Za-z_]\w*"#;
/// What a pack needs beside it to be a project.
const TEXT_FILES: [&str; 5] = ["rego", "toml", "json", "yaml", "yml"];

/// A project's files, by their paths.
type Pack = BTreeMap<String, String>;

struct Mutant {
    file: String,
    text: String,
    description: String,
}

fn is_policy(file: &str) -> bool {
    file.ends_with(".rego") && !file.ends_with("_test.rego")
}

fn read_folder(folder: &Path, prefix: &str) -> Pack {
    let is_text =
        |file: &PathBuf| file.extension().is_some_and(|end| TEXT_FILES.iter().any(|text| end == *text));
    let read = |file: PathBuf| {
        let name = file.strip_prefix(folder).unwrap().to_str().unwrap();
        (format!("{prefix}{name}"), fs::read_to_string(&file).unwrap())
    };
    files(folder.into()).into_iter().filter(is_text).map(read).collect()
}

/// A policy's project is the nearest folder with a configuration, or the template of its folder's
/// name, or else the Rego beside it, with no configuration. A control's is its example. What an
/// example uses to show the failure `without` a control is nothing that we ship.
fn shipped_packs() -> BTreeMap<PathBuf, Pack> {
    let root = Path::new(ROOT);
    let all = ["policies", "examples"].into_iter().flat_map(|folder| files(root.join(folder)));
    let mut packs = BTreeMap::new();
    for policy in all.filter(|file| is_policy(file.to_str().unwrap())) {
        let folder = policy.parent().unwrap();
        if folder.ends_with("without") {
            continue;
        }
        if let Ok(control) = folder.strip_prefix(root.join("policies/controls")) {
            packs.insert(folder.strip_prefix(root).unwrap().into(), control_pack(control.to_str().unwrap()));
            continue;
        }
        let mut folders = policy.ancestors().take_while(|folder| *folder != root);
        let configured = folders.find(|folder| folder.join("seamgate.toml").exists());
        let folder = configured.unwrap_or(folder);
        let template = root.join("templates").join(folder.file_name().unwrap());
        packs.entry(folder.strip_prefix(root).unwrap().into()).or_insert_with(|| {
            if configured.is_some() {
                return read_folder(folder, "");
            }
            let mut pack = read_folder(folder, "policies/");
            if template.exists() {
                pack.extend(read_folder(&template, ""));
            } else {
                pack.retain(|name, _| name.matches('/').count() == 1);
                pack.insert("seamgate.toml".into(), String::new());
            }
            pack
        });
    }
    packs
}

/// A control's example, reading the control from a folder in place of the binary's own copy.
fn control_pack(name: &str) -> Pack {
    let root = Path::new(ROOT);
    let mut pack = read_folder(&root.join("examples/controls").join(name), "");
    pack.extend(read_folder(&root.join("policies/controls").join(name), "control/"));
    let mut config: toml::Table = pack["seamgate.toml"].parse().unwrap();
    config["controls"][name].as_table_mut().unwrap().insert("from".into(), "control".into());
    pack.insert("seamgate.toml".into(), config.to_string());
    pack
}

/// The names of the tools, budgets and roles in the configuration.
fn declared_names(pack: &Pack) -> BTreeSet<String> {
    let config: serde_json::Value = toml::from_str(&pack["seamgate.toml"]).unwrap();
    let section = |name: &str| config[name].as_object().cloned().unwrap_or_default();
    let roles =
        section("principals").into_iter().filter_map(|(_, principal)| principal["roles"].as_array().cloned());
    let names = section("tools").into_iter().chain(section("budgets")).map(|(name, _)| name);
    names.chain(roles.flatten().map(|role| role.as_str().unwrap().into())).collect()
}

/// Where `text` names a field, a tool, a rule, a seam, a budget or a role.
fn names(text: &str, declared: &BTreeSet<String>) -> Vec<Range<usize>> {
    let defined = Regex::new(r"(?m)^(?:default )?(\w+)").unwrap();
    let mut rules: BTreeSet<_> =
        defined.captures_iter(text).map(|rule| rule.get(1).unwrap().as_str()).collect();
    rules.retain(|word| !["package", "import", "else"].contains(word));
    let word = Regex::new(r"^[\w.*-]*[A-Za-z][\w.*-]*$").unwrap();
    let takes_a_name = Regex::new(r#"([\w\])]\[|object\.get\([^,]*, *|tool\.name.*|"(budget|collection|path)": *|^(mask|remove) contains )$"#).unwrap();

    let mut found = Vec::new();
    for token in Regex::new(TOKEN).unwrap().find_iter(text) {
        let (before, after) = (text[..token.start()].rsplit('\n').next().unwrap(), &text[token.end()..]);
        if let Some(string) = token.as_str().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            let is_name =
                declared.contains(string) || after.starts_with(':') || takes_a_name.is_match(before);
            found.extend((is_name && word.is_match(string)).then(|| token.start() + 1..token.end() - 1));
        } else if before.starts_with("package ") {
            // The last part of a package's name is its author's free choice.
            found.extend(after.starts_with('.').then(|| token.range()));
        } else if before.ends_with('.') || token.as_str() == "input" || rules.contains(token.as_str()) {
            found.push(token.range());
        }
    }
    found
}

/// Swaps the last two neighbouring letters that differ, or else adds a letter.
fn misspelt(name: &str) -> String {
    let mut letters: Vec<_> = name.chars().collect();
    match letters
        .windows(2)
        .rposition(|pair| pair[0] != pair[1] && pair.iter().all(char::is_ascii_alphabetic))
    {
        Some(place) => letters.swap(place, place + 1),
        None => letters.push('x'),
    }
    letters.into_iter().collect()
}

fn mutants(pack: &Pack) -> Vec<Mutant> {
    let (declared, mut mutants) = (declared_names(pack), Vec::new());
    let of_a_control = pack.keys().any(|file| file.starts_with("control/"));
    let is_shipped =
        |file: &str| if of_a_control { file.starts_with("control/") } else { !file.starts_with("without/") };
    for (file, text) in pack.iter().filter(|(file, _)| is_policy(file) && is_shipped(file)) {
        for place in names(text, &declared) {
            let (name, line) = (&text[place.clone()], text[..place.start].split('\n').count());
            let (typo, mut text) = (misspelt(name), text.clone());
            text.replace_range(place, &typo);
            mutants.push(Mutant {
                file: file.clone(),
                text,
                description: format!("{file}:{line}: {name} as {typo}"),
            });
        }
    }
    mutants
}

fn project(pack: &Pack) -> Project {
    let project = Project::empty();
    for (name, text) in pack {
        project.write(name, text);
    }
    project
}

/// The pack's mutants, by the exit code of `policy test`.
fn outcomes(pack: &Pack) -> BTreeMap<i32, Vec<String>> {
    let (queue, outcomes) = (Mutex::new(mutants(pack)), Mutex::new(BTreeMap::<_, Vec<_>>::new()));
    let next = || queue.lock().unwrap().pop();
    let work = || {
        let project = project(pack);
        while let Some(Mutant { file, text, description }) = next() {
            // No test evaluates a claim, so only the checks can notice a mistake in one.
            let is_claim = pack[&file].contains("package seamgate.prove.");
            let [command, flag] = if is_claim { ["check", "--strict"] } else { ["test", "--fail-fast"] };
            let code = project.write(&file, text).run(&["policy", command, flag]).code;
            project.write(&file, &pack[&file]);
            outcomes.lock().unwrap().entry(code).or_default().push(description);
        }
    };
    let workers = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..workers).for_each(|_| drop(scope.spawn(work))));
    outcomes.into_inner().unwrap()
}

#[test]
fn no_misspelling_in_a_starter_policy_survives() {
    let [starters, _] = starters_and_others();
    assert_none_survives(&starters);
}

#[test]
#[ignore = "loads each whole example project hundreds of times, which takes minutes"]
fn no_misspelling_in_any_other_shipped_policy_survives() {
    let [_, others] = starters_and_others();
    assert_none_survives(&others);
}

fn starters_and_others() -> [BTreeMap<PathBuf, Pack>; 2] {
    let mut others = shipped_packs();
    let take = |folder| others.remove_entry(Path::new(folder)).expect(folder);
    [["policies/support", "policies/payables", "examples"].map(take).into(), others]
}

fn assert_none_survives(packs: &BTreeMap<PathBuf, Pack>) {
    assert!(!packs.is_empty());
    let mut survivors = Vec::new();
    for (folder, pack) in packs {
        project(pack).run(&["policy", "test", "--coverage", "100"]).exits(0);
        let mut outcomes = outcomes(pack);
        let [at_load, by_tests] = [2, 1].map(|code| outcomes.remove(&code).unwrap_or_default().len());
        println!("{}: {at_load} refused at load, {by_tests} by its tests", folder.display());
        assert!(at_load > 0, "{} has no mutants", folder.display());
        for (code, mutants) in outcomes {
            survivors
                .extend(mutants.iter().map(|mutant| format!("{}: {mutant} exits {code}", folder.display())));
        }
    }
    assert!(survivors.is_empty(), "{}", survivors.join("\n"));
}

#[test]
fn weak_tests_leave_a_survivor() {
    let policy =
        "package seamgate.before_tool.p\nallow := true\ndeny contains \"no\" if input.args.force # forced\n";
    let scenario = "scenarios: [{name: n, steps: [{call: push, expect: allow}]}]";
    let pack =
        [("seamgate.toml", "[tools.push]"), ("policies/p.rego", policy), ("policies/p_test.yaml", scenario)];
    let outcomes = outcomes(&pack.into_iter().map(|(name, text)| (name.into(), text.into())).collect());
    assert_eq!(outcomes[&0], ["policies/p.rego:3: force as forec"]);
    assert_eq!(outcomes[&2].len(), 6, "{outcomes:?}");
}
