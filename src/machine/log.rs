//! The command that only updates a session and appends an audit record.

use serde_json::Value;

use super::{Command, Context, Event, GateTx, Learned, Step, session};
use crate::audit::Entry;
use crate::ledger::Key;

/// Notes what the session has learned, and then appends a record if there is one.
#[derive(Default)]
pub(crate) struct Log {
    pub learned: Learned,
    pub record: Option<(Entry, Value)>,
}

impl Log {
    pub(crate) fn record(entry: Entry, payload: Value) -> Self {
        Self { learned: Learned::default(), record: Some((entry, payload)) }
    }
}

impl Command for Log {
    type Reply = ();

    fn keys(&self, context: &Context) -> Vec<Key> {
        self.learned.keys(context)
    }

    fn likely_events(&self) -> Vec<Event> {
        let event = |(entry, payload): &(Entry, Value)| Event {
            news: self.learned.news.clone(),
            ..Event::of(entry, payload)
        };
        self.record.iter().map(event).collect()
    }

    fn bytes(&self) -> usize {
        self.learned.bytes()
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<()> {
        session::learn(tx, &self.learned)?;
        self.record.as_ref().map_or(Ok(()), |(entry, payload)| tx.record(entry.clone(), payload))
    }
}
