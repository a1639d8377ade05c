-- A process of version 1 that is still running knows nothing of attempts, and must write nothing more.
-- It does not set this column, so every record that it appends fails, and its log shows the constraint's name.
ALTER TABLE head ADD COLUMN size_copy INTEGER
    CONSTRAINT the_store_was_migrated_so_upgrade_this_process CHECK (size_copy = size);
UPDATE head SET size_copy = size;

ALTER TABLE call_aliases RENAME TO aliases;
-- The attempt that a host's label stands for.
ALTER TABLE aliases ADD COLUMN attempt INTEGER;

-- A second copy of the index. If damage hides a key in one, the other still refuses a second call.
CREATE UNIQUE INDEX calls_by_key_copy ON calls (key) WHERE key IS NOT NULL;

-- A charge is given back by a row with a negative amount, whose `refunds` is the charge's `at`.
ALTER TABLE charges ADD COLUMN refunds INTEGER;
CREATE INDEX charges_given_back ON charges (account, at, refunds) WHERE refunds IS NOT NULL;
-- How far `at` is ahead of the clock, in microseconds, after the clock has been set back.
ALTER TABLE charges ADD COLUMN clock_offset INTEGER NOT NULL DEFAULT 0;

-- By block of the log first, so that new entries go to the last few pages whatever their session.
DROP INDEX records_by_session;
CREATE INDEX records_by_block ON records ((seq / 256), session) WHERE session IS NOT NULL;

-- The provenance marks of one text, as one row. Older sets move to `session_state`, mark by mark.
CREATE TABLE mark_sets (
    session TEXT NOT NULL, seq INTEGER NOT NULL, tick INTEGER NOT NULL,
    principal TEXT NOT NULL, run TEXT, body TEXT NOT NULL, marks BLOB NOT NULL,
    PRIMARY KEY (session, seq, tick)
);

-- The limit that a rule gave with a charge to a budget by key.
ALTER TABLE charges ADD COLUMN rule_limit TEXT;
CREATE INDEX accounts_by_budget ON accounts (budget, scope, tenant, id);

-- What policies remember for a tenant. `id`, `tenant` and `collection` are keyed digests, and `until` is in
-- microseconds. A row with no `tenant` holds only the version of a collection or of a tenant's whole state.
-- An entry with no `body` has been erased, and stays so that the rules which look for it still find it.
CREATE TABLE tenant_state (
    id TEXT PRIMARY KEY, version TEXT NOT NULL, until INTEGER, tenant TEXT, collection TEXT,
    principal TEXT, run TEXT, body TEXT
);
CREATE INDEX tenant_state_by_collection ON tenant_state (tenant, collection) WHERE tenant IS NOT NULL;
CREATE INDEX tenant_state_by_expiry ON tenant_state (until) WHERE until IS NOT NULL;

-- `answered` is the record at which a request stopped waiting, or was rejected; until then, its own `seq`.
-- `due` is when it next expires or is escalated, and `standing_until` when its standing approval ends, both in microseconds.
ALTER TABLE approvals ADD COLUMN answered INTEGER;
ALTER TABLE approvals ADD COLUMN due INTEGER;
ALTER TABLE approvals ADD COLUMN standing_until INTEGER;
UPDATE approvals SET answered = seq, due = CASE WHEN status IN ('pending', 'approved') THEN until END;
CREATE INDEX approvals_by_answer ON approvals (answered);
CREATE INDEX approvals_due ON approvals (due) WHERE due IS NOT NULL;
CREATE INDEX approvals_standing ON approvals (principal, standing_until) WHERE standing_until IS NOT NULL;
CREATE INDEX approvals_rejected ON approvals (principal, until) WHERE status = 'rejected';
-- The channel and the timestamp that name a request's message in Slack.
ALTER TABLE approvals ADD COLUMN slack_message TEXT;

-- Two more queues of records that wait to be delivered, like `alerts`.
CREATE TABLE approval_events (seq INTEGER PRIMARY KEY, tried INTEGER NOT NULL DEFAULT 0);
CREATE INDEX approval_events_in_turn ON approval_events (tried, seq);
CREATE TABLE slack_updates (seq INTEGER PRIMARY KEY, tried INTEGER NOT NULL DEFAULT 0);
CREATE INDEX slack_updates_in_turn ON slack_updates (tried, seq);

-- The signatures of the requests that Slack has sent, until they are too old to be accepted again.
CREATE TABLE slack_requests (signature TEXT PRIMARY KEY, until INTEGER NOT NULL);

-- The search index, which is worked out from the log after it is written. A segment is a fixed range of records.
-- `records` is how many of them it covers so far, and `times` has the earliest and latest time in each block of it.
CREATE TABLE index_segments (segment INTEGER PRIMARY KEY, records INTEGER NOT NULL, times BLOB NOT NULL);
-- Short keyed digests of search terms, each with the places in the segment of the records that have the term.
CREATE TABLE index_buckets (id INTEGER PRIMARY KEY, postings BLOB NOT NULL);

-- What must not be erased.
CREATE TABLE legal_holds (id TEXT PRIMARY KEY, body TEXT NOT NULL);
-- An erasure finds a call's aliases through this.
CREATE INDEX aliases_by_call ON aliases (call);
