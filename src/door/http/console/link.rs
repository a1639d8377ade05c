//! The one-time link that lets the first person in, before there are tokens.

use std::net::SocketAddr;
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::{Console, browser, paths};
use crate::contract::{Principal, Result};
use crate::door::http::Server;

const LIFE: Duration = Duration::from_secs(15 * 60);

pub(super) struct Link {
    secret: String,
    until: Instant,
    candidates: Vec<Principal>,
}

pub(super) enum Redeemed {
    /// The link has now been used, to sign in as this principal.
    As(String),
    /// The link is still valid, and its holder must choose one of these principals.
    Choose(Vec<Principal>),
    Refused,
}

impl Server {
    /// Tells the console its address. Returns a one-time link if the server listens only on loopback and
    /// nobody has another way to sign in. The link signs in as `name`, if that is given.
    pub(crate) fn open_console(&self, address: SocketAddr, name: Option<&str>) -> Result<Option<String>> {
        if !address.ip().is_unspecified() {
            self.harness.link_to_console(format!("http://{address}"));
        }
        if !address.ip().is_loopback() || self.settings.public_url.is_some() || self.auth.admits_people()? {
            return Ok(None);
        }
        let secret = browser::new_secret()?;
        // A fragment is never sent in a request, so it reaches no access log and no `Referer`.
        let url = format!("http://{address}{}#{secret}", paths::SIGN_IN);
        let until = Instant::now() + LIFE;
        let candidates = self.auth.candidates(name);
        *self.console.link() = Some(Link { secret, until, candidates });
        Ok(Some(url))
    }
}

impl Console {
    pub(super) fn redeem(&self, secret: &str, name: &str, now: Instant) -> Redeemed {
        let mut current = self.link();
        let works = |link: &&Link| now < link.until && browser::is_same_secret(secret, &link.secret);
        let Some(Link { candidates, .. }) = current.as_ref().filter(works) else { return Redeemed::Refused };
        let chosen = candidates.iter().find(|person| candidates.len() == 1 || person.id == name);
        let Some(name) = chosen.map(|person| person.id.clone()) else {
            return Redeemed::Choose(candidates.clone());
        };
        *current = None;
        Redeemed::As(name)
    }

    fn link(&self) -> MutexGuard<'_, Option<Link>> {
        self.link.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_runs_out() {
        let console = Console::default();
        let now = Instant::now();
        let candidates = vec![Principal::new("maria")];
        *console.link() = Some(Link { secret: "right".into(), until: now + LIFE, candidates });
        assert!(matches!(console.redeem("right", "", now + LIFE), Redeemed::Refused));
        assert!(matches!(console.redeem("right", "", now), Redeemed::As(name) if name == "maria"));
    }
}
