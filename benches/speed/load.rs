//! The rate of calls from one caller and from many at once.

use std::thread;

use anyhow::{Result, anyhow};

use crate::report::{median, timed};

pub(crate) const MANY: u64 = 64;
pub(crate) const CALLS_IN_A_SESSION: u64 = 100;

/// Something that threads can make calls of, each in turn.
pub(crate) trait Load: Sync {
    /// The seconds of each of `calls` calls, one after the other.
    fn in_turn(&self, calls: u64) -> Result<Vec<f64>>;

    /// Shares at least `calls` among `callers` threads, and returns the calls a second.
    fn at_once(&self, callers: u64, calls: u64) -> Result<f64> {
        let each = calls.div_ceil(callers);
        let (seconds, ()) = timed(|| {
            thread::scope(|scope| {
                let threads: Vec<_> = (0..callers).map(|_| scope.spawn(|| self.in_turn(each))).collect();
                threads
                    .into_iter()
                    .try_for_each(|thread| thread.join().map_err(|_| anyhow!("a caller panicked"))?.map(drop))
            })
        })?;
        Ok((each * callers) as f64 / seconds)
    }
}

/// The median of each of `measures`. They take turns, so that a change in the machine's speed affects all alike.
pub(crate) fn in_rounds<const N: usize>(
    rounds: usize,
    measures: [&dyn Fn() -> Result<f64>; N],
) -> Result<[f64; N]> {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (measure, samples) in measures.iter().zip(&mut samples) {
            samples.push(measure()?);
        }
    }
    Ok(samples.map(|samples| median(&samples)))
}
