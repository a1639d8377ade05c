//! The keys of `seamgate.toml`. `docs/configuration.md` describes each.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::privileges::{CredentialSection, SandboxSection};
use super::sink::SinkSection;
use super::time::{DurationValue, Timestamp};
use super::tools::ToolSection;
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
    pub timeout: Option<DurationValue>,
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
    pub expires: Option<Timestamp>,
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
    pub read_timeout: Option<DurationValue>,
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
    pub time_limit: Option<DurationValue>,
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
    pub shell_timeout: Option<DurationValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StoreSection {
    pub url: Option<String>,
    pub url_env: Option<String>,
    pub schema: Option<String>,
    pub key_file: Option<PathBuf>,
    pub connections: Option<std::num::NonZeroUsize>,
    pub lease: Option<DurationValue>,
    pub timeout: Option<DurationValue>,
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
