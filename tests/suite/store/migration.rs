//! From schema 1 to schema 2: when it is killed, when several processes start at once, and on PostgreSQL.

use rusqlite::types::Value as Cell;

use crate::store::format_1::{carry_on_paying, carry_on_wiring, restored, tables};
use crate::support::Project;
use crate::support::postgres::Postgres;
use crate::support::shop::finish;

const SCHEMA_1: &str = include_str!("../../../src/store/schema/1.sql");

fn start_together(project: &Project) {
    let nodes = [(); 6].map(|()| project.command(&["approvals", "list", "--json"]).spawn().unwrap());
    for node in nodes {
        assert_eq!(finish(node).exits(0).lines().len(), 2);
    }
}

fn carries_on(project: &Project) {
    carry_on_paying(project);
    carry_on_wiring(project);
    project.run(&["call", "inbox", "--session", "desk", "--as", "priya"]).exits(3).says("read once");
    project.run(&["call", "inbox", "--as", "omar"]).exits(3).says("halted");
    project.replays();
}

#[test]
fn processes_that_start_together_migrate_once() {
    let project = restored();
    start_together(&project);
    carries_on(&project);
}

#[test]
fn a_migration_that_is_killed_leaves_the_old_version_whole() {
    let project = restored();
    let version = || {
        project.store().query_row("SELECT value FROM seamgate_meta WHERE name = 'version'", [], |row| {
            row.get::<_, String>(0)
        })
    };
    // The last statement of the migration then never ends, so the kill comes after all the others.
    let endless = "CREATE TRIGGER endless BEFORE UPDATE ON seamgate_meta WHEN new.name = 'version' BEGIN
        SELECT count(*) FROM records a, records b, records c, records d, records e, records f WHERE a.seq + b.seq + c.seq + d.seq + e.seq + f.seq < 0;
    END";
    project.store().execute_batch(endless).unwrap();
    let mut migrating = project.command(&["approvals", "list"]).spawn().unwrap();
    let watcher = project.store();
    watcher.busy_timeout(std::time::Duration::ZERO).unwrap();
    let mut locked_for = 0;
    crate::support::shop::wait_until(|| {
        locked_for =
            if watcher.execute_batch("BEGIN IMMEDIATE; ROLLBACK").is_err() { locked_for + 1 } else { 0 };
        locked_for > 50
    });
    migrating.kill().unwrap();
    migrating.wait().unwrap();

    assert_eq!(version().unwrap(), "1");
    watcher.execute_batch("DROP TRIGGER endless; SELECT * FROM call_aliases").unwrap();
    drop(watcher);
    carries_on(&project);
    assert_eq!(version().unwrap(), "2");
}

/// Makes the tables as the first release made them, and fills them from the fixture.
fn copy_to_postgres(project: &Project, server: &Postgres) {
    let types = [(" INTEGER", " BIGINT"), (" BLOB", " BYTEA"), (" TEXT", " TEXT COLLATE \"C\"")];
    let schema = types.iter().fold(SCHEMA_1.to_owned(), |sql, (ours, theirs)| sql.replace(ours, theirs));
    let (mut to, from) = (server.connect(), project.store());
    to.batch_execute(&format!("CREATE SCHEMA seamgate; SET search_path = seamgate; {schema}")).unwrap();
    let literal = |cell| match cell {
        Cell::Integer(number) => number.to_string(),
        Cell::Text(text) => format!("'{}'", text.replace('\'', "''")),
        Cell::Blob(bytes) => format!("'\\x{}'", hex::encode(bytes)),
        Cell::Null | Cell::Real(_) => "NULL".into(),
    };
    for table in tables() {
        let mut select = from.prepare(&format!("SELECT * FROM {table}")).unwrap();
        let (width, mut rows) = (select.column_count(), select.query([]).unwrap());
        while let Some(row) = rows.next().unwrap() {
            let values: Vec<_> = (0..width).map(|column| literal(row.get(column).unwrap())).collect();
            to.batch_execute(&format!("INSERT INTO {table} VALUES ({})", values.join(", "))).unwrap();
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn a_postgresql_store_of_the_first_release_carries_on() {
    let (server, project) = (Postgres::new(), restored());
    copy_to_postgres(&project, &server);
    project.set("store", &format!("url = '{}'\nkey_file = '.seamgate/store.db-key'", server.url()));
    start_together(&project);
    carries_on(&project);
    let version =
        server.connect().query_one("SELECT value FROM seamgate.seamgate_meta WHERE name = 'version'", &[]);
    assert_eq!(version.unwrap().get::<_, &str>(0), "2");
}

#[test]
#[cfg(feature = "server")]
fn the_store_of_schema_2_carries_on() {
    use serde_json::json;

    let fixture = std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/schema-2"));
    let project = Project::copy_of(&fixture.join("project"));
    project.write(".seamgate/store.db", std::fs::read(fixture.join("store.db")).unwrap());
    let log = crate::support::shop::records(&project.path(".seamgate/store.db"));
    let (token, served) = (project.token("priya"), project.serve());
    let settle = |tool: &str, body: serde_json::Value| {
        let call = log.iter().find(|record| record["tool"] == tool).unwrap()["call"].as_str().unwrap();
        served.with(&token).post(&format!("/v1/calls/{call}/settle"), body).ok()["status"].clone()
    };

    assert_eq!(settle("pay", json!({"outcome": "did_not_happen"})), "unknown");
    assert_eq!(project.used("cash"), "60");
    assert_eq!(settle("pay", json!({"attempt": 2, "outcome": "did_not_happen"})), "failed");
    assert_eq!(project.used("cash"), "0");
    assert_eq!(settle("sync", json!({"attempt": 2, "outcome": "done"})), "done");
    let payment = json!({"tool": "pay", "args": {"invoice": "INV-2", "amount": 1, "payee": "ACCOUNT-7"}, "session": "desk"});
    let denied = served.with(&token).post("/v1/calls", payment).ok();
    assert_eq!(denied["message"], "DENIED by policy: the payee came from the inbox");
    let refund = |amount: u32| project.call_as("priya", "refund", &json!({"order": "O-1", "amount": amount}));
    refund(20).exits(4).says("it was refunded before");
    refund(21).exits(3).says("the budget per_order");
    project.run(&["budgets", "--key", "O-1"]).exits(0).says("30 used of 50");
    project.run(&["tokens", "list"]).exits(0).says("as the agent returns");
    let requests = project.run(&["approvals", "list", "--all", "--json"]).exits(0).lines();
    assert_eq!(requests[0]["standing"]["uses"], 1);
    let credit = requests[1]["id"].as_str().unwrap();
    project.edit(credit, "chen", &json!({"amount": 12})).exits(3).says("lowered");
    project.approve(credit, "maria").exits(3).says("needs chen");
    project.run(&["audit", "show", "--value", "INV-1"]).exits(0).says("pay");
    project.run(&["audit", "erase", "--principal", "priya"]).exits(1).says("legal hold");
    project.replays();
}

#[test]
fn a_process_of_the_first_release_can_append_nothing_after_the_migration() {
    let project = restored();
    project.run(&["approvals", "list"]).exits(0);
    // That release ends every write with this statement.
    let refused = project.store().execute("UPDATE head SET size = size + 1, last = last, edge = edge", []);
    assert!(refused.unwrap_err().to_string().contains("upgrade_this_process"));
}
