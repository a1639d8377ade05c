//! Scenario tests: steps that run through the real gate on an in-memory store, with their expected verdicts.
//! No tool and no model runs. `docs/testing.md` describes the format.
//!
//! [`Stage::read`] turns a document into scenarios, and [`Stage::play`] runs one.

mod expect;
mod fields;
mod format;
mod play;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use crate::contract::Principal;
use crate::gate::{Prompt, Rules, Settings};

/// What scenarios run against. Each gets a new store, so none can affect another.
pub(crate) struct Stage {
    pub rules: Arc<Rules>,
    pub settings: Settings,
    pub principals: BTreeMap<String, Principal>,
    /// The name that the model seams see.
    pub model: String,
    /// What every request to the model starts from.
    pub prompt: Prompt,
}

pub(crate) struct Played {
    /// A scenario stops at its first failure, since later steps build on earlier ones.
    pub failure: Option<Failure>,
    /// The ids of the rules that gave a finding, an edit or an alert.
    pub fired: BTreeSet<String>,
}

/// Why a test failed.
#[derive(Default, Serialize)]
pub(crate) struct Failure {
    /// The step's number, from 1. A Rego test has none.
    pub step: Option<usize>,
    /// What the step did, or why a Rego test does not hold.
    pub message: String,
    pub mismatches: Vec<Mismatch>,
    /// The rules that decided.
    pub rules: Vec<String>,
    /// The reasons that were given, and the details of any policy errors.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Mismatch {
    pub key: &'static str,
    pub expected: serde_json::Value,
    pub got: serde_json::Value,
}
