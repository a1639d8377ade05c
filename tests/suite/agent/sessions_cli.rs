//! `seamgate sessions`, `resume --session` and piped tasks, through the real binary, with a scripted model.

use serde_json::{Value, json};

use crate::support::shop::{amount, shop, text};
use crate::support::{Project, Ran};

fn alice(project: &Project, words: &[&str]) -> Ran {
    project.run(&[words, &["--as", "alice"]].concat())
}

fn ids(project: &Project, words: &[&str]) -> Value {
    let shown = alice(project, &[&["sessions", "show", "--json"], words].concat()).exits(0).last();
    shown["entries"].as_array().unwrap().iter().map(|entry| entry["id"].clone()).collect()
}

#[test]
fn a_killed_run_is_found_and_continued_by_its_session() {
    let shop = shop();
    shop.script(&[&[("pay", amount(10))], &[("read", json!({}))], &[("pay", amount(20))]]);
    shop.write(
        "before.sh",
        "if [ $SEAMGATE_TOOL = read ]; then rm before.sh; kill -s KILL $PPID; exit; fi\n",
    );
    shop.task().exits(-1);
    assert_eq!(shop.effects(), ["pay 10"]);

    let session = text(&alice(&shop, &["sessions", "list", "--json"]).exits(0).last()["id"]);
    alice(&shop, &["sessions", "list"]).says("unfinished  Do the job");
    alice(&shop, &["sessions", "show", &session]).says(&format!("resume --session {session} --as alice"));
    shop.run(&["resume", "--session", &session, "--as", "bob"]).exits(2).says("bob has no session");
    assert_eq!(alice(&shop, &["resume", "--session", &session]).exits(0).stdout, "Told: pay ok\n");
    assert_eq!(shop.effects(), ["pay 10", "read", "pay 20"]);
    alice(&shop, &["resume", "--session", &session]).exits(2).says("nothing is left unfinished");
    shop.run(&["audit", "verify", "--replay"]).exits(0);
}

#[test]
fn a_run_that_stopped_before_any_reply_is_listed() {
    let shop = shop();
    shop.policy("before_model", "ask", r#"pause contains "ask" if true"#);
    let (run, approvals) = shop.paused_task();
    let listed = alice(&shop, &["sessions", "list", "--json"]).last();
    assert_eq!((&listed["unfinished_run"], &listed["title"]), (&json!(run), &json!("Do the job")));
    shop.approve(&approvals[0], "maria").exits(0);
    alice(&shop, &["resume", "--session", &text(&listed["id"])]).exits(0);
}

#[test]
fn a_piped_task_gives_the_answer_alone_and_text_stays_text() {
    let project = Project::new("[model]\nprovider = \"script\"\nscript = \"script.json\"");
    project.write("script.json", r#"[{"say": "{{task}}"}]"#);
    let run = ["run", "--session", "s", "--as", "alice"];
    assert_eq!(project.run_with_input(&run, "Hello").exits(0).stdout, "Hello\n");
    project.run(&run).exits(2).says("the task is empty");
    project.run_with_input(&run, "a\u{1b}[2J\u{9b}\u{202e}\ncall: pay").exits(0);
    for command in ["show", "export"] {
        let shown = alice(&project, &["sessions", command, "s"]).exits(0).says("[2J").stdout;
        assert!(!shown.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{shown:?}");
    }
    project.run(&["sessions", "list", "--as", "bob"]).exits(0).says("bob has no sessions");
}

#[test]
fn a_forked_session_survives_export_and_import() {
    let shop = shop();
    shop.script(&[&[("pay", amount(10))]]);
    alice(&shop, &["run", "Pay", "--session", "s"]).exits(0);
    shop.script(&[]);
    alice(&shop, &["sessions", "fork", "s", "9"]).exits(2).says("no entry 9");
    alice(&shop, &["sessions", "fork", "s", "3"]).exits(0);
    alice(&shop, &["run", "Again", "--session", "s"]).exits(0);
    assert_eq!(ids(&shop, &["s"]), json!([1, 2, 3, 5, 6]));
    alice(&shop, &["sessions", "show", "s", "--tree"]).says("a branch from 3:");

    let export = alice(&shop, &["sessions", "export", "s"]).exits(0).stdout;
    shop.write(
        "s.jsonl",
        export.replace(r#""role":"assistant""#, r#""role":"assistant","opaque":["unjudged"]"#),
    );
    alice(&shop, &["sessions", "import", "s.jsonl"]).exits(2).says("exists already");
    alice(&shop, &["sessions", "import", "s.jsonl", "--session", "copy"]).exits(0);
    assert_eq!(ids(&shop, &["copy", "--tree"]), json!([1, 2, 3, 4, 5, 6]));
    assert!(!alice(&shop, &["sessions", "export", "copy"]).exits(0).stdout.contains("unjudged"));
    assert_eq!(shop.effects(), ["pay 10"]);

    let import_keeping = |keeps: u64| {
        let time = "2026-01-01T00:00:00Z";
        let summary =
            json!({"id": 7, "parent": 6, "time": time, "type": "summary", "text": "x", "keeps": keeps});
        let file = format!("{}{summary}\n", export.replace(r#""entries":6"#, r#""entries":7"#));
        shop.run_with_input(&["sessions", "import", "-", "--as", "bob"], &file)
    };
    import_keeping(4).exits(2).says("line 8").says("its own branch");
    import_keeping(2).exits(0).says("Imported s.");
    shop.run(&["audit", "verify", "--replay"]).exits(0);
}
