//! The rows that the gate keeps: calls, approvals, budgets and halts. The state machine changes
//! them, and the store loads and saves them.

mod approval;
mod approval_event;
mod budget;
mod call;
mod changes;
mod demand;
mod edit_limit;
mod halt;
mod loaded;
mod marks;
mod profile;
mod pseudonyms;
mod quorum;
mod standing;
mod standing_terms;
mod tenant_state;
mod token;
mod vote;
mod voting;

pub(crate) use approval::Binding;
pub use approval::{Approval, ApprovalStatus, StandingApproval};
pub use approval_event::ApprovalEvent;
pub(crate) use approval_event::{Queue, Subscriptions};
pub use budget::{Budget, BudgetScope, BudgetUse, Window};
pub(crate) use budget::{Counts, Price, exact, remaining};
pub(crate) use call::{Attempt, Call, CallBody, CallState, Plan, StoredBody};
pub(crate) use changes::{
    Account, Alias, ApprovalRow, Bundle, Changes, Charge, NewRecord, Owner, Part, StateRow,
};
pub use demand::{ApprovalRules, Demand};
pub(crate) use halt::HaltRow;
pub use halt::{Halt, HaltTarget};
pub(crate) use loaded::{Key, Loaded};
pub(crate) use marks::{Mark, MarkClass, MarkSet, Origin};
pub(crate) use profile::Using;
pub use profile::{AgentProfile, AgentStatus};
pub(crate) use pseudonyms::Pseudonyms;
pub(crate) use quorum::are_too_many_to_tally;
pub(crate) use standing::LaterCall;
pub use standing_terms::StandingTerms;
pub(crate) use tenant_state::{TenantStateId, TenantStateRow, Version};
pub(crate) use token::{Bearer, Token, TokenScope};
pub use vote::Vote;
