//! The hooks of coding agents.

mod claude_code;
mod codex_gemini;
pub(crate) mod events;
mod failures;
mod install;
