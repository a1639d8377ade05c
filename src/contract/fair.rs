//! A semaphore that no one principal or tenant can exhaust.
//!
//! A principal may take more units only while it would hold no more than it leaves free, so alone it gets
//! half. A tenant may hold three times what it leaves free, so alone it gets three quarters. A holder with no
//! units needs only that enough are free. Released units go to the waiter who holds least, and round-robin
//! among equals.
//!
//! There is no clock or thread here: callers bring their own way to wait, and their own deadline.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker};

use super::lock;

const PRINCIPAL_FACTOR: usize = 1;
const TENANT_FACTOR: usize = 3;

/// Whom a share is counted against.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Holder {
    tenant: u64,
    principal: u64,
}

pub(crate) struct FairSemaphore {
    capacity: usize,
    state: Arc<Mutex<State>>,
}

/// A place in the queue, and once granted, the units themselves. Dropping it gives up either.
pub(crate) struct Share {
    state: Arc<Mutex<State>>,
    holder: Holder,
    request: Request,
}

#[derive(Clone, Copy)]
struct Request {
    id: u64,
    units: usize,
}

#[derive(Default)]
struct State {
    free: usize,
    /// Rises with each request and each grant, and so orders them.
    sequence: u64,
    tenants: HashMap<u64, Account>,
    principals: HashMap<Holder, Account>,
    queues: HashMap<Holder, VecDeque<Request>>,
    /// Has an entry for exactly the requests that wait.
    wakers: HashMap<u64, Waker>,
}

/// The usage of one principal or tenant. It exists while its owner has a share, granted or not.
#[derive(Clone, Copy)]
struct Account {
    held: usize,
    /// When it was last served, or else when it arrived.
    served: u64,
    shares: usize,
}

impl Holder {
    pub(crate) fn new(tenant: impl Hash, principal: impl Hash) -> Self {
        Self { tenant: digest(tenant), principal: digest(principal) }
    }

    /// Equal for the holders of one tenant.
    pub(crate) fn tenant(self) -> u64 {
        self.tenant
    }
}

fn digest(name: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

impl FairSemaphore {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, state: Arc::new(Mutex::new(State { free: capacity, ..State::default() })) }
    }

    /// Joins the queue. A request for more than the capacity is reduced to the capacity.
    pub(crate) fn request(&self, holder: Holder, units: usize) -> Share {
        let mut state = lock(&self.state);
        let request = Request { id: state.next_in_sequence(), units: units.min(self.capacity) };
        state.update_accounts(holder, |account| account.shares += 1);
        if state.queues.is_empty() && request.units <= state.free && state.is_fair(holder, request.units) {
            state.grant(holder, request.units);
        } else {
            state.queues.entry(holder).or_default().push_back(request);
            state.wakers.insert(request.id, Waker::noop().clone());
            grant_and_wake(state);
        }
        Share { state: Arc::clone(&self.state), holder, request }
    }
}

impl Share {
    /// Ready once the units are granted. Until then, `waker` is kept to announce that.
    pub(crate) fn poll_granted(&self, waker: &Waker) -> Poll<()> {
        match lock(&self.state).wakers.get_mut(&self.request.id) {
            Some(kept) => {
                kept.clone_from(waker);
                Poll::Pending
            }
            None => Poll::Ready(()),
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        if state.wakers.remove(&self.request.id).is_some() {
            state.leave_queue(self.holder, self.request.id);
        } else {
            state.free += self.request.units;
            state.update_accounts(self.holder, |account| account.held -= self.request.units);
        }
        state.update_accounts(self.holder, |account| account.shares -= 1);
        grant_and_wake(state);
    }
}

/// Wakes only after unlocking, since the first thing that a waiter does is to take the lock.
fn grant_and_wake(mut state: MutexGuard<'_, State>) {
    let mut granted = Vec::new();
    // If the next in line does not fit, everyone waits. Otherwise small requests would starve large ones.
    while let Some((holder, request)) = state.next_in_line().filter(|(_, next)| next.units <= state.free) {
        state.leave_queue(holder, request.id);
        state.grant(holder, request.units);
        granted.extend(state.wakers.remove(&request.id));
    }
    drop(state);
    granted.into_iter().for_each(Waker::wake);
}

impl State {
    fn next_in_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    fn accounts(&self, holder: Holder) -> Option<(&Account, &Account)> {
        self.tenants.get(&holder.tenant).zip(self.principals.get(&holder))
    }

    /// Applies `change` to the accounts of both the principal and its tenant.
    fn update_accounts(&mut self, holder: Holder, change: impl Fn(&mut Account)) {
        fn update<K>(entry: Entry<'_, K, Account>, now: u64, change: impl Fn(&mut Account)) {
            let mut entry = match entry {
                Entry::Occupied(entry) => entry,
                Entry::Vacant(entry) => entry.insert_entry(Account { held: 0, served: now, shares: 0 }),
            };
            change(entry.get_mut());
            if entry.get().shares == 0 {
                entry.remove();
            }
        }
        update(self.tenants.entry(holder.tenant), self.sequence, &change);
        update(self.principals.entry(holder), self.sequence, &change);
    }

    fn is_fair(&self, holder: Holder, units: usize) -> bool {
        let left = self.free.saturating_sub(units);
        let may_grow = |account: &Account, factor| account.held == 0 || account.held + units <= factor * left;
        self.accounts(holder).is_some_and(|(tenant, principal)| {
            may_grow(tenant, TENANT_FACTOR) && may_grow(principal, PRINCIPAL_FACTOR)
        })
    }

    fn next_in_line(&self) -> Option<(Holder, Request)> {
        let rank = |(tenant, principal): (&Account, &Account)| {
            (tenant.held, tenant.served, principal.held, principal.served)
        };
        self.queues
            .iter()
            .filter_map(|(holder, queue)| Some((*holder, *queue.front()?)))
            .filter(|(holder, request)| self.is_fair(*holder, request.units))
            .min_by_key(|(holder, _)| self.accounts(*holder).map(rank))
    }

    fn grant(&mut self, holder: Holder, units: usize) {
        let now = self.next_in_sequence();
        self.free -= units;
        self.update_accounts(holder, |account| {
            account.held += units;
            account.served = now;
        });
    }

    fn leave_queue(&mut self, holder: Holder, id: u64) {
        let Entry::Occupied(mut queue) = self.queues.entry(holder) else { return };
        if let Ok(place) = queue.get().binary_search_by_key(&id, |request| request.id) {
            queue.get_mut().remove(place);
        }
        if queue.get().is_empty() {
            queue.remove();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn is_granted(share: &Share) -> bool {
        share.poll_granted(Waker::noop()).is_ready()
    }

    fn granted(shares: &[Share]) -> usize {
        shares.iter().filter(|share| is_granted(share)).count()
    }

    fn flood(semaphore: &FairSemaphore, holder: impl Fn(usize) -> Holder) -> Vec<Share> {
        (0..200).map(|number| semaphore.request(holder(number), 1)).collect()
    }

    #[test]
    fn one_principal_gets_half_and_one_tenant_three_quarters() {
        let semaphore = FairSemaphore::new(128);
        let alice = flood(&semaphore, |_| Holder::new("acme", "alice"));
        assert_eq!(granted(&alice), 64);
        let colleagues = flood(&semaphore, |number| Holder::new("acme", number));
        assert_eq!(granted(&colleagues), 32);
        assert_eq!(granted(&flood(&semaphore, |_| Holder::new("other", "alice"))), 16);
    }

    #[test]
    fn a_tenant_never_takes_the_last_unit() {
        for capacity in 2..20 {
            let semaphore = FairSemaphore::new(capacity);
            let _crowd = flood(&semaphore, |number| Holder::new("acme", number));
            assert!(is_granted(&semaphore.request(Holder::new("other", "zoe"), 1)), "{capacity}");
        }
    }

    #[test]
    fn a_newcomer_goes_ahead_of_a_long_queue() {
        for newcomer in [Holder::new("acme", "bob"), Holder::new("other", "zoe")] {
            let semaphore = FairSemaphore::new(1);
            let mut alice = flood(&semaphore, |_| Holder::new("acme", "alice"));
            let late = semaphore.request(newcomer, 1);
            alice.drain(..2).for_each(drop);
            assert!(is_granted(&late) && granted(&alice) == 0);
            drop(late);
            assert!(is_granted(&alice[0]));
        }
    }

    #[test]
    fn small_requests_do_not_starve_a_large_one() {
        let semaphore = FairSemaphore::new(10);
        let first = semaphore.request(Holder::new("a", ""), 1);
        let large = semaphore.request(Holder::new("b", ""), 1000);
        let small = semaphore.request(Holder::new("c", ""), 1);
        drop(first);
        assert!(is_granted(&large) && !is_granted(&small));
    }

    proptest! {
        #[test]
        fn no_unit_is_lost_or_granted_twice(
            steps in prop::collection::vec((0..3u8, 0..3u8, 1..6usize, any::<Option<usize>>()), 0..80),
        ) {
            let semaphore = FairSemaphore::new(8);
            let mut shares = Vec::new();
            for (tenant, principal, units, dropped) in steps {
                shares.push(semaphore.request(Holder::new(tenant, principal), units));
                if let Some(place) = dropped {
                    shares.remove(place % shares.len());
                }
                let held: usize = shares.iter().filter(|it| is_granted(it)).map(|it| it.request.units).sum();
                prop_assert_eq!(held + lock(&semaphore.state).free, 8);
                prop_assert!(held > 0 || shares.is_empty());
            }
            drop(shares);
            let state = lock(&semaphore.state);
            prop_assert!(state.tenants.is_empty() && state.principals.is_empty() && state.queues.is_empty());
        }
    }
}
