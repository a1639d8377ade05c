CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT NOT NULL, item TEXT NOT NULL, total NUMERIC NOT NULL);
CREATE TABLE charges (id INTEGER PRIMARY KEY, order_id INTEGER NOT NULL, amount NUMERIC NOT NULL, charged_at TEXT NOT NULL);
CREATE TABLE refunds (charge_id INTEGER NOT NULL, amount NUMERIC NOT NULL, issued_by TEXT NOT NULL);

CREATE TRIGGER refunds_fit_their_charge BEFORE INSERT ON refunds
WHEN NOT EXISTS (SELECT 1 FROM charges WHERE id = NEW.charge_id AND amount >= NEW.amount)
BEGIN SELECT RAISE(ABORT, 'there is no such charge, or it is smaller than the refund'); END;

INSERT INTO orders VALUES (1041, 'Omar Haddad', 'Desk lamp', 39), (1042, 'Dana Wells', 'Standing desk', 420);
INSERT INTO charges VALUES
    (7000, 1041, 39, '2026-03-02 08:55:10'),
    (7001, 1042, 420, '2026-03-02 09:14:02'),
    (7002, 1042, 420, '2026-03-02 09:14:05');
