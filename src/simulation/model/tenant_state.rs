//! The count of attempts that a rule keeps in each tenant's state.

use super::Model;
use crate::simulation::situations::Situation;
use crate::simulation::world::{
    Answer, COUNT_LIFETIME, COUNTED_AMOUNT, Minutes, Person, Request, Requester, Tenant,
};

pub(super) struct Count {
    value: u8,
    writer: Requester,
    expires: Minutes,
}

impl Model {
    pub(super) fn count_attempt(&mut self, request: Request) {
        if request.action.amount != COUNTED_AMOUNT {
            return;
        }
        let key = (request.tenant(), request.action.item);
        let writer = request.requester;
        let before = self.counts.get(&key).map(|count| (count.value, count.writer));
        self.note_if(before.is_some_and(|(_, other)| other != writer), Situation::StateReadInAnotherSession);
        self.note_if(self.counts.contains_key(&(key.0.other(), key.1)), Situation::StateKeptByBothTenants);
        let value = before.map_or(0, |(value, _)| value) + 1;
        self.counts.insert(key, Count { value, writer, expires: self.now + COUNT_LIFETIME });
    }

    pub(super) fn recall_count(&self, tenant: Tenant, item: u8) -> Answer {
        Answer::Count(self.counts.get(&(tenant, item)).map_or(0, |count| count.value))
    }

    pub(super) fn expire_counts(&mut self) {
        let now = self.now;
        let before = self.counts.len();
        self.counts.retain(|_, count| now < count.expires);
        self.note_if(self.counts.len() < before, Situation::StateExpired);
    }

    pub(super) fn erase_counts(&mut self, person: Person) {
        let before = self.counts.len();
        self.counts.retain(|_, count| count.writer.person != person);
        self.note_if(self.counts.len() < before, Situation::StateErased);
    }
}
