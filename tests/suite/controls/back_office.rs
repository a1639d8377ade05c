//! The back-office template, over a real database.

use serde_json::json;

use crate::support::Project;
use crate::support::shop::{finish, text};

/// `query` runs one statement on the template's database, and gives the first value of its answer, if any.
fn keeps_its_rules(project: &Project, query: impl Fn(&str) -> String) {
    project.run(&["policy", "check", "--strict"]).exits(0);
    project.run(&["policy", "test", "--coverage", "100"]).exits(0);
    project.run(&["run", "Refund O-1001", "--as", "alice"]).exits(0).says("The refund is made");
    project.run(&["run", "Refund O-1001", "--as", "omar"]).says("the budget per_order");
    let refund = |order: &str, amount: f64| json!({"order": order, "amount": amount});
    project.call_as("omar", "refund", &refund("O-1001", 19.99)).exits(0);
    project.call_as("omar", "refund", &refund("O-1004", 1.0)).exits(3).says("only a delivered order");
    project.call_as("omar", "refund", &refund("O-9", 1.0)).exits(3).says("the look-up `order` failed");

    // An order is charged back while its refund waits for a manager.
    let id = project.ask("refund", &refund("O-1003", 900.0));
    project.approve(&id, "maria").exits(0);
    query("UPDATE orders SET status = 'charged_back' WHERE id = 'O-1003'");
    project.call_as("alice", "refund", &refund("O-1003", 900.0)).exits(3).says("only a delivered order");
    query("UPDATE orders SET status = 'delivered' WHERE id = 'O-1003'");

    // Twenty processes and two nodes race for $1,000. The customer's three refunds would come to more.
    let (nodes, token) = ([project.serve(), project.serve()], project.token("alice"));
    let share = |number: u32| refund("O-1003", f64::from(400 + number));
    std::thread::scope(|scope| {
        let processes: Vec<_> =
            (0..20).map(|number| project.start_call("alice", "refund", &share(number))).collect();
        for (number, node) in (20..40).zip(nodes.iter().cycle()) {
            let call = json!({"tool": "refund", "args": share(number), "run": true});
            let client = node.with(&token);
            scope.spawn(move || {
                assert!(["done", "denied"].contains(&&*text(&client.post("/v1/calls", call).ok()["status"])))
            });
        }
        processes.into_iter().for_each(|process| assert!([0, 3].contains(&finish(process).code)));
    });
    assert_eq!(query("SELECT CAST(count(*) AS TEXT) FROM refunds WHERE order_id = 'O-1003'"), "2");
    let refunded =
        query("SELECT CAST(CAST(sum(amount) AS INTEGER) AS TEXT) FROM refunds WHERE order_id = 'O-1003'");
    assert_eq!(project.run(&["budgets", "--key", "O-1003", "--json"]).exits(0).last()["used"], refunded);

    let pay = |vendor: &str, invoice: &str| json!({"vendor": vendor, "invoice": invoice, "amount": 12.5, "currency": "EUR"});
    let vendor = json!({"vendor": "V-3", "name": "Fabrikam", "iban": "NL02ABNA0123456789"});
    project.call_as("alice", "create_vendor", &vendor).exits(0);
    project.call_as("alice", "pay", &pay("V-3", "INV-1")).exits(3).says("whoever created a vendor");
    project.call_as("omar", "pay", &pay("V-3", "INV-1")).exits(0);
    assert_eq!(project.run(&["budgets", "payments", "--json"]).exits(0).last()["used"], "13.75");
    project
        .call_as(
            "priya",
            "change_bank_details",
            &json!({"vendor": "V-3", "iban": "FR1420041010050500013M02606"}),
        )
        .exits(0);
    project.call_as("omar", "pay", &pay("V-3", "INV-2")).exits(3).says("within seven days");
    assert_eq!(query("SELECT CAST(count(*) AS TEXT) FROM payments"), "1");
    project.replays();
}

#[test]
fn the_template_keeps_its_rules_on_sqlite() {
    let project = Project::init("back-office");
    keeps_its_rules(&project, |sql| {
        let database = rusqlite::Connection::open(project.path("office.db")).unwrap();
        let mut statement = database.prepare(sql).unwrap();
        let first = statement.query(()).unwrap().next().unwrap().map(|row| row.get(0).unwrap());
        first.unwrap_or_default()
    });
}

#[cfg(feature = "postgres")]
#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn the_template_keeps_its_rules_with_its_records_and_its_store_on_postgresql() {
    let server = crate::support::postgres::Postgres::new();
    server.connect().batch_execute(include_str!("../../../templates/back-office/office.sql")).unwrap();
    let project = Project::init("back-office");
    let to_postgres = format!("postgres = {{ url = \"{}\",", server.url());
    project.replace("seamgate.toml", "sqlite = { path = \"office.db\",", &to_postgres);
    project.set("store", &format!("url = \"{}\"\nconnections = 2", server.url()));
    keeps_its_rules(&project, |sql| {
        server.connect().query(sql, &[]).unwrap().first().map(|row| row.get(0)).unwrap_or_default()
    });
}
