//! `[store]`.

use super::Project;
use super::schema::StoreSection;
use crate::contract::{Error, Result};
use crate::harness::builder::DEFAULT_STORE;
use crate::regular_file;
use crate::store::{Location, PostgresStore, check_clock, system_time};

impl Project {
    pub(crate) fn store_location(&self) -> Result<Location> {
        // Every command that uses a store calls this first, so the clock is checked before any library can
        // panic on an invalid time.
        check_clock(system_time())?;
        let section = &self.config.store;
        let url = match (&section.url, &section.url_env) {
            (None, None) => format!("sqlite:{DEFAULT_STORE}"),
            (Some(url), None) => url.clone(),
            (None, Some(variable)) => std::env::var(variable).map_err(|_| {
                self.error_at("store.url_env", "the environment variable that it names is not set")
            })?,
            (Some(_), Some(_)) => return Err(self.error_at("store", "give either `url` or `url_env`")),
        };
        if ["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Ok(Location::Postgres(self.postgres(url).into()));
        }
        let StoreSection { schema, key_file, connections, lease, timeout, .. } = section;
        if schema.is_some()
            || key_file.is_some()
            || connections.is_some()
            || lease.is_some()
            || timeout.is_some()
        {
            return Err(self.error_at("store", "only PostgreSQL takes more than a `url`"));
        }
        // The URL is not quoted, since it may hold a password.
        let path = url.strip_prefix("sqlite://").or_else(|| url.strip_prefix("sqlite:"));
        let path = path.filter(|path| !path.is_empty() && *path != ":memory:").ok_or_else(|| {
            self.error_at(
                "store.url",
                format!("it must name a file, like `sqlite:{DEFAULT_STORE}`, or start with `postgres://`"),
            )
        })?;
        let path = self.folder.join(path);
        regular_file::check(&path).map_err(|error| {
            Error::failed(format!("cannot open the store at {}: {error}", path.display()))
        })?;
        Ok(Location::File(path))
    }

    fn postgres(&self, url: String) -> PostgresStore {
        let section = &self.config.store;
        let usual = PostgresStore::new(url);
        PostgresStore {
            schema: section.schema.clone().unwrap_or(usual.schema),
            key_file: self.folder.join(section.key_file.as_ref().unwrap_or(&usual.key_file)),
            connections: section.connections.map_or(usual.connections, Into::into),
            lease: section.lease.map_or(usual.lease, Into::into),
            timeout: section.timeout.map_or(usual.timeout, Into::into),
            url: usual.url,
        }
    }
}
