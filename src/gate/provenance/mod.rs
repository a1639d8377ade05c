//! Where values came from. What a session reads is kept as keyed digests, so that tracing a value
//! takes a few lookups however long the session is.
//!
//! Whatever carries text from one session to another asks [`Work::exposure`] when it takes the
//! text, and calls [`Work::note_untrusted`] and [`Work::note_private`] when it hands it over.

mod fields;
mod learn;
mod python;
mod trace;
mod words;

use serde::{Deserialize, Serialize};

use super::{Gate, Scope, Work};
use crate::contract::Result;
use crate::store::{Origin, Tx};

// The classes of marks.
const USER: &str = "user";
const TRUSTED: &str = "trusted";
const UNTRUSTED: &str = "untrusted";
/// What the agent has sent to other systems since it read untrusted content.
const WRITTEN: &str = "written";
const FLAG: &str = "flag";

// The flags.
const USER_SPOKE: &str = "user spoke";
const UNTRUSTED_READ: &str = "untrusted read";
const PRIVATE_READ: &str = "private read";
/// More was read than could be marked, so anything may be from there.
const READ_TOO_MUCH: &str = "read too much";
/// More was written than could be marked, so any field may be an echo of it.
const WROTE_TOO_MUCH: &str = "wrote too much";

/// The longest runs of words that are marked. A longer value must match run by run. A match in the
/// user's words confers trust, so it is the stricter.
const USER_RUN: usize = 4;
const UNTRUSTED_RUN: usize = 2;

/// What a session has read.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Exposure {
    pub untrusted: bool,
    pub private: bool,
}

/// The marks of one session. With no session, or nothing declared, there are none.
struct Marks<'a> {
    tx: &'a Tx<'a>,
    session: Option<String>,
    delegated: bool,
}

impl Marks<'_> {
    fn find(&self, class: &str, text: &str) -> Result<Option<Origin>> {
        self.session.as_ref().map_or(Ok(None), |session| self.tx.mark(session, class, text))
    }

    fn flag(&self, flag: &str) -> Result<bool> {
        Ok(self.find(FLAG, flag)?.is_some())
    }

    fn exposure(&self) -> Result<Exposure> {
        // A task that was handed in from outside the session could have come from anywhere.
        let unknown = self.session.is_none() || (self.delegated && !self.flag(USER_SPOKE)?);
        Ok(Exposure {
            untrusted: unknown || self.flag(UNTRUSTED_READ)?,
            private: unknown || self.flag(PRIVATE_READ)?,
        })
    }
}

impl Gate {
    fn marks<'a>(&self, tx: &'a Tx<'a>, scope: &Scope) -> Marks<'a> {
        let session = self.rules().catalog.traces().then(|| scope.session_key(tx.store)).flatten();
        Marks { tx, session, delegated: scope.delegation.is_some() }
    }
}

impl Work<'_> {
    /// What this session has read. Where nothing is tracked, that could be anything.
    pub(crate) fn exposure(&self) -> Result<Exposure> {
        self.marks().exposure()
    }

    fn marks(&self) -> Marks<'_> {
        self.gate.marks(self.tx, self.scope)
    }
}
