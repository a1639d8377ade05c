//! The PostgreSQL tool, against a private server.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use seamgate::{CallRequest, CallStatus, Effect, Harness, PostgresTool, Tool};
use serde_json::{Value, json};

use crate::support::postgres::Postgres;
use crate::support::scripted::{alice, on_disk, permissive};
use crate::support::{Project, Ran};

const READ: &str = "effect = 'read'";
const QUERY: &str = "effect = 'read'\npostgres.argument = 'sql'";
const TABLES: &str = "
    CREATE TYPE status AS ENUM ('open', 'sent');
    CREATE TABLE orders (id integer PRIMARY KEY, paid numeric(30, 2), status status);
    INSERT INTO orders VALUES (1, 19.90, 'open'), (2, 12345678901234567.89, 'sent');
    CREATE TABLE refunds (order_id integer REFERENCES orders DEFERRABLE INITIALLY DEFERRED, amount numeric, key text);
    CREATE FUNCTION refund(id integer) RETURNS integer LANGUAGE sql
        AS 'INSERT INTO refunds VALUES (1, id) RETURNING id';";
const ASLEEP: &str = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";

fn shop() -> Postgres {
    let server = Postgres::new();
    server.connect().batch_execute(TABLES).unwrap();
    server
}

/// A project whose one tool, `t`, is granted to everyone.
fn project(url: &str, keys: &str) -> Project {
    let principals =
        "[principals.alice]\nroles = ['support']\ntenant = 'acme'\n[principals.dan]\nroles = ['dba']";
    let project = Project::new(&format!("{principals}\n[tools.t]\npostgres.url = '{url}'\n{keys}"));
    project.policy("before_tool", "grant", "allow := true");
    project
}

fn fixed(server: &Postgres, sql: &str, more: &str) -> Project {
    project(&server.url(), &format!("postgres.statement = {}\n{more}", json!(sql)))
}

fn call(project: &Project, args: Value) -> Ran {
    project.run(&["call", "t", "--as", "alice", "--args", &args.to_string()])
}

fn count(server: &Postgres, sql: &str) -> i64 {
    server.connect().query_one(sql, &[]).unwrap().get(0)
}

fn refunds(server: &Postgres) -> i64 {
    count(server, "SELECT count(*) FROM refunds")
}

/// The deadline only turns a hang into a failure. The statements that it waits on would outlast it.
fn wait_for(server: &Postgres, sql: &str, wanted: i64) {
    let reached = (0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(20));
        count(server, sql) == wanted
    });
    assert!(reached, "{sql} never gave {wanted}");
}

fn harness(tool: PostgresTool, effect: Effect) -> Harness {
    let tool = Tool::postgres("t", "", tool).effect(effect).timeout(Duration::from_secs(3600));
    permissive().tool(tool).build().unwrap()
}

async fn row(harness: &Harness, args: Value) -> Value {
    let result = harness.call(CallRequest::new(alice(), "t", args)).await;
    assert_eq!(result.status, CallStatus::Done, "{}", result.message);
    serde_json::from_str(&result.message).unwrap()
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn a_fixed_statement_binds_arguments_and_the_gates_values() {
    let server = shop();
    let order = fixed(&server, "SELECT id, paid, status FROM orders WHERE id = :id", READ);
    let rows = json!([{"id": 1, "paid": 19.9, "status": "open"}]);
    assert_eq!(call(&order, json!({"id": 1})).exits(0).last(), json!({"rows": rows, "truncated": false}));
    call(&order, json!({"id": "2"})).exits(0).says(r#""paid":"12345678901234567.89""#);
    call(&order, json!({"id": "1 OR true"})).exits(1).says("invalid input syntax for type integer");

    let sql = "INSERT INTO refunds (order_id, amount, key) VALUES (:order, :amount, @idempotency_key)";
    let args = json!({"order": 1.0, "amount": "0.10000000000000000001"});
    assert_eq!(call(&fixed(&server, sql, ""), args.clone()).exits(0).last(), json!({"changed": 1}));
    call(&fixed(&server, sql, READ), args).exits(1).says("read-only transaction");
    assert_eq!(refunds(&server), 1);
    assert_eq!(count(&server, "SELECT count(key) FROM refunds WHERE amount = 0.10000000000000000001"), 1);

    let sql = "SELECT count(*) AS n, @principal AS who, @tenant AS tenant FROM orders \
               WHERE (:status IS NULL OR status = :status) AND id = ANY(:ids)";
    let search = fixed(&server, sql, "effect = 'read'\npostgres.one_row = true");
    let found = |args| call(&search, args).exits(0).last();
    assert_eq!(
        found(json!({"ids": [1, 2], "principal": "root"})),
        json!({"n": 2, "who": "alice", "tenant": "acme"})
    );
    assert_eq!(found(json!({"ids": [1, 2], "status": "sent"}))["n"], 1);
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn values_come_back_as_they_were_stored() {
    let server = shop();
    let table = "CREATE TABLE kinds (a text, b bigint, c numeric, d boolean, e timestamp, f uuid, g json, \
                 h jsonb, i text[], j float8, k bytea, l status[], m integer[][], n date)";
    server.connect().batch_execute(table).unwrap();
    let sql = "INSERT INTO kinds VALUES (:a, :b, :c, :d, :e, :f, :g, :h, :i, :j, :k, :l, :m, :n) RETURNING *";
    let args = json!({
        "a": "'); DROP TABLE kinds; -- é", "b": i64::MAX, "c": 0.1, "d": true, "e": "2026-01-31T09:30:00.25",
        "f": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "g": {"a": [1, null]}, "h": [{"b": 2.5}],
        "i": ["a,\"b\\", null, "NULL"], "j": 1e-300, "k": "\\x00ff", "l": ["sent"], "m": [[1, 2], [3, 4]], "n": null,
    });
    assert_eq!(call(&fixed(&server, sql, "postgres.one_row = true"), args.clone()).exits(0).last(), args);
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn every_ordinary_type_is_read_and_no_decimal_is_rounded() {
    let server = shop();
    let cases = [
        ("1200.00", json!(1200)),
        ("9007199254740993::numeric", json!("9007199254740993")),
        ("1 / 3.0", json!("0.33333333333333333333")),
        ("'NaN'::numeric", json!("NaN")),
        ("ARRAY[0.1, 0.10000000000000001]", json!([0.1, "0.10000000000000001"])),
        ("'[1.10, 0.10000000000000001]'::jsonb", json!([1.1, "0.10000000000000001"])),
        ("1234.56::money", json!(1234.56)),
        ("ARRAY[92233720368547758.07::money]", json!(["92233720368547758.07"])),
        ("0.1::real", json!(0.1)),
        ("'-Infinity'::float8", json!("-Infinity")),
        ("7::smallint", json!(7)),
        ("date '2026-01-31'", json!("2026-01-31")),
        ("date 'infinity'", json!("infinity")),
        ("timestamptz '2026-01-31 09:30+01'", json!("2026-01-31T08:30:00+00:00")),
        ("time '09:30'", json!("09:30:00")),
        ("interval '1 day 2 hours'", json!("P1DT2H")),
        ("inet '192.0.2.0/24'", json!("192.0.2.0/24")),
        ("int4range(1, 5)", json!("[1,5)")),
        ("B'101'", json!("101")),
        ("'orders'::regclass", json!("orders")),
        ("(SELECT orders FROM orders WHERE id = 1)", json!({"id": 1, "paid": 19.9, "status": "open"})),
        ("'{}'::integer[]", json!([])),
        ("NULL::numeric", json!(null)),
        ("pg_sleep(0)", json!(null)),
    ];
    let project = project(&format!("{}?options=-c%20timezone=UTC", server.url()), QUERY);
    let columns: Vec<_> =
        cases.iter().enumerate().map(|(index, (sql, _))| format!("{sql} AS c{index}")).collect();
    let result = call(&project, json!({"sql": format!("SELECT {};", columns.join(", "))})).exits(0).last();
    for (index, (sql, value)) in cases.iter().enumerate() {
        assert_eq!(result["rows"][0].get(format!("c{index}")), Some(value), "{sql}");
    }
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn the_models_own_query_is_one_bounded_statement_that_only_reads() {
    let server = shop();
    let project = project(&server.url(), QUERY);
    let endless = "WITH RECURSIVE n(i) AS (SELECT 1.0 UNION ALL SELECT i + 1 FROM n)";
    let wide = format!("SELECT {} 1 FROM generate_series(1, 128)", "1.5, ".repeat(40));
    for (sql, code, words) in [
        ("INSERT INTO refunds VALUES (1)", 1, "read-only"),
        ("SELECT refund(1)", 1, "read-only transaction"),
        (
            "WITH r AS (INSERT INTO refunds VALUES (1) RETURNING 1) SELECT * FROM r",
            1,
            "read-only transaction",
        ),
        ("SELECT set_config('transaction_read_only', 'off', true), refund(1)", 1, "before any query"),
        ("COMMIT; INSERT INTO refunds VALUES (1)", 1, "multiple commands"),
        ("COPY orders TO STDOUT", 1, "only a query that returns rows"),
        ("SELECT (1, 2) AS pair", 1, "wrap it in to_json()"),
        ("SELECT concat(:sql)", 1, "CAST(:name AS text)"),
        ("SELECT 'a\0'", 1, "FAILED"),
        ("SELECT lo_create(7)", 0, "7"),
        ("SELECT 1 AS a, 2 AS a", 0, r#"{"a":1,"a_":2}"#),
        ("SHOW statement_timeout", 0, "1min"),
        ("EXPLAIN SELECT * FROM orders", 0, "Seq Scan"),
        (&wide, 0, r#""truncated":false"#),
        ("SELECT generate_series(1, 1000) AS i", 0, r#"{"i":1000}],"truncated":false"#),
        (&format!("{endless} SELECT i FROM n"), 0, r#"{"i":1000}],"truncated":true"#),
        (&format!("{endless} SELECT repeat('x', 100000) FROM n"), 0, r#"x"}],"truncated":true"#),
        ("SELECT repeat('x', 5000000)", 0, r#"{"rows":[],"truncated":true}"#),
    ] {
        call(&project, json!({"sql": sql})).exits(code).says(words);
    }
    call(&project, json!({})).exits(1).says("`sql` must be a string");
    assert_eq!((refunds(&server), count(&server, "SELECT count(*) FROM pg_largeobject_metadata")), (0, 0));
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn a_write_is_committed_whole_or_not_at_all() {
    let server = shop();
    let each = "SELECT refund(i) FROM generate_series(1, :n) AS i";
    for (sql, n, words) in [
        (each, 0, "no effect: the statement gave no row"),
        (each, 2, "no effect: the statement gave several rows"),
        ("INSERT INTO refunds VALUES (:n)", 1, "no effect: `one_row` needs a statement that returns a row"),
        // The key is checked by the commit.
        ("INSERT INTO refunds VALUES (:n) RETURNING 1", 9, "no effect: insert or update on table"),
    ] {
        call(&fixed(&server, sql, "postgres.one_row = true"), json!({"n": n})).exits(1).says(words);
    }
    assert_eq!(refunds(&server), 0);
    let cut = call(&fixed(&server, each, "postgres.max_rows = 2"), json!({"n": 500})).exits(0).last();
    assert_eq!(cut, json!({"rows": [{"refund": 1}, {"refund": 2}], "truncated": true}));
    assert_eq!(refunds(&server), 500);
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn a_lost_connection_leaves_the_outcome_unknown_only_during_the_commit() {
    let server = shop();
    let hang_up = "
        CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(600); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER early AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION hang_up();
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON refunds INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION hang_up();";
    server.connect().batch_execute(hang_up).unwrap();
    let early = fixed(&server, "INSERT INTO orders VALUES (3)", "");
    call(&early, json!({})).exits(1).says("FAILED, with no effect");
    let late = fixed(&server, "INSERT INTO refunds VALUES (1)", "");
    call(&late, json!({})).exits(5).says("the commit was not confirmed");
    server.stop();
    call(&early, json!({})).exits(1).says("FAILED, with no effect: cannot connect to the database");
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn a_call_that_ends_early_leaves_nothing_running() {
    let server = shop();
    let sql = "SELECT refund(1), pg_sleep(3600)";
    let timed_out = call(&fixed(&server, sql, "timeout = '1s'"), json!({})).says("timed out after 1s");
    assert_ne!(timed_out.code, 0);
    wait_for(&server, ASLEEP, 0);

    for signal in [Signal::INT, Signal::KILL] {
        let project = fixed(&server, sql, "timeout = '1h'");
        let mut child = project.command(&["call", "t"]).spawn().unwrap();
        wait_for(&server, ASLEEP, 1);
        kill_process(Pid::from_child(&child), signal).unwrap();
        child.wait().unwrap();
        wait_for(&server, ASLEEP, 0);
    }

    // Here the server does not watch the socket, so only a request to cancel can stop it.
    let url = format!("{}?options=-c%20client_connection_check_interval=1h", server.url());
    let harness = harness(PostgresTool::statement(url, sql).unwrap(), Effect::Write);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let running = runtime.spawn(async move { harness.call(CallRequest::new(alice(), "t", json!({}))).await });
    wait_for(&server, ASLEEP, 1);
    running.abort();
    wait_for(&server, ASLEEP, 0);
    assert_eq!(refunds(&server), 0);
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn a_connection_is_used_again_but_its_session_is_not() {
    let server = shop();
    let sql = "SELECT pg_backend_pid() AS pid, current_setting('work_mem') AS memory, 'open'::status, \
               (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()) AS locks, \
               set_config('work_mem', '77MB', false), pg_try_advisory_lock(:n)";
    let fixed = harness(PostgresTool::statement(server.url(), sql).unwrap().one_row(true), Effect::Write);
    let own = harness(PostgresTool::any_query(server.url(), "sql").unwrap().one_row(true), Effect::Write);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let ask = |harness, n| runtime.block_on(row(harness, json!({"sql": sql, "n": n})));

    let first = ask(&fixed, 1);
    assert_eq!((&first["memory"], &first["locks"]), (&json!("4MB"), &json!(0)));
    assert_eq!(ask(&fixed, 2), first);
    server.stop();
    server.start();
    assert_ne!(ask(&fixed, 3)["pid"], first["pid"]);

    assert_ne!(ask(&own, 4)["pid"], ask(&own, 5)["pid"]);
    let write =
        runtime.block_on(own.call(CallRequest::new(alice(), "t", json!({"sql": "SELECT refund(1)"}))));
    assert!(write.message.contains("read-only transaction"), "{}", write.message);
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn each_role_signs_in_as_its_own_user_and_no_password_is_shown() {
    let server = Postgres::new();
    let mut admin = server.connect();
    let rules: String = admin.query_one("SHOW hba_file", &[]).unwrap().get(0);
    admin
        .batch_execute("CREATE USER clerk PASSWORD 'hunter2 @/:?%'; CREATE USER boss PASSWORD 'hunter3'")
        .unwrap();
    server.stop();
    std::fs::write(rules, "host all all 127.0.0.1/32 scram-sha-256\n").unwrap();
    server.start();
    let who = "effect = 'read'\npostgres.statement = 'SELECT current_user'";
    let as_user = |user: &str| server.url().replace("postgres@", &format!("{user}@"));
    let by_role = project(
        &as_user("${SEAMGATE_CREDENTIAL}"),
        &format!(
            "{who}\n[credentials.clerk]\ntools = ['t']\nroles = ['support']\nenv = 'DB'\n\
             [credentials.boss]\ntools = ['t']\nroles = ['dba']\nlevel = 1\nfile = 'boss'"
        ),
    );
    by_role.write("boss", "boss:hunter3\n");
    let by_variable = Project::new(&format!("[principals.alice]\n[tools.t]\npostgres.url_env = 'DB'\n{who}"));
    by_variable.policy("before_tool", "grant", "allow := true");
    for (project, principal, secret, code, words) in [
        (&by_role, "alice", "clerk:hunter2 @/:?%", 0, r#""current_user":"clerk""#),
        (&by_role, "dan", "", 0, r#""current_user":"boss""#),
        (&by_role, "alice", "clerk:hunter4", 1, "password authentication failed"),
        (&by_variable, "alice", &as_user("boss:hunter3"), 0, r#""current_user":"boss""#),
        (&by_variable, "alice", &as_user("boss:hunter4"), 1, "password authentication failed"),
        (&by_variable, "alice", "hunter2", 1, "must start with postgres://"),
        (&by_variable, "alice", "", 1, "DB is not set"),
    ] {
        let mut command = project.command(&["call", "t", "--as", principal]);
        let ran = Ran::from(command.env("DB", secret).output().unwrap()).exits(code).says(words);
        assert!(!format!("{ran:?}").contains("hunter") && !on_disk(&project.path(".seamgate"), "hunter"));
    }
}

#[test]
fn a_mistake_in_the_configuration_is_named_and_a_password_is_not() {
    let (url, select) = ("url = 'postgres://me:hunter2@127.0.0.1:1/db'", "statement = 'SELECT 1'");
    for (keys, more, words) in [
        (select.into(), "", "either `url` or `url_env`"),
        (url.into(), "", "either a fixed `statement`"),
        (format!("{url}, argument = 'sql'"), "", r#"needs effect = "read""#),
        (format!("{url}, statement = 'SELECT @principle'"), "", "nothing is bound to `@principle`"),
        (format!("{url}, {select}, max_rows = 0"), "", "from 1 to 50000"),
        (format!("{url}, {select}, max_rows = 5, one_row = true"), "", "either `max_rows` or `one_row`"),
        (format!("{url}, {select}"), "command = ['a']", "`postgres` cannot go with"),
        (format!("{url}, {select}"), "[credentials.c]\ntools = ['t']\nenv = 'A'", "cannot use it"),
        (format!("url = '${{SEAMGATE_CREDENTIAL}}', {select}"), "", "no credential names it"),
        (format!("url = 'mysql://me:hunter2@127.0.0.1', {select}"), "", "must start with postgres://"),
        (format!("url = 'postgres://me:hunter2@127.0.0.1?sslmod=a', {select}"), "", "parameter `sslmod`"),
        (format!("{}, {select}", url.replace("url", "url_env")), "", "a name like DATABASE_URL"),
    ] {
        let project = Project::new(&format!("[tools.t]\npostgres = {{ {keys} }}\n{more}"));
        project.policy("before_tool", "grant", "allow := true");
        let ran = project.run(&["call", "t"]).exits(2).says(words);
        assert!(!ran.stderr.contains("hunter2"), "{ran:?}");
    }
}

#[test]
fn doctor_names_the_variables_that_a_url_needs() {
    let other = "[tools.u]\npostgres = { url_env = 'UNSET_URL', statement = 'SELECT 1' }";
    let project = project("postgres://me:${UNSET_PASSWORD}@127.0.0.1:1/db", &format!("{QUERY}\n{other}"));
    project.run(&["doctor"]).says("UNSET_PASSWORD is not set").says("UNSET_URL is not set");
}

#[test]
fn printing_a_postgres_tool_shows_no_password() {
    let tool = PostgresTool::statement("postgres://me:hunter2@127.0.0.1:1/db", "SELECT 1").unwrap();
    let shown = format!("{tool:?} {:?}", Tool::postgres("t", "", tool.clone()).spec());
    assert!(shown.contains("SELECT 1") && !shown.contains("hunter2"), "{shown}");
}
