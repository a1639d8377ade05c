//! What the state machine asks the store to write. All of it commits together.

use std::sync::Arc;

use rust_decimal::Decimal;
use serde_json::Value;

use super::{Approval, Call, Halt, MarkSet, Queue, TenantStateRow};
use crate::audit::Entry;

/// Each list is in the order of the changes, and a later row replaces an earlier one with its id.
#[derive(Default)]
pub(crate) struct Changes {
    pub records: Vec<NewRecord>,
    pub bundles: Vec<Arc<Bundle>>,
    pub calls: Vec<Arc<Call>>,
    pub aliases: Vec<Alias>,
    pub approvals: Vec<Arc<ApprovalRow>>,
    pub accounts: Vec<Account>,
    pub charges: Vec<Charge>,
    /// By the row's key. `None` lifts the halt.
    pub halts: Vec<(String, Option<Halt>)>,
    pub state: Vec<StateRow>,
    pub tenant_state: Vec<TenantStateRow>,
    pub marks: Vec<(Owner, Arc<MarkSet>)>,
}

/// A record that has not been appended to the hash chain yet.
pub(crate) struct NewRecord {
    pub entry: Entry,
    /// JSON text.
    pub payload: Option<String>,
    /// Where it waits to be delivered.
    pub queues: Vec<Queue>,
}

/// The policies in force, as the log keeps them.
pub(crate) struct Bundle {
    /// The SHA-256 of `text`, in hex.
    pub digest: String,
    pub text: String,
}

/// Another name for a call: the id of a request that it answered, or a host's label.
#[derive(Debug, Clone)]
pub(crate) struct Alias {
    pub name: String,
    pub call: String,
    /// The attempt that a host's label stands for.
    pub attempt: Option<u32>,
}

#[derive(Debug, Clone)]
pub(crate) struct ApprovalRow {
    /// Where in the log it was opened.
    pub seq: u64,
    /// The position in the log at which it was answered or otherwise stopped waiting. Until then, the
    /// position at which it was opened.
    pub answered: u64,
    /// The requester's pseudonym.
    pub requester: String,
    /// The request as it is stored. Its status is `Expired` only once the expiry has been logged.
    pub approval: Approval,
}

/// One holder's share of one budget.
#[derive(Debug, Clone, Default)]
pub(crate) struct Account {
    pub id: String,
    pub budget: String,
    pub scope: String,
    /// The pseudonym of the tenant that first drew on it.
    pub tenant: String,
    /// The pseudonym of the principal whose name or session `holder` reveals, so that an erasure can find the
    /// account.
    pub principal: Option<String>,
    pub holder: String,
}

/// One row of an account. Rows are only ever added.
#[derive(Debug, Clone)]
pub(crate) struct Charge {
    pub account: String,
    /// In microseconds, by the clock plus `clock_offset`. It rises with each row of the account.
    pub at: i64,
    pub call: Option<String>,
    /// Negative in a refund.
    pub amount: Decimal,
    /// The sum of the account's rows so far, so that a window's use is the difference of two rows.
    pub total: Decimal,
    /// In a refund, the `at` of the charge that it gives back.
    pub refunds: Option<i64>,
    /// How far the account's time is ahead of the clock, after the clock has been set back.
    pub clock_offset: i64,
    /// The limit that the rule behind the charge gave, for listing the account.
    pub rule_limit: Option<Decimal>,
}

/// The owner of a row of session data, as pseudonyms.
#[derive(Debug, Clone)]
pub(crate) struct Owner {
    pub session: String,
    pub principal: String,
    pub run: Option<String>,
}

/// The two parts of what is kept about a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    /// What policies remember.
    State,
    /// What the gate itself notes, as entries of one collection with no name.
    History,
}

pub(crate) struct StateRow {
    pub owner: Owner,
    pub part: Part,
    pub collection: String,
    pub key: String,
    pub value: Value,
}

impl Changes {
    /// The length of each list, to which [`Self::roll_back_to`] can return.
    pub(crate) fn savepoint(&self) -> [usize; 11] {
        let Self {
            records,
            bundles,
            calls,
            aliases,
            approvals,
            accounts,
            charges,
            halts,
            state,
            tenant_state,
            marks,
        } = self;
        [
            records.len(),
            bundles.len(),
            calls.len(),
            aliases.len(),
            approvals.len(),
            accounts.len(),
            charges.len(),
            halts.len(),
            state.len(),
            tenant_state.len(),
            marks.len(),
        ]
    }

    pub(crate) fn roll_back_to(&mut self, savepoint: [usize; 11]) {
        let [
            records,
            bundles,
            calls,
            aliases,
            approvals,
            accounts,
            charges,
            halts,
            state,
            tenant_state,
            marks,
        ] = savepoint;
        self.records.truncate(records);
        self.bundles.truncate(bundles);
        self.calls.truncate(calls);
        self.aliases.truncate(aliases);
        self.approvals.truncate(approvals);
        self.accounts.truncate(accounts);
        self.charges.truncate(charges);
        self.halts.truncate(halts);
        self.state.truncate(state);
        self.tenant_state.truncate(tenant_state);
        self.marks.truncate(marks);
    }
}
