//! Counting votes towards the demands of one request.
//!
//! One vote counts towards every demand that accepts it, except that a vote which goes to a `distinct`
//! demand counts towards no other. So there may be several ways to share out the votes, and the best counts.

use std::collections::BTreeSet;

use super::{Demand, Vote};
use crate::contract::limits::DISTINCT_COMBINATIONS;

/// How many votes each of a request's demands has.
pub(super) struct Tally<'a> {
    /// One rule may pause a call for several reasons. Those are one demand here.
    demands: Vec<&'a Demand>,
    counts: Vec<u32>,
}

impl<'a> Tally<'a> {
    pub(super) fn new<'v>(
        demands: impl IntoIterator<Item = &'a Demand>,
        votes: impl IntoIterator<Item = &'v Vote>,
        accepts: impl Fn(&Demand, &Vote) -> bool,
    ) -> Self {
        let demands = one_for_each_key(demands);
        let mut ways = BTreeSet::from([vec![0; demands.len()]]);
        for vote in votes {
            let accepting = (0..).zip(&demands).filter(|(_, demand)| accepts(demand, vote));
            let (distinct, shared): (Vec<_>, Vec<_>) = accepting.partition(|(_, demand)| demand.distinct);
            let count_towards = |counts: &Vec<u32>, chosen: &[(usize, &&Demand)]| {
                let mut counts = counts.clone();
                for (position, demand) in chosen {
                    if let Some(count) = counts.get_mut(*position).filter(|count| **count < demand.quorum) {
                        *count += 1;
                    }
                }
                counts
            };
            let choices = distinct.chunks(1).chain([shared.as_slice()]);
            ways =
                choices.flat_map(|chosen| ways.iter().map(|counts| count_towards(counts, chosen))).collect();
        }
        // Among equally good assignments, prefer the demands with named approvers, so that the remaining
        // demands ask only for a role.
        let for_named = |counts: &[u32]| -> u32 {
            counts
                .iter()
                .zip(&demands)
                .filter(|(_, demand)| demand.approvers.is_some())
                .map(|(count, _)| count)
                .sum()
        };
        let counts = ways
            .into_iter()
            .max_by_key(|counts| (counts.iter().sum::<u32>(), for_named(counts)))
            .unwrap_or_default();
        Self { demands, counts }
    }

    pub(super) fn votes_for(&self, demand: &Demand) -> usize {
        let own = self.demands.iter().zip(&self.counts).find(|(counted, _)| counted.key == demand.key);
        own.map_or(0, |(_, count)| *count as usize)
    }

    pub(super) fn meets(&self, demand: &Demand) -> bool {
        self.votes_for(demand) >= demand.quorum as usize
    }

    /// A measure that grows with every vote that brings the request nearer to being approved.
    pub(super) fn progress(&self) -> u32 {
        self.counts.iter().sum()
    }
}

/// Whether some of `demands` must be met by different people.
pub(crate) fn need_different_people<'a>(demands: impl IntoIterator<Item = &'a Demand>) -> bool {
    let demands = one_for_each_key(demands);
    demands.len() > 1 && demands.iter().any(|demand| demand.distinct)
}

/// Whether counting votes towards `demands` could take too long to be done under the store's lock.
pub(crate) fn are_too_many_to_tally(demands: &[Demand]) -> bool {
    let combine = |ways: u64, demand: &Demand| ways.saturating_mul(u64::from(demand.quorum) + 1);
    need_different_people(demands)
        && one_for_each_key(demands).into_iter().fold(1, combine) > DISTINCT_COMBINATIONS
}

fn one_for_each_key<'a>(demands: impl IntoIterator<Item = &'a Demand>) -> Vec<&'a Demand> {
    let mut keys = BTreeSet::new();
    demands.into_iter().filter(|demand| keys.insert(&demand.key)).collect()
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::chain::{Finding, Pause};
    use crate::contract::Principal;

    /// Tries every way to give each voter to one distinct demand, or to all the others.
    fn can_be_met(demands: &[Demand], voters: &[Vec<bool>]) -> bool {
        let places = demands.len() + 1;
        (0..places.pow(voters.len() as u32)).any(|way| {
            let place_of = |voter: usize| way / places.pow(voter as u32) % places;
            demands.iter().enumerate().all(|(own, demand)| {
                let wanted = if demand.distinct { own } else { demands.len() };
                let counted =
                    (0..voters.len()).filter(|&voter| voters[voter][own] && place_of(voter) == wanted);
                counted.count() >= demand.quorum as usize
            })
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_demands_are_met_if_any_way_of_sharing_out_the_votes_meets_them(
            terms in prop::collection::vec((1..3_u32, any::<bool>()), 1..4),
            voters in prop::collection::vec(prop::collection::vec(prop::bool::weighted(0.7), 3), 0..6),
        ) {
            let demand = |(position, &(quorum, distinct)): (usize, &(u32, bool))| {
                let pause = Pause { distinct, ..Pause::new(position.to_string()).quorum(quorum) };
                Demand::of(&Finding::pause(pause), &[]).unwrap()
            };
            let demands: Vec<_> = terms.iter().enumerate().map(demand).collect();
            let vote = |voter: usize| Vote::new(Principal::new(voter.to_string()), DateTime::UNIX_EPOCH, "");
            let votes: Vec<_> = (0..voters.len()).map(vote).collect();
            let tally = Tally::new(&demands, &votes, |demand, vote| {
                voters[vote.by.id.parse::<usize>().unwrap()][demand.reason.parse::<usize>().unwrap()]
            });
            prop_assert_eq!(demands.iter().all(|demand| tally.meets(demand)), can_be_met(&demands, &voters));
        }
    }
}
