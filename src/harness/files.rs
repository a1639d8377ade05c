//! Reading the files that people write.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::contract::bulk::check_yaml;
use crate::contract::limits::FILE_BYTES;
use crate::contract::text::without_bom;
use crate::contract::{Error, Result, json};
use crate::regular_file;

/// Folders nested deeper than this are assumed to be a loop of symbolic links.
const MAX_FOLDER_DEPTH: usize = 32;

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let problem =
        |cause: &dyn std::fmt::Display| Error::config(format!("cannot read {}: {cause}", path.display()));
    let mut bytes = Vec::new();
    regular_file::open(path)
        .and_then(|file| file.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| problem(&error))?;
    if bytes.len() > FILE_BYTES {
        return Err(problem(&format!("it is larger than {FILE_BYTES} bytes; split it")));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| problem(&"it is not UTF-8 text; save it again as UTF-8"))?;
    Ok(without_bom(&text).replace("\r\n", "\n"))
}

pub(crate) fn read_json(path: &Path) -> Result<Value> {
    json::parse_rounding(&read_text(path)?)
        .map_err(|error| Error::config(format!("{} is not valid JSON: {error}", path.display())))
}

/// A JSON file, or a YAML one.
pub(crate) fn read_document(path: &Path) -> Result<Value> {
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        return read_json(path);
    }
    parse_yaml(&path.display().to_string(), &read_text(path)?)
}

pub(super) fn parse_yaml(name: &str, text: &str) -> Result<Value> {
    let invalid = |cause: &dyn std::fmt::Display| Error::config(format!("{name} is not valid YAML: {cause}"));
    check_yaml(text).map_err(|cause| invalid(&cause))?;
    let mut yaml: yaml_serde::Value = yaml_serde::from_str(text).map_err(|error| invalid(&error))?;
    // Merges are repeated, because one pass leaves the `<<` key of a mapping that is itself merged into
    // another.
    let mut unmerged = yaml_serde::Value::Null;
    while yaml != unmerged {
        unmerged = yaml.clone();
        yaml.apply_merge().map_err(|error| invalid(&error))?;
    }
    // Convert through JSON text, so that the keys `1` and `"1"` count as duplicates and JSON's limit on
    // nesting applies.
    serde_json::to_string(&yaml).and_then(|text| json::parse_rounding(&text)).map_err(|error| invalid(&error))
}

/// Every file at or below `path`, sorted by name. Hidden files and folders are skipped.
pub(crate) fn files_under(path: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let problem = |cause: &dyn std::fmt::Display| {
        Error::config(format!("cannot read the policies at {}: {cause}", path.display()))
    };
    if !fs::metadata(path).map_err(|error| problem(&error))?.is_dir() {
        return Ok(vec![path.into()]);
    }
    if depth > MAX_FOLDER_DEPTH {
        return Err(problem(&"the folders nest too deeply; is there a link to a parent?"));
    }
    let mut entries: Vec<_> =
        fs::read_dir(path).and_then(Iterator::collect::<Result<_, _>>).map_err(|error| problem(&error))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    Ok(entries
        .iter()
        .map(|entry| files_under(&entry.path(), depth + 1))
        .collect::<Result<Vec<_>>>()?
        .concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yaml_merges_follow_one_another() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "a: &a {x: 1}\nb: &b {<<: *a, y: 2}\nc: {<<: *b}").unwrap();
        assert_eq!(read_document(file.path()).unwrap()["c"], serde_json::json!({"x": 1, "y": 2}));
    }
}
