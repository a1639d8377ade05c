//! The store: its formats, migrations and damage, and PostgreSQL.

#[cfg(feature = "server")]
mod damage;
pub(crate) mod format_1;
mod migration;
mod postgres;
#[cfg(all(feature = "postgres", feature = "server"))]
mod postgres_links;
