//! Whether a halt names anything that is known. A misspelt name stops nothing, and its operator must be told.
//!
//! The halt is in force either way, since another project on the store, or a later call, may use the name.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::audit::{Kind, Record};
use crate::auditor::ParsedRecord;
use crate::contract::text::{clipped, did_you_mean};
use crate::contract::{Principal, Result};
use crate::gate::Gate;
use crate::ledger::{Halt, HaltTarget};
use crate::store::Tx;

/// How many of the log's latest records are searched for a name that the configuration does not declare.
const RECENT_RECORDS: u64 = 1000;

/// A halt as the front doors show it.
#[derive(Serialize)]
pub(crate) struct CheckedHalt {
    #[serde(flatten)]
    pub halt: Halt,
    /// Set if its name matches nothing that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Default)]
struct Names {
    agents: BTreeSet<String>,
    principals: BTreeSet<String>,
    tenants: BTreeSet<String>,
    tools: BTreeSet<String>,
}

/// The halts in force. `configured` are the principals of the configuration.
pub(crate) fn checked_halts(gate: &Gate, configured: &[Principal]) -> Result<Vec<CheckedHalt>> {
    let halts = gate.halts()?;
    let mut names = Names::declared(gate, configured);
    if !halts.iter().all(|halt| names.include(&halt.target)) {
        // Errors are ignored, because the kill switch must work even if a table or record is damaged. A
        // missing name only causes a warning.
        let _ = gate.store().read(|tx| names.add_stored(tx));
    }
    Ok(halts.into_iter().map(|halt| CheckedHalt { warning: names.warning(&halt.target), halt }).collect())
}

impl Names {
    fn declared(gate: &Gate, configured: &[Principal]) -> Self {
        let settings = gate.settings();
        Self {
            agents: settings.delegates.keys().chain([&settings.agent]).cloned().collect(),
            principals: configured.iter().map(|principal| principal.id.clone()).collect(),
            tenants: configured.iter().map(|principal| principal.tenant.clone()).collect(),
            tools: gate.declared_tools().into_iter().collect(),
        }
    }

    /// Adds the names in tokens, in MCP servers' pins, and in recent decisions.
    fn add_stored(&mut self, tx: &Tx<'_>) -> Result<()> {
        for token in tx.tokens()? {
            self.agents.extend(token.agent);
            self.principals.extend(token.acts_for.into_iter().chain([token.principal]));
            self.tenants.insert(token.tenant);
        }
        self.tools.extend(tx.pins()?.into_iter().map(|pin| pin.tool));

        let end = tx.log_size()?;
        let mut pseudonyms = BTreeSet::new();
        tx.records_within(end.saturating_sub(RECENT_RECORDS)..end, None, true, |logged| {
            let record = serde_json::from_slice::<Record>(logged.line).ok();
            let Some(entry) = record.map(|record| record.entry).filter(|entry| entry.kind == Kind::Decision)
            else {
                return Ok(true);
            };
            self.agents.extend(entry.agent);
            self.tools.extend(entry.tool);
            // A principal's name is only in the payload, which may be large, so only one payload is parsed
            // for each pseudonym.
            if pseudonyms.insert(entry.principal)
                && let Ok(parsed) = ParsedRecord::read(&logged)
            {
                let text = |pointer| parsed.body.pointer(pointer)?.as_str().map(String::from);
                self.principals.extend(text("/input/principal/id"));
                self.tenants.extend(text("/input/principal/tenant"));
            }
            Ok(true)
        })
    }

    /// The target's name, and the known names of its kind.
    fn of_kind<'a>(&self, target: &'a HaltTarget) -> Option<(&'a str, &BTreeSet<String>)> {
        match target {
            HaltTarget::All => None,
            HaltTarget::Agent(id) => Some((id, &self.agents)),
            HaltTarget::Principal(id) => Some((id, &self.principals)),
            HaltTarget::Tool(name) => Some((name, &self.tools)),
        }
    }

    fn include(&self, target: &HaltTarget) -> bool {
        self.of_kind(target).is_none_or(|(name, known)| known.contains(name))
    }

    fn warning(&self, target: &HaltTarget) -> Option<String> {
        let (name, known) = self.of_kind(target).filter(|_| !self.include(target))?;
        let kinds = [("an agent", &self.agents), ("a principal", &self.principals), ("a tool", &self.tools)];
        let without_tenant = name.split_once('/').filter(|_| matches!(target, HaltTarget::Principal(_)));
        let hint = if let Some((_, id)) = without_tenant {
            format!("; a halt names a principal without the tenant, as `{}`", clipped(id, 80))
        } else if let Some((kind, _)) = kinds.iter().find(|(_, names)| names.contains(name)) {
            format!("; that is the name of {kind}")
        } else if self.tenants.contains(name) {
            "; that is the name of a tenant, and a halt cannot name one".into()
        } else {
            did_you_mean(name, known.iter().map(String::as_str))
        };
        let target = clipped(&target.to_string(), 200);
        Some(format!(
            "{target} is not in this configuration or in a recent call, so this halt may stop nothing{hint}"
        ))
    }
}
