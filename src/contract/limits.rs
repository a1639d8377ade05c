//! Bounds on input. `docs/limits.md` lists them for users.

use std::time::Duration;

/// The number of values and objects in a JSON text, or a limit on them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Bulk {
    pub values: usize,
    pub objects: usize,
}

const MIB: usize = 1024 * 1024;

/// The arguments of one tool call, as JSON text.
pub(crate) const ARGUMENT_BYTES: usize = 4 * MIB;
/// The time and the memory for deciding whether a value matches a JSON Schema.
pub(crate) const VALIDATION_TIME: Duration = Duration::from_secs(2);
pub(crate) const VALIDATION_BYTES: usize = 256 * MIB;
/// The memory for the errors that explain why a value does not match its schema.
pub(crate) const MISMATCH_BYTES: usize = 32 * MIB;
/// A string whose schema says `format: regex`.
pub(crate) const REGEX_ARGUMENT_BYTES: usize = MIB / 16;
/// One tool result.
pub(crate) const RESULT_BYTES: usize = 4 * MIB;
/// The rows in a SQL tool's result: the default of `max_rows`, its highest value, and their JSON.
pub(crate) const SQL_ROWS: usize = 1000;
pub(crate) const MOST_SQL_ROWS: usize = 50_000;
pub(crate) const SQL_ROWS_BYTES: usize = RESULT_BYTES / 2;
/// The statement of a PostgreSQL tool.
pub(crate) const POSTGRES_SQL_BYTES: usize = MIB / 4;
pub(crate) const POSTGRES_PLACEHOLDERS: usize = 1000;
/// Everything that a model streams for one reply.
pub(crate) const STREAM_BYTES: usize = 64 * MIB;
/// One event that a coding agent sends to a hook.
pub(crate) const HOOK_EVENT_BYTES: usize = 32 * MIB;
/// The tool calls in one reply.
pub(crate) const CALLS_PER_REPLY: usize = 128;
/// A task given to an agent.
pub(crate) const TASK_BYTES: usize = 4 * MIB;
/// A configuration, schema, script, policy or data file.
pub(crate) const FILE_BYTES: usize = 16 * MIB;
/// All the Rego and data files below one path. No larger bundle could be logged.
pub(crate) const POLICY_FOLDER_BYTES: usize = 256 * MIB;
/// One line of a file of transcripts, or a whole file that is one JSON document.
pub(crate) const TRANSCRIPT_BYTES: usize = 64 * MIB;
/// Arrays and objects inside one another. Half of what `serde_json` reads, so that an accepted
/// value can still be read back from inside a stored document.
pub(crate) const JSON_DEPTH: usize = 64;
/// The JSON of one call's arguments or one result, of which a decision makes several copies.
pub(crate) const MESSAGE_BULK: Bulk = Bulk { values: 500_000, objects: 100_000 };
/// Any other JSON: a data file, a transcript, the body of a request.
pub(crate) const DOCUMENT_BULK: Bulk = Bulk { values: 4_000_000, objects: 500_000 };
/// The brackets that may be open at once in YAML. Those in strings count, hence the margin.
pub(crate) const YAML_DEPTH: usize = 1000;
/// The default of `approvals.max_pending`.
pub(crate) const PENDING_APPROVALS: u32 = 1000;
/// The longest `standing` that a pause may allow.
pub(crate) const STANDING_APPROVAL: Duration = Duration::from_secs(366 * 24 * 3600);
/// The ways to share out approvers between the pauses of one request, if any of them is `distinct`.
/// That is the product of each quorum plus one.
pub(crate) const DISTINCT_COMBINATIONS: u64 = 1024;
/// How long one HTTP request may wait for an answer to a request for approval, and how many may wait.
pub(crate) const ANSWER_WAIT: Duration = Duration::from_secs(300);
pub(crate) const WAIT_SLOTS: usize = CONNECTIONS / 2;
/// How far the time in a request from Slack may be from ours.
pub(crate) const SLACK_REQUEST_AGE: Duration = Duration::from_secs(300);
/// A request from Slack. It quotes the message whose button was pressed.
pub(crate) const SLACK_REQUEST_BYTES: usize = MIB / 4;
/// An answer from Slack's API, which repeats the message that was posted.
pub(crate) const SLACK_ANSWER_BYTES: usize = MIB;
/// One value that a policy remembers.
pub(crate) const REMEMBERED_BYTES: usize = MIB;
/// The entries of a tenant's state that one decision may read without naming their keys, and their size.
pub(crate) const STATE_ENTRIES_READ: usize = 10_000;
pub(crate) const STATE_BYTES_READ: usize = 4 * MIB;
/// The budget accounts that one call may draw on, and the entries of a tenant's state that it may write.
pub(crate) const KEYS_PER_DECISION: usize = 1000;
/// The key of such an account or entry.
pub(crate) const KEY_BYTES: usize = 512;
/// The accounts of budgets by key on one page, unless more are asked for.
pub(crate) const BUDGET_PAGE: usize = 100;
/// The look-ups of one tool, and the result of one look-up.
pub(crate) const LOOKUPS: usize = 16;
pub(crate) const LOOKUP_BYTES: usize = MIB / 4;
/// How many of the user's latest messages policies can read.
pub(crate) const USER_MESSAGES: usize = 20;
/// How much of one message, result or call is marked or traced for provenance.
pub(crate) const MARKED_BYTES: usize = MIB / 4;
/// The digests of one class that are kept of one message, result or call.
pub(crate) const MARKS: usize = 20_000;
/// A result that is parsed for its trusted fields.
pub(crate) const STRUCTURED_BYTES: usize = MIB / 2;
/// Opening brackets in a YAML result that is parsed, those of empty collections aside.
pub(crate) const YAML_BRACKETS: usize = 500;
/// The value of a trusted field. A longer value is treated as an untrusted document.
pub(crate) const TRUSTED_VALUE_BYTES: usize = 256;
/// The values, links and addresses that are traced in one call.
pub(crate) const TRACED_VALUES: usize = 256;
/// The words that are traced in one value.
pub(crate) const TRACED_WORDS: usize = 64;
/// One note in an agent's memory, how many a principal has, and how many one read gives.
pub(crate) const NOTE_CHARS: u32 = 8000;
pub(crate) const NOTES: i64 = 1000;
pub(crate) const NOTES_READ: usize = 20;
/// The body of an HTTP request. It has room for the largest arguments or result, with escapes.
pub(crate) const BODY_BYTES: usize = 16 * MIB;
pub(crate) const HEADER_BYTES: usize = MIB / 16;
/// The bodies that are arriving at one server, and those that it is working on, once parsed.
pub(crate) const ARRIVING_BYTES: usize = 64 * MIB;
pub(crate) const PARSED_BYTES: usize = 32 * MIB;
/// A body up to this size does not count towards the two limits above.
pub(crate) const SMALL_BODY_BYTES: usize = 16 * 1024;
/// A body that takes more than this once parsed is huge, and only so many are worked on at once.
pub(crate) const HUGE_BODY_BYTES: usize = 2 * MIB;
pub(crate) const HUGE_BODIES: usize = 2;
/// How long a writer waits for other processes to release a SQLite store.
pub(crate) const SQLITE_LOCK_WAIT: Duration = Duration::from_secs(30);
/// The connections that a server has open at once. Further ones wait to be accepted.
pub(crate) const CONNECTIONS: usize = 4096;
/// The requests of each kind that a server works on at once. One principal may have half of them.
/// Writers are many, because they mostly sleep while they wait for a commit that they share.
pub(crate) const CALL_SLOTS: usize = 128;
pub(crate) const SETTLEMENT_SLOTS: usize = 128;
pub(crate) const RUN_SLOTS: usize = 256;
pub(crate) const CONTROL_SLOTS: usize = 32;
pub(crate) const CREDENTIAL_SLOTS: usize = 8;
pub(crate) const READ_SLOTS: usize = 4;
pub(crate) const SEARCH_SLOTS: usize = 3;
/// A thread for every slot, so that no lane waits for another's. The rest are for the server's own work,
/// such as the probe of its store. A thread is started only when it is needed.
pub(crate) const SERVER_THREADS: usize = CALL_SLOTS
    + SETTLEMENT_SLOTS
    + RUN_SLOTS
    + CONTROL_SLOTS
    + CREDENTIAL_SLOTS
    + READ_SLOTS
    + SEARCH_SLOTS
    + 64;
/// The defaults of `server.requests_per_second` and `server.auth_failures_per_second`.
pub(crate) const REQUESTS_PER_SECOND: u32 = 1000;
pub(crate) const AUTH_FAILURES_PER_SECOND: u32 = 10;
/// A client may send this much time's worth of its rate in one burst.
pub(crate) const BURST: Duration = Duration::from_secs(10);
/// The callers, or the addresses, whose rates are remembered.
pub(crate) const RATED_CLIENTS: usize = 50_000;
/// A session's, call's, model's or event's name, as a client gives it.
pub(crate) const NAME_BYTES: usize = 512;
/// The message of a host's own event.
pub(crate) const EVENT_BYTES: usize = MIB / 16;
/// The records in one answer to a search, or the requests for approval in one list.
pub(crate) const PAGE_RECORDS: u64 = 1000;
/// The values of one record that the search index lists. A search by value reads each record that has more.
pub(crate) const INDEXED_VALUES: usize = 1000;
/// A statement that the log is reconciled with, and how far down its header may be.
pub(crate) const STATEMENT_BYTES: usize = 256 * MIB;
pub(crate) const STATEMENT_TITLE_ROWS: usize = 100;
/// The largest store whose files every erasure rewrites.
pub(crate) const QUICKLY_REWRITTEN_BYTES: i64 = 16 << 20;
/// All the pages of one list from an MCP server.
pub(crate) const MCP_LIST_BYTES: usize = 16 * MIB;
/// The principals who have a connection of their own to one MCP server, and one caller's sessions at `/mcp`.
pub(crate) const MCP_PERSONAL_CONNECTIONS: usize = 64;
pub(crate) const MCP_SESSIONS: usize = 256;
/// What a witness answers.
pub(crate) const WITNESS_ANSWER_BYTES: usize = MIB / 16;
/// A JWKS, or any other answer of an identity provider.
pub(crate) const JWKS_BYTES: usize = MIB;
pub(crate) const LONGEST_SIGN_IN: Duration = Duration::from_secs(12 * 3600);
/// How long a person may take to sign in at their identity provider.
pub(crate) const SIGN_IN_ATTEMPT: Duration = Duration::from_secs(15 * 60);
/// The requests that `rpc` has read and not yet answered.
pub(crate) const OPEN_REQUESTS: usize = 1024;
/// A session that is imported.
pub(crate) const SESSION_FILE_BYTES: usize = 64 * MIB;
/// A file of project rules, a `SKILL.md` or a prompt template, and the front matter at its start.
pub(crate) const INSTRUCTION_BYTES: usize = MIB / 8;
pub(crate) const FRONT_MATTER_BYTES: usize = 8192;
/// The skills of an agent, and the prompt templates of a project.
pub(crate) const INSTRUCTION_FILES: usize = 256;
/// What one call of a workspace tool shows: in all, of a file, of one line, and of a list or search.
pub(crate) const SHOWN_BYTES: usize = 48 * 1024;
pub(crate) const SHOWN_LINES: usize = 2000;
pub(crate) const SHOWN_LINE_CHARS: usize = 2000;
pub(crate) const FOUND_LINES: usize = 500;
/// The rows on one page of the console, and the records on one page of a run.
pub(crate) const CONSOLE_ROWS: usize = 50;
pub(crate) const TIMELINE_RECORDS: u64 = 200;
/// The arguments that the console shows of one call, and how much of each.
pub(crate) const SHOWN_ARGUMENTS: usize = 100;
pub(crate) const SHOWN_VALUE_CHARS: usize = 4000;
/// The requests that the console reads to fill one page of a filtered inbox, or to count those that await
/// someone.
pub(crate) const SEARCHED_REQUESTS: usize = 5000;
/// The latest records that the console's chart counts.
pub(crate) const CHARTED_RECORDS: u64 = 20_000;
/// A form from someone who has not signed in. The limit is small, so that a stranger cannot keep others
/// waiting.
pub(crate) const SIGN_IN_BYTES: usize = SMALL_BODY_BYTES;

/// The events of one run that `serve` keeps for clients. Past this, the oldest are dropped.
pub(crate) const RUN_EVENT_BYTES: usize = 4 << 20;
/// How many runs' events `serve` keeps after the runs have stopped, and for how long.
pub(crate) const STOPPED_RUNS_KEPT: usize = 64;
pub(crate) const STOPPED_RUNS_KEPT_FOR: std::time::Duration = std::time::Duration::from_secs(600);
