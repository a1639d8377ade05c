//! A governance-first harness for AI agents. A model proposes; the harness disposes.
//!
//! A [`Harness`] joins a [`Model`] and its [`Tool`]s through a [`Gate`]. At five seams, every
//! [`Policy`], in Rego or in Rust, has its say. The strictest verdict wins, and each step becomes a
//! record in one hash chain.
//!
//! ```
//! use seamgate::{CallRequest, CallStatus, Harness, Principal, Tool};
//! use serde_json::{Value, json};
//!
//! # #[tokio::main] async fn main() -> Result<(), seamgate::Error> {
//! let policy = r#"
//!     package seamgate.before_tool.greetings
//!
//!     allow if "staff" in input.principal.roles
//! "#;
//! let harness = Harness::builder()
//!     .tool(Tool::new("greet", "Say hello", |_: Value, _| async { Ok("hello") }))
//!     .rego("greetings.rego", policy)
//!     .store_in_memory()
//!     .build()?;
//!
//! let stranger = harness.call(CallRequest::new(Principal::new("sam"), "greet", json!({}))).await;
//! assert_eq!(stranger.message, "DENIED by policy: no policy allows greet");
//!
//! let alice = Principal::new("alice").role("staff");
//! assert_eq!(harness.call(CallRequest::new(alice, "greet", json!({}))).await.status, CallStatus::Done);
//! assert!(harness.verify()?.ok);
//! # Ok(()) }
//! ```

// The core has parts that only an optional door uses. The full build still finds what nothing uses.
#![cfg_attr(not(all(feature = "mcp", feature = "postgres", feature = "tui")), allow(dead_code))]

mod admin;
mod agent;
mod audit;
mod auditor;
mod chain;
#[doc(hidden)]
pub mod cli;
mod contract;
mod door;
mod facts;
// `fuzzing` alone is also set when a crate that depends on this one is fuzzed.
#[cfg(all(fuzzing, seamgate_targets))]
#[path = "../fuzz/targets/mod.rs"]
pub mod fuzzing;
mod gate;
mod harness;
mod ledger;
mod machine;
mod model;
mod net;
mod outbox;
mod policy;
mod redact;
mod regular_file;
mod replay;
mod scenario;
#[cfg(test)]
mod simulation;
mod store;
mod tool;
mod validation;

pub use agent::{
    AbortHandle, Context, ContextHook, Event, Run, RunResult, RunStatus, Session, SessionTree, Step,
    StopReason, SubAgent, Task,
};
pub use async_trait::async_trait;
pub use audit::{Damage, DamageKind, Replayed, Verification};
pub use auditor::{AuditRecord, Export};
pub use chain::{
    Claim, Decision, Edit, EditLimit, Escalation, Finding, Findings, Input, Pause, Policy, PolicyError,
};
pub use contract::{
    Effect, EntryContent, Error, ErrorKind, Identity, Lookup, Message, Principal, Refusal, Reply, Seam,
    SessionEntry, SessionInfo, ToolCall, ToolError, ToolResult, ToolSpec, Usage, Verdict,
};
pub use contract::{Provenance, ResultFormat, Sensitivity, TracedValue, ValuePart, ValueSource};
pub use gate::{
    Admission, Alert, CallRequest, CallResult, CallStatus, Dispatch, Gate, ModelCall, ModelCheck,
    ModelOutcome, ModelPrompt, Permit, Resolution, Ticket, UnknownEffect,
};
pub use harness::{Harness, HarnessBuilder};
pub use ledger::{
    AgentProfile, AgentStatus, Approval, ApprovalEvent, ApprovalRules, ApprovalStatus, Budget, BudgetScope,
    BudgetUse, Demand, Halt, HaltTarget, StandingApproval, StandingTerms, Vote, Window,
};
pub use model::{
    Anthropic, Delta, DeltaSink, Echo, Model, ModelError, ModelOptions, ModelRequest, OpenAi,
    OpenAiResponses, Script, Thinking,
};
pub use outbox::Sink;
pub use redact::{Redaction, Sensitive};
pub use store::PostgresStore;
#[cfg(feature = "postgres")]
pub use tool::PostgresTool;
pub use tool::WorkspaceTools;
pub use tool::{CommandTool, Credential, FetchTool, HttpTool, Sandbox, SandboxBackend, SqliteTool, Tool};
