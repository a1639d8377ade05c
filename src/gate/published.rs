//! Policies that are published to the store, for every node that shares it.
//!
//! Each decision compares, under the lock, the bundle that judged it with the one that is published. So a
//! node that has not noticed a newer bundle cannot commit a verdict of the older one.

use std::sync::Arc;

use serde_json::json;

use super::policy_set::Unavailable;
use super::{Catalog, Gate, Rules, Scope, Settings};
use crate::audit::{Entry, Kind};
use crate::chain::Policy;
use crate::contract::{Error, Principal, Result, lock};
use crate::machine::{Log, PolicySource};
use crate::policy::{Bundle, Semantics};
use crate::redact;

impl Rules {
    /// The rules of a node that takes its policies from the store, until it has loaded some.
    pub(crate) fn unpublished(
        native: &[Arc<dyn Policy>],
        catalog: Catalog,
        redact: Option<redact::Settings>,
        settings: &Settings,
    ) -> Result<Self> {
        let cause =
            Error::config("no policies have been published to the store; run `seamgate policy publish`");
        let unavailable = Some(Unavailable { told_to_model: "no policies have been published", cause });
        let empty = Bundle { redact, ..Bundle::default() }.for_gate(native, &catalog, settings);
        Ok(Self {
            source: PolicySource::Store(None),
            unavailable,
            ..Self::new(empty, native, catalog, settings)?
        })
    }

    /// The published bundle `text`, checked against this node's own tools and budgets, and with its own redaction.
    pub(crate) fn published(&self, text: &[u8], settings: &Settings) -> Result<Self> {
        let bundle: Bundle = serde_json::from_slice(text).map_err(Error::config)?;
        if bundle.semantics > Semantics::LATEST {
            return Err(Error::config("a later version of seamgate published them; upgrade this node"));
        }
        // Keep the bundle's version of the semantics, so that every node evaluates it as its publisher's
        // tests did.
        let semantics = bundle.semantics;
        let bundle = Bundle {
            semantics,
            redact: self.redact.clone(),
            ..bundle.for_gate(&self.native, &self.catalog, settings)
        };
        Self::new(bundle, &self.native, self.catalog.clone(), settings)
    }

    /// The digest of the published bundle that these rules were made from, if they were.
    pub(crate) fn published_as(&self) -> Option<&str> {
        if let PolicySource::Store(digest) = &self.source { digest.as_deref() } else { None }
    }

    pub(crate) fn are_from_store(&self) -> bool {
        self.source != PolicySource::Local
    }
}

impl Gate {
    /// Puts the published bundle in force, if this gate takes its policies from the store. Returns whether
    /// that changed anything. If the bundle does not load here, everything is denied, because the older
    /// bundle must no longer decide.
    pub(crate) fn load_published_policies(&self) -> Result<bool> {
        if !self.rules().are_from_store() {
            return Ok(false);
        }
        let _loading = lock(&self.shared.loading_policies);
        let in_force = Self { frozen_rules: None, ..self.clone() }.rules();
        let settings = self.settings();
        let digest = self.store().read_once(|tx| tx.published_bundle())?;
        if digest.as_deref() == in_force.published_as() {
            return Ok(false);
        }
        let closed = || {
            Rules::unpublished(&in_force.native, in_force.catalog.clone(), in_force.redact.clone(), settings)
        };
        let rules = match &digest {
            None => closed()?,
            Some(digest) => {
                let text = self.store().read_once(|tx| tx.bundle_bytes(digest))?.unwrap_or_default();
                in_force.published(&text, settings).or_else(|error| {
                    let cause = Error::config(format!(
                        "the published policies do not load with this node's configuration, so it denies everything: {error}"
                    ));
                    let unavailable = Some(Unavailable { told_to_model: "the published policies do not load here", cause });
                    closed().map(|closed| Rules { unavailable, ..closed })
                })?
            }
        };
        self.enforce(Rules { source: PolicySource::Store(digest.map(Into::into)), ..rules });
        Ok(true)
    }

    /// Publishes `rules` to every node that takes its policies from the store. Returns the digest of the
    /// previously published bundle.
    pub(crate) fn publish_policies(
        &self,
        rules: &Rules,
        by: &Principal,
        reason: &str,
    ) -> Result<Option<String>> {
        let scope = Scope::of(by.clone());
        let bundle = &rules.bundle;
        self.actor(&scope).require_whole_deployment("publishing policies")?;
        let published = self.transact(&scope, |work| {
            let previous = work.tx.published_bundle()?;
            work.tx.publish_bundle(&bundle.digest, &bundle.text)?;
            let entry = Entry {
                bundle: Some(bundle.digest.clone()),
                ..work.actor.entry(Kind::Policy, Some("published"))
            };
            work.apply(&Log::record(entry, json!({"by": by, "reason": reason, "previous": previous})))?;
            Ok(previous)
        });
        Ok(published?.0)
    }
}
