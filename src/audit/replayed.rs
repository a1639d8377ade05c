//! The result of replaying a log's decisions.

use serde::Serialize;

use super::Damage;
use crate::contract::text::counted;

/// The tally of `audit verify --replay`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Replayed {
    /// Decisions that follow from their input and their policies.
    pub matches: u64,
    /// Decisions that do not.
    pub differences: u64,
    /// Decisions whose input, or whose approval, has been erased.
    pub erased: u64,
    /// Decisions that rest on something that is not in the log, such as a Rust policy.
    pub not_replayable: u64,
    /// How many of the erased and the not replayable were allows.
    pub unproved_allows: u64,
    /// Outcomes of calls that followed an allow.
    pub executions: u64,
    /// Outcomes with no allow before them, and allows with no valid approval or with a business key that was taken.
    pub unauthorised: u64,
    /// The digest of each policy bundle that decided something.
    pub bundles: Vec<String>,
    /// The first things that make the replay fail.
    pub problems: Vec<Damage>,
    #[serde(skip)]
    pub(crate) bundles_given: bool,
}

impl Replayed {
    pub(crate) fn tally(&self) -> String {
        format!(
            "{} matched, {} differed, {} erased, {} not replayable; {} authorised, {} not",
            counted(self.matches, "decision"),
            self.differences,
            self.erased,
            self.not_replayable,
            counted(self.executions, "execution"),
            self.unauthorised
        )
    }

    pub(super) fn proved(&self) -> [String; 2] {
        let policies =
            if self.bundles_given { "a policy bundle that you trust" } else { "the policies stored with it" };
        [
            format!("each of {} follows from its input and {policies}", counted(self.matches, "verdict")),
            format!(
                "each of {} had an allow, and any approval, before it",
                counted(self.executions, "execution")
            ),
        ]
    }

    pub(super) fn not_proved(&self) -> impl Iterator<Item = String> {
        let skipped = self.erased + self.not_replayable;
        let skipped = (skipped > 0).then(|| {
            let allows = counted(self.unproved_allows, "allow");
            format!("{} that could not be replayed, with {allows} among them", counted(skipped, "verdict"))
        });
        let whose = "that the stored policies are the ones you meant: no bundle digest was given (--bundle)";
        let truth = "that each recorded input is true, or that budgets and halts were applied";
        skipped.into_iter().chain((!self.bundles_given).then(|| whose.into())).chain([truth.into()])
    }
}
