//! The keys of `seamgate.toml`. `docs/configuration.md` describes each.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::privileges::{CredentialSection, SandboxSection};
use super::time::{Moment, Span};
use crate::contract::{Effect, Lookup, ResultFormat, Sensitivity};
use crate::ledger::{AgentStatus, BudgetScope};
use crate::model::Thinking;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Config {
    pub agent: AgentSection,
    pub agents: BTreeMap<String, AgentSection>,
    pub alerts: AlertsSection,
    pub controls: BTreeMap<String, ControlSection>,
    pub hooks: super::HookSettings,
    pub mcp: BTreeMap<String, super::mcp::McpSection>,
    pub model: Option<ModelSection>,
    pub policy: PolicySection,
    pub redact: Option<crate::redact::Settings>,
    pub server: super::server::ServerSection,
    pub store: StoreSection,
    pub workspace: WorkspaceSection,
    pub audit: super::audit::AuditSection,
    pub telemetry: Option<super::audit::TelemetrySection>,
    pub principals: BTreeMap<String, PrincipalSection>,
    pub approvals: super::approvals::ApprovalsSection,
    pub tools: BTreeMap<String, ToolSection>,
    pub credentials: BTreeMap<String, CredentialSection>,
    pub budgets: BTreeMap<String, BudgetSection>,
    pub prices: BTreeMap<String, PriceSection>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AgentSection {
    pub id: Option<String>,
    pub system_prompt: String,
    pub max_steps: Option<NonZeroU32>,
    pub timeout: Option<Span>,
    pub parallel_tools: bool,
    pub max_repeats: Option<NonZeroU32>,
    pub max_denials: Option<NonZeroU32>,
    pub max_depth: Option<u32>,
    pub memory: bool,
    pub calculator: bool,
    pub compact_after_tokens: Option<usize>,
    pub context: Vec<ContextSection>,
    pub owner: String,
    pub version: String,
    pub status: AgentStatus,
    pub expires: Option<Moment>,
    pub models: Option<BTreeSet<String>>,
    pub tools: Option<BTreeSet<String>>,
    pub description: Option<String>,
    pub model: Option<ModelSection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ContextSection {
    pub file: Option<PathBuf>,
    pub tool: Option<String>,
    pub args: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
pub(super) struct ControlSection {
    pub from: Option<PathBuf>,
    #[serde(flatten)]
    pub settings: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ModelSection {
    pub provider: Provider,
    pub name: Option<String>,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
    pub temperature: Option<f64>,
    pub max_output_tokens: Option<NonZeroU32>,
    pub thinking: Option<Thinking>,
    pub retries: Option<u32>,
    pub read_timeout: Option<Span>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    pub script: Option<PathBuf>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Provider {
    OpenAi,
    #[serde(rename = "openai-responses")]
    OpenAiResponses,
    Anthropic,
    Script,
    Echo,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PolicySection {
    pub paths: Option<Vec<PathBuf>>,
    pub shadow: BTreeSet<String>,
    pub time_limit: Option<Span>,
    pub undeclared_tools: bool,
    pub source: PolicySource,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum PolicySource {
    #[default]
    Files,
    Store,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct WorkspaceSection {
    pub root: PathBuf,
    pub prompts: Option<PathBuf>,
    pub rules: Option<Vec<PathBuf>>,
    pub skills: Option<Vec<PathBuf>>,
    pub tools: bool,
    pub sandbox: Option<SandboxSection>,
    pub unsandboxed_shell: bool,
    pub shell_timeout: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StoreSection {
    pub url: Option<String>,
    pub url_env: Option<String>,
    pub schema: Option<String>,
    pub key_file: Option<PathBuf>,
    pub connections: Option<std::num::NonZeroUsize>,
    pub lease: Option<Span>,
    pub timeout: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PrincipalSection {
    pub roles: Vec<String>,
    pub tenant: Option<String>,
    pub attrs: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AlertsSection {
    pub notify: Option<SinkSection>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SinkSection {
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub command: Option<Vec<String>>,
    pub secrets: Vec<String>,
    pub secret_env: Option<String>,
    pub format: SinkFormat,
    pub events: Option<Vec<crate::ledger::ApprovalEvent>>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SinkFormat {
    #[default]
    Json,
    Slack,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ToolSection {
    pub description: String,
    pub parameters: Option<Value>,
    pub returns: Option<Value>,
    pub lookups: BTreeMap<String, Lookup>,
    pub effect: Effect,
    pub key: Vec<String>,
    pub subjects: BTreeMap<String, String>,
    pub evidence: Vec<String>,
    pub facts: BTreeMap<String, String>,
    pub timeout: Option<Span>,
    pub command: Option<Vec<String>>,
    pub http: Option<HttpSection>,
    pub fetch: Option<FetchSection>,
    pub sqlite: Option<SqliteSection>,
    pub postgres: Option<super::sql::PostgresSection>,
    pub env: BTreeMap<String, String>,
    pub secrets: Vec<String>,
    pub sandbox: Option<SandboxSection>,
    pub max_output_bytes: Option<usize>,
    /// Exit codes, or HTTP statuses.
    pub did_not_happen: Vec<u16>,
    pub reconcile: Option<Vec<String>>,
    pub reconcile_after: Option<Span>,
    pub result_format: ResultFormat,
    pub trusted: Vec<String>,
    pub trusted_lists: Vec<String>,
    pub author: Option<String>,
    pub no_effect: Vec<String>,
    pub outside_content: Option<bool>,
    pub private: bool,
    pub sensitive: BTreeMap<String, Sensitivity>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HttpSection {
    pub method: Option<String>,
    pub url: String,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FetchSection {
    pub argument: String,
    #[serde(default)]
    pub private_hosts: Vec<String>,
    #[serde(default)]
    pub resolve: BTreeMap<String, std::net::IpAddr>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SqliteSection {
    pub path: PathBuf,
    pub statement: Option<String>,
    pub argument: Option<String>,
    pub max_rows: Option<usize>,
    #[serde(default)]
    pub one_row: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BudgetSection {
    pub limit: Option<Value>,
    pub per: Option<String>,
    pub zone: Option<String>,
    #[serde(default)]
    pub scope: BudgetScope,
    pub counts: Option<Counted>,
    #[serde(default)]
    pub tools: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Counted {
    Charges,
    Tokens,
    Cost,
    Calls,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PriceSection {
    pub input: Value,
    pub output: Value,
    pub cached_input: Option<Value>,
    pub cache_write: Option<Value>,
}
