//! The web console, and signing in to it.

mod access;
pub(crate) mod answers;
mod log;
mod outcomes;
pub(crate) mod pages;
mod progress;
#[cfg(feature = "server")]
mod single_sign_on;
#[cfg(feature = "server")]
mod single_sign_on_browser;
mod terms;
mod values;
