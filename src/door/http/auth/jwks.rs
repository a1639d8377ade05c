//! An identity provider's public keys, from a file or a URL.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde_json::Value;
use url::{Host, Url};

use crate::contract::limits::JWKS_BYTES;
use crate::contract::{Error, Result, json, lock};
use crate::harness::files;
use crate::net;

/// After this the keys are read again, so that one that was withdrawn stops working.
const FRESH_FOR: Duration = Duration::from_secs(300);
/// How long they outlast a provider that is down.
const USABLE_FOR: Duration = Duration::from_secs(3600);
/// Or anyone could have the provider called once for each request, by making up key ids.
const RETRY_AFTER: Duration = Duration::from_secs(10);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Keys {
    source: Source,
    known: Mutex<Option<Arc<Known>>>,
    /// When a read last failed, or was made for an unknown key. It is held during a read.
    throttled: tokio::sync::Mutex<Option<Instant>>,
}

enum Source {
    File(PathBuf),
    Url(Url),
}

struct Known {
    keys: Vec<(Jwk, DecodingKey)>,
    read: Instant,
}

impl Keys {
    /// A file is read at once, so that a mistake shows at the start.
    pub(super) fn new(place: &str) -> Result<Self> {
        let (source, known) = match place.contains("://") {
            true => (Source::Url(protected(place)?), None),
            false => (Source::File(place.into()), Some(Known::of(&files::read_text(Path::new(place))?)?)),
        };
        Ok(Self { source, known: Mutex::new(known), throttled: Default::default() })
    }

    pub(super) async fn find(&self, id: Option<&str>, algorithm: Algorithm) -> Result<Option<DecodingKey>> {
        let within = |age| self.known(age).and_then(|known| known.find(id, algorithm));
        if let Some(key) = within(FRESH_FOR) {
            return Ok(Some(key));
        }
        let mut throttled = self.throttled.lock().await;
        // Another request may have read them meanwhile.
        if within(FRESH_FOR).is_none() && throttled.is_none_or(|at| at.elapsed() >= RETRY_AFTER) {
            let was_due = self.known(FRESH_FOR).is_none();
            // Set first, since this is dropped if its client hangs up.
            *throttled = Some(Instant::now());
            match self.read().await {
                Ok(known) => {
                    *lock(&self.known) = Some(known);
                    throttled.take_if(|_| was_due);
                }
                Err(error) if within(USABLE_FOR).is_none() => return Err(error),
                Err(_) => {}
            }
        }
        let known = self.known(USABLE_FOR).ok_or_else(|| unusable("it could not be read a moment ago"))?;
        Ok(known.find(id, algorithm))
    }

    fn known(&self, age: Duration) -> Option<Arc<Known>> {
        self.known
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
            .filter(|known| known.read.elapsed() < age)
    }

    async fn read(&self) -> Result<Arc<Known>> {
        let url = match &self.source {
            Source::File(path) => return Known::of(&files::read_text(path)?),
            Source::Url(url) => url.clone(),
        };
        let failed = |error| unusable(net::cause(error));
        let mut response = net::client()?.get(url).timeout(FETCH_TIMEOUT).send().await.map_err(failed)?;
        if !response.status().is_success() {
            return Err(unusable(format!("its server answered {}", response.status())));
        }
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > JWKS_BYTES {
                return Err(unusable(format!("it is larger than {JWKS_BYTES} bytes")));
            }
        }
        Known::of(&String::from_utf8_lossy(&bytes))
    }
}

impl Known {
    /// Keys of other kinds are passed over. A shared secret is one: anyone who can read it could sign.
    fn of(text: &str) -> Result<Arc<Self>> {
        let set = json::parse_rounding(text).map_err(|_| unusable("it is not JSON"))?;
        let usable = |key: &Value| {
            let jwk = Jwk::deserialize(key).ok()?;
            let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
            let key = DecodingKey::from_jwk(&jwk).ok()?;
            (signs && key.family() != AlgorithmFamily::Hmac).then_some((jwk, key))
        };
        let keys =
            set.get("keys").and_then(Value::as_array).ok_or_else(|| unusable("it has no list of `keys`"))?;
        Ok(Arc::new(Self { keys: keys.iter().filter_map(usable).collect(), read: Instant::now() }))
    }

    /// A token may leave out its key's id only if there is one key.
    fn find(&self, id: Option<&str>, algorithm: Algorithm) -> Option<DecodingKey> {
        let fits = |(jwk, key): &&(Jwk, DecodingKey)| {
            id.map_or(self.keys.len() == 1, |id| jwk.common.key_id.as_deref() == Some(id))
                && key.family().algorithms().contains(&algorithm)
                && jwk
                    .common
                    .key_algorithm
                    .as_ref()
                    .is_none_or(|own| json::word(own) == json::word(&algorithm))
        };
        self.keys.iter().find(fits).map(|(_, key)| key.clone())
    }
}

/// Whoever could change the keys on their way could be anyone.
fn protected(url: &str) -> Result<Url> {
    let url = Url::parse(url).map_err(unusable)?;
    let is_local = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    match url.scheme() {
        "https" => Ok(url),
        "http" if is_local => Ok(url),
        _ => Err(unusable("its URL must be https, or http on loopback")),
    }
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::config(format!("`server.jwt.jwks` cannot be used: {cause}"))
}
