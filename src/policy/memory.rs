//! Bounds on the memory that one rule takes in the interpreter, which has only a timer of its own.
//!
//! A rule can hold on to memory in two ways: in the collections that it builds, and in its variables.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use regorus::Value;

use super::messages::MISCALLED;

/// What any value counts as, besides its text.
pub(super) const VALUE_BYTES: usize = 32;
/// The largest value that a builtin is given.
const MAX_VALUE_BYTES: usize = 64 << 20;
/// What one rule may collect, and also what it may have in long strings at one time.
const MAX_HELD_BYTES: usize = 128 << 20;
/// What the rules of one policy may give, which is then copied into findings and the log.
pub(super) const MAX_OUTPUT_BYTES: usize = 32 << 20;
const LONG_TEXT_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 256;

#[derive(Default)]
struct Held {
    collected: usize,
    long_texts: Vec<Arc<str>>,
}

thread_local! {
    static HELD: RefCell<Held> = RefCell::default();
}

/// Clears this thread's counts. Call it before and after each rule.
pub(super) fn reset() {
    HELD.take();
}

/// The size of `value`, with shared parts counted each time. Counting stops once the total has passed `most`.
pub(super) fn size(value: &Value, most: usize) -> usize {
    fn add(value: &Value, total: &mut usize, most: usize, depth: usize) -> bool {
        *total = total.saturating_add(if depth > MAX_DEPTH { usize::MAX } else { VALUE_BYTES });
        *total <= most
            && match value {
                Value::String(text) => {
                    *total += text.len();
                    true
                }
                Value::Array(items) => items.iter().all(|item| add(item, total, most, depth + 1)),
                Value::Set(elements) => elements.iter().all(|element| add(element, total, most, depth + 1)),
                Value::Object(fields) => fields
                    .iter()
                    .all(|(key, field)| [key, field].iter().all(|part| add(part, total, most, depth + 1))),
                _ => true,
            }
    }
    let mut total = 0;
    add(value, &mut total, most, 0);
    total
}

pub(super) fn check_size(value: &Value) -> Result<()> {
    ensure!(
        size(value, MAX_VALUE_BYTES) <= MAX_VALUE_BYTES,
        "a value is over the limit of {MAX_VALUE_BYTES} bytes"
    );
    Ok(())
}

/// What hardened rules call on each value that goes into a comprehension or a set.
pub(super) fn collect(mut arguments: Vec<Value>) -> Result<Value> {
    let Some(value) = arguments.pop() else { bail!(MISCALLED) };
    HELD.with_borrow_mut(|held| {
        held.collected = held.collected.saturating_add(size(&value, MAX_HELD_BYTES));
        ensure!(held.collected <= MAX_HELD_BYTES, too_much());
        Ok(value)
    })
}

/// Counts a builtin's result, if it is a long string, for as long as the rule has it.
pub(super) fn hold_text(result: &Value) -> Result<()> {
    let Value::String(text) = result else { return Ok(()) };
    if text.len() < LONG_TEXT_BYTES {
        return Ok(());
    }
    HELD.with_borrow_mut(|Held { long_texts, .. }| {
        long_texts.retain(|held| Arc::strong_count(held) > 1 && !Arc::ptr_eq(held, text));
        long_texts.push(Arc::clone(text));
        ensure!(long_texts.iter().map(|held| held.len()).sum::<usize>() <= MAX_HELD_BYTES, too_much());
        Ok(())
    })
}

fn too_much() -> String {
    format!(
        "the rule builds more than the limit of {MAX_HELD_BYTES} bytes; collect or quote less of the input"
    )
}
