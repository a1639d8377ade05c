//! The model providers, against loopback mocks.

mod failures;
mod responses;
mod script;
mod sdk_types;
mod wire;
