-- The system of record. These statements, and those in seamgate.toml, also run on PostgreSQL.
CREATE TABLE orders (id TEXT PRIMARY KEY, customer TEXT NOT NULL, status TEXT NOT NULL, paid NUMERIC NOT NULL);
CREATE TABLE refunds (idempotency_key TEXT PRIMARY KEY, order_id TEXT NOT NULL, amount NUMERIC NOT NULL);
CREATE TABLE vendors (id TEXT PRIMARY KEY, name TEXT NOT NULL, iban TEXT NOT NULL, created_by TEXT NOT NULL);
CREATE TABLE payments (
    idempotency_key TEXT PRIMARY KEY, vendor TEXT NOT NULL, invoice TEXT NOT NULL,
    amount NUMERIC NOT NULL, currency TEXT NOT NULL
);
CREATE TABLE rates (currency TEXT PRIMARY KEY, dollars NUMERIC NOT NULL);

INSERT INTO orders VALUES
    ('O-1001', 'C-1', 'delivered', 100.00),
    ('O-1002', 'C-1', 'delivered', 59.90),
    ('O-1003', 'C-2', 'delivered', 1000.00),
    ('O-1004', 'C-2', 'shipped', 240.00),
    ('O-1005', 'C-3', 'charged_back', 75.50);
INSERT INTO vendors VALUES
    ('V-1', 'Northwind Paper', 'DE02120300000000202051', 'omar'),
    ('V-2', 'Contoso Freight', 'GB33BUKB20201555555555', 'priya');
INSERT INTO rates VALUES ('USD', 1), ('EUR', 1.10);
