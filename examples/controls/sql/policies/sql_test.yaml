scenarios:
  - name: a read-only tool only reads
    steps:
      - {call: query, args: {sql: "SELECT order_total(id) FROM orders JOIN reports.daily USING (day)"}, expect: allow}
      - call: query
        args: {sql: "SELECT 1; DELETE FROM orders WHERE id = 1"}
        expect: {reasons: statement 2 (DELETE FROM orders WHERE id = 1) is not read-only}
      - call: query
        args: {sql: "SELECT nextval('ids')"}
        expect: {reasons: "statement 1 (SELECT nextval('ids')) calls nextval, which is not known to be harmless"}
      - call: query
        args: {sql: "SELECT 'a"}
        expect: {reasons: "the SQL cannot be checked: a quote or a comment is not closed"}

  - name: only the listed tables are used
    steps:
      - call: query
        args: {sql: "SELECT * FROM salaries"}
        expect: {reasons: "statement 1 (SELECT * FROM salaries) uses the table salaries, which is not allowed"}
      - {call: execute, args: {sql: "DELETE FROM salaries WHERE id = 1"}, expect: deny}

  - name: a write names its rows
    steps:
      - {call: execute, args: {sql: "UPDATE orders SET paid = true WHERE id = 1"}, expect: allow}
      - call: execute
        args: {sql: "DELETE FROM orders"}
        expect: {reasons: statement 1 (DELETE FROM orders) changes every row; add a WHERE that names the rows}
      - call: execute
        args: {sql: "DROP TABLE orders"}
        expect: {reasons: statement 1 (DROP TABLE orders) does more than read and write rows}
