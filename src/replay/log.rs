//! Verifying a log and, in the same pass, making its decisions again.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::Value;

use super::authority::Authority;
use super::business_keys::BusinessKeys;
use super::verdicts::{Standing, Verdicts};
use crate::audit::{Damage, DamageKind, Entry, Kind, Record, Replayed, Verification};
use crate::auditor::{Reader, Sound};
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

/// Runs `verify` with a reader that replays each sound record, and adds the result to its report.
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
    let report = verify(Reader(Some(&|sound| replay.borrow_mut().read(sound))))?;
    let Replay { tally, bundles, .. } = replay.into_inner();
    Ok(report.with_replay(Replayed { bundles: bundles.into_iter().collect(), ..tally }))
}

struct Replay<'a> {
    options: &'a ReplayOptions<'a>,
    verdicts: Verdicts<'a>,
    /// Made at the first record, which tells whether the log is whole.
    authority: Option<Authority>,
    keys: BusinessKeys,
    tally: Replayed,
    bundles: BTreeSet<String>,
}

impl Replay<'_> {
    fn read(&mut self, sound: &Sound<'_>) -> Result<()> {
        if !sound.has_contents {
            return Ok(());
        }
        let authority = self.authority.get_or_insert_with(|| Authority::new(sound.seq > 0));
        let Some((entry, time, body)) = parse(sound) else {
            self.tally.differences += 1;
            self.fail(DamageKind::VerdictDiffers, sound.seq, "cannot be read, so it may hide anything");
            return Ok(());
        };
        match entry.kind {
            Kind::Approval => authority.approval(&entry, time, body.as_ref()),
            Kind::Outcome => {
                self.keys.outcome(&entry);
                match authority.outcome(&entry) {
                    Standing::Matches => self.tally.executions += 1,
                    standing => self.count(sound.seq, standing, true),
                }
            }
            Kind::Decision => self.decision(sound, &entry, time, body)?,
            _ => {}
        }
        Ok(())
    }

    fn decision(
        &mut self,
        sound: &Sound<'_>,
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
            self.fail(DamageKind::UntrustedBundle, sound.seq, &what);
        }
        let logged = body.map(DecisionPayload::deserialize);
        let mut standing = match &logged {
            None => Standing::Erased,
            Some(Err(_)) => Standing::Differs("does not hold the input that was judged".into()),
            Some(Ok(logged)) => self.verdicts.check(entry, logged, sound.bundle)?,
        };
        let allowed = entry.verdict == Some(Verdict::Allow);
        if let Some(authority) = self.authority.as_mut().filter(|_| allowed) {
            let logged = logged.as_ref().and_then(|logged| logged.as_ref().ok());
            let is_open = authority.is_open(entry);
            let no_effect = self.verdicts.arguments_without_effect(entry);
            standing = worse(standing, authority.allow(entry, time, logged, no_effect));
            if let Some(logged) = logged {
                let key = self.keys.allow((sound.seq, entry), &logged.input, is_open, sound.bundle)?;
                standing = worse(standing, key);
            }
        }
        self.count(sound.seq, standing, allowed);
        Ok(())
    }

    fn count(&mut self, seq: u64, standing: Standing, allowed: bool) {
        let (waived, cause, flag) = match standing {
            Standing::Matches => return self.tally.matches += 1,
            Standing::Differs(what) => {
                self.tally.differences += 1;
                return self.fail(DamageKind::VerdictDiffers, seq, &what);
            }
            Standing::Unauthorised(what) => {
                self.tally.unauthorised += 1;
                return self.fail(DamageKind::Unauthorised, seq, &what);
            }
            Standing::Erased => {
                self.tally.erased += 1;
                (self.options.waive_erased, "rests on something that was erased".into(), "erased")
            }
            Standing::NotReplayable(cause) => {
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
        // What can be waived must not crowd out what cannot.
        let listed = self.tally.problems.iter().filter(|problem| problem.kind == kind).count();
        if listed < PROBLEMS_LISTED {
            self.tally.problems.push(Damage::at(kind, seq, format!("record {seq} {what}")));
        }
    }
}

/// The more serious of two findings about one decision, or the first if they are as serious.
fn worse(first: Standing, second: Standing) -> Standing {
    let severity = |standing: &Standing| match standing {
        Standing::Matches => 0,
        Standing::Erased | Standing::NotReplayable(_) => 1,
        Standing::Unauthorised(_) => 2,
        Standing::Differs(_) => 3,
    };
    if severity(&second) > severity(&first) { second } else { first }
}

/// A record's entry, its time and its payload. That is null if it has none, and `None` if erased.
fn parse(sound: &Sound<'_>) -> Option<(Entry, DateTime<Utc>, Option<Value>)> {
    let record: Record = serde_json::from_slice(sound.line).ok()?;
    let body = match (sound.body, &record.payload) {
        (Some(body), _) => Some(serde_json::from_slice(body).ok()?),
        (None, None) => Some(Value::Null),
        (None, Some(_)) => None,
    };
    Some((record.entry, record.time.parse().ok()?, body))
}
