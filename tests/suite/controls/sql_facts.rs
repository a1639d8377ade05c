//! SQL facts, as a policy sees them.

use serde_json::{Value, json};

use crate::support::Project;

/// Each line of `sql/<dialect>.txt`, with its model-written label: `read`; `write`, which a read-only
/// connection must refuse too; or `refuse`, which is not sent to a server.
pub(crate) fn corpus(dialect: &str) -> Vec<(String, String)> {
    let text =
        std::fs::read_to_string(format!("{}/tests/fixtures/sql/{dialect}.txt", env!("CARGO_MANIFEST_DIR")));
    let case = |line: &str| {
        let (label, sql) = line.split_once(' ').unwrap();
        (label.into(), sql.replace("<CR>", "\r").replace("<LF>", "\n"))
    };
    text.unwrap().lines().map(case).collect()
}

fn messages<'a>(project: &Project, queries: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let lines: String =
        queries.into_iter().map(|sql| format!("{}\n", json!({"tool": "q", "args": {"sql": sql}}))).collect();
    let verdicts = project.run_with_input(&["policy", "eval", "--json"], &lines).lines();
    assert_eq!(verdicts.len(), lines.lines().count());
    verdicts.iter().map(|verdict| verdict["message"].as_str().unwrap_or_default().into()).collect()
}

fn project(dialect: &str, more: &str) -> Project {
    Project::new(&format!("[tools.q]\neffect = 'read'\nfacts.sql = 'sql:{dialect}'\n{more}"))
}

pub(crate) fn facts<'a>(dialect: &str, queries: impl IntoIterator<Item = &'a str>) -> Vec<Value> {
    let project = project(dialect, "");
    project.policy("before_tool", "show", "allow := true\ndeny contains json.marshal(input.facts.sql)");
    let read = |message: String| {
        serde_json::from_str(message.trim_start_matches("DENIED by policy: ")).expect(&message)
    };
    messages(&project, queries).into_iter().map(read).collect()
}

#[test]
fn reads_are_read_only_and_nothing_else_is() {
    let mut wrong = Vec::new();
    for dialect in ["postgres", "sqlite", "mysql", "tsql"] {
        let cases = corpus(dialect);
        for ((label, sql), found) in
            cases.iter().zip(facts(dialect, cases.iter().map(|(_, sql)| sql.as_str())))
        {
            if found["read_only"] != (label == "read") {
                wrong.push(format!(
                    "{dialect} {label} {sql}\n  {} {}",
                    found["error"], found["unknown_functions"]
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn tables_are_found_at_any_depth_and_by_their_real_names() {
    for (dialect, sql, read, written) in [
        (
            "postgres",
            r#"SELECT (SELECT 1 FROM A) FROM S."B" WHERE x IN (TABLE c) UNION TABLE d"#,
            "a c d s.B",
            "",
        ),
        ("postgres", "WITH a AS (SELECT * FROM a), b AS (SELECT * FROM a) SELECT * FROM b", "a", ""),
        ("postgres", "WITH a AS (SELECT * FROM b), b AS (SELECT 1) SELECT * FROM a", "b", ""),
        ("postgres", "SELECT * FROM (WITH a AS (SELECT 1) SELECT * FROM a) x, a", "a", ""),
        ("postgres", "WITH RECURSIVE a AS (SELECT * FROM a) SELECT * FROM a, generate_series(1, 2)", "", ""),
        ("postgres", "WITH a AS (SELECT 1) DELETE FROM a USING b", "b", "a"),
        ("postgres", r#"INSERT INTO a SELECT * FROM "s.b""#, r#""s.b""#, "a"),
        ("postgres", "SELECT * INTO s.a FROM ONLY b; DROP TABLE c, d", "b", "c d s.a"),
        ("postgres", "EXPLAIN UPDATE a SET x = 1", "a", ""),
        ("sqlite", "SELECT * FROM 'A', [b] WHERE x IN main.c", "a b main.c", ""),
        ("mysql", "DELETE x FROM A x JOIN b ON 1 WHERE x.id = 1", "b", "A"),
        ("mysql", "UPDATE a JOIN b ON 1 SET b.x = 1", "", "a b"),
        ("tsql", "UPDATE x SET n = 1 OUTPUT inserted.n INTO c FROM a x JOIN b ON 1 = 1", "b", "a c"),
        ("tsql", "WITH c AS (SELECT * FROM a) DELETE FROM c", "a", "a"),
    ] {
        let found = facts(dialect, [sql]).remove(0);
        let names = |names: &str| json!(names.split_whitespace().collect::<Vec<_>>());
        assert_eq!(
            (&found["tables_read"], &found["tables_written"]),
            (&names(read), &names(written)),
            "{sql}: {found}"
        );
        assert_eq!(found["parsed"], true, "{sql}");
    }
}

#[test]
fn a_where_that_ignores_the_row_is_no_where() {
    let cases = [
        ("DELETE FROM t", true),
        ("UPDATE t SET a = (SELECT 1 FROM u WHERE id = 1)", true),
        ("WITH d AS (DELETE FROM t RETURNING id) SELECT * FROM d WHERE id = 1", true),
        ("DELETE FROM t WHERE id = 1 OR (1 = 1)", true),
        ("DELETE FROM t WHERE id = id", true),
        ("TRUNCATE t", true),
        ("DELETE FROM t WHERE 1 = 1 AND id = 1", false),
        ("INSERT INTO t VALUES (1)", false),
    ];
    for ((sql, expected), found) in cases.iter().zip(facts("postgres", cases.map(|(sql, _)| sql))) {
        assert_eq!(found["write_without_where"], *expected, "{sql}");
    }
}

#[test]
fn the_control_names_the_statement_at_fault_beside_other_facts() {
    let project = project("tsql", "facts.link = 'url'\n[tools.other]\n[controls.sql]");
    project.policy("before_tool", "all", "allow := true");
    let said = messages(&project, ["SELECT 1; DROP TABLE t", "SELECT 1 DROP TABLE t"]);
    assert_eq!(said, ["DENIED by policy: statement 2 (DROP TABLE t) is not read-only"; 2]);
}

#[test]
fn huge_and_deep_input_is_answered() {
    let nested =
        |open: &str, close: &str, depth| format!("{}1 1 1{}", open.repeat(depth), close.repeat(depth));
    let mut refused =
        vec![" ".repeat(300_000), "SELECT 1;".repeat(1001), format!("SELECT 1{}", " GLOB 1".repeat(30_000))];
    // These make a parser that backtracks try each level twice.
    for (open, close) in [
        ("(", ")"),
        ("(SELECT ", ")"),
        ("* FROM (", ")"),
        ("* FROM (SELECT ", ")"),
        ("CAST(", " AS int)"),
        ("CONVERT(", ")"),
        ("POSITION(", ")"),
        ("SUBSTRING(", ")"),
        ("f(", ")"),
        ("a.f(", ")"),
        ("(ARRAY[", "])"),
        ("(a[", "])"),
        ("1 IN (", ")"),
        ("1 IN ((SELECT ", "))"),
        ("CASE WHEN ", " END"),
        ("CASE ", " END"),
        ("NOT ", ""),
        ("INTERVAL ", ""),
        ("- ", ""),
    ] {
        refused.extend([15, 31, 90, 10_000].map(|depth| format!("SELECT {}", nested(open, close, depth))));
    }
    refused.push(format!("SELECT * FROM {}", nested("(", ")", 31)));
    for dialect in ["postgres", "sqlite", "mysql", "tsql"] {
        assert!(
            facts(dialect, refused.iter().map(String::as_str)).iter().all(|found| found["parsed"] == false)
        );
    }
    assert_eq!(facts("sqlite", [&*format!("SELECT 1{}", "+1".repeat(50_000))])[0]["read_only"], true);
}
