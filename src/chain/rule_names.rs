//! The names that an author gives a rule, which unlike its file and line survive an edit.

use std::collections::{BTreeMap, BTreeSet};

use super::{Decision, Finding};

/// The ids of rules, keyed by file and line. A rule has several ids if it gathers its reasons from helpers.
pub(crate) type RuleIds = BTreeMap<String, BTreeSet<String>>;

/// How people are shown a rule: `policies/refunds.rego:5 [refund-limit: Large refunds]`.
pub(crate) fn rule_label(rule: &str, id: Option<&str>, title: Option<&str>) -> String {
    match (id, title) {
        (Some(id), Some(title)) => format!("{rule} [{id}: {title}]"),
        (Some(name), None) | (None, Some(name)) => format!("{rule} [{name}]"),
        (None, None) => rule.into(),
    }
}

/// The label of a rule that decided, with all the ids that it gave.
pub(crate) fn deciding_label(rule: &str, ids: &RuleIds, title: Option<&str>) -> String {
    let ids = ids.get(rule).map(|ids| Vec::from_iter(ids.iter().map(String::as_str)).join(", "));
    rule_label(rule, ids.as_deref(), title)
}

impl Finding {
    pub(crate) fn label(&self) -> String {
        rule_label(&self.rule, self.id.as_deref(), self.title.as_deref())
    }

    /// Whether two findings are equal apart from their id and title. Older logs lack those names, though
    /// their policies may have them.
    pub(crate) fn is_same_but_for_names(&self, other: &Self) -> bool {
        *self == Self { id: self.id.clone(), title: self.title.clone(), ..other.clone() }
    }
}

impl Decision {
    /// The ids of the rules that decided.
    pub(crate) fn rule_ids(&self) -> RuleIds {
        let mut ids = RuleIds::new();
        for finding in self.enforced() {
            if let Some(id) = finding.id.as_ref().filter(|_| self.rules.contains(&finding.rule)) {
                ids.entry(finding.rule.clone()).or_default().insert(id.clone());
            }
        }
        ids
    }

    /// The rules that decided, as people are shown them.
    pub(crate) fn rule_labels(&self) -> Vec<String> {
        let ids = self.rule_ids();
        let label = |rule: &String| {
            let mut own = self.findings.iter().filter(|finding| finding.rule == *rule);
            deciding_label(rule, &ids, own.find_map(|finding| finding.title.as_deref()))
        };
        self.rules.iter().map(label).collect()
    }
}
