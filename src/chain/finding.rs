use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Pause;
use crate::contract::{Seam, json};

/// The policy name on the gate's own objections, such as a spent budget.
pub(crate) const GATE: &str = "seamgate";
/// The prefix of the rule name on the fault of a look-up.
const LOOKUP: &str = "seamgate:lookup:";

/// One thing that one rule says about one input.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The policy that said it.
    pub policy: String,
    /// The rule that said it: a file and line for Rego.
    pub rule: String,
    /// The id that its author gave the rule, which stays the same when the file is edited. It goes into
    /// audit records and metrics, so keep input out of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The title in the rule's `# METADATA`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// What it said.
    #[serde(flatten)]
    pub claim: Claim,
    /// Whether the rule runs in shadow mode, where it is recorded and has no effect.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shadow: bool,
    /// A digest of a Rego pause rule's text, so that an approval outlives a change of line number.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) fingerprint: String,
}

/// What a [`Finding`] says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Claim {
    /// The call is granted.
    Allow,
    /// It must not go ahead. The model reads `reason`.
    #[non_exhaustive]
    Deny {
        /// Why.
        reason: String,
    },
    /// It needs a person.
    Pause(Pause),
    /// The call draws `amount` from `budget`.
    #[non_exhaustive]
    Charge {
        /// The budget's name.
        budget: String,
        /// A number. Anything else denies.
        amount: Value,
        /// The account to draw on, in a budget that has one for each key.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<String>,
        /// A limit for that account. The budget's own applies if it is lower.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        limit: Option<Value>,
    },
    /// Later decisions in the session see `value` at `input.session.state[collection][key]`.
    #[non_exhaustive]
    Remember {
        /// A group of keys.
        collection: String,
        /// The value's name in it.
        key: String,
        /// What is kept.
        value: Value,
    },
    /// Later decisions in any of the tenant's sessions see `value` at `input.state[collection][key]`.
    #[non_exhaustive]
    RememberForTenant {
        /// A group of keys.
        collection: String,
        /// The value's name in it.
        key: String,
        /// What is kept.
        value: Value,
        /// For how many seconds, or `None` until it is replaced.
        seconds: Option<u64>,
    },
    /// An operator should know.
    #[non_exhaustive]
    Alert {
        /// What they are told.
        message: String,
    },
    /// The policy failed, or `overran` its time. Only the operator reads `detail`.
    #[non_exhaustive]
    Fault {
        /// What went wrong. It may quote input.
        detail: String,
        /// Whether it ran out of time.
        overran: bool,
    },
}

impl Finding {
    /// Grants a tool call. Only at `before_tool`.
    pub fn allow() -> Self {
        Claim::Allow.into()
    }

    /// Refuses, whatever other policies say.
    pub fn deny(reason: impl Into<String>) -> Self {
        Claim::Deny { reason: reason.into() }.into()
    }

    /// Asks for approval, given a reason or a [`Pause`].
    pub fn pause(pause: impl Into<Pause>) -> Self {
        Claim::Pause(pause.into()).into()
    }

    /// Reserves `amount`, a number, from a budget before the call runs. Only at `before_tool`.
    pub fn charge(budget: impl Into<String>, amount: impl Into<Value>) -> Self {
        Claim::Charge { budget: budget.into(), amount: amount.into(), key: None, limit: None }.into()
    }

    /// Reserves `amount` from the account for `key`, in a budget with [`BudgetScope::Key`](crate::BudgetScope::Key).
    /// The lower of `limit` and the budget's own limit applies. With neither, the call is denied.
    pub fn charge_by_key(
        budget: impl Into<String>,
        key: impl Into<String>,
        amount: impl Into<Value>,
        limit: Option<Value>,
    ) -> Self {
        Claim::Charge { budget: budget.into(), amount: amount.into(), key: Some(key.into()), limit }.into()
    }

    /// Keeps `value` for [`Input::recall`](super::Input::recall), if the verdict is allow.
    pub fn remember(collection: impl Into<String>, key: impl Into<String>, value: impl Into<Value>) -> Self {
        Claim::Remember { collection: collection.into(), key: key.into(), value: value.into() }.into()
    }

    /// Keeps `value` for [`Input::recall_for_tenant`](super::Input::recall_for_tenant), if the verdict is
    /// allow. With no `lifetime` it is kept until it is replaced.
    pub fn remember_for_tenant(
        collection: impl Into<String>,
        key: impl Into<String>,
        value: impl Into<Value>,
        lifetime: Option<Duration>,
    ) -> Self {
        let seconds = lifetime.map(|lifetime| lifetime.as_secs_f64().ceil() as u64);
        Claim::RememberForTenant {
            collection: collection.into(),
            key: key.into(),
            value: value.into(),
            seconds,
        }
        .into()
    }

    /// Raises an alert. Only at `on_event`.
    pub fn alert(message: impl Into<String>) -> Self {
        Claim::Alert { message: message.into() }.into()
    }

    /// Names the rule. The name goes into audit records, so keep input out of it.
    #[must_use]
    pub fn rule(self, name: impl Into<String>) -> Self {
        Self { rule: name.into(), ..self }
    }

    pub(crate) fn fault(detail: impl ToString) -> Self {
        Claim::Fault { detail: detail.to_string(), overran: false }.into()
    }

    pub(crate) fn overran(limit: Duration) -> Self {
        let detail = format!("it ran for longer than {limit:?}; simplify it, or raise `policy.time_limit`");
        Claim::Fault { detail, overran: true }.into()
    }

    /// A denial by the gate itself.
    pub(crate) fn refusal(rule: &str, reason: impl Into<String>) -> Self {
        Self::deny(reason).rule(format!("{GATE}:{rule}")).signed(GATE)
    }

    /// A denial by the budget called `name`.
    pub(crate) fn over_budget(name: &str, reason: String) -> Self {
        Self::refusal(&format!("budget:{name}"), reason)
    }

    /// The fault of the look-up called `name`. Only the operator reads `cause`.
    pub(crate) fn failed_lookup(name: &str, cause: &str) -> Self {
        Self::fault(format!("the look-up `{name}` failed: {cause}"))
            .rule(format!("{LOOKUP}{name}"))
            .signed(GATE)
    }

    /// What the model is told of a fault.
    pub(crate) fn fault_reason(&self) -> String {
        match self.rule.strip_prefix(LOOKUP).filter(|_| self.is_of_the_gate()) {
            Some(name) => format!("the look-up `{name}` failed, so the rules cannot judge this call"),
            None => format!("policy error in {}", self.policy),
        }
    }

    pub(crate) fn is_of_the_gate(&self) -> bool {
        self.policy == GATE
    }

    pub(crate) fn is_of_a_budget(&self) -> bool {
        self.is_of_the_gate() && self.rule.starts_with(&format!("{GATE}:budget:"))
    }

    /// Whether the finding's policy is a Rego package. All such packages are below `seamgate.<seam>`.
    pub(crate) fn is_of_rego(&self) -> bool {
        let mut path = self.policy.split('.');
        path.next() == Some(GATE)
            && path.next().is_some_and(|word| Seam::ALL.iter().any(|seam| seam.name() == word))
    }

    pub(crate) fn signed(mut self, policy: &str) -> Self {
        self.policy = policy.into();
        if self.rule.is_empty() {
            self.rule = policy.into();
        }
        self
    }

    /// If this finding is a pause, the digest that its approval is bound to, which covers the rule and its
    /// terms. The reason may quote arguments that an approver edits, so it is included only for unnamed
    /// rules.
    pub(crate) fn pause_key(&self) -> Option<String> {
        let Claim::Pause(pause) = &self.claim else { return None };
        let rule = match &self.fingerprint {
            fingerprint if !fingerprint.is_empty() => fingerprint,
            _ if self.rule != self.policy => &self.rule,
            _ => &pause.reason,
        };
        let mut bound = json::of(&(&self.policy, rule, &pause.roles, pause.quorum, pause.confirm));
        // Stored approvals hold these keys, so a pause that has none of the newer terms must keep the key
        // that it had.
        if let Some(parts) = bound.as_array_mut().filter(|_| pause.has_further_terms()) {
            parts.push(json::canonical(&json::of(&pause.terms())).into());
        }
        Some(blake3::hash(bound.to_string().as_bytes()).to_hex().chars().take(32).collect())
    }
}

impl From<Claim> for Finding {
    fn from(claim: Claim) -> Self {
        Self {
            policy: String::new(),
            rule: String::new(),
            id: None,
            title: None,
            claim,
            shadow: false,
            fingerprint: String::new(),
        }
    }
}

impl Claim {
    /// What the claim says, for an operator.
    pub(crate) fn text(&self) -> String {
        match self {
            Self::Allow => "allowed".into(),
            Self::Deny { reason: text }
            | Self::Alert { message: text }
            | Self::Fault { detail: text, .. } => text.clone(),
            Self::Pause(pause) => pause.reason.clone(),
            Self::Charge { budget, amount, key: None, .. } => format!("{amount} to the budget {budget}"),
            Self::Charge { budget, amount, key: Some(key), .. } => {
                format!("{amount} to the budget {budget} for {key}")
            }
            Self::Remember { collection, key, .. } => format!("{key} in {collection}"),
            Self::RememberForTenant { collection, key, .. } => format!("{key} in the tenant's {collection}"),
        }
    }

    /// Why this claim is invalid at `seam`, if it is. Ignoring such a claim would mislead its author.
    pub(crate) fn flaw(&self, seam: Seam) -> Option<String> {
        let (name, fits) = match self {
            Self::Pause(pause) if let Some(flaw) = pause.flaw(seam) => return Some(flaw),
            Self::Fault { .. } => return None,
            Self::Allow => ("allow", seam == Seam::BeforeTool),
            Self::Charge { .. } => ("charge", seam == Seam::BeforeTool),
            Self::Deny { .. } => ("deny", seam != Seam::OnEvent),
            Self::Pause(_) => ("pause", seam != Seam::OnEvent),
            Self::Remember { .. } | Self::RememberForTenant { .. } => ("remember", seam != Seam::OnEvent),
            Self::Alert { .. } => ("alert", seam == Seam::OnEvent),
        };
        (!fits).then(|| format!("`{name}` has no meaning at {seam}"))
    }
}

/// Why a charge with or without a `key` and a `limit` does not fit the budget called `name`.
pub(crate) fn charge_mismatch(name: &str, is_by_key: bool, has_key: bool, has_limit: bool) -> Option<String> {
    match is_by_key {
        true => (!has_key).then(|| {
            format!(
                "the budget `{name}` has `scope = \"key\"`, so a charge to it needs a `key` that is not null"
            )
        }),
        false => (has_key || has_limit).then(|| {
            format!("a charge with a `key` or a `limit` needs `scope = \"key\"` in `[budgets.{name}]`")
        }),
    }
}
