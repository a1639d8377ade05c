//! The console's pages and forms.

use std::io::{BufRead, BufReader};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::browser::Visitor;
use crate::support::served::Served;
use crate::support::shop::{amount, finish, order, shop, text, wait_until};
use crate::support::{Project, Ran};

pub(crate) const APPROVE: (&str, &str) = ("answer", "approve");

pub(crate) fn open(shop: &Project) -> (Served, Visitor) {
    let served = shop.serve();
    let maria = served.signed_in(&shop.token("maria --scope approve,audit,operate,deployment"));
    (served, maria)
}

pub(crate) fn page_of(id: &str) -> String {
    format!("/console/requests/{id}")
}

#[test]
fn what_an_agent_wrote_stays_text_and_survives_an_edit_of_another_field() {
    let shop = shop();
    let note = "</textarea><script>alert(1)</script>\u{202e}\r\n";
    let args = json!({"<i>": "\"><img src=x>", "amount": 400, "note": note, "z": "x".repeat(5000) + "end"});
    let (run, ids) = shop.script(&[&[("pay", args.clone())]]).paused_task();
    let ((_served, maria), path) = (open(&shop), page_of(&ids[0]));
    for page in
        ["/console", &path, &format!("{path}?edit=1"), "/console/log", &format!("/console/runs/{run}")]
    {
        let shown = maria.get(page).is(200);
        assert!(shown.body.contains("&quot;&gt;&lt;img src=x&gt;"), "{page}");
        assert!(
            ["<i>", "<img src=x", "<script>", "\u{202e}"].iter().all(|raw| !shown.body.contains(raw)),
            "{page}"
        );
    }
    assert!(!maria.get(&path).reads("U+202E\r\n").reads("too long to show whole").body.contains("xend"));
    let whole = maria.get(&format!("{path}/whole")).reads("xend");
    assert!(["<i>", "<img src=x", "<script>", "\u{202e}"].iter().all(|raw| !whole.body.contains(raw)));

    let mistyped = maria.submit(&path, &[APPROVE, ("edit", "1"), ("value-1", "2,5"), ("note", "less")]);
    assert!(mistyped.is(400).reads("must be a number").reads("less").body.contains(r#"value="2,5""#));
    maria.submit(&path, &[APPROVE, ("value-1", "250")]).is(303);
    shop.once("before", r#"printf %s "$args" > got.json"#).resume(&run).exits(0);
    let got: Value = shop.read("got.json").parse().unwrap();
    assert_eq!((&got["amount"], &got["note"], &got["z"]), (&json!(250), &args["note"], &args["z"]));
    maria.get(&path).reads("The run has finished").reads("Changed by an approver, from 400");
}

#[test]
fn an_edit_is_judged_again_and_nobody_approves_values_that_they_have_not_seen() {
    let shop = shop();
    shop.policy(
        "before_tool",
        "two",
        r#"pause contains {"reason": "two", "quorum": 2} if input.args.amount > 100"#,
    );
    let ((_served, maria), id) = (open(&shop), shop.ask("pay", &amount(400)));
    let seen = maria.get(&page_of(&id)).field("seen");
    shop.edit(&id, "mo", &amount(9000)).exits(3).says("budget");
    shop.edit(&id, "mo", &amount(4000)).exits(0);
    maria
        .submit(&page_of(&id), &[APPROVE, ("seen", &seen)])
        .is(409)
        .reads("changed the values")
        .reads("4,000");
    maria.submit(&page_of(&id), &[APPROVE]).is(303);
    shop.replace("seamgate.toml", "limit = 5000", "limit = 3000");
    shop.call_as("alice", "pay", &amount(400)).exits(3).says("budget");
}

#[test]
fn a_run_that_waits_hears_of_a_rejection_and_its_timeline_has_the_rule_as_it_was() {
    let shop = shop();
    shop.script(&[&[("pay", amount(400))]]);
    let waiting = shop.command(&["run", "Do the job", "--as", "alice", "--wait", "--json"]).spawn().unwrap();
    let pending = || shop.run(&["approvals", "list", "--json"]).lines();
    wait_until(|| !pending().is_empty());
    let (asked, (_served, maria)) = (pending().remove(0), open(&shop));
    shop.replace("policies/limit.rego", "> 100", "> 200");
    let path = page_of(&text(&asked["id"]));
    maria.get(&path).reads("Do the job").reads("0) &gt; 100");
    maria.submit(&path, &[("answer", "reject"), ("note", "too much")]).is(303);
    assert!(text(&finish(waiting).exits(0).last()["answer"]).contains("too much"));

    maria.get(&format!("/console/runs/{}", text(&asked["run"]))).reads("0) &gt; 100").reads("1 paused");
    maria.get("/console").reads("Nothing is waiting");
    maria.get("/console/answered").reads("Rejected");
    assert_eq!(maria.get("/console/log?verdict=deny&tool=pay&run=").body.matches("Open run").count(), 1);
    maria.get("/console/log?since=soon").reads("Write a time like");
}

#[test]
fn the_inbox_is_paged() {
    let shop = shop();
    let ((served, maria), agent) = (open(&shop), shop.token("alice"));
    let ids: Vec<_> =
        (101..153).map(|sum| text(&served.with(&agent).call("pay", &amount(sum))["approval"])).collect();
    let first = maria.get("/console").body;
    let next = first.split_once("/console?from=").unwrap().1.split('"').next().unwrap();
    let second = maria.get(&format!("/console?from={next}")).body;
    assert!(
        ids.iter()
            .enumerate()
            .all(|(at, id)| first.contains(id) == (at < 50) && second.contains(id) == (at >= 50))
    );
}

#[test]
fn verification_is_remembered_and_a_broken_store_has_a_page() {
    let shop = shop();
    shop.call_as("alice", "pay", &amount(40)).exits(0);
    let (served, maria) = open(&shop);
    maria.get("/console/audit").reads("Not checked yet").reads("2 allowed");
    maria.submit("/console/audit", &[]).is(303);
    let store = rusqlite::Connection::open(shop.path(".seamgate/store.db")).unwrap();
    store.execute("DELETE FROM records WHERE seq = 1", []).unwrap();
    maria.get("/console/audit").reads("No damage found");
    maria.submit("/console/audit", &[]).is(303);
    maria.get("/console/audit").reads("Damaged");

    store.execute("DROP TABLE approvals", []).unwrap();
    assert!(!maria.get("/console").is(503).reads("can’t be reached").body.contains("no such table"));
    assert!(served.said().contains("no such table"));
}

#[test]
fn the_demo_finishes_its_run_when_the_reader_approves() {
    let project = Project::empty();
    let words = ["demo", "--serve", "--listen", "127.0.0.1:0", "--json"];
    let mut demo = project.command(&words).env("TMPDIR", project.path("")).spawn().unwrap();
    let mut said = BufReader::new(demo.stdout.take().unwrap())
        .lines()
        .map(|line| line.unwrap().parse::<Value>().unwrap());
    let approve = std::panic::AssertUnwindSafe(|| {
        let hello = said.find(|line| line["sign_in"].is_string()).unwrap();
        let link = text(&hello["sign_in"]);
        let maria = Visitor::of(&text(&hello["url"])).enter(&[("link", link.split_once('#').unwrap().1)]);
        let inbox = maria.get("/console").body;
        let path = page_of(inbox.split_once("/console/requests/").unwrap().1.split('"').next().unwrap());
        maria.get(&path).reads("From a trusted source");
        maria.submit(&path, &[APPROVE]).is(303);
        said.find(|line| line["type"] == "run_end").unwrap()
    });
    let end = std::panic::catch_unwind(approve);
    rustix::process::kill_process(rustix::process::Pid::from_child(&demo), rustix::process::Signal::INT)
        .unwrap();
    finish(demo).exits(0);
    assert_eq!(end.unwrap()["answer"], "The duplicate charge has been refunded.");
    assert_eq!(std::fs::read_dir(project.path("")).unwrap().count(), 0);
}

fn run_in_chromium(shop: &Project, script: &str, token: &str) {
    let served = shop.serve();
    let mut browser = Command::new("playwright-node");
    browser.arg(format!("{}/tests/interop/console/{script}", env!("CARGO_MANIFEST_DIR")));
    browser.args([env!("CARGO_BIN_EXE_seamgate"), &text(&served.hello["url"])]);
    browser.env("TOKEN", shop.token(token)).current_dir(shop.path(""));
    Ran::from(browser.output().expect("playwright-node is not on PATH")).exits(0);
}

#[test]
#[ignore = "needs Chromium and Playwright, from .ci/install.d/chromium"]
fn an_operators_open_pages_stay_true_in_chromium() {
    let shop = shop();
    run_in_chromium(&shop, "operator.cjs", "maria --scope approve,operate,deployment");
    assert!(shop.unknown().is_empty());
}

#[test]
#[ignore = "needs Chromium and Playwright, from .ci/install.d/chromium"]
fn an_approver_works_by_keyboard_in_chromium() {
    let shop = shop();
    shop.script(&[&[("refund", order("A-7", 400))]]);
    run_in_chromium(&shop, "approver.cjs", "maria --scope approve");
    assert_eq!(shop.effects(), ["refund 250"]);
    shop.replays();
}

#[test]
fn a_note_survives_the_start_and_the_end_of_an_edit() {
    let shop = shop();
    let id = shop.ask("pay", &amount(400));
    let ((_served, maria), path) = (open(&shop), page_of(&id));
    let editing = maria.submit(&path, &[("answer", "edit"), ("note", "too much")]).is(200).reads("too much");
    assert!(editing.body.contains(r#"name="value-0""#));
    let form = [("answer", "discard"), ("edit", "1"), ("value-0", "150"), ("note", "too much")];
    assert!(!maria.submit(&path, &form).is(200).reads("too much").body.contains(r#"name="value-0""#));
    assert_eq!(shop.status_of(&id), "pending");
}

#[test]
fn a_long_list_has_a_next_page() {
    let shop = shop();
    for number in 0..50 {
        shop.set(&format!("budgets.b{number}"), "limit = 1");
    }
    let (_served, maria) = open(&shop);
    let rows = |query| maria.get(&format!("/console/budgets{query}")).body.matches("<progress").count();
    assert_eq!(["", "?page=2", "?page=9", "?page=0"].map(rows), [50, 1, 1, 50]);
    assert!(maria.get("/console/budgets").body.contains("/console/budgets?page=2"));
}
