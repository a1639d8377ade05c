//! A fixed number of connections, which are made when they are first needed.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::connection::Connection;
use crate::contract::{Error, Result, lock};

pub(super) struct Pool {
    /// One for each connection that is not on loan: `None` if it has yet to be made.
    free: Mutex<Vec<Option<Connection>>>,
    returned: Condvar,
}

pub(super) struct Loan<'a> {
    pool: &'a Pool,
    /// Whatever is here when the loan is dropped goes back to the pool.
    pub connection: Option<Connection>,
}

impl Pool {
    pub(super) fn new(size: usize) -> Self {
        Self { free: Mutex::new((0..size).map(|_| None).collect()), returned: Condvar::new() }
    }

    pub(super) fn lend(&self, wait: Duration) -> Result<Loan<'_>> {
        let waited = self.returned.wait_timeout_while(lock(&self.free), wait, |free| free.is_empty());
        let connection = waited.unwrap_or_else(PoisonError::into_inner).0.pop();
        let none_free = || Error::outage("the store failed: no connection came free within `store.timeout`");
        Ok(Loan { pool: self, connection: connection.ok_or_else(none_free)? })
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        lock(&self.pool.free).push(self.connection.take());
        self.pool.returned.notify_one();
    }
}
