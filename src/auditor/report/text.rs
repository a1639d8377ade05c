//! How the report writes times, names and what agents wrote.

use chrono::{DateTime, Utc};
use maud::{Markup, html};

use crate::auditor::Person;
use crate::contract::text::{clipped, printable};

/// Renders untrusted text. `<bdi>` keeps right-to-left characters in it from reordering the text around it.
pub(super) fn untrusted(text: &str, chars: usize) -> Markup {
    html! { bdi { (printable(&clipped(text, chars))) } }
}

pub(super) fn moment(time: Option<DateTime<Utc>>) -> String {
    time.map(|time| time.format("%Y-%m-%d %H:%M").to_string()).unwrap_or_default()
}

pub(super) fn person(person: &Person) -> Markup {
    html! {
        (untrusted(&person.label(), 80))
        @if person.is_asserted() { " " span.remark { "(identity only asserted)" } }
    }
}
