//! Verifying a log, and replaying its decisions in the same pass.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::Value;

use super::authority::Authority;
use super::business_keys::BusinessKeys;
use super::verdicts::{Assessment, Verdicts};
use crate::audit::{Damage, DamageKind, Entry, Kind, Record, Replayed, Verification};
use crate::auditor::{Reader, VerifiedRecord};
use crate::chain::Policy;
use crate::contract::{Result, Verdict};
use crate::gate::DecisionPayload;

const PROBLEMS_LISTED: usize = 20;

#[derive(Default)]
pub(crate) struct ReplayOptions<'a> {
    /// The digests of the policy bundles that the auditor trusts. If there are none, any will do.
    pub bundles: BTreeSet<String>,
    pub waive_erased: bool,
    pub waive_not_replayable: bool,
    /// Rust policies that stand in for those of the same name.
    pub native: &'a [Arc<dyn Policy>],
}

/// Runs `verify` with a reader that replays each verified record, and adds the result to its report.
pub(crate) fn replay_log(
    options: &ReplayOptions<'_>,
    verify: impl FnOnce(Reader<'_>) -> Result<Verification>,
) -> Result<Verification> {
    let replay = RefCell::new(Replay {
        options,
        verdicts: Verdicts::new(options.native),
        authority: None,
        keys: BusinessKeys::default(),
        tally: Replayed { bundles_given: !options.bundles.is_empty(), ..Replayed::default() },
        bundles: BTreeSet::new(),
    });
    let report = verify(Reader(Some(&|verified| replay.borrow_mut().read(verified))))?;
    let Replay { tally, bundles, .. } = replay.into_inner();
    Ok(report.with_replay(Replayed { bundles: bundles.into_iter().collect(), ..tally }))
}

struct Replay<'a> {
    options: &'a ReplayOptions<'a>,
    verdicts: Verdicts<'a>,
    /// Created at the first record, whose `seq` shows whether this is an incremental export.
    authority: Option<Authority>,
    keys: BusinessKeys,
    tally: Replayed,
    bundles: BTreeSet<String>,
}

impl Replay<'_> {
    fn read(&mut self, verified: &VerifiedRecord<'_>) -> Result<()> {
        if !verified.has_contents {
            return Ok(());
        }
        let authority = self.authority.get_or_insert_with(|| Authority::new(verified.seq > 0));
        let Some((entry, time, body)) = parse(verified) else {
            self.tally.differences += 1;
            self.fail(DamageKind::VerdictDiffers, verified.seq, "cannot be read, so it may hide anything");
            return Ok(());
        };
        match entry.kind {
            Kind::Approval => authority.approval(&entry, time, body.as_ref()),
            Kind::Outcome => {
                self.keys.outcome(&entry);
                match authority.outcome(&entry) {
                    Assessment::Matches => self.tally.executions += 1,
                    assessment => self.count(verified.seq, assessment, true),
                }
            }
            Kind::Decision => self.decision(verified, &entry, time, body)?,
            _ => {}
        }
        Ok(())
    }

    fn decision(
        &mut self,
        verified: &VerifiedRecord<'_>,
        entry: &Entry,
        time: DateTime<Utc>,
        body: Option<Value>,
    ) -> Result<()> {
        if let Some(digest) = &entry.bundle
            && self.bundles.insert(digest.clone())
            && self.tally.bundles_given
            && !self.options.bundles.contains(digest)
        {
            let what = format!("was decided by the policy bundle {digest}, which is not one that you gave");
            self.fail(DamageKind::UntrustedBundle, verified.seq, &what);
        }
        let logged = body.map(DecisionPayload::deserialize);
        let mut assessment = match &logged {
            None => Assessment::Erased,
            Some(Err(_)) => Assessment::Differs("does not hold the input that was judged".into()),
            Some(Ok(logged)) => self.verdicts.check(entry, logged, verified.bundle)?,
        };
        let allowed = entry.verdict == Some(Verdict::Allow);
        if let Some(authority) = self.authority.as_mut().filter(|_| allowed) {
            let logged = logged.as_ref().and_then(|logged| logged.as_ref().ok());
            let is_open = authority.is_open(entry);
            let no_effect = self.verdicts.arguments_without_effect(entry);
            assessment = worse(assessment, authority.allow(entry, time, logged, no_effect));
            if let Some(logged) = logged {
                let key = self.keys.allow((verified.seq, entry), &logged.input, is_open, verified.bundle)?;
                assessment = worse(assessment, key);
            }
        }
        self.count(verified.seq, assessment, allowed);
        Ok(())
    }

    fn count(&mut self, seq: u64, assessment: Assessment, allowed: bool) {
        let (waived, cause, flag) = match assessment {
            Assessment::Matches => return self.tally.matches += 1,
            Assessment::Differs(what) => {
                self.tally.differences += 1;
                return self.fail(DamageKind::VerdictDiffers, seq, &what);
            }
            Assessment::Unauthorised(what) => {
                self.tally.unauthorised += 1;
                return self.fail(DamageKind::Unauthorised, seq, &what);
            }
            Assessment::Erased => {
                self.tally.erased += 1;
                (self.options.waive_erased, "rests on something that was erased".into(), "erased")
            }
            Assessment::NotReplayable(cause) => {
                self.tally.not_replayable += 1;
                (self.options.waive_not_replayable, cause, "not-replayable")
            }
        };
        self.tally.unproved_allows += u64::from(allowed);
        if allowed && !waived {
            let what =
                format!("{cause}, so its allow cannot be replayed; to accept that, add --waive {flag}");
            self.fail(DamageKind::NotReplayable, seq, &what);
        }
    }

    fn fail(&mut self, kind: DamageKind, seq: u64, what: &str) {
        // The limit applies to each kind separately, so that problems which can be waived do not crowd out
        // the others.
        let listed = self.tally.problems.iter().filter(|problem| problem.kind == kind).count();
        if listed < PROBLEMS_LISTED {
            self.tally.problems.push(Damage::at(kind, seq, format!("record {seq} {what}")));
        }
    }
}

/// The more serious of two findings about one decision, or the first if they are as serious.
fn worse(first: Assessment, second: Assessment) -> Assessment {
    let severity = |assessment: &Assessment| match assessment {
        Assessment::Matches => 0,
        Assessment::Erased | Assessment::NotReplayable(_) => 1,
        Assessment::Unauthorised(_) => 2,
        Assessment::Differs(_) => 3,
    };
    if severity(&second) > severity(&first) { second } else { first }
}

/// Parses a record into its entry, its time and its payload. The payload is null if the record has none, and
/// `None` if it was erased.
fn parse(verified: &VerifiedRecord<'_>) -> Option<(Entry, DateTime<Utc>, Option<Value>)> {
    let record: Record = serde_json::from_slice(verified.line).ok()?;
    let body = match (verified.body, &record.payload) {
        (Some(body), _) => Some(serde_json::from_slice(body).ok()?),
        (None, None) => Some(Value::Null),
        (None, Some(_)) => None,
    };
    Some((record.entry, record.time.parse().ok()?, body))
}
