//! Holds the gate's books against the file that only the tool writes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::LARGE_AMOUNT;
use super::doors::NOT_GIVEN;
use crate::support::Project;
use crate::support::shop::text;

/// `refunded` has the orders that some worker was told had been refunded.
pub(super) fn against_the_other_system(shop: &Project, refunded: &BTreeSet<String>) {
    let sent = shop.sent();
    let orders: BTreeSet<_> = sent.iter().map(|sent| text(&sent.args["order"])).collect();
    assert_eq!(orders.len(), sent.len(), "a duplicate effect");
    assert_eq!(orders, *refunded, "what was told is not what happened");

    let log = shop.run(&["audit", "show", "--json"]).exits(0).lines();
    let with_status = |status: &'static str| log.iter().filter(move |record| record["status"] == status);
    let last_dispatches: BTreeMap<_, _> = with_status("dispatch")
        .map(|record| (text(&record["body"]["input"]["args"]["order"]), record))
        .collect();
    let done: BTreeSet<_> = with_status("done").filter_map(|record| record["call"].as_str()).collect();
    let mut unused: BTreeSet<_> = with_status("approved").map(|record| text(&record["approval"])).collect();
    assert_eq!(done.len(), sent.len(), "an outcome with no effect, or an effect with no outcome");
    for sent in &sent {
        let dispatch = last_dispatches.get(&text(&sent.args["order"])).expect("an effect with no record");
        let call = text(&dispatch["call"]);
        assert!(
            sent.call == NOT_GIVEN || sent.call == call,
            "{sent:?} is not the call that was last permitted"
        );
        assert!(done.contains(&*call), "{sent:?} has no outcome");
        if sent.args["amount"] == LARGE_AMOUNT {
            assert!(unused.remove(&text(&dispatch["approval"])), "{sent:?} has no approval of its own");
        }
    }

    let total = |only_capped: bool| -> u64 {
        let counted = sent.iter().filter(|sent| !only_capped || sent.args["capped"] == true);
        counted.map(|sent| sent.args["amount"].as_u64().unwrap()).sum()
    };
    assert!(total(true) <= 500, "the cap was exceeded");
    assert_eq!(
        [shop.used("refunds"), shop.used("cap")],
        [total(false), total(true)].map(|sum| sum.to_string())
    );
    assert_eq!(shop.unknown(), [] as [Value; 0]);
    shop.replays();
}
