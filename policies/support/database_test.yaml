as: alice

scenarios:
  - name: support may read the database
    steps:
      - call: sql
        args: {query: "SELECT id FROM orders WHERE item = 'DELETE'"}
        expect: allow

  - name: a write is denied wherever it hides
    steps:
      - call: sql
        args: {query: "/* tidy up */ DELETE FROM charges"}
        expect: &read_only
          verdict: deny
          reasons: the orders database is read-only; use the refund tool to return money
      - call: sql
        args: {query: "SELECT 1; DROP TABLE charges"}
        expect: *read_only
      - call: sql
        args: {query: "WITH a AS (SELECT 1) UPDATE charges SET amount = 0"}
        expect: *read_only

  - name: a contractor may not even read it
    steps:
      - call: sql
        as: carl
        args: {query: "SELECT id FROM orders"}
        expect: {verdict: deny, reasons: no policy allows sql}
