//! Rego policies: loading a bundle, checking it, and mounting its packages on the chain.

mod bundle;
mod diagnostic;
mod engine;
mod outputs;
mod package;
mod structure;
mod syntax;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use bundle::{Bundle, Source};
pub(crate) use diagnostic::Diagnostic;

use crate::chain::Mounted;
use engine::Engines;
use package::Package;

/// Turns a bundle's Rego into policies, one for each package that names a seam.
pub(crate) fn compile(bundle: &Bundle, time_limit: Duration) -> Result<Vec<Mounted>, Vec<Diagnostic>> {
    let engines = Arc::new(Engines::new(bundle)?);
    let packages = structure::packages(engines.modules())?;
    let mount = |declared| {
        let package = Package::new(declared, Arc::clone(&engines), time_limit);
        let rewrites = package.rewrites();
        Mounted::new(Arc::new(package)).rewrites(rewrites)
    };
    Ok(packages.into_iter().map(mount).collect())
}
