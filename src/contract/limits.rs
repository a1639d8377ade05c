//! Bounds on input. `docs/limits.md` lists them for users.

const MIB: usize = 1024 * 1024;

/// The arguments of one tool call, as JSON text.
pub(crate) const ARGUMENT_BYTES: usize = 4 * MIB;
/// One tool result.
pub(crate) const RESULT_BYTES: usize = 4 * MIB;
/// Everything that a model streams for one reply.
pub(crate) const STREAM_BYTES: usize = 64 * MIB;
/// The tool calls in one reply.
pub(crate) const CALLS_PER_REPLY: usize = 128;
/// A task given to an agent.
pub(crate) const TASK_BYTES: usize = 4 * MIB;
/// A configuration, schema, script, policy or data file.
pub(crate) const FILE_BYTES: usize = 16 * MIB;
/// One line of a file of transcripts, or a whole file that is one JSON document.
pub(crate) const TRANSCRIPT_BYTES: usize = 64 * MIB;
/// Arrays and objects inside one another. Half of what `serde_json` reads, so that an accepted
/// value can still be read back from inside a stored document.
pub(crate) const JSON_DEPTH: usize = 64;
/// One value that a policy remembers.
pub(crate) const REMEMBERED_BYTES: usize = MIB;
/// How many of the user's latest messages policies can read.
pub(crate) const USER_MESSAGES: usize = 20;
