//! Builtins that regorus lacks, or in which it differs from OPA.

use anyhow::{Result, anyhow, bail};
use hmac::{Hmac, KeyInit, Mac};
use ipnet::{IpNet, Ipv4Net};
use regorus::Value;
use sha2::{Digest, Sha256};

use super::string;
use crate::contract::json;
use crate::policy::messages::kind;

/// Counts a string's characters, as OPA does. regorus counts UTF-16 units.
pub(super) fn count(args: &[Value]) -> Result<Value> {
    Ok(match args.first().unwrap_or(&Value::Null) {
        Value::String(text) => text.chars().count(),
        Value::Array(items) => items.len(),
        Value::Set(elements) => elements.len(),
        Value::Object(fields) => fields.len(),
        other => bail!("expected a string or a collection, not {}", kind(other)),
    }
    .into())
}

/// Go maps each character on its own, so a final sigma is an ordinary one and `İ` is `i`.
pub(super) fn lower(args: &[Value]) -> Result<Value> {
    let text = string(args, 0)?;
    Ok(match text.is_ascii() {
        true => text.to_ascii_lowercase(),
        false => text.chars().filter_map(|character| character.to_lowercase().next()).collect(),
    }
    .into())
}

/// Go leaves a character such as `ß` unchanged, because its upper case is two characters.
pub(super) fn upper(args: &[Value]) -> Result<Value> {
    let capital = |character: char| match character.to_uppercase() {
        mut capitals if capitals.len() == 1 => capitals.next().unwrap_or(character),
        _ => character,
    };
    Ok(string(args, 0)?.chars().map(capital).collect::<String>().into())
}

/// An address or a range. An IPv4 address that is written as IPv6 is that IPv4 address.
fn network(text: &str) -> Result<IpNet> {
    let parsed = text
        .parse::<IpNet>()
        .or_else(|_| format!("{text}/{}", if text.contains(':') { 128 } else { 32 }).parse());
    let network =
        parsed.map_err(|_| anyhow!("expected an IP address, or a range such as 10.0.0.0/8"))?.trunc();
    let IpNet::V6(long) = network else { return Ok(network) };
    let mapped = long.addr().to_ipv4_mapped().zip(long.prefix_len().checked_sub(96));
    Ok(mapped.and_then(|(address, length)| Ipv4Net::new(address, length).ok()).map_or(network, IpNet::V4))
}

pub(super) fn cidr_contains(args: &[Value]) -> Result<Value> {
    Ok(network(string(args, 0)?)?.contains(&network(string(args, 1)?)?).into())
}

pub(super) fn cidr_intersects(args: &[Value]) -> Result<Value> {
    let (one, other) = (network(string(args, 0)?)?, network(string(args, 1)?)?);
    Ok((one.contains(&other) || other.contains(&one)).into())
}

pub(super) fn hash<D: Digest>(args: &[Value]) -> Result<Value> {
    Ok(hex::encode(D::digest(string(args, 0)?)).into())
}

pub(super) fn hmac_sha256(args: &[Value]) -> Result<Value> {
    let keyed = Hmac::<Sha256>::new_from_slice(string(args, 1)?.as_bytes())?;
    Ok(hex::encode(keyed.chain_update(string(args, 0)?).finalize().into_bytes()).into())
}

/// `[true, []]`, or `false` and the first mismatch. Either argument may be JSON text.
pub(super) fn match_schema(args: &[Value]) -> Result<Value> {
    let [document, schema] = [0, 1].map(|position| match args.get(position).unwrap_or(&Value::Null) {
        Value::String(text) => json::parse(text).map_err(|error| anyhow!("a string must be JSON: {error}")),
        other => Ok(json::of(other)),
    });
    let document = document?;
    let schema = schema?;
    // Patterns take linear time with this engine, and no schema is fetched.
    let options = jsonschema::options().with_pattern_options(jsonschema::PatternOptions::regex());
    let validator = options.build(&schema).map_err(|error| anyhow!("the schema is invalid: {error}"))?;
    let Err(mismatch) = validator.validate(&document) else {
        return Ok(serde_json::json!([true, []]).into());
    };
    let place = mismatch.instance_path().to_string().trim_start_matches('/').replace('/', ".");
    let field = if place.is_empty() { "(Root)".into() } else { place };
    let problem = mismatch.masked().to_string();
    let error = serde_json::json!({"field": field, "desc": problem, "error": format!("{field}: {problem}")});
    Ok(serde_json::json!([false, [error]]).into())
}
