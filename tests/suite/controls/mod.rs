//! The ready-made controls, and the facts that they rest on.

#[cfg(feature = "server")]
mod back_office;
pub(crate) mod coding;
mod coding_commands;
mod provenance;
mod provenance_vouching;
mod redaction;
mod retrieval;
mod shell_bash;
pub(crate) mod shell_facts;
pub(crate) mod sql_facts;
mod sql_servers;
