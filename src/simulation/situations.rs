//! The situations that a run must reach. A run that misses one has not checked what follows it.

macro_rules! situations {
    ($($name:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub(super) enum Situation {
            $($name,)*
        }

        impl Situation {
            pub(super) const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

situations! {
    // Requests that meet an earlier call.
    KeyInFlight,
    KeyTakenWithOtherArguments,
    KeyUsedByBothTenants,
    UnknownWriteNotSentAgain,
    RetryGivesUpItsAttempt,
    ResentInAnotherSession,
    ResentByAnotherPerson,
    DispatchedAgainAfterNoEffect,
    StoredResultReleased,
    StoredResultWithheldAfterAnotherReadIt,
    // Two people outside any session are the easiest to mistake for each other.
    StoredResultWithheldFromARetryOutsideASession,
    // Settlements.
    Crashed,
    LeaseEnded,
    SettledAfterTheLease,
    SettledTwice,
    SettledAnEarlierAttempt,
    KeyAskedForAfterAStaleDidNotHappen,
    SettledWithoutANumberAmbiguously,
    SettledBySomeoneElse,
    DoneAfterDidNotHappen,
    EarlierAttemptDoneAfterDidNotHappen,
    // Approvals.
    ApprovalUsed,
    ApprovalUsedAgainAfterNoEffect,
    ApprovalExpired,
    ApprovalRejected,
    ApprovalKeptOnRequestersWord,
    ExcludedApproverRefused,
    RefusedBeforeEscalation,
    ApprovedAfterEscalation,
    ExpiryLogged,
    // Standing approvals.
    StandingApprovalUsed,
    StandingApprovalClosesARequest,
    StandingApprovalExpired,
    StandingApprovalRevoked,
    StandingApprovalTooSmall,
    StandingApprovalIsAnothersOrForAnotherRule,
    StandingApprovalMeetsADenial,
    // Budgets.
    BudgetSpent,
    BudgetRenewed,
    BudgetRefunded,
    BudgetStillSpentAfterAStepBack,
    BudgetRenewedAfterAStepBack,
    KeyBudgetSpent,
    KeyBudgetOutlastsTheWindow,
    // The tenant's state.
    StateReadInAnotherSession,
    StateKeptByBothTenants,
    StateExpired,
    StateErased,
    // Probes and people.
    ProbeAnswered,
    ProbeOvertaken,
    ProbeHalted,
    ResolvedByHand,
    CallHalted,
    OtherTenantRefused,
    ErasureRefused,
    ErasedResultAskedFor,
}
