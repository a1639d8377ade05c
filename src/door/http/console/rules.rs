//! The source of a rule, from the policy bundle that the log recorded with its decision.

use std::collections::BTreeMap;
use std::time::Duration;

use maud::{Markup, html};

use super::text::brief;
use crate::contract::Result;
use crate::contract::limits::SHOWN_VALUE_CHARS;
use crate::harness::queries::Queries;
use crate::policy::Explainer;

/// Shows the source of rules, and caches each bundle that it reads.
#[derive(Default)]
pub(super) struct Rules(BTreeMap<String, Option<Explainer>>);

impl Rules {
    pub(super) fn show(
        &mut self,
        queries: Queries<'_>,
        bundle: Option<&str>,
        rule: &str,
        label: &str,
        open: bool,
    ) -> Result<Markup> {
        if let Some(digest) = bundle.filter(|digest| !self.0.contains_key(*digest)) {
            let bundle = queries.bundle(digest)?;
            // No rule is evaluated, so the time limit can be zero.
            self.0.insert(
                digest.into(),
                bundle.and_then(|bundle| Explainer::new(&bundle, Duration::ZERO).ok()),
            );
        }
        let source = bundle.and_then(|digest| self.0.get(digest)?.as_ref()?.source(rule));
        Ok(html! {
            details.rule open[open] {
                summary { "Rule " code { (brief(label, 500)) } }
                @match source {
                    Some(source) => { pre tabindex="0" { (brief(&source, SHOWN_VALUE_CHARS)) } }
                    None => { p.hint { "The log has no source for it: it is built in, or written in Rust." } }
                }
            }
        })
    }
}
