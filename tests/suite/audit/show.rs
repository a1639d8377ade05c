//! `audit show`: filters, a run's story, and CSV.

use serde_json::json;

use crate::support::shop::{amount, shop, text};
use crate::support::{Project, Ran};

fn show(shop: &Project, words: &[&str]) -> Ran {
    shop.run(&[&["audit", "show"], words].concat())
}

#[test]
fn filters_combine_and_pages_follow_on() {
    let shop = shop();
    shop.call_as("alice", "pay", &amount(5)).exits(0);
    shop.call_as("fin", "mail", &json!({})).exits(3);
    shop.approve(&shop.ask("pay", &amount(200)), "maria").exits(0);
    shop.call_as("zed", "made_up", &json!({})).exits(3);
    let seqs = |words: &[&str]| -> Vec<u64> {
        let found = show(&shop, &[words, &["--json"]].concat()).exits(0).lines();
        found.iter().map(|record| record["seq"].as_u64().unwrap()).collect()
    };
    let fourth = text(&shop.log()[3]["time"]);
    for (words, expected) in [
        (&["--principal", "maria"][..], &[6][..]),
        (&["--principal", "zed"], &[7]),
        (&["--principal", "zed", "--tenant", "default"], &[]),
        (&["--tool", "mail"], &[3]),
        (&["--tool", "made_up"], &[7]),
        (&["--verdict", "deny,pause"], &[3, 5, 7]),
        (&["--verdict", "allow", "--tool", "pay", "--principal", "alice"], &[0, 2]),
        (&["--until", &fourth], &[0, 1, 2]),
        (&["--since", &fourth, "--limit", "2"], &[3, 4]),
        (&["--until", "1h"], &[]),
        (&["--tail", "2", "--tool", "pay"], &[5, 6]),
        (&["--after", "2", "--before", "5"], &[3, 4]),
        (&["--after", "18446744073709551615"], &[]),
    ] {
        assert_eq!(seqs(words), expected, "{words:?}");
    }
    show(&shop, &["--limit", "2"]).says("--after 1");
    show(&shop, &["--tail", "2"]).says("--before 6");
    show(&shop, &["--run", "run_none"]).exits(0).says("No record matches");
    show(&shop, &["--verdict", "maybe"]).exits(2).says("allow, pause, deny");
    show(&shop, &["--since", "soon"]).exits(2).says("2026-03-01");
    show(&shop, &["--csv", "--json"]).exits(2);
}

#[test]
fn a_run_is_told_from_the_question_to_the_answer() {
    let shop = shop();
    let (run, requests) = shop.script(&[&[("pay", amount(200))]]).paused_task();
    shop.edit(&requests[0], "maria", &amount(150)).exits(0);
    shop.resume(&run).exits(0);
    shop.call_as("bob", "mail", &json!({})).exits(0);
    let story = || {
        let shown = show(&shop, &["--run", &run]).exits(0).stdout.replace(&requests[0], "APR");
        let told = |line: &str| line.split_whitespace().skip(2).collect::<Vec<_>>().join(" ");
        shown.lines().skip(1).map(told).collect::<Vec<_>>()
    };
    let expected = [
        "run started for alice (support)",
        "alice asks Do the job",
        r#"model proposes pay {"amount":200}"#,
        "policy pause over $100 · by policies/limit.rego:2 · waits for APR",
        "run paused",
        r#"maria approved APR · with the arguments changed to {"amount":150}"#,
        "run resumed",
        r#"run submits pay {"amount":150}"#,
        "policy allow by policies/grant.rego:2",
        "tool done pay call_",
        "tool returns pay ok",
        "model says Told:",
        "run finished",
    ];
    let told = story();
    assert_eq!(told.len(), expected.len(), "{told:#?}");
    assert!(told.iter().zip(expected).all(|(line, start)| line.starts_with(start)), "{told:#?}");

    shop.run(&["audit", "erase", "--run", &run]).exits(0);
    let told = story().join("\n");
    assert!(told.contains("model proposes pay · (erased)") && !told.contains("maria"), "{told}");
}

#[test]
fn what_a_model_or_a_user_wrote_stays_text_in_a_spreadsheet() {
    let shop = shop();
    let said = "=1+1,\"x\"\r\n@SUM(A1);+2\u{1b}[2J";
    shop.write("script.json", json!([{"calls": [{"tool": "=A1", "args": {}}]}, {"say": said}]).to_string());
    shop.run(&["run", "hello", "--as", "@eve"]).exits(0);
    let csv = show(&shop, &["--csv"]).exits(0).stdout;
    assert_eq!(csv.lines().count(), shop.log().len() + 1);
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
    let cells: Vec<_> = rows.iter().flatten().collect();
    assert!(cells.iter().all(|cell| !cell.starts_with(['=', '+', '-', '@'])), "{csv}");
    for cell in ["'@eve", "'=A1", r#"'=1+1,"x"\n@SUM(A1);'+2\u{1b}[2J"#] {
        assert!(cells.contains(&cell), "no {cell} in {csv}");
    }
    assert_eq!(show(&shop, &["--csv", "--tool", "none"]).exits(0).stdout.lines().count(), 1);
}
