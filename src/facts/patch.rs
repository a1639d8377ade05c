//! Which files a patch in Codex's format changes.

use schemars::JsonSchema;
use serde::Serialize;

use super::path::{self, PathFacts};
use super::workspace::Site;

const HEADERS: [&str; 4] = ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];
const MAX_FILES: usize = 512;

#[derive(Debug, Serialize, JsonSchema)]
pub(super) struct PatchFacts {
    known: bool,
    /// The files that it adds, changes, moves or deletes.
    paths: Vec<PathFacts>,
}

pub(super) fn facts(site: &Site, patch: Option<&str>) -> PatchFacts {
    // Codex also accepts a header that is indented.
    let lines = patch.unwrap_or_default().lines().map(str::trim);
    let mut names = lines.filter_map(|line| HEADERS.iter().find_map(|header| line.strip_prefix(header)));
    let paths: Vec<_> =
        names.by_ref().take(MAX_FILES).map(|name| path::facts(site, Some(&name.into()))).collect();
    let known = !paths.is_empty() && names.next().is_none() && paths.iter().all(|path| path.known);
    PatchFacts { known, paths }
}
