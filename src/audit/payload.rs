//! The lines of `payloads.jsonl`. Each is JSON, but is cut apart by position, because the
//! commitment is to the body's exact bytes.

use std::io::{self, Write};

use super::{Damage, DamageKind, commitment, from_hex};

/// The most that a line adds to its body.
pub(crate) const FRAME_BYTES: usize = 128;

pub(crate) fn write(out: &mut impl Write, seq: u64, salt: &[u8], body: &[u8]) -> io::Result<()> {
    write!(out, r#"{{"seq":{seq},"salt":"{}","body":"#, hex::encode(salt))?;
    out.write_all(body)?;
    out.write_all(b"}\n")
}

/// A line's `seq`, salt and body.
pub(crate) fn split(line: &[u8]) -> Option<(u64, [u8; 32], &[u8])> {
    let rest = line.strip_prefix(br#"{"seq":"#)?;
    let (digits, rest) = rest.split_at_checked(rest.iter().position(|byte| !byte.is_ascii_digit())?)?;
    let (salt, rest) = rest.strip_prefix(br#","salt":""#)?.split_at_checked(64)?;
    let body = rest.strip_prefix(br#"","body":"#)?.strip_suffix(b"}")?;
    let seq = str::from_utf8(digits).ok().filter(|text| *text == "0" || !text.starts_with('0'))?;
    Some((seq.parse().ok()?, from_hex(salt)?, body))
}

/// Checks the salt and body found for record `seq` against what it `committed` to.
pub(crate) fn check(seq: u64, committed: Option<&str>, found: Option<(&[u8], &[u8])>) -> Result<(), Damage> {
    match (committed, found) {
        (None, None) => Ok(()),
        (None, Some(_)) => Err(changed(seq, "was added: the record commits to none")),
        (Some(_), None) => Err(Damage::at(
            DamageKind::PayloadMissing,
            seq,
            format!("the payload of record {seq} is missing"),
        )),
        (Some(committed), Some((salt, body))) => match salt.try_into() {
            Ok(salt) if commitment(salt, body) == committed => Ok(()),
            _ => Err(changed(seq, "was changed: it is not what the record commits to")),
        },
    }
}

pub(crate) fn changed(seq: u64, how: &str) -> Damage {
    Damage::at(DamageKind::PayloadChanged, seq, format!("the payload of record {seq} {how}"))
}
