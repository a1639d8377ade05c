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
