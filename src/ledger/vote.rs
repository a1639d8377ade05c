//! One person's answer to a request for approval.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::StandingTerms;
use crate::contract::Principal;

/// One person's answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Vote {
    /// Who gave it.
    pub by: Principal,
    /// When.
    pub at: DateTime<Utc>,
    /// Why, or an empty string.
    pub reason: String,
    /// How far they let later calls pass too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing: Option<StandingTerms>,
}

impl Vote {
    pub(crate) fn new(by: Principal, at: DateTime<Utc>, reason: &str) -> Self {
        Self { by, at, reason: reason.into(), standing: None }
    }
}
