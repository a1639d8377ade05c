//! Decisions, effects, budgets and halts, through retries and crashes.

mod api;
#[cfg(feature = "server")]
mod attempts;
mod budgets;
mod budgets_by_key;
mod chain;
mod crash;
mod effects;
mod halts;
mod limits;
mod lookups;
mod soak;
mod tenant_state;
