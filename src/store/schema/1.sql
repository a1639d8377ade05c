-- Columns named `principal` and `session` hold keyed pseudonyms. What people and models wrote is
-- only ever in a column named `body`.

CREATE TABLE seamgate_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);

-- The end of the log: its length, its last hash, and the right edge of its Merkle tree.
CREATE TABLE head (id INTEGER PRIMARY KEY, size INTEGER NOT NULL, last BLOB NOT NULL, edge BLOB NOT NULL);
CREATE TABLE records (seq INTEGER PRIMARY KEY, line BLOB NOT NULL, run TEXT);
CREATE INDEX records_by_run ON records (run) WHERE run IS NOT NULL;
CREATE TABLE payloads (seq INTEGER PRIMARY KEY, salt BLOB NOT NULL, body BLOB NOT NULL);
CREATE TABLE bundles (digest TEXT PRIMARY KEY, source TEXT NOT NULL);
