//! The audit log: verifying, reading, exporting and erasing it.

mod cases;
mod erase;
mod feeds;
mod go;
pub(crate) mod prove;
pub(crate) mod publish;
mod reconcile;
mod replay;
mod report;
mod retention;
mod rotate;
pub(crate) mod search;
mod show;
mod witness;
