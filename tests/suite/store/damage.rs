//! A store whose files are deleted, replaced or damaged: nothing runs, and the operator is told why.

use std::fs;

use serde_json::json;

use crate::support::Project;
use crate::support::served::Served;
use crate::support::shop::{WITH_PROBE, finish, order, shop, wait_until};

const STORE: &str = ".seamgate/store.db";

/// What is done to a project, and the cause that must then be named.
type Damage<'a> = (&'a dyn Fn(&Project), &'a str);

fn sql(shop: &Project, sql: &str) {
    rusqlite::Connection::open(shop.path(STORE)).unwrap().execute_batch(sql).unwrap();
}

fn runs(served: &Served, token: &str, name: &str) -> bool {
    let body = json!({"tool": "refund", "args": order(name, 1), "run": true});
    served.with(token).post("/v1/calls", body).body["status"] == "done"
}

#[test]
fn a_server_stops_when_one_of_its_files_goes_and_no_other_process_starts_until_it_has_ended() {
    let remove = |name: &'static str| move |shop: &Project| fs::remove_file(shop.path(name)).unwrap();
    let replace = |shop: &Project| {
        sql(shop, &format!("VACUUM INTO '{}'", shop.path("backup.db").display()));
        fs::rename(shop.path("backup.db"), shop.path(STORE)).unwrap();
    };
    let damages: [Damage<'_>; 4] = [
        (&remove(STORE), "its file is gone"),
        (&remove(".seamgate/store.db-wal"), "still running"),
        (&remove(".seamgate/store.db-leases/all"), "still running"),
        (&replace, "still running"),
    ];
    for (damage, cause) in damages {
        let shop = shop();
        let (token, served) = (shop.token("alice"), shop.serve());
        assert!(runs(&served, &token, "before"));
        damage(&shop);

        assert!(!runs(&served, &token, "after"), "{cause}");
        wait_until(|| served.with("").get("/readyz").status == 503);
        served.will_say("was deleted or replaced");
        shop.call_as("alice", "refund", &order("after", 1)).exits(1).says(cause);
        shop.run(&["doctor"]).exits(1).says(cause);
        assert_eq!(shop.effects().len(), 1);
    }
}

#[test]
fn a_server_stops_when_its_secret_changes_or_its_log_gets_shorter() {
    for (damage, cause) in [
        ("UPDATE seamgate_meta SET value = printf('%064d', 7) WHERE name = 'secret'", "secret"),
        ("DELETE FROM seamgate_meta WHERE name = 'secret'", "secret"),
        ("UPDATE head SET size = 0, size_copy = 0, edge = x''", "an older copy"),
    ] {
        let shop = shop();
        let (token, served) = (shop.token("alice"), shop.serve());
        assert!(runs(&served, &token, "A"));
        sql(&shop, damage);
        assert!(!runs(&served, &token, "B"), "{damage}");
        wait_until(|| served.with("").get("/readyz").status == 503);
        served.will_say(cause);
        shop.run(&["doctor"]).exits(1);
        assert_eq!(shop.effects().len(), 1);
    }
}

#[test]
fn a_store_with_a_damaged_secret_does_not_open() {
    let shop = shop();
    shop.call_as("alice", "refund", &order("A", 1)).exits(0);
    sql(&shop, "UPDATE seamgate_meta SET value = printf('%064d', 7) WHERE name = 'secret'");
    shop.call_as("alice", "refund", &order("A", 1)).exits(1).says("its secret is damaged");
    shop.run(&["doctor"]).exits(1).says("its secret is damaged");
    assert_eq!(shop.effects().len(), 1);
}

#[test]
fn a_store_that_is_gone_is_not_made_anew_until_someone_says_so() {
    let other = shop();
    other.call_as("alice", "mail", &json!({})).exits(0);
    let damages: [Damage<'_>; 3] = [
        (&|shop| fs::remove_file(shop.path(STORE)).unwrap(), "its file is gone"),
        (&|shop| fs::write(shop.path(STORE), "").unwrap(), "its tables are gone"),
        (
            &|shop| fs::copy(other.path(STORE), shop.path(STORE)).map(drop).unwrap(),
            "another store has taken its place",
        ),
    ];
    for (damage, cause) in damages {
        let shop = shop();
        shop.call_as("alice", "refund", &order("A", 1)).exits(0);
        damage(&shop);
        shop.call_as("alice", "refund", &order("A", 1)).exits(1).says(cause).says("store.db-leases");
        shop.run(&["doctor"]).exits(1).says(cause);
        assert_eq!(shop.effects().len(), 1);

        fs::remove_dir_all(shop.path(".seamgate/store.db-leases")).unwrap();
        shop.call_as("alice", "refund", &order("B", 1)).exits(0);
    }
}

#[test]
fn a_call_in_flight_is_not_taken_for_dead_when_its_lock_file_goes() {
    let shop = shop();
    shop.set("tools.refund", WITH_PROBE).once("before", ": > started; until [ -f go ]; do sleep 0.01; done");
    let first = shop.start_call("alice", "refund", &order("A", 1));
    wait_until(|| shop.path("started").exists());
    fs::remove_dir_all(shop.path(".seamgate/store.db-leases")).unwrap();
    let second = shop.call_as("alice", "refund", &order("A", 1));
    shop.write("go", "");
    second.exits(1).says("still running");
    finish(first);

    // Once the first process has ended, the store works again, and the probe finds the payment.
    shop.call_as("alice", "refund", &order("A", 1)).exits(0).says("found it");
    assert_eq!(shop.effects().len(), 1);
}

#[test]
fn a_key_that_one_index_has_lost_is_still_not_paid_twice() {
    for index in ["calls_by_key", "calls_by_key_copy"] {
        let shop = shop();
        shop.call_as("alice", "refund", &order("A", 1)).exits(0);
        let query =
            format!("SELECT rootpage, (SELECT key FROM calls) FROM sqlite_schema WHERE name = '{index}'");
        let store = rusqlite::Connection::open(shop.path(STORE)).unwrap();
        let (page, key): (i64, String) =
            store.query_row(&query, [], |row| Ok((row.get(0)?, row.get(1)?))).unwrap();
        drop(store);
        let mut bytes = fs::read(shop.path(STORE)).unwrap();
        let page = &mut bytes[(page as usize - 1) * 4096..][..4096];
        let place = page.windows(key.len()).position(|found| found == key.as_bytes()).unwrap();
        page[place] ^= 1;
        fs::write(shop.path(STORE), bytes).unwrap();

        shop.call_as("alice", "refund", &order("A", 1));
        assert_eq!(shop.effects().len(), 1, "{index}");
    }
}

#[test]
fn commits_in_a_deleted_write_ahead_log_survive_a_kill_once_the_server_has_noticed() {
    let shop = shop();
    let (token, served) = (shop.token("alice"), shop.serve());
    assert!(runs(&served, &token, "A"));
    fs::remove_file(shop.path(".seamgate/store.db-wal")).unwrap();
    wait_until(|| served.with("").get("/readyz").status == 503);
    // Dropping it sends SIGKILL.
    drop(served);
    shop.call_as("alice", "refund", &order("A", 1)).exits(0);
    assert_eq!(shop.effects().len(), 1);
}
