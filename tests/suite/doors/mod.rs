//! The adapters and RPC, and what every front door has in common.

mod python;
mod rpc;
pub(crate) mod same_answers;
mod typescript;
