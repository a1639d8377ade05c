//! `seamgate.toml`, and what is said when it is wrong.

use crate::support::{Project, Ran};

#[test]
fn a_mistake_is_named_with_its_remedy_and_without_its_secret() {
    let local = "[model]\nprovider = 'openai'\nname = 'm'\nbase_url = 'http://127.0.0.1:1'";
    for (config, words) in [
        ("", "add a `[model]` section"),
        ("[agent", "seamgate.toml:1: unclosed table"),
        ("\n[agnet]", "seamgate.toml:2: unknown key `agnet`; did you mean `agent`?"),
        ("[tools.t]\nefect = 'read'", "did you mean `effect`?"),
        ("[model]\nprovider = 'opnai'", "did you mean `openai`?"),
        ("[model]\nname = 'm'", "missing key `provider`"),
        ("model = 'hunter2'", "expected a table"),
        ("[model]\nprovider = 'echo'\ntemperature = nan", "0 or more"),
        (&format!("{local}\napi_key = 'hunter2'"), "name that in `api_key_env`"),
        (&format!("{local}\napi_key_env = 'sk-hunter2'"), "not the key itself"),
        (&format!("{local}\napi_key_env = 'gsk_hunter2'"), "is not set"),
        (&format!("{local}\napi_key_env = 'SEAMGATE_TEST_UNSET'"), "SEAMGATE_TEST_UNSET is not set"),
        ("[agent]\nmax_steps = 0", "a whole number above 0"),
        ("[agent]\ntimeout = 5", r#"write it like "90s""#),
        ("[store]\nurl = 'mysql://me:hunter2@db'", "`store.url`"),
        ("[policy]\npaths = ['missing']", "cannot read the policies"),
        ("[tools.t]\ncommand = 'pay --key hunter2'", "expected a list"),
        ("[tools.t]\ncommand = []", "needs a program"),
        ("[tools.t]\ncommand = ['a']\nsqlite = { path = 'a', argument = 'q' }", "only one of"),
        ("[tools.t]\nhttp = { url = 'http://127.0.0.1:1', headers = 'Bearer hunter2' }", "expected a table"),
        ("[tools.t]\nhttp.url = 'http://127.0.0.1:1/${KEY}'", "works only in `headers`"),
        ("[tools.t]\nhttp.url = 'http://127.0.0.1:1'\nsecrets = ['KEY']", "`secrets` needs a `command`"),
        ("[alerts]\nnotify = { command = ['a'], headers.key = 'hunter2' }", "`headers` needs a `url`"),
        ("[alerts]\nnotify = { url = 'http://127.0.0.1:1', secrets = ['A'] }", "`secrets` needs a `command`"),
        ("[audit]\npublish = { folder = 'a', secrets = ['A'] }", "takes no `headers` or `secrets`"),
        (
            "[tools.t]\neffect = 'read'\nfetch.argument = 'url'\n[credentials.c]\ntools = ['t']\nenv = 'A'",
            "which cannot use it",
        ),
        ("[tools.t]\nreconcile_after = '1m'", "needs a `reconcile` probe"),
        ("[tools.t]\nparameters = { type = 'objekt' }", "invalid JSON Schema"),
        ("[tools.t]\nkey = ['oder']\nparameters.properties.order = {}", "did you mean `order`?"),
    ] {
        let ran = Project::new(config).run(&["run", "go"]).exits(2).says(words);
        assert!(ran.stdout.is_empty() && !ran.stderr.contains("hunter2"), "{ran:?}");
    }
}

#[test]
fn a_policy_that_does_not_load_stops_everything_that_needs_it() {
    let project = Project::new("[model]\nprovider = 'echo'");
    project.policy("before_tol", "typo", "allow := true");
    for words in [&["run", "go"][..], &["call", "t"], &["policy", "eval"]] {
        project.run(words).exits(2).says("typo.rego").says("before_tool");
    }
}

#[test]
fn the_configuration_is_found_from_below_and_its_paths_start_beside_it() {
    Project::empty().run(&["run", "go"]).exits(2).says("run `seamgate init`");
    let project = Project::init("support");
    let windows = format!("\u{feff}{}", project.read("seamgate.toml").replace('\n', "\r\n"));
    project.write("seamgate.toml", windows).write("deep/below/file", "");
    let mut command = project.command(&["call", "sql", "--args", r#"{"query": "SELECT 1 FROM orders"}"#]);
    Ran::from(command.current_dir(project.path("deep/below")).output().unwrap()).exits(0);
    assert!(project.path(".seamgate/store.db").exists());
}

#[test]
fn a_new_store_keeps_itself_and_its_key_out_of_git() {
    let project = Project::new("");
    project.run(&["halt"]).exits(0);
    assert_eq!(project.read(".seamgate/.gitignore"), "*\n");
}

#[test]
fn refusing_asserted_approvers_leaves_a_way_to_erase() {
    let project = Project::new("[approvals]\nallow_asserted = false\n[tools.t]\ncommand = ['true']");
    project.run(&["call", "t", "--args", "{}", "--as", "alice"]).exits(3);
    project.run(&["audit", "erase", "--principal", "alice", "--as", "carl"]).exits(0);
}
