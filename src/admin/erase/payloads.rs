//! Removing the payloads that an erasure's records list, a few at a time.
//!
//! Those records are written first, and the store marks the erasure as unfinished. So if the process dies,
//! the next erasure or a running server completes it.

use std::ops::Range;

use super::Steps;
use crate::audit::{Links, SeqRange, extend};
use crate::auditor::{self, Scan};
use crate::contract::{Error, Result, json};
use crate::store::Tx;

const UNFINISHED: &str = "unfinished_erasure";
const STEP_PAYLOADS: usize = 64;
const STEP_BYTES: u64 = 256 * 1024;
/// How many payloads' sizes are read at once.
const LISTED_PAYLOADS: i64 = 2048;

/// The `seq`s of the records of an unfinished erasure, if there is one.
pub(super) fn unfinished(tx: &Tx<'_>) -> Result<Option<Range<u64>>> {
    Ok(tx.meta(UNFINISHED)?.and_then(|text| serde_json::from_str(&text).ok()))
}

pub(super) fn note_unfinished(tx: &Tx<'_>, records: &Range<u64>) -> Result<()> {
    tx.set_meta(UNFINISHED, &json::text(records))
}

/// Clears the mark of an unfinished erasure. An erasure that is running stops at its next step.
pub(in crate::admin) fn abandon_unfinished(tx: &Tx<'_>) -> Result<()> {
    tx.set_meta(UNFINISHED, "")
}

/// Removes the payloads of the unfinished erasure. Returns false if there was none.
pub(super) fn finish(steps: &mut Steps<'_>) -> Result<bool> {
    let store = steps.gate.store();
    let Some(records) = store.read(unfinished)? else { return Ok(false) };
    let step = |steps: &mut Steps<'_>, work: &dyn Fn(&Tx<'_>) -> Result<()>| {
        steps.write(&|tx| match unfinished(tx)? == Some(records.clone()) {
            true => work(tx),
            false => Err(stopped_by_hold()),
        })
    };
    let mut erasures = Vec::new();
    Scan { seqs: records.clone(), run: None, latest_first: false }.visit(store, |logged| {
        erasures.extend(Links::of(logged.line).map(|links| (logged.seq, links.erased)));
        Ok(true)
    })?;
    for (by, stretches) in &erasures {
        let mut from = 0;
        while let Some((first, _)) = stretches.get(stretches.partition_point(|(_, last)| *last < from)) {
            let mut sizes = store.read(|tx| tx.payload_sizes(from.max(*first)..*by, LISTED_PAYLOADS))?;
            let Some((last, _)) = sizes.last() else { break };
            from = last + 1;
            sizes.retain(|(seq, _)| includes(stretches, *seq));
            for some in in_steps(&sizes) {
                step(steps, &|tx| some.iter().try_for_each(|stretch| tx.erase_payloads(*stretch, *by)))?;
            }
        }
        for segment in auditor::segments_of(stretches) {
            step(steps, &|tx| auditor::forget_payloads(tx, segment, stretches))?;
        }
    }
    step(steps, &abandon_unfinished).map(|()| true)
}

pub(super) fn stopped_by_hold() -> Error {
    Error::failed("a legal hold was placed meanwhile, so the erasure has stopped; run it again")
}

pub(super) fn includes(stretches: &[SeqRange], seq: u64) -> bool {
    stretches.get(stretches.partition_point(|(_, last)| *last < seq)).is_some_and(|(first, _)| *first <= seq)
}

fn in_steps(sizes: &[(u64, u64)]) -> Vec<Vec<SeqRange>> {
    let mut steps = Vec::<Vec<SeqRange>>::new();
    let mut payloads = 0;
    let mut bytes = 0;
    for (seq, size) in sizes {
        match steps.last_mut().filter(|_| payloads < STEP_PAYLOADS && bytes + size <= STEP_BYTES) {
            Some(step) => extend(step, *seq),
            None => {
                steps.push(vec![(*seq, *seq)]);
                (payloads, bytes) = (0, 0);
            }
        }
        (payloads, bytes) = (payloads + 1, bytes + size);
    }
    steps
}
