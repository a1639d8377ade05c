//! How the console shows the values that an agent wrote.

use serde_json::{Value, json};

use crate::console::pages::{APPROVE, open, page_of};
use crate::support::shop::{shop, text};

#[test]
fn ordinary_text_in_any_script_is_not_flagged_and_keeps_its_line_breaks_through_an_edit() {
    let shop = shop();
    let args = json!({"amount": 400, "body": "one\r\ntwo", "memo": "می\u{200c}خواهم 👩\u{200d}💻", "sign": "a\r\nb"});
    let path = page_of(&shop.ask("pay", &args));
    let (_served, maria) = open(&shop);
    maria.get(&path).reads(&text(&args["memo"])).lacks("U+");
    maria.get(&format!("{path}?edit=1")).lacks("Written as JSON");
    assert!(maria.get("/console/log").body.contains(&format!("<bdi>{}</bdi>", text(&args["memo"]))));

    maria.submit(&path, &[APPROVE, ("value-1", "one\r\nthree"), ("value-3", "a\r\nb")]).is(303);
    let edited = &shop.run(&["approvals", "list", "--all", "--json"]).last()["edited_args"];
    assert_eq!([&edited["body"], &edited["sign"]], ["one\r\nthree", "a\r\nb"]);
}

#[test]
fn nested_values_and_long_lists_are_shown_whole_and_not_as_json() {
    let shop = shop();
    let lines: Vec<_> =
        (1..=60).map(|line| json!({"sku": format!("item-{line}"), "unit_price": 1250.5})).collect();
    let args =
        json!({"amount": 4321.75, "charge_id": 7003, "lines": lines, "to": {"bank": {"iban": "DE89"}}});
    let path = page_of(&shop.ask("pay", &args));
    let (_served, maria) = open(&shop);
    let page =
        maria.get(&path).reads("item-60").reads("1,250.5").reads("DE89").reads("4,321.75").reads("7003");
    page.lacks("{").lacks("too long");
    maria.get("/console").reads("amount 4,321.75").reads("lines 60 items");
}

#[test]
fn what_a_page_cuts_can_be_read_to_its_end() {
    let shop = shop();
    let (served, maria) = open(&shop);
    let token = shop.token("alice");
    let args = |amount| {
        let list: Value = (0..2000).map(|item| format!("item-{item}.")).collect();
        json!({"amount": amount, "list": list, "mail": {"body": "x".repeat(150_000) + "end", "to": "eve"}})
    };
    let request = page_of(&text(&served.with(&token).call("pay", &args(400))["approval"]));
    let permitted = served.with(&token).call("pay", &args(40));
    served.with(&token).settle(&permitted, "unknown", "timed out").ok();
    let call = format!("/console/outcomes/{}", text(&permitted["call"]));

    for path in [request, call] {
        // A long text does not push out the field after it.
        let page = maria.get(&path).reads("eve").reads("and 146,003 more characters").lacks("item-1999.");
        assert!(page.body.contains(&format!("{path}/whole")));
        let whole = |number| maria.get(&format!("{path}/whole?page={number}")).is(200);
        whole(1).reads("item-1999.").reads("Next page");
        whole(3).reads("xend").reads("eve").lacks("Next page");
        whole(usize::MAX).lacks("xend");
    }
    let stranger = served.signed_in(&shop.token("zed --scope operate"));
    stranger.get(&format!("/console/outcomes/{}/whole", text(&permitted["call"]))).is(404);
}
