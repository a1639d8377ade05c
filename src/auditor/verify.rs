//! Verifying a store. Damage is returned in the report, and `Err` means that the check could not be made.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

use super::{Progress, Scan, VerifiedRecord, index};
use crate::audit::payload::Found;
use crate::audit::{
    Claims, Damage, DamageKind, Line, Links, ParsedLine, SeqRange, SignedCheckpoint, Trust, Verification,
    Verifier, payload,
};
use crate::contract::Result;
use crate::store::{Head, Store, Tx};

#[derive(Default)]
pub(crate) struct VerifyOptions<'a> {
    pub trust: Trust,
    pub progress: Progress<'a>,
    pub reader: Reader<'a>,
}

/// A callback for each record that has passed its checks so far. A later record may still show that the log
/// is damaged.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reader<'a>(pub Option<&'a Read<'a>>);

type Read<'a> = dyn Fn(&VerifiedRecord<'_>) -> Result<()> + 'a;

/// Checks one record's payload and policy bundle, and passes the record to `reader`. `bundle` is as for
/// [`Verifier::bundle`].
pub(super) fn check_contents(
    verifier: &mut Verifier,
    (links, line): (&Links<'_>, &[u8]),
    checked: Result<Option<Found<'_>>, Damage>,
    bundle: impl Fn(&str) -> Result<Vec<Vec<u8>>>,
    reader: Reader<'_>,
) -> Result<()> {
    let body = checked.as_ref().ok().and_then(|found| found.as_ref()?.body());
    verifier.payload(links.seq, checked);
    verifier.bundle(links, &bundle)?;
    let Some(read) = reader.0.filter(|_| verifier.contents_are_intact()) else { return Ok(()) };
    let bundle = |digest: &str| {
        let is_it = |bytes: &Vec<u8>| hex::encode(Sha256::digest(bytes)) == digest;
        Ok(bundle(digest)?.into_iter().find(is_it).unwrap_or_default())
    };
    read(&VerifiedRecord { seq: links.seq, line, body, has_contents: true, bundle: &bundle })
}

/// Verifies the log as far as it reaches now. It writes nothing, and needs no private key.
pub(crate) fn verify_store(store: &Store, options: &VerifyOptions<'_>) -> Result<Verification> {
    let (claims, scan) = store.read(|tx| {
        let cosigned = if options.trust.witnesses.quorum() > 0 { tx.cosigned_checkpoint()? } else { None };
        let claims = store_claims(tx.head()?, &tx.verifier_keys()?, [tx.checkpoint()?, cosigned]);
        Ok((claims, Scan::of_snapshot(tx)?))
    })?;
    let mut verifier = match claims.and_then(|claims| Verifier::new(claims, &options.trust)) {
        Ok(verifier) => verifier,
        Err(damage) => return Ok(Verification::damaged(damage)),
    };
    let mut later = LaterErasures { store, first: scan.seqs.end, read: HashMap::new() };
    scan.visit(store, |record| {
        if let Some(links) = verifier.record(ParsedLine::new(Line::Whole(record.line))) {
            let mut checked =
                payload::check(links.seq, links.payload, record.payload).map(|()| record.payload);
            if let Ok(Some(Found::Erased { by })) = checked
                && later.erased(by, links.seq)?
            {
                verifier.erased_meanwhile();
                checked = Ok(None);
            }
            let bundle = |digest: &str| Ok(store.read(|tx| tx.bundle_bytes(digest))?.into_iter().collect());
            check_contents(&mut verifier, (&links, record.line), checked, bundle, options.reader)?;
        }
        options.progress.report_sometimes(verifier.progress());
        Ok(verifier.wants_more())
    })?;
    let report = verifier.finish();
    if !report.ok {
        return Ok(report);
    }
    let damage = match store.read(corruption)? {
        None => index::first_hidden_record(store)?.map(hidden_record),
        found => found,
    };
    Ok(damage.map_or(report, Verification::damaged))
}

fn hidden_record(seq: u64) -> Damage {
    let message = format!(
        "the log is sound, but the search index was changed, and hides record {seq} from searches; run \
         `seamgate audit reindex`"
    );
    Damage::at(DamageKind::CorruptStore, seq, message)
}

/// The erasures that were logged after a verification began. Their records are past its end, but they may
/// have removed payloads that it has yet to read.
struct LaterErasures<'a> {
    store: &'a Store,
    /// The `seq` of the first record that was written after the verification began.
    first: u64,
    /// The ranges that each erasure lists, by the `seq` of its record.
    read: HashMap<u64, Vec<SeqRange>>,
}

impl LaterErasures<'_> {
    /// Whether record `by` is such an erasure, and erased the payload of record `seq`.
    fn erased(&mut self, by: u64, seq: u64) -> Result<bool> {
        if by < self.first {
            return Ok(false);
        }
        if !self.read.contains_key(&by) {
            let mut stretches = Vec::new();
            let scan = Scan { seqs: by..by.saturating_add(1), run: None, latest_first: false };
            scan.visit(self.store, |record| {
                stretches.extend(Links::of(record.line).into_iter().flat_map(|links| links.erased));
                Ok(false)
            })?;
            self.read.insert(by, stretches);
        }
        let stretches = self.read.get(&by).map_or(&[][..], Vec::as_slice);
        let around = stretches.get(stretches.partition_point(|(_, last)| *last < seq));
        Ok(around.is_some_and(|(first, _)| *first <= seq))
    }
}

fn corruption(tx: &Tx<'_>) -> Result<Option<Damage>> {
    Ok(tx.corruption()?.map(|faults| {
        let message = format!(
            "the log is sound, but the store's file is corrupt ({faults}); export the log, and restore the \
             store from a backup"
        );
        Damage::overall(DamageKind::CorruptStore, message)
    }))
}

fn store_claims(head: Head, keys: &[String], checkpoints: [Option<String>; 2]) -> Result<Claims, Damage> {
    let keys = keys.iter().map(|key| key.parse()).collect::<Result<_, _>>().map_err(|cause| {
        Damage::overall(DamageKind::BadMetadata, format!("a verifier key in the store is damaged: {cause}"))
    })?;
    let [checkpoint, cosigned] =
        checkpoints.map(|text| text.map(|text| parse_checkpoint(text.as_bytes())).transpose());
    let head = Some((head.tree, head.last));
    Ok(Claims { keys, checkpoint: checkpoint?, cosigned: cosigned?, head, start: None, contents: true })
}

pub(super) fn parse_checkpoint(bytes: &[u8]) -> Result<SignedCheckpoint, Damage> {
    SignedCheckpoint::parse(bytes).map_err(|cause| {
        Damage::overall(DamageKind::BadCheckpoint, format!("the checkpoint is damaged: {cause}"))
    })
}
