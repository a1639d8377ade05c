//! The URL paths of the console's pages, so that a page can link to another without importing it.

pub(super) const HOME: &str = "/console";
pub(super) const OUTCOMES: &str = "/console/outcomes";
pub(super) const BUDGETS: &str = "/console/budgets";
pub(super) const HALTS: &str = "/console/halts";
pub(super) const LOG: &str = "/console/log";
pub(super) const AUDIT: &str = "/console/audit";
pub(super) const STANDING: &str = "/console/standing";
pub(super) const SIGN_IN: &str = "/console/sign-in";
pub(super) const SSO_START: &str = "/console/sign-in/start";
/// Operators register this with their provider, so it must never change.
pub(super) const SSO_CALLBACK: &str = "/console/sign-in/callback";

pub(super) fn run(run: &str) -> String {
    format!("/console/runs/{run}")
}

/// `id` is that of a call, or of a request for approval.
pub(super) fn call(id: &str) -> String {
    format!("/console/calls/{id}")
}

pub(super) fn record(seq: u64) -> String {
    format!("/console/records/{seq}")
}
