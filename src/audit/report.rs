//! The result of verification: what was proved, and what was not.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::{Damage, DamageKind, Replayed};
use crate::contract::text::counted;

const NOT_REPLAYED: &str = "that each verdict follows from its policies (--replay)";

/// What verifying a store or an export showed. `Display` formats it for people.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verification {
    /// The log is consistent with itself, and with any key and checkpoint given.
    pub ok: bool,
    /// It is `ok`, the key given has signed every record, and any witnesses given have cosigned them all.
    pub trusted: bool,
    /// How many records were checked; on failure, how many came before the damage.
    pub records: u64,
    /// The first record's `seq`: 0, except in an incremental export.
    pub first: u64,
    /// When the first record was written, by the writer's clock.
    pub first_time: Option<DateTime<Utc>>,
    /// When the last record was written.
    pub last_time: Option<DateTime<Utc>>,
    /// How many times a person approved a request.
    pub approvals: u64,
    /// How many of those people's identities were only asserted, as by `--as`.
    pub asserted_approvals: u64,
    /// The size of the checkpoint that the witnesses given have cosigned, if any were given.
    pub witnessed: Option<u64>,
    /// The names of those who cosigned it.
    pub witnesses: Vec<String>,
    /// The size of the log's checkpoint. Records from this `seq` on are not signed.
    pub signed: u64,
    /// The log's name, once it has a checkpoint.
    pub origin: Option<String>,
    /// The size of the largest checkpoint given, which the log was shown to continue.
    pub continues: Option<u64>,
    /// How many checkpoints were given, and checked.
    pub checkpoints: u64,
    /// How many payloads were checked, unless they were left out.
    pub payloads: Option<u64>,
    /// How many payloads a record says were erased, unless payloads were left out.
    pub erased: Option<u64>,
    /// How many policy bundles were checked, unless they were left out.
    pub bundles: Option<u64>,
    /// The result of replaying the decisions, if that was asked for.
    pub replay: Option<Replayed>,
    /// What is wrong, unless it is `ok`.
    #[serde(flatten)]
    pub damage: Option<Damage>,
    /// What was shown, in words.
    pub proved: Vec<String>,
    /// What was not shown, in words.
    pub not_proved: Vec<String>,
    /// Oddities that are not damage.
    pub notices: Vec<String>,
    #[serde(skip)]
    pub(super) key_given: bool,
}

impl Verification {
    pub(super) fn blank() -> Self {
        Self {
            ok: false,
            trusted: false,
            records: 0,
            first: 0,
            first_time: None,
            last_time: None,
            approvals: 0,
            asserted_approvals: 0,
            witnessed: None,
            witnesses: Vec::new(),
            signed: 0,
            origin: None,
            continues: None,
            checkpoints: 0,
            payloads: None,
            erased: None,
            bundles: None,
            replay: None,
            damage: None,
            proved: Vec::new(),
            not_proved: Vec::new(),
            notices: Vec::new(),
            key_given: false,
        }
    }

    pub(crate) fn damaged(damage: Damage) -> Self {
        let not_proved = vec!["anything else: verification stops at the first damage".into()];
        Self { damage: Some(damage), not_proved, ..Self::blank() }
    }

    /// Concludes a verification that found no damage.
    pub(super) fn concluded(mut self) -> Self {
        let size = self.first.saturating_add(self.records);
        let unsigned = size.saturating_sub(self.signed);
        let unwitnessed = self.witnessed.map_or(0, |witnessed| size.saturating_sub(witnessed));
        (self.ok, self.trusted) = (true, self.key_given && unsigned == 0 && unwitnessed == 0);
        let (proved, not_proved) = (&mut self.proved, &mut self.not_proved);

        match self.records {
            0 => self.notices.push("there are no records".into()),
            _ => proved.push(format!("records {} to {} form one unbroken chain", self.first, size - 1)),
        }
        if self.first > 0 {
            let earlier = counted(self.first, "record");
            not_proved.push(format!("the content of the first {earlier}, which this export leaves out"));
        }
        if self.origin.is_some() {
            let signer = if self.key_given { "the key given" } else { "the log's own key" };
            proved.push(format!(
                "{signer} signed a checkpoint of the first {}",
                counted(self.signed, "record")
            ));
        }
        if !self.key_given {
            not_proved.push("who wrote the log: no trusted key was given (--key)".into());
        }
        if unsigned > 0 {
            let tail = counted(unsigned, "record");
            not_proved.push(format!(
                "the last {tail}, which no checkpoint covers yet (`audit checkpoint` signs one)"
            ));
        }
        if let Some(witnessed) = self.witnessed {
            let names = self.witnesses.join(", ");
            let records = counted(witnessed, "record");
            proved
                .push(format!("the first {records} are the history that these witnesses cosigned: {names}"));
            let tail = counted(unwitnessed, "record");
            not_proved
                .extend((unwitnessed > 0).then(|| format!("the last {tail}, which no witness has seen")));
        }
        match self.continues {
            Some(held) => {
                let given = match self.checkpoints {
                    1 => "the checkpoint given,".into(),
                    count => format!("{count} checkpoints given, the largest"),
                };
                proved.push(format!("the log continues {given} of {}", counted(held, "record")));
                not_proved.push("that the key's holder has not rewritten or dropped later records".into());
            }
            None if self.witnessed.is_some() => {
                not_proved.push("that this is the latest state of the log, and not an older copy".into());
            }
            None => not_proved.push(
                "that the key's holder has not rewritten or shortened the log: no checkpoint held elsewhere \
                 was given (--checkpoint)"
                    .into(),
            ),
        }
        match self.payloads.zip(self.bundles) {
            Some((payloads, bundles)) => proved.push(format!(
                "{} and {} match their records",
                counted(payloads, "payload"),
                counted(bundles, "policy bundle")
            )),
            None => not_proved.push("payloads and policy bundles, which this export leaves out".into()),
        }
        if let Some(erased @ 1..) = self.erased {
            proved.push(format!("the log says who erased the {} that it lacks", counted(erased, "payload")));
        }
        if self.asserted_approvals > 0 {
            not_proved.push(format!(
                "who gave {} of the {}: those identities were only asserted, not authenticated",
                self.asserted_approvals,
                counted(self.approvals, "approval")
            ));
        }
        not_proved.push(NOT_REPLAYED.into());
        self
    }

    /// Adds the result of a replay. A damaged log's report is returned unchanged.
    pub(crate) fn with_replay(mut self, mut replay: Replayed) -> Self {
        if !self.ok {
            return self;
        }
        if self.payloads.is_none() {
            let message = "nothing can be replayed without payloads; export the log again with --payloads";
            replay.problems.push(Damage::overall(DamageKind::NotReplayable, message));
        }
        replay.problems.sort_by_key(|problem| (problem.kind == DamageKind::NotReplayable, problem.seq));
        self.damage = replay.problems.first().cloned();
        self.not_proved.retain(|line| line != NOT_REPLAYED);
        if self.damage.is_none() {
            self.proved.extend(replay.proved());
            self.not_proved.extend(replay.not_proved());
        } else {
            (self.ok, self.trusted) = (false, false);
        }
        Self { replay: Some(replay), ..self }
    }

    /// The result in one line.
    pub fn summary(&self) -> String {
        let mut records = counted(self.records, "record");
        // Anyone can turn a full export into an incremental one by dropping records, so the summary must show
        // the difference.
        if self.first > 0 {
            records += &format!(" (the first {} left out)", self.first);
        }
        match &self.damage {
            Some(damage) => format!("FAILED: {damage}"),
            None if self.trusted => format!("OK: {records}, consistent and signed by the key given"),
            None if self.key_given && self.witnessed.is_some() => {
                format!("OK: {records}, consistent but not all cosigned")
            }
            None if self.key_given => format!("OK: {records}, consistent but not all signed"),
            None => format!("OK: {records}, consistent"),
        }
    }

    /// The lines that follow the summary, each with its label.
    pub(crate) fn details(&self) -> impl Iterator<Item = (&'static str, String)> {
        let replay = self.replay.iter().flat_map(|replay| {
            let others = replay.problems.iter().skip(1).map(|problem| ("also", problem.to_string()));
            others.chain([("replay", replay.tally())])
        });
        let findings =
            [("proved", &self.proved), ("not proved", &self.not_proved), ("notice", &self.notices)]
                .into_iter()
                .flat_map(|(label, lines)| lines.iter().map(move |line| (label, line.clone())));
        let show = |time: DateTime<Utc>| time.format("%Y-%m-%d %H:%M");
        let period = self.first_time.zip(self.last_time);
        let period = period.map(|(first, last)| ("dates", format!("{} to {} UTC", show(first), show(last))));
        period.into_iter().chain(replay).chain(findings)
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.summary())?;
        self.details().try_for_each(|(label, line)| write!(formatter, "\n  {label}: {line}"))
    }
}
