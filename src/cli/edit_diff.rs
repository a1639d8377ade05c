//! What a call of `edit` or `write` changes, for a person to read.

use std::time::Duration;

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

/// The time limit of a diff. After it, the result is still correct, but may not be minimal.
pub(super) const DIFF_TIME: Duration = Duration::from_millis(200);

/// Each line with its sign: `-`, `+` or a space. A `write` shows the whole of the new file.
pub(super) fn lines(tool: &str, args: &Value) -> Option<Vec<(char, String)>> {
    let text = |name: &str| args.get(name)?.as_str();
    let (old, new) = match tool {
        "edit" => text("old").zip(text("new"))?,
        "write" => ("", text("content")?),
        _ => return None,
    };
    let [old, new] = [old, new].map(|text| text.lines().collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&old, &new);
    let signed = diff.iter_all_changes().map(|change| {
        let sign = match change.tag() {
            ChangeTag::Delete => '-',
            ChangeTag::Insert => '+',
            ChangeTag::Equal => ' ',
        };
        (sign, change.value().to_owned())
    });
    Some(signed.collect())
}
