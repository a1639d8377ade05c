//! The lines of `payloads.jsonl`. Each is JSON, but is split by position and not parsed, because the
//! commitment is to the body's exact bytes.

use std::io::{self, Write};

use super::{Damage, DamageKind, commitment, from_hex};

/// The most bytes that a line has in addition to its body.
pub(crate) const FRAME_BYTES: usize = 128;

/// What is stored for a record's payload: the body, or a marker that it was erased.
#[derive(Clone, Copy)]
pub(crate) enum Found<'a> {
    Body {
        salt: &'a [u8],
        body: &'a [u8],
    },
    /// The record with the `seq` `by` should list this payload as erased.
    Erased {
        by: u64,
    },
}

impl<'a> Found<'a> {
    pub(crate) fn body(self) -> Option<&'a [u8]> {
        if let Self::Body { body, .. } = self { Some(body) } else { None }
    }
}

pub(crate) fn write(out: &mut impl Write, seq: u64, found: Found<'_>) -> io::Result<()> {
    match found {
        Found::Erased { by } => writeln!(out, r#"{{"seq":{seq},"erased_by":{by}}}"#),
        Found::Body { salt, body } => {
            write!(out, r#"{{"seq":{seq},"salt":"{}","body":"#, hex::encode(salt))?;
            out.write_all(body)?;
            out.write_all(b"}\n")
        }
    }
}

/// A line's `seq`, and the rest of it. The salt is decoded into `salt`.
pub(crate) fn split<'a>(line: &'a [u8], salt: &'a mut [u8; 32]) -> Option<(u64, Found<'a>)> {
    let (seq, rest) = number(line.strip_prefix(br#"{"seq":"#)?)?;
    if let Some(rest) = rest.strip_prefix(br#","erased_by":"#) {
        return number(rest).filter(|(_, rest)| rest == b"}").map(|(by, _)| (seq, Found::Erased { by }));
    }
    let (digits, rest) = rest.strip_prefix(br#","salt":""#)?.split_at_checked(64)?;
    let body = rest.strip_prefix(br#"","body":"#)?.strip_suffix(b"}")?;
    *salt = from_hex(digits)?;
    Some((seq, Found::Body { salt, body }))
}

/// Parses the number that `bytes` starts with, refusing leading zeros. Also returns the remaining bytes.
fn number(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = bytes.split_at_checked(bytes.iter().position(|byte| !byte.is_ascii_digit())?)?;
    let digits = str::from_utf8(digits).ok().filter(|text| *text == "0" || !text.starts_with('0'))?;
    Some((digits.parse().ok()?, rest))
}

/// Checks what was found for record `seq` against what it `committed` to.
pub(crate) fn check(seq: u64, committed: Option<&str>, found: Option<Found<'_>>) -> Result<(), Damage> {
    match (committed, found) {
        (None, None) | (Some(_), Some(Found::Erased { .. })) => Ok(()),
        (None, Some(_)) => Err(changed(seq, "was added: the record commits to none")),
        (Some(_), None) => Err(Damage::at(
            DamageKind::PayloadMissing,
            seq,
            format!("the payload of record {seq} is missing"),
        )),
        (Some(committed), Some(Found::Body { salt, body })) => match salt.try_into() {
            Ok(salt) if commitment(salt, body) == committed => Ok(()),
            _ => Err(changed(seq, "was changed: it is not what the record commits to")),
        },
    }
}

pub(crate) fn changed(seq: u64, how: &str) -> Damage {
    Damage::at(DamageKind::PayloadChanged, seq, format!("the payload of record {seq} {how}"))
}
