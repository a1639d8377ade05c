//! Pinning what an MCP server says its tools are, and holding a tool whose definition changes.

use serde_json::{Value, json};

use super::{Gate, Scope, Work};
use crate::audit::{Entry, Kind};
use crate::chain::Finding;
use crate::contract::text::did_you_mean;
use crate::contract::{Error, Principal, Result};
use crate::store::Pin;

/// A definition that a server offers now.
pub(crate) struct Offer {
    pub tool: String,
    pub definition: Value,
    /// Whether we wrote it ourselves, so that there is nothing to review.
    pub ours: bool,
}

impl Gate {
    pub(crate) fn pins(&self) -> Result<Vec<Pin>> {
        self.store.read(|tx| tx.pins())
    }

    /// Pins the offers of a server that is new, and holds whatever differs from its pin.
    pub(crate) fn review_offers(
        &self,
        server: &str,
        identity: &str,
        offers: &[Offer],
        by: &Principal,
    ) -> Result<()> {
        let reviewed = self.transact(&Scope::of(by.clone()), |work| {
            let pins = offers.iter().map(|offer| work.tx.pin(&offer.tool)).collect::<Result<Vec<_>>>()?;
            // A known server under another command line, such as a later version, is not new.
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
                work.keep_pin(
                    &Pin { tool: offer.tool.clone(), server: server.into(), accepted, held },
                    status,
                    by,
                )?;
            }
            Ok(())
        });
        reviewed.map(drop)
    }

    /// Accepts the held definition of `tool`, provided that it is still the one with `digest`.
    pub(crate) fn accept_pin(&self, tool: &str, digest: Option<&str>, by: &Principal) -> Result<Pin> {
        let rules = &self.settings.approvals;
        if !rules.roles.is_empty() && !rules.roles.iter().any(|role| by.roles.contains(role)) {
            let roles = rules.roles.join(" or ");
            return Err(Error::forbidden(format!(
                "{} may not accept definitions; that takes the role {roles}",
                by.id
            )));
        }
        let accepted = self.transact(&Scope::of(by.clone()), |work| {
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
            work.keep_pin(&Pin { accepted: pin.held.clone(), held: None, ..pin.clone() }, "accepted", by)?;
            Ok(pin.clone())
        });
        Ok(accepted?.0)
    }
}

impl Work<'_> {
    fn keep_pin(&self, pin: &Pin, status: &str, by: &Principal) -> Result<()> {
        self.tx.save_pin(pin)?;
        // A held name is the server's free text until someone has accepted it.
        let entry =
            Entry { tool: pin.accepted.as_ref().map(|_| pin.tool.clone()), ..self.entry(Kind::Pin, status) };
        let definition = pin.held.as_ref().or(pin.accepted.as_ref());
        self.record(
            entry,
            &json!({"tool": pin.tool, "server": pin.server, "definition": definition, "by": by}),
        )
    }

    /// The refusal of a call of `tool`, if it is a server's and its definition is held.
    pub(super) fn held(&self, tool: &str) -> Result<Option<Finding>> {
        let is_served = self.gate.rules().catalog.find(tool).is_ok_and(|tool| tool.spec.is_pinned());
        let is_held = is_served && self.tx.pin(tool)?.is_some_and(|pin| pin.held.is_some());
        let reason = || {
            format!("the definition of {tool} is new or has changed, and is held until someone accepts it")
        };
        Ok(is_held.then(|| Finding::refusal("pin", reason())))
    }
}
