//! Whether an email address belongs to someone whom the user named, such as `alice.m@example.com`
//! after "reply to Alice". It does only if the session has seen no other address with that name.
//!
//! Marks can be looked up but not listed, so it is not possible to search for other addresses with the same
//! name. Instead, each address marks its name together with each of the first hex digits of its keyed digest.
//! A second address then shows up as a different digit at some position, whichever was read first.

use super::{Marker, Marks, READ_TOO_MUCH, words};
use crate::ledger::MarkClass::{self, Untrusted, User};

/// A second address with the same name goes unnoticed with a probability of 1 in 16^DIGITS.
const DIGITS: usize = 6;
const SHORTEST_NAME: usize = 3;

/// The pieces for the capitalised words of the user's message, which may be names.
pub(super) fn of_user(text: &str) -> Vec<String> {
    let words = text.split_whitespace().filter_map(|word| {
        word.trim_start_matches(|letter: char| !letter.is_alphanumeric()).split(['\'', '’']).next()
    });
    let words = words.map(|word| word.trim_end_matches(|letter: char| !letter.is_alphanumeric()));
    let is_name = |word: &&str| word.starts_with(char::is_uppercase) && word.chars().all(char::is_alphabetic);
    words.filter(is_name).map(|name| user_piece(&name.to_lowercase())).collect()
}

/// The pieces that record that `address` has been seen.
pub(super) fn of_address(marker: &Marker<'_>, address: &str) -> Vec<String> {
    let Some(name) = first_name(address) else { return Vec::new() };
    let digest = marker.mark(Untrusted, address).map(|[_, digest @ ..]| hex::encode(digest));
    let digits = digest.iter().flat_map(|digest| digest.chars()).take(DIGITS);
    digits.enumerate().map(|(place, digit)| digit_piece(name, place, digit)).collect()
}

/// What must be looked up before [`name_of`] can answer.
pub(super) fn wanted(address: &str) -> Vec<(MarkClass, String)> {
    let Some(name) = first_name(address) else { return Vec::new() };
    all_digit_pieces(name).map(|piece| (Untrusted, piece)).chain([(User, user_piece(name))]).collect()
}

/// The user's name for `address`, or empty.
pub(super) fn name_of(marks: &Marks<'_>, address: &str) -> String {
    let is_theirs = |name: &&str| {
        let seen = all_digit_pieces(name).filter(|piece| marks.find(Untrusted, piece).is_some());
        marks.find(User, &user_piece(name)).is_some()
            && !marks.flag(READ_TOO_MUCH)
            && seen.eq(of_address(&marks.marker, address))
    };
    first_name(address).filter(is_theirs).unwrap_or_default().into()
}

/// The first word of an address, provided that the address is already normalised.
fn first_name(address: &str) -> Option<&str> {
    let (mailbox, _) = address.split_once('@')?;
    let name = mailbox.split(|letter: char| !letter.is_alphabetic()).next()?;
    let is_address = || words::only_address(address).is_some_and(|found| found == address);
    (name.chars().count() >= SHORTEST_NAME && is_address()).then_some(name)
}

fn user_piece(name: &str) -> String {
    format!("name\n{name}")
}

fn digit_piece(name: &str, place: usize, digit: char) -> String {
    format!("name\n{name}\n{place}{digit}")
}

fn all_digit_pieces(name: &str) -> impl Iterator<Item = String> {
    (0..DIGITS)
        .flat_map(move |place| "0123456789abcdef".chars().map(move |digit| digit_piece(name, place, digit)))
}
