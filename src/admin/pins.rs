//! Pinning the definitions of an MCP server's tools. A changed definition is held until someone accepts it.

use serde_json::{Value, json};

use crate::audit::{Entry, Kind};
use crate::contract::text::did_you_mean;
use crate::contract::{Error, Principal, Result};
use crate::gate::{Gate, Scope, Transaction};
use crate::machine::Log;
use crate::store::Pin;

/// A definition that a server offers now.
pub(crate) struct Offer {
    pub tool: String,
    pub definition: Value,
    /// Whether Seamgate wrote the definition itself, so that there is nothing to review.
    pub ours: bool,
}

pub(crate) fn list(gate: &Gate) -> Result<Vec<Pin>> {
    gate.store().read(|tx| tx.pins())
}

/// Pins the definitions of a new server. For a known server, holds each definition that differs from its pin.
pub(crate) fn review_offers(
    gate: &Gate,
    server: &str,
    identity: &str,
    offers: &[Offer],
    by: &Principal,
) -> Result<()> {
    let reviewed = gate.transact(&Scope::of(by.clone()), |work| {
        let pins = offers.iter().map(|offer| work.tx.pin(&offer.tool)).collect::<Result<Vec<_>>>()?;
        // A server with a new command line, such as a later version, does not count as new if any of its
        // tools is already pinned.
        let is_new = work.tx.meet_server(identity)?
            && offers.iter().zip(&pins).all(|(offer, pin)| offer.ours || pin.is_none());
        for (offer, pin) in offers.iter().zip(pins) {
            let (accepted, held) = pin.map_or((None, None), |pin| (pin.accepted, pin.held));
            let offered = Some(offer.definition.clone());
            let (status, accepted, held) = match () {
                () if accepted == offered && held.is_some() => ("restored", accepted, None),
                () if accepted == offered || held == offered => continue,
                () if is_new || offer.ours => ("pinned", offered, None),
                () => ("held", accepted, offered),
            };
            keep(work, &Pin { tool: offer.tool.clone(), server: server.into(), accepted, held }, status, by)?;
        }
        Ok(())
    });
    reviewed.map(drop)
}

/// Accepts the held definition of `tool`, provided that it is still the one with `digest`.
pub(crate) fn accept(gate: &Gate, tool: &str, digest: Option<&str>, by: &Principal) -> Result<Pin> {
    let rules = &gate.settings().approvals;
    if !rules.roles.is_empty() && !rules.roles.iter().any(|role| by.roles.contains(role)) {
        let roles = rules.roles.join(" or ");
        return Err(Error::forbidden(format!(
            "{} may not accept definitions; that takes the role {roles}",
            by.id
        )));
    }
    let accepted = gate.transact(&Scope::of(by.clone()), |work| {
        let held: Vec<_> = work.tx.pins()?.into_iter().filter(|pin| pin.held.is_some()).collect();
        let pin = held.iter().find(|pin| pin.tool == tool).ok_or_else(|| {
            let hint = did_you_mean(tool, held.iter().map(|pin| pin.tool.as_str()));
            Error::usage(format!("no definition of `{tool}` is held{hint}"))
        })?;
        if digest.is_some() && digest != pin.digest().as_deref() {
            return Err(Error::failed(format!(
                "the held definition of `{tool}` has another digest; review it with `seamgate mcp pins list`"
            )));
        }
        keep(work, &Pin { accepted: pin.held.clone(), held: None, ..pin.clone() }, "accepted", by)?;
        Ok(pin.clone())
    });
    Ok(accepted?.0)
}

fn keep(work: &Transaction<'_>, pin: &Pin, status: &str, by: &Principal) -> Result<()> {
    work.tx.save_pin(pin)?;
    // Until a definition is accepted, the tool's name is free text from the server, so it goes only in the
    // payload.
    let entry = Entry {
        tool: pin.accepted.as_ref().map(|_| pin.tool.clone()),
        ..work.actor.entry(Kind::Pin, Some(status))
    };
    let definition = pin.held.as_ref().or(pin.accepted.as_ref());
    work.apply(&Log::record(
        entry,
        json!({"tool": pin.tool, "server": pin.server, "definition": definition, "by": by}),
    ))
}
