//! Files in a policy folder that look like Rego and are not loaded, so that their rules do not apply.

use std::io::Read;
use std::path::Path;

use super::files::files_under;
use super::policies::FileKind;
use super::reload::PolicySources;
use crate::contract::Result;
use crate::contract::text::without_bom;
use crate::policy::Diagnostic;
use crate::regular_file;

/// The suffixes that editors and merge tools give to backup copies.
const BACKUP_ENDINGS: [&str; 5] = ["~", ".bak", ".orig", ".old", ".swp"];
/// How much of a file is read. It is enough for a licence comment and the `package` line after it.
const START_BYTES: u64 = 8192;

impl PolicySources {
    /// A warning for each such file.
    pub(crate) fn unloaded_files(&self) -> Result<Vec<Diagnostic>> {
        // A file that is named in `policy.paths` is loaded whatever it is called.
        let is_named = |file: &Path| self.paths.iter().any(|(_, path)| path == file);
        let mut warnings = Vec::new();
        for (base, path) in &self.paths {
            for file in files_under(path, 0)? {
                if FileKind::of(&file) == FileKind::Other && !is_named(&file) && looks_like_rego(&file) {
                    warnings.push(Diagnostic::warning_about_file(
                        file.strip_prefix(base).unwrap_or(&file).display().to_string(),
                        "this looks like Rego, but it is not loaded, so its rules do not apply; \
                         end its name in `.rego`, or move it out of the policy folder",
                    ));
                }
            }
        }
        warnings.sort();
        warnings.dedup();
        Ok(warnings)
    }
}

fn looks_like_rego(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let mut originals = BACKUP_ENDINGS.iter().filter_map(|ending| name.strip_suffix(ending));
    if originals.any(|original| file.with_file_name(original).is_file()) {
        return false;
    }
    let is_rego = |extension: &str| extension.trim_end_matches(['~', ' ']).eq_ignore_ascii_case("rego");
    name.split('.').skip(1).any(is_rego) || starts_as_a_policy(file)
}

fn starts_as_a_policy(file: &Path) -> bool {
    let mut start = Vec::new();
    let read = regular_file::open(file).and_then(|file| file.take(START_BYTES).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let mut code =
        without_bom(&start).lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    read.is_ok() && code.next().is_some_and(|line| line.starts_with("package seamgate."))
}
