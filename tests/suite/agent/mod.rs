//! Seamgate's own agent: its loop, sessions, workspace and chat.

#[cfg(feature = "tui")]
mod chat;
mod context;
mod delegation;
mod providers;
mod runtime;
mod sessions;
mod sessions_cli;
mod skills;
mod workspace;
mod workspace_repos;
