//! The corpus of read-only verdicts, put to real read-only connections.

use postgres::error::SqlState;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::{Batch, Connection, ErrorCode, OpenFlags};

use crate::controls::sql_facts::{corpus, facts};
use crate::support::postgres::Postgres;

/// `only_reads` runs the SQL, and panics at any failure but the refusal of a write.
fn agrees(dialect: &str, mut only_reads: impl FnMut(&str) -> bool) {
    let cases: Vec<_> = corpus(dialect).into_iter().filter(|(label, _)| label != "refuse").collect();
    for ((label, sql), found) in cases.iter().zip(facts(dialect, cases.iter().map(|(_, sql)| sql.as_str()))) {
        let server = only_reads(sql);
        assert_eq!((found["read_only"] == true, server), (label == "read", label == "read"), "{sql}");
    }
}

#[test]
fn sqlite_agrees() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let schema = "CREATE TABLE t (id, ms, tags, doc); INSERT INTO t VALUES (1, 2, 'a', '{}')";
    Connection::open(&file).unwrap().execute_batch(schema).unwrap();
    let run = |sql: &str| {
        let connection = Connection::open_with_flags(&file, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let mut batch = Batch::new(&connection, sql);
        while let Some(mut statement) = batch.next()? {
            let mut rows = statement.raw_query();
            while rows.next()?.is_some() {}
        }
        Ok::<_, rusqlite::Error>(())
    };
    agrees("sqlite", |sql| {
        run(sql)
            .map_err(|error| {
                assert_eq!(error.sqlite_error_code(), Some(ErrorCode::ReadOnly), "{sql}: {error}")
            })
            .is_ok()
    });
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn postgres_agrees() {
    let server = Postgres::new();
    let mut client = server.connect();
    let schema =
        "CREATE TABLE t (id int, ms int, tags text, doc jsonb); INSERT INTO t VALUES (1, 2, 'a', '{}');
        CREATE SEQUENCE ids; CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM t';
        SET default_transaction_read_only = on";
    client.batch_execute(schema).unwrap();
    agrees("postgres", |sql| {
        let refused = Some(&SqlState::READ_ONLY_SQL_TRANSACTION);
        client
            .batch_execute(sql)
            .map_err(|error| assert_eq!(error.code(), refused, "{sql}: {error:?}"))
            .is_ok()
    });

    let names =
        client.query("SELECT DISTINCT proname::text FROM pg_proc WHERE provolatile = 'v' ORDER BY 1", &[]);
    let calls: Vec<_> =
        names.unwrap().iter().map(|row| format!("SELECT \"{}\"()", row.get::<_, &str>(0))).collect();
    let passed = facts("postgres", calls.iter().map(String::as_str))
        .into_iter()
        .filter(|found| found["read_only"] == true);
    let passed: Vec<_> = passed.map(|found| found["functions"][0].as_str().unwrap().to_owned()).collect();
    // Volatile only because their answers vary.
    let harmless = "clock_timestamp currval gen_random_uuid lastval pg_blocking_pids pg_current_wal_lsn pg_database_size \
        pg_indexes_size pg_is_in_recovery pg_last_wal_receive_lsn pg_last_wal_replay_lsn pg_last_xact_replay_timestamp \
        pg_partition_ancestors pg_partition_tree pg_relation_size pg_table_size pg_tablespace_size \
        pg_total_relation_size random timeofday";
    assert_eq!(passed.join(" "), harmless);
}
