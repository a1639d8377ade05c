//! Rate limits on each caller's requests, and on each address's failures to authenticate.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::auth::Caller;
use super::lanes::Lane;
use super::problem::{ApiResult, Code, Problem};
use crate::contract::limits::{BURST, RATED_CLIENTS};
use crate::contract::lock;
use crate::harness::config::ServerSettings;

/// How many credentials are checked concurrently for addresses that keep failing.
const SUSPECT_CHECKS: usize = 4;

/// Where a connection comes from.
#[derive(Clone, Copy, Hash)]
pub(super) struct Peer(IpAddr);

pub(super) struct RateLimits {
    requests: TokenBuckets,
    failures: TokenBuckets,
    suspects: Semaphore,
}

/// A token bucket for each client, kept as the time at which it will be full again.
struct TokenBuckets {
    /// The time that one token takes to refill. Zero if there is no limit.
    cost: Duration,
    hasher: RandomState,
    full_at: Mutex<HashMap<u64, Instant>>,
}

impl Peer {
    /// An IPv6 address is reduced to its /64 prefix, because one client controls a whole /64.
    pub(super) fn at(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address @ IpAddr::V4(_) => address,
        })
    }
}

impl RateLimits {
    pub(super) fn new(settings: &ServerSettings) -> Self {
        Self {
            requests: TokenBuckets::new(settings.requests_per_second),
            failures: TokenBuckets::new(settings.auth_failures_per_second),
            suspects: Semaphore::new(SUSPECT_CHECKS),
        }
    }

    /// Runs a check of credentials. Valid credentials always pass, because behind a proxy all callers share
    /// one address. Checks from an address that keeps failing have limited concurrency, so they cannot
    /// overload the store.
    pub(super) async fn authenticate<T>(
        &self,
        peer: Peer,
        check: impl Future<Output = ApiResult<T>>,
    ) -> ApiResult<T> {
        let is_suspect = self.failures.is_spent(peer, Instant::now());
        let _turn = if is_suspect { self.suspects.acquire().await.ok() } else { None };
        check.await.map_err(|problem| {
            let failed = problem.code == Code::Unauthenticated;
            match failed.then(|| self.failures.take(peer, Instant::now())) {
                Some(Err(wait)) => Problem::retry_after(
                    wait,
                    format!("this address has failed to authenticate too often; {}", problem.message),
                ),
                _ => problem,
            }
        })
    }

    /// Counts a request against the rate limit. All of a principal's tokens share one bucket. The settlement
    /// and control lanes each have a separate bucket, so that a flood of other requests cannot block them.
    pub(super) fn count(&self, Caller { principal, .. }: &Caller, lane: Lane) -> ApiResult<()> {
        let bucket = matches!(lane, Lane::Settlements | Lane::Control).then_some(lane);
        self.requests.take((&principal.tenant, &principal.id, bucket), Instant::now()).map_err(|wait| {
            Problem::retry_after(wait, "too many requests; slow down, or raise `server.requests_per_second`")
        })
    }
}

impl TokenBuckets {
    fn new(per_second: u32) -> Self {
        let cost = Duration::from_secs(1).checked_div(per_second).unwrap_or_default();
        Self { cost, hasher: RandomState::new(), full_at: Mutex::default() }
    }

    fn is_spent(&self, client: impl Hash, now: Instant) -> bool {
        lock(&self.full_at).get(&self.hasher.hash_one(client)).is_some_and(|at| *at + self.cost > now + BURST)
    }

    /// Takes one token, or returns how long to wait. A refused request takes no token.
    fn take(&self, client: impl Hash, now: Instant) -> Result<(), Duration> {
        if self.cost.is_zero() {
            return Ok(());
        }
        let client = self.hasher.hash_one(client);
        let mut full_at = lock(&self.full_at);
        let next = full_at.get(&client).map_or(now, |at| now.max(*at)) + self.cost;
        if next > now + BURST {
            return Err(next - (now + BURST));
        }
        if full_at.len() >= RATED_CLIENTS {
            // Evict the half of the clients that have used the fewest tokens.
            let mut times: Vec<_> = full_at.values().copied().collect();
            let middle = *times.select_nth_unstable(RATED_CLIENTS / 2).1;
            full_at.retain(|_, at| *at > middle);
        }
        full_at.insert(client, next);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taken(buckets: &TokenBuckets, now: Instant) -> usize {
        (0..1000).filter(|_| buckets.take("alice", now).is_ok()).count()
    }

    #[test]
    fn a_burst_is_followed_by_the_rate() {
        let buckets = TokenBuckets::new(5);
        let now = Instant::now();
        assert_eq!(taken(&buckets, now), 50);
        assert_eq!(buckets.take("alice", now), Err(Duration::from_millis(200)));
        assert!(buckets.is_spent("alice", now) && !buckets.is_spent("bob", now));
        assert_eq!(taken(&buckets, now + Duration::from_secs(1)), 5);
        assert_eq!(taken(&buckets, now + Duration::from_secs(3600)), 50);
        assert_eq!(taken(&TokenBuckets::new(0), now), 1000);
    }

    #[test]
    fn a_crowd_takes_bounded_memory_and_frees_no_heavy_user() {
        let buckets = TokenBuckets::new(5);
        let now = Instant::now();
        taken(&buckets, now);
        (0..2 * RATED_CLIENTS).for_each(|client| buckets.take(client, now).unwrap());
        assert!(lock(&buckets.full_at).len() <= RATED_CLIENTS);
        assert_eq!(taken(&buckets, now), 0);
    }
}
