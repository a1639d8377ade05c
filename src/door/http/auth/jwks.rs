//! An identity provider's public keys, from a file or a URL.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::signature::Algorithm;
use crate::contract::{Error, Result, json, lock};
use crate::harness::files;
use crate::net::identity;

/// How long keys are cached. They are then read again, so that a withdrawn key stops working.
const FRESH_FOR: Duration = Duration::from_secs(300);
/// How long cached keys stay usable while the provider is down.
const USABLE_FOR: Duration = Duration::from_secs(3600);
/// The shortest time between retries. Without it, anyone could cause one call to the provider per request by
/// making up key ids.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Keys {
    source: Source,
    /// The name of the key set in error messages.
    name: &'static str,
    known: Mutex<Option<Arc<Known>>>,
    /// When a read last failed, or was caused by an unknown key id. The lock is held during a read.
    throttled: tokio::sync::Mutex<Option<Instant>>,
}

enum Source {
    File(PathBuf),
    Url(Url),
}

struct Known {
    keys: Vec<Key>,
    read: Instant,
}

struct Key {
    id: Option<String>,
    /// The only algorithm that the key may be used with, if the key names one.
    algorithm: Option<String>,
    public: DecodingKey,
}

impl Keys {
    /// `place` is a URL or a file. A file is read immediately, so that a mistake is reported at startup.
    pub(super) fn new(place: &str, name: &'static str) -> Result<Self> {
        if place.contains("://") {
            return Ok(Self::at(
                identity::protected_url(place).map_err(|cause| unusable(name, cause))?,
                name,
            ));
        }
        let known = Mutex::new(Some(Known::in_file(Path::new(place), name)?));
        Ok(Self { source: Source::File(place.into()), name, known, throttled: Default::default() })
    }

    pub(super) fn at(url: Url, name: &'static str) -> Self {
        Self { source: Source::Url(url), name, known: Mutex::default(), throttled: Default::default() }
    }

    pub(super) async fn find(&self, id: Option<&str>, algorithm: Algorithm) -> Result<Option<DecodingKey>> {
        let within = |age| self.known(age).and_then(|known| known.find(id, algorithm));
        if let Some(key) = within(FRESH_FOR) {
            return Ok(Some(key));
        }
        let mut throttled = self.throttled.lock().await;
        // Another request may have read the keys while this one waited for the lock.
        if within(FRESH_FOR).is_none() && throttled.is_none_or(|at| at.elapsed() >= RETRY_AFTER) {
            let was_due = self.known(FRESH_FOR).is_none();
            // Set before the read, because this future is dropped if the client disconnects.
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
        let known =
            self.known(USABLE_FOR).ok_or_else(|| unusable(self.name, "it could not be read a moment ago"))?;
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
        match &self.source {
            Source::File(path) => Known::in_file(path, self.name),
            Source::Url(url) => {
                let set = identity::json(|client| client.get(url.clone())).await;
                Known::of(&set.map_err(|cause| unusable(self.name, cause))?, self.name)
            }
        }
    }
}

impl Known {
    fn in_file(path: &Path, name: &str) -> Result<Arc<Self>> {
        let set = json::parse_rounding(&files::read_text(path)?);
        Self::of(&set.map_err(|_| unusable(name, "it is not JSON"))?, name)
    }

    /// Parses a key set, and skips keys that are not public signing keys. Shared secrets are skipped because
    /// anyone who can read the set could sign with them.
    fn of(set: &Value, name: &str) -> Result<Arc<Self>> {
        let usable = |key: &Value| {
            let jwk = Jwk::deserialize(key).ok()?;
            let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
            let public =
                DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            let algorithm = key.get("alg").and_then(Value::as_str).map(String::from);
            signs.then_some(Key { id: jwk.common.key_id, algorithm, public })
        };
        let keys = set.get("keys").and_then(Value::as_array);
        let keys = keys.ok_or_else(|| unusable(name, "it has no list of `keys`"))?;
        Ok(Arc::new(Self { keys: keys.iter().filter_map(usable).collect(), read: Instant::now() }))
    }

    /// A token may leave out its key's id only if there is one key.
    fn find(&self, id: Option<&str>, algorithm: Algorithm) -> Option<DecodingKey> {
        let fits = |key: &&Key| {
            id.map_or(self.keys.len() == 1, |id| key.id.as_deref() == Some(id))
                && key.public.family() == algorithm.family()
                && key.algorithm.clone().is_none_or(|own| Algorithm::try_from(own).ok() == Some(algorithm))
        };
        self.keys.iter().find(fits).map(|key| key.public.clone())
    }
}

fn unusable(name: &str, cause: impl std::fmt::Display) -> Error {
    Error::config(format!("{name} cannot be used: {cause}"))
}
