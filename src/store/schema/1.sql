-- Columns named `principal` and `session` hold keyed pseudonyms. What people and models wrote is
-- only ever in a column named `body`.

CREATE TABLE seamgate_meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);

-- The end of the log: its length, its last hash, and the right edge of its Merkle tree.
CREATE TABLE head (id INTEGER PRIMARY KEY, size INTEGER NOT NULL, last BLOB NOT NULL, edge BLOB NOT NULL);
CREATE TABLE records (seq INTEGER PRIMARY KEY, line BLOB NOT NULL, run TEXT, session TEXT);
CREATE INDEX records_by_run ON records (run) WHERE run IS NOT NULL;
CREATE INDEX records_by_session ON records (session) WHERE session IS NOT NULL;
-- An erased payload has only `erased_by`, the record that says so.
CREATE TABLE payloads (seq INTEGER PRIMARY KEY, salt BLOB, body BLOB, erased_by INTEGER);
CREATE TABLE bundles (digest TEXT PRIMARY KEY, source TEXT NOT NULL);

-- `key` is the business key while the call stands. Its uniqueness is the last line of defence.
CREATE TABLE calls (
    id TEXT PRIMARY KEY, state TEXT NOT NULL, key TEXT, request TEXT NOT NULL,
    principal TEXT NOT NULL, run TEXT, call TEXT NOT NULL, body TEXT, until INTEGER
);
-- `until` is when the lease of a call that a host is running ends, in microseconds.
CREATE INDEX calls_by_lease ON calls (until) WHERE until IS NOT NULL;
CREATE UNIQUE INDEX calls_by_key ON calls (key) WHERE key IS NOT NULL;
CREATE INDEX calls_unsettled ON calls (request) WHERE state IN ('in_flight', 'unknown');
-- A request that was answered by an earlier call, so that it finds that call again after a crash.
CREATE TABLE call_aliases (id TEXT PRIMARY KEY, call TEXT NOT NULL);

-- `until` is when a request lapses, in microseconds. Its `status` does not change then.
CREATE TABLE approvals (
    id TEXT PRIMARY KEY, seq INTEGER NOT NULL, status TEXT NOT NULL, request TEXT NOT NULL, place TEXT,
    announced INTEGER NOT NULL DEFAULT 0, principal TEXT NOT NULL, run TEXT, body TEXT NOT NULL,
    until INTEGER NOT NULL
);
CREATE INDEX approvals_by_request ON approvals (request, seq);
CREATE INDEX approvals_by_place ON approvals (place, seq) WHERE place IS NOT NULL;
CREATE INDEX approvals_open ON approvals (seq, until) WHERE status IN ('pending', 'approved');
CREATE INDEX approvals_pending ON approvals (principal, until) WHERE status = 'pending';

-- `total` runs from an account's first charge, so any window's use is the difference of two rows.
CREATE TABLE charges (
    account TEXT NOT NULL, at INTEGER NOT NULL, call TEXT, amount TEXT NOT NULL, total TEXT NOT NULL,
    PRIMARY KEY (account, at)
);
CREATE INDEX charges_by_call ON charges (call) WHERE call IS NOT NULL;
CREATE TABLE accounts (
    id TEXT PRIMARY KEY, budget TEXT NOT NULL, scope TEXT NOT NULL, tenant TEXT NOT NULL, principal TEXT, body TEXT
);

-- The server's static tokens. `digest` is the hash of the secret.
CREATE TABLE tokens (id TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE, principal TEXT NOT NULL, body TEXT NOT NULL);

-- Who is signed in to the console. `digest` is the hash of the cookie, and `until` is in microseconds.
CREATE TABLE sign_ins (digest TEXT PRIMARY KEY, principal TEXT NOT NULL, until INTEGER NOT NULL, body TEXT NOT NULL);

CREATE TABLE halts (target TEXT PRIMARY KEY, body TEXT NOT NULL);

-- What policies remember. `collection` and `key` are keyed digests.
CREATE TABLE session_state (
    session TEXT NOT NULL, part TEXT NOT NULL, collection TEXT NOT NULL, key TEXT NOT NULL,
    principal TEXT NOT NULL, run TEXT, body TEXT NOT NULL,
    PRIMARY KEY (session, part, collection, key)
);

CREATE TABLE runs (
    id TEXT PRIMARY KEY, seq INTEGER NOT NULL, session TEXT NOT NULL, principal TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX runs_by_session ON runs (session, seq);
-- `updated` is in microseconds.
CREATE TABLE sessions (session TEXT PRIMARY KEY, principal TEXT NOT NULL, updated INTEGER NOT NULL, body TEXT NOT NULL);
CREATE INDEX sessions_by_principal ON sessions (principal, updated);
CREATE TABLE entries (session TEXT NOT NULL, id INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (session, id));

-- An agent's memory. `name` is a keyed digest.
CREATE TABLE notes (
    principal TEXT NOT NULL, name TEXT NOT NULL, seq INTEGER NOT NULL, run TEXT, body TEXT NOT NULL,
    PRIMARY KEY (principal, name)
);

-- Who is alive, in PostgreSQL. `until` is in microseconds. SQLite's leases are locked files.
CREATE TABLE leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, until INTEGER NOT NULL);

-- The definitions of MCP servers' tools. A server wrote them, so they are nobody's to erase.
CREATE TABLE pins (tool TEXT PRIMARY KEY, body TEXT NOT NULL);

-- The records of alerts that wait to be delivered. Their text stays in `payloads` alone.
CREATE TABLE alerts (seq INTEGER PRIMARY KEY, tried INTEGER NOT NULL DEFAULT 0);
CREATE INDEX alerts_in_turn ON alerts (tried, seq);
