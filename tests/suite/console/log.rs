//! The console's log: finding a call, its story, and what it shows of damage.

use std::fs;

use serde_json::json;

use crate::audit::search::quarter;
use crate::console::pages::{open, page_of};
use crate::support::shop::{amount, shop, text};

#[test]
fn a_refund_is_found_by_its_value_and_every_row_opens() {
    let shop = quarter();
    shop.call_as("zed", "pay", &json!({"amount": 3, "memo": "abroad"})).exits(0);
    shop.run(&["halt", "--tool", "mail", "--as", "mo", "--reason", "spam wave"]).exits(0);
    let (_served, maria) = open(&shop);
    let search = |query: &str| maria.get(&format!("/console/log?{query}")).is(200);
    search("value=A-2").reads("900").lacks("A-3");
    search("where=args.amount%3E850").reads("A-2").lacks("A-3");
    search("where=nonsense").reads("args.amount");
    search("principal=zed").reads("abroad");
    search("tool=mail").reads("spam wave");
    assert_eq!(maria.get("/console/log?record=3").is(303).header("location"), "/console/records/3");

    let page = search("").body;
    let links = regex::Regex::new(r#"href="(/console/(calls|records|runs)/[^"]+)""#).unwrap();
    let links: Vec<_> = links.captures_iter(&page).map(|found| found[1].to_owned()).collect();
    assert!(links.len() >= shop.log().len());
    links.iter().for_each(|link| drop(maria.get(link).is(200)));
    let call = text(&shop.run(&["audit", "show", "--calls", "--value", "A-3", "--json"]).last()["call"]);
    maria.get(&format!("/console/calls/{call}")).reads("over $100").reads("mo").reads("800").reads("600");
}

#[test]
fn who_approved_is_read_from_the_log_and_not_from_a_table_that_can_be_edited() {
    let shop = shop();
    let request = shop.ask("pay", &amount(200));
    shop.approve(&request, "mo").exits(0);
    shop.call_as("alice", "pay", &amount(200)).exits(0);
    let edit = r#"UPDATE approvals SET body = replace(body, '"mo"', '"mike"') WHERE instr(body, '"mo"')"#;
    assert_eq!(shop.store().execute(edit, []), Ok(1));
    let (_served, maria) = open(&shop);
    maria.get(&format!("/console/calls/{request}")).reads("mo").lacks("mike");
    maria.get(&page_of(&request)).reads("mo").lacks("mike");
}

#[test]
fn a_damaged_record_is_shown_as_that_and_the_others_still_are() {
    let shop = quarter();
    let (_served, maria) = open(&shop);
    shop.store().execute("UPDATE records SET line = x'7b' WHERE seq = 1", []).unwrap();
    shop.store().execute("UPDATE payloads SET body = replace(body, 'A-1', 'A-9') WHERE seq = 0", []).unwrap();
    let log = maria.get("/console/log").is(200).reads("A-2").reads("Damaged");
    assert!(log.body.contains("/console/records/1"));
    maria.get("/console/records/1").is(200).reads("is damaged");
    maria.get("/console/records/0").is(200).reads("is damaged");
    maria.get("/console/audit").is(200);
}

#[test]
fn a_restored_backup_is_not_called_up_to_date() {
    let shop = shop();
    shop.set("audit", "publish.folder = 'held'\ninterval = '1ms'");
    shop.call_as("bob", "pay", &amount(1)).exits(0);
    let (store, backup) = (shop.path(".seamgate/store.db"), shop.path("backup.db"));
    fs::copy(&store, &backup).unwrap();
    shop.call_as("bob", "pay", &amount(2)).exits(0);
    fs::copy(&backup, &store).unwrap();
    // The loss must still show once the log has grown past the checkpoint.
    for number in 3..6 {
        shop.call_as("bob", "pay", &amount(number)).exits(0);
    }
    shop.run(&["audit", "status"]).exits(1).says("restored from a backup");
    let (_served, maria) = open(&shop);
    maria.get("/console/audit").reads("restored from a backup").lacks("Up to date");
}
