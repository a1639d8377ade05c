//! Moves imports to the top of a file. OPA accepts an import below a rule, and regorus does not.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

/// `source` with each import that follows a rule moved to the package's line. No rule changes its line.
pub(super) fn moved_to_top(source: &str) -> String {
    static PARTS: LazyLock<Option<Regex>> = LazyLock::new(|| {
        // Comments and strings come first, so that nothing in them is taken for a declaration.
        let declaration = r#"(?:[\w.]|\["[^"\n]*"\])+(?:[ \t]+as[ \t]+\w+)?"#;
        let parts =
            r#"(?m)#.*|`[^`]*`|"(?:[^"\\\n]|\\.)*"|^[ \t]*((?:package|import)[ \t]+DECLARATION)|(\w+)"#;
        Regex::new(&parts.replace("DECLARATION", declaration)).ok()
    });
    // Compiling the pattern would slow every start, and most files have their imports in the first paragraphs.
    let is_header = |line: &&str| {
        ["package", "import", "#"].iter().any(|start| line.starts_with(start)) || line.is_empty()
    };
    let may_have_late =
        source.lines().map(str::trim).skip_while(is_header).any(|line| line.starts_with("import"));
    let Some(parts) = may_have_late.then(|| PARTS.as_ref()).flatten() else { return source.into() };
    let mut package_end = None;
    let mut has_rule = false;
    let mut late = Vec::<Range<usize>>::new();
    for part in parts.captures_iter(source) {
        match part.get(1) {
            Some(package) if package_end.is_none() => package_end = Some(package.end()),
            Some(import) if has_rule && import.as_str().starts_with("import") => late.push(import.range()),
            _ => has_rule |= part.get(2).is_some(),
        }
    }
    let imports: String =
        late.iter().filter_map(|range| source.get(range.clone())).flat_map(|import| [" ", import]).collect();
    let mut moved = source.to_owned();
    late.into_iter().rev().for_each(|range| moved.replace_range(range, ""));
    moved.insert_str(package_end.unwrap_or(0), &imports);
    moved
}
