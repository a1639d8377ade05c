//! A payload may be gone only if a later record says that it was erased.

use std::collections::BTreeMap;

use super::{Damage, DamageKind};

/// An inclusive range of records: its first and last `seq`.
pub(crate) type SeqRange = (u64, u64);

/// Adds `seq` to a sorted list of ranges. It must be higher than every `seq` already there.
pub(crate) fn extend(stretches: &mut Vec<SeqRange>, seq: u64) {
    match stretches.last_mut() {
        Some((_, last)) if last.saturating_add(1) == seq => *last = seq,
        _ => stretches.push((seq, seq)),
    }
}

#[derive(Default)]
pub(super) struct Erasures {
    /// The erased payloads seen so far, keyed by the later record that should list them as erased.
    awaited: BTreeMap<u64, Vec<SeqRange>>,
    /// The first erased payload that its erasure record does not list, and the `seq` of that record.
    unaccounted: Option<(u64, u64)>,
    pub count: u64,
}

impl Erasures {
    pub(super) fn expect(&mut self, seq: u64, by: u64) {
        self.count += 1;
        extend(self.awaited.entry(by).or_default(), seq);
    }

    /// Checks the payloads that claim to be erased by record `seq` against the ranges that it lists, in
    /// ascending order.
    pub(super) fn account(&mut self, seq: u64, erased: &[SeqRange]) {
        let left_out = |(first, last): SeqRange| {
            let from = erased.partition_point(|(_, end)| *end < first);
            match erased.get(from) {
                Some((start, end)) if *start <= first => (*end < last).then(|| end + 1),
                _ => Some(first),
            }
        };
        let first = self.awaited.remove(&seq).into_iter().flatten().find_map(left_out);
        self.unaccounted = self.unaccounted.into_iter().chain(first.map(|first| (first, seq))).min();
    }

    pub(super) fn damage(&self) -> Option<Damage> {
        let never_came = self.awaited.iter().filter_map(|(by, seqs)| Some((seqs.first()?.0, *by)));
        let (seq, by) = never_came.chain(self.unaccounted).min()?;
        let message = format!("the payload of record {seq} is missing: record {by} does not erase it");
        Some(Damage::at(DamageKind::PayloadMissing, seq, message))
    }
}
