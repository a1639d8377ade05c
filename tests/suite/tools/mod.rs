//! The built-in kinds of tool, their credentials and the sandbox.

mod credentials;
mod fetch;
mod kinds;
#[cfg(feature = "postgres")]
mod postgres;
mod sandbox;
