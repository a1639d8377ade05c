//! `[audit]` and `[telemetry]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use url::Url;

use super::Project;
use super::sink::SinkSection;
use super::time::DurationValue;
use crate::admin::erase::Retention;
use crate::audit::Witnesses;
use crate::auditor::Destinations;
use crate::contract::Result;
use crate::harness::HarnessBuilder;
use crate::outbox::{Destination, Sink, Telemetry, Witnessing};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AuditSection {
    pub publish: Option<PublishSection>,
    interval: Option<DurationValue>,
    witnesses: Vec<WitnessSection>,
    witness_quorum: Option<usize>,
    retention: Option<DurationValue>,
    evidence_retention: Option<DurationValue>,
}

/// A folder, or what a [`SinkSection`] holds. Flattening that would let unknown keys through.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PublishSection {
    pub folder: Option<PathBuf>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub command: Option<Vec<String>>,
    pub secrets: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WitnessSection {
    url: String,
    key: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TelemetrySection {
    pub url: String,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    service: Option<String>,
    #[serde(default)]
    arguments: bool,
}

impl Project {
    pub(super) fn add_audit(&self, mut builder: HarnessBuilder) -> Result<HarnessBuilder> {
        let audit = &self.config.audit;
        let outbox = &mut builder.outbox;
        outbox.checkpoints.destination = audit.publish.clone().map(|to| self.destination(to)).transpose()?;
        outbox.checkpoints.interval = audit.interval.map_or(outbox.checkpoints.interval, Into::into);
        outbox.witnessing = self.witnessing()?;
        outbox.telemetry = self.config.telemetry.as_ref().map(|section| Telemetry {
            sink: Sink::webhook(traces_url(&section.url), section.headers.clone()),
            service: section.service.clone().unwrap_or_else(|| "seamgate".into()),
            includes_arguments: section.arguments,
        });
        builder.retention = self.retention()?;
        Ok(builder)
    }

    pub(crate) fn retention(&self) -> Result<Retention> {
        let audit = &self.config.audit;
        let retention = Retention {
            payloads: audit.retention.map(Into::into),
            evidence: audit.evidence_retention.map(Into::into),
        };
        if retention
            .evidence
            .is_some_and(|evidence| retention.payloads.is_none_or(|payloads| evidence < payloads))
        {
            return Err(self.error_at(
                "audit.evidence_retention",
                "it needs a `retention` that is no longer than itself",
            ));
        }
        Ok(retention)
    }

    pub(crate) fn witnessing(&self) -> Result<Witnessing> {
        const KEY: &str = "audit.witnesses";
        let mut keys = Vec::new();
        let mut urls = Vec::new();
        for WitnessSection { url, key } in &self.config.audit.witnesses {
            let key = key.trim().parse();
            keys.push(
                key.map_err(|cause| self.error_at(KEY, format!("a `key` is not a witness's key: {cause}")))?,
            );
            let prefix = url.trim_end_matches('/').trim_end_matches("/add-checkpoint");
            let url = Url::parse(&format!("{prefix}/add-checkpoint")).ok();
            let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
            urls.push(url.ok_or_else(|| self.error_at(KEY, "a `url` must start with https:// or http://"))?);
        }
        let witnesses = Witnesses::new(keys, self.config.audit.witness_quorum);
        Ok(Witnessing { witnesses: witnesses.map_err(|problem| self.error_at(KEY, problem))?, urls })
    }

    pub(crate) fn publishes(&self) -> bool {
        self.config.audit.publish.is_some()
    }

    pub(crate) fn destinations(&self) -> Result<Destinations> {
        let folder = self.checkpoint_folder();
        let witnesses = self.witnessing()?.witnesses;
        Ok(Destinations { publishes: self.publishes(), folder, witnesses })
    }

    pub(in crate::harness) fn checkpoint_folder(&self) -> Option<PathBuf> {
        Some(self.folder.join(self.config.audit.publish.as_ref()?.folder.as_ref()?))
    }

    fn destination(&self, section: PublishSection) -> Result<Destination> {
        const KEY: &str = "audit.publish";
        let PublishSection { folder, url, headers, command, secrets } = section;
        match (folder, &url, &command) {
            (Some(_), None, None) if !(headers.is_empty() && secrets.is_empty()) => {
                Err(self.error_at(KEY, "a `folder` takes no `headers` or `secrets`"))
            }
            (Some(folder), None, None) => Ok(Destination::Folder(self.folder.join(folder))),
            (None, Some(_), None) | (None, None, Some(_)) => self
                .sink(KEY, &SinkSection { url, headers, command, secrets, ..SinkSection::default() })
                .map(Destination::Sink),
            _ => Err(self.error_at(KEY, "give one of `folder`, `url` and `command`")),
        }
    }
}

/// Adds the standard path `/v1/traces` to a collector's URL that has no path.
fn traces_url(given: &str) -> String {
    let has_path = given.trim_end_matches('/').matches('/').count() > 2 || !given.contains("://");
    if has_path { given.into() } else { format!("{}/v1/traces", given.trim_end_matches('/')) }
}
