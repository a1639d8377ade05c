//! Requests for approval, and the people who answer them.

mod cases;
pub(crate) mod duties;
#[cfg(feature = "server")]
mod events;
mod flow;
mod standing;
