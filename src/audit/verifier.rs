//! Decides what a log proves. A store and an export are both fed through here.

use std::collections::HashSet;

use sha2::{Digest, Sha256};

use super::erasure::Erasures;
use super::payload::Found;
use super::rotation::KeyRotations;
use super::walk::{End, Walk};
use super::{
    Checkpoint, Damage, DamageKind, Hash, Links, ParsedLine, Record, SignedCheckpoint, Start, Tree,
    Verification, VerifierKey, Witnesses, from_hex,
};
use crate::contract::text::counted;
use crate::contract::{Identity, Result};

/// What the auditor trusts, from sources other than the log.
#[derive(Debug, Clone, Default)]
pub(crate) struct Trust {
    pub key: Option<VerifierKey>,
    pub checkpoints: Vec<SignedCheckpoint>,
    pub witnesses: Witnesses,
}

/// What a log says about itself.
pub(crate) struct Claims {
    pub keys: Vec<VerifierKey>,
    /// An export's checkpoint, or the last that a store signed.
    pub checkpoint: Option<SignedCheckpoint>,
    /// The checkpoint on which witnesses' cosignatures are looked for.
    pub cosigned: Option<SignedCheckpoint>,
    /// A store's tree and last hash, which may be ahead of its checkpoint.
    pub head: Option<(Tree, Hash)>,
    pub start: Option<Start>,
    /// Whether payloads and bundles are there to be checked.
    pub contents: bool,
}

/// A checkpoint that the log's tree must match when it reaches that size.
struct Waypoint {
    checkpoint: Checkpoint,
    source: &'static str,
    passed: bool,
}

pub(crate) struct Verifier {
    walk: Walk,
    size: u64,
    /// Smallest first.
    waypoints: Vec<Waypoint>,
    /// How many of the waypoints the walk has reached.
    reached: usize,
    rotations: KeyRotations,
    /// The first bad payload or bundle. It is reported only after the chain has been checked, because the
    /// real damage may be an edit to the record's commitment.
    content_damage: Option<Damage>,
    payloads: u64,
    erasures: Erasures,
    bundles: HashSet<Hash>,
    /// What to report if nothing turns out to be damaged.
    report: Verification,
}

impl Verifier {
    /// Checks the checkpoints' signatures, and returns a verifier that is ready for the first record.
    pub(crate) fn new(claims: Claims, trust: &Trust) -> Result<Self, Damage> {
        check_signatures(&claims, trust)?;
        let witnessed = check_cosignatures(claims.cosigned.as_ref(), &trust.witnesses)?;
        let rotations = KeyRotations::new(claims.checkpoint.clone(), trust.key.clone());
        let own = claims.checkpoint.map(|signed| signed.body);
        let first = claims.start.as_ref().map_or(0, |start| start.tree().size());
        let held = || trust.checkpoints.iter().map(|signed| &signed.body).filter(|held| held.size >= first);
        let end = match (&claims.head, &own) {
            (Some((tree, last)), _) => {
                End { size: tree.size(), root: tree.root(), last: Some(*last), source: "the store's head" }
            }
            (None, Some(own)) => End { size: own.size, root: own.root, last: None, source: "its checkpoint" },
            (None, None) => {
                return Err(Damage::overall(DamageKind::BadCheckpoint, "the checkpoint is missing"));
            }
        };
        let mut report = Verification {
            origin: own.as_ref().map(|own| own.origin.clone()),
            first,
            signed: own.as_ref().map_or(0, |own| own.size),
            continues: held().map(|held| held.size).max(),
            checkpoints: held().count() as u64,
            payloads: claims.contents.then_some(0),
            witnessed: witnessed.as_ref().map(|(checkpoint, _)| checkpoint.size),
            witnesses: witnessed.as_ref().map(|(_, names)| names.clone()).unwrap_or_default(),
            key_given: trust.key.is_some(),
            ..Verification::blank()
        };
        if let skipped @ 1.. = trust.checkpoints.len() as u64 - report.checkpoints {
            let skipped = counted(skipped, "checkpoint");
            report.notices.push(format!("{skipped} from before this export's start could not be checked"));
        }
        let given = if trust.checkpoints.len() > 1 { "a checkpoint given" } else { "the checkpoint given" };
        let mut waypoints: Vec<_> = held()
            .map(|held| (held.clone(), given))
            .chain(own.map(|own| (own, "its last checkpoint")))
            .chain(witnessed.map(|(checkpoint, _)| (checkpoint, "its cosigned checkpoint")))
            .map(|(checkpoint, source)| Waypoint { checkpoint, source, passed: false })
            .collect();
        waypoints.sort_by_key(|waypoint| waypoint.checkpoint.size);
        let mut verifier = Self {
            size: end.size,
            walk: Walk::new(claims.start.as_ref(), end),
            waypoints,
            reached: 0,
            rotations,
            content_damage: None,
            payloads: 0,
            erasures: Erasures::default(),
            bundles: HashSet::new(),
            report,
        };
        verifier.pass_waypoints();
        Ok(verifier)
    }

    /// How many records have been verified, and how many are expected.
    pub(crate) fn progress(&self) -> (u64, u64) {
        (
            self.walk.tree().size().saturating_sub(self.report.first),
            self.size.saturating_sub(self.report.first),
        )
    }

    pub(crate) fn wants_more(&self) -> bool {
        self.walk.wants_more()
    }

    /// Takes the next line. Returns its links if its payload and bundle should now be checked.
    pub(crate) fn record<'a>(&mut self, line: ParsedLine<'a>) -> Option<Links<'a>> {
        let bytes = line.bytes();
        let approver = line.approver;
        let links = self.walk.push(line)?;
        let time = || serde_json::from_slice::<Record>(bytes).ok()?.time.parse().ok();
        if links.seq == self.report.first {
            self.report.first_time = time();
        }
        if self.walk.tree().size() == self.size {
            self.report.last_time = time();
        }
        self.report.approvals += u64::from(approver.is_some());
        self.report.asserted_approvals += u64::from(approver == Some(Identity::Asserted));
        self.pass_waypoints();
        self.rotations.note(&links);
        self.erasures.account(links.seq, &links.erased);
        self.payloads += u64::from(links.payload.is_some());
        self.content_damage.is_none().then_some(links)
    }

    fn pass_waypoints(&mut self) {
        let tree = self.walk.tree();
        while let Some(waypoint) = self.waypoints.get_mut(self.reached)
            && waypoint.checkpoint.size <= tree.size()
        {
            waypoint.passed =
                (waypoint.checkpoint.size, waypoint.checkpoint.root) == (tree.size(), tree.root());
            self.reached += 1;
        }
    }

    /// Takes what was found for the payload of record `seq`, once it has been checked.
    pub(crate) fn payload(&mut self, seq: u64, checked: Result<Option<Found<'_>>, Damage>) {
        match checked {
            Ok(Some(Found::Erased { by })) => self.erasures.expect(seq, by),
            Ok(_) => {}
            Err(damage) => drop(self.content_damage.get_or_insert(damage)),
        }
    }

    /// Counts a payload that was erased by a record beyond the end, which the caller has checked.
    pub(crate) fn erased_meanwhile(&mut self) {
        self.erasures.count += 1;
    }

    /// Whether every payload and bundle so far is as its record says.
    pub(crate) fn contents_are_intact(&self) -> bool {
        self.content_damage.is_none()
    }

    /// Checks the bundle that a record names, the first time that it is named. `load` is only ever given 64
    /// hex digits. It returns each form of the bundle that may match the digest, or none if the bundle is
    /// missing.
    pub(crate) fn bundle(
        &mut self,
        links: &Links<'_>,
        load: impl FnOnce(&str) -> Result<Vec<Vec<u8>>>,
    ) -> Result<()> {
        let (seq, Some(name)) = (links.seq, links.bundle) else { return Ok(()) };
        let (kind, fate) = match from_hex(name.as_bytes()) {
            Some(digest) if !self.bundles.insert(digest) => return Ok(()),
            Some(digest) => match load(name)?.as_slice() {
                [] => (DamageKind::BundleMissing, format!("is missing ({name})")),
                found if found.iter().any(|bytes| Hash::from(Sha256::digest(bytes)) == digest) => {
                    return Ok(());
                }
                _ => (DamageKind::BundleChanged, format!("was changed ({name})")),
            },
            None => (DamageKind::BundleMissing, "is not named by a SHA-256 digest".into()),
        };
        let message = format!("the policy bundle of record {seq} {fate}");
        self.content_damage.get_or_insert(Damage::at(kind, seq, message));
        Ok(())
    }

    pub(crate) fn finish(self) -> Verification {
        let (records, _) = self.progress();
        let chain_damage = self.walk.finish().and_then(|()| self.check_waypoints()).err();
        // An erasure record is believed only if the chain that holds it is intact.
        let chain_damage = chain_damage.or_else(|| self.erasures.damage());
        let chain_damage = chain_damage.or_else(|| self.rotations.damage());
        // Report the earliest damage. On a tie, prefer damage to the chain.
        match chain_damage.into_iter().chain(self.content_damage).min_by_key(|damage| damage.seq) {
            Some(damage) => {
                let undamaged = damage.seq.map_or(records, |seq| seq.saturating_sub(self.report.first));
                let Verification { origin, first, .. } = self.report;
                Verification {
                    origin,
                    first,
                    records: undamaged.min(records),
                    ..Verification::damaged(damage)
                }
            }
            None => Verification {
                records,
                notices: self.report.notices.iter().cloned().chain(self.rotations.notice()).collect(),
                payloads: self.report.payloads.map(|_| self.payloads.saturating_sub(self.erasures.count)),
                erased: self.report.payloads.map(|_| self.erasures.count),
                bundles: self.report.payloads.map(|_| self.bundles.len() as u64),
                ..self.report
            }
            .concluded(),
        }
    }

    fn check_waypoints(&self) -> Result<(), Damage> {
        let Some(Waypoint { checkpoint, source, .. }) = self.waypoints.iter().find(|point| !point.passed)
        else {
            return Ok(());
        };
        let size = self.size;
        let covered = counted(checkpoint.size, "record");
        Err(if checkpoint.size > size {
            let message = format!(
                "the log was cut short, or is an older copy: it has {size}, and {source} covers {covered}"
            );
            Damage::at(DamageKind::CutShort, size, message)
        } else {
            let message =
                format!("the log has forked from {source}: something in the first {covered} was rewritten");
            Damage::overall(DamageKind::Forked, message)
        })
    }
}

/// The checkpoint that enough of `witnesses` have cosigned, with their names. `None` if none were given.
fn check_cosignatures(
    checkpoint: Option<&SignedCheckpoint>,
    witnesses: &Witnesses,
) -> Result<Option<(Checkpoint, Vec<String>)>, Damage> {
    let needed = witnesses.quorum();
    let given = witnesses.keys().len();
    let cosigners = checkpoint.map(|checkpoint| witnesses.of(checkpoint)).unwrap_or_default();
    let names: Vec<String> = cosigners.iter().map(|(name, _)| (*name).into()).collect();
    if names.len() < needed {
        let message = format!(
            "the checkpoint needs cosignatures from {needed} of the {given} witnesses given, and has {}: they \
             could not be reached, or this is not the history that they saw",
            names.len()
        );
        return Err(Damage::overall(DamageKind::NotWitnessed, message));
    }
    Ok(checkpoint.filter(|_| needed > 0).map(|checkpoint| (checkpoint.body.clone(), names)))
}

fn check_signatures(claims: &Claims, trust: &Trust) -> Result<(), Damage> {
    let fail = |kind, message: &str| Err(Damage::overall(kind, message));
    let by_the_log = |signed: &SignedCheckpoint| claims.keys.iter().any(|key| signed.is_signed_by(key));
    let Some(own) = &claims.checkpoint else {
        return match (claims.keys.as_slice(), trust) {
            ([], Trust { key: None, checkpoints, .. }) if checkpoints.is_empty() && claims.head.is_some() => {
                Ok(())
            }
            ([], Trust { key: Some(_), .. }) if claims.head.is_some() => fail(
                DamageKind::WrongKey,
                "wrong key: this log has never been signed, by that key or any other",
            ),
            ([], _) if claims.head.is_some() => fail(
                DamageKind::Forked,
                "the log has forked from the checkpoint given: it has never signed one",
            ),
            _ => fail(DamageKind::BadCheckpoint, "the checkpoint is missing"),
        };
    };
    if !by_the_log(own) {
        return fail(
            DamageKind::BadCheckpoint,
            "the checkpoint was changed: none of the log's keys signed it",
        );
    }
    // One of the log's earlier keys fails too, but later, when the records can show where it was rotated.
    if trust.key.as_ref().is_some_and(|key| !own.is_signed_by(key) && !claims.keys.contains(key)) {
        return fail(DamageKind::WrongKey, "wrong key: the log is signed, but not by the key given");
    }
    for held in &trust.checkpoints {
        if held.body.origin != own.body.origin {
            let message = "the log has forked from the checkpoint given, which names another log";
            return fail(DamageKind::Forked, message);
        }
        if !by_the_log(held) {
            let later = held.body.size > own.body.size;
            let hint = if later { "; the log may be a copy from before its key was rotated" } else { "" };
            let covered = counted(held.body.size, "record");
            let message =
                format!("wrong key: none of the log's keys signed the checkpoint given, of {covered}{hint}");
            return fail(DamageKind::WrongKey, &message);
        }
    }
    Ok(())
}
