//! A governance-first harness for AI agents. A model proposes; the harness disposes.

mod audit;
mod auditor;
#[doc(hidden)]
pub mod cli;
mod chain;
mod contract;
mod facts;
mod gate;
mod ledger;
mod policy;
mod model;
mod net;
mod store;

pub use async_trait::async_trait;

pub use audit::{Damage, DamageKind, Verification};
pub use contract::{
    Effect, Error, ErrorKind, Identity, Message, Principal, Reply, Seam, ToolCall, ToolError, ToolResult,
    ToolSpec, Usage, Verdict,
};
pub use model::{
    Anthropic, Delta, DeltaSink, Echo, Model, ModelError, ModelOptions, ModelRequest, OpenAi, Script,
    Thinking,
};
