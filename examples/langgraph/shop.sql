CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, email TEXT NOT NULL, address TEXT NOT NULL);
CREATE TABLE products (sku TEXT PRIMARY KEY, name TEXT NOT NULL, cents INTEGER NOT NULL, stock INTEGER NOT NULL);
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer INTEGER NOT NULL REFERENCES customers,
    sku TEXT NOT NULL REFERENCES products,
    cents INTEGER NOT NULL,
    placed TEXT NOT NULL,
    status TEXT NOT NULL
);
CREATE TABLE refunds (id TEXT PRIMARY KEY, "order" INTEGER NOT NULL REFERENCES orders, cents INTEGER NOT NULL, reason TEXT NOT NULL);
CREATE TABLE notes (customer INTEGER NOT NULL REFERENCES customers, text TEXT NOT NULL);

INSERT INTO customers VALUES (1, 'Ada Byron', 'ada@example.com', '12 Mill Lane, Leeds, LS1 4AB');
INSERT INTO products VALUES ('KETTLE', 'Copper kettle', 12950, 4), ('MUG', 'Stoneware mug', 1400, 31);
INSERT INTO orders VALUES (1042, 1, 'KETTLE', 12950, '2026-01-02', 'shipped'), (1043, 1, 'MUG', 1400, '2026-01-04', 'open');
