//! The rows that the gate keeps: calls, approvals, budgets and halts. The state machine changes
//! them, and the store loads and saves them.

mod approval;
mod budget;
mod call;
mod changes;
mod demand;
mod halt;
mod loaded;
mod marks;
mod profile;
mod pseudonyms;
mod tenant_state;
mod token;

pub(crate) use approval::Binding;
pub use approval::{Approval, ApprovalStatus, Vote};
pub use budget::{Budget, BudgetScope, BudgetUse, Window};
pub(crate) use budget::{Counts, Price, exact, remaining};
pub(crate) use call::{Attempt, Call, CallBody, CallState, Plan, StoredBody};
pub(crate) use changes::{
    Account, Alias, ApprovalRow, Bundle, Changes, Charge, NewRecord, Owner, Part, StateRow,
};
pub use demand::{ApprovalRules, Demand};
pub use halt::{Halt, HaltTarget};
pub(crate) use loaded::{Key, Loaded};
pub(crate) use marks::{Mark, MarkClass, MarkSet, Origin};
pub(crate) use profile::Using;
pub use profile::{AgentProfile, AgentStatus};
pub(crate) use pseudonyms::Pseudonyms;
pub(crate) use tenant_state::{TenantStateId, TenantStateRow, Version};
pub(crate) use token::{Bearer, Token, TokenScope};
