//! The integration tests, in one binary so that they link once.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[cfg(feature = "server")]
mod agent_tokens;
mod agents;
mod approvals;
mod approvals_cases;
mod approvals_duties;
#[cfg(feature = "server")]
mod approvals_events;
mod approvals_standing;
#[cfg(feature = "server")]
mod attempts;
mod audit_cases;
mod audit_erase;
mod audit_feeds;
mod audit_go;
mod audit_prove;
mod audit_publish;
mod audit_reconcile;
mod audit_replay;
mod audit_report;
mod audit_retention;
mod audit_rotate;
mod audit_search;
mod audit_show;
mod audit_witness;
#[cfg(feature = "server")]
mod back_office;
mod budgets;
mod budgets_by_key;
mod chain;
#[cfg(feature = "tui")]
mod chat;
mod cli;
mod cli_config;
mod cli_output;
mod coding;
mod coding_commands;
mod console;
mod console_access;
mod console_answers;
mod console_log;
mod console_outcomes;
mod console_progress;
mod console_terms;
mod console_values;
mod crash;
mod credentials;
mod docs;
mod doctor;
mod doors;
mod effects;
mod fetch;
mod forger;
mod format_1;
mod gate_api;
mod halts;
mod hooks;
mod hooks_claude_code;
mod hooks_codex_gemini;
mod hooks_failures;
mod hooks_install;
#[cfg(feature = "server")]
mod http_access;
#[cfg(feature = "server")]
mod http_calls;
#[cfg(feature = "server")]
mod http_jwt;
mod http_runs;
mod layering;
mod limits;
mod lookups;
#[cfg(feature = "mcp")]
mod mcp_calls;
#[cfg(feature = "mcp")]
mod mcp_conformance;
#[cfg(feature = "mcp")]
mod mcp_content;
#[cfg(feature = "mcp")]
mod mcp_loop;
#[cfg(feature = "mcp")]
mod mcp_remote;
mod mcp_rig;
#[cfg(feature = "mcp")]
mod mcp_servers;
mod mcp_team;
mod mcp_upstreams;
mod migration;
#[cfg(feature = "server")]
mod mock_provider;
mod models_failures;
mod models_mock;
mod models_responses;
mod models_script;
mod models_sdk_types;
mod models_wire;
mod opa;
mod operations;
mod policy_diff;
mod policy_eval;
mod policy_fail_closed;
mod policy_files;
mod policy_idioms;
mod policy_money;
mod policy_mutants;
#[cfg(feature = "server")]
mod policy_prove;
mod policy_publish;
mod policy_state;
mod policy_suggest;
mod policy_test;
mod postgres;
#[cfg(all(feature = "postgres", feature = "server"))]
mod postgres_links;
mod provenance;
mod provenance_vouching;
mod puppets;
mod python;
mod redaction;
mod replay_formats;
mod replay_transcripts;
mod retrieval;
mod rpc;
mod rule_ids;
mod runtime;
mod runtime_context;
mod runtime_providers;
mod sandbox;
#[cfg(feature = "server")]
mod served;
mod sessions;
mod sessions_cli;
mod shell_bash;
mod shell_facts;
mod shop;
#[cfg(feature = "server")]
mod single_sign_on;
#[cfg(feature = "server")]
mod single_sign_on_browser;
mod skills;
mod soak;
mod sql_facts;
mod sql_servers;
#[cfg(feature = "server")]
mod store_damage;
mod store_postgres;
mod support;
mod tenant_state;
#[cfg(feature = "postgres")]
mod tool_postgres;
mod tools;
mod typescript;
mod visitor;
mod workspace;
mod workspace_repos;
