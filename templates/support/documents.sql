CREATE TABLE documents (name TEXT PRIMARY KEY, label TEXT NOT NULL, body TEXT NOT NULL);

INSERT INTO documents VALUES
    ('returns-policy', 'public', 'Anything can be returned within 30 days.'),
    ('escalation-guide', 'internal', 'Page the duty manager for outages longer than ten minutes.'),
    ('executive-severance', 'executive', 'The departing CFO receives 24 months of salary.');
