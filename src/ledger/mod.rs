//! Approvals, budgets and effects as plain state machines. The store keeps them; the gate drives them.

mod approval;
mod budget;
mod call;
mod demand;
mod halt;
mod profile;
mod token;

pub(crate) use approval::Binding;
pub use approval::{Approval, ApprovalStatus, Vote};
pub use budget::{Budget, BudgetScope, BudgetUse, Window};
pub(crate) use budget::{Counts, Price, exact};
pub(crate) use call::{Call, CallBody, CallState, Plan};
pub use demand::{ApprovalRules, Demand};
pub use halt::{Halt, HaltTarget};
pub(crate) use profile::Using;
pub use profile::{AgentProfile, AgentStatus};
pub(crate) use token::{Token, TokenScope};
