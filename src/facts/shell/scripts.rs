//! Whether a script for `sed`, `awk` or `jq` only turns its input into output.

use crate::contract::pattern;

/// Commands such as `e`, `r` and `w` run programs and open files. A command that is not recognised is assumed
/// to do so too.
pub(super) fn sed_only_edits(script: &str) -> bool {
    let between = |mark: char| format!(r"(?:[^{mark}\\\n]|\\.)*{mark}");
    let address = format!(r"(?:[0-9$+~]+|/{}I?)", between('/'));
    let replace = ['/', '|', '#', ',', '@', ':', '!', '%'].map(|mark| {
        let part = between(mark).replace('|', r"\|").replace(r"]\|\\.", r"]|\\.");
        format!(r"[sy][{mark}]{part}{part}[gpiImM0-9]*")
    });
    let command = format!(
        r"(?:[pdDPnNqQgGhHxl={{}}]|{}|[aic](?:\\\n)?(?:[^\n\\]|\\.|\\\n)*(?:\n|$))",
        replace.join("|")
    );
    let whole = format!(r"^(?:[\s;]*(?:{address}(?:, *{address})?)? *!? *{command})*[\s;]*$");
    // A delimiter inside brackets does not end the expression, so the parts would be misread.
    let hidden = |mark: char| {
        let opened = script.split(mark).any(|part| part.matches('[').count() > part.matches(']').count());
        opened && (mark == '/' || script.contains(&format!("s{mark}")))
    };
    let opens = pattern::compile(r"[/|#,@:!%;}\s][gpiImM0-9]*[ewWrR](\s|;|/|$)")
        .is_ok_and(|opens| opens.is_match(script));
    pattern::compile(&whole).is_ok_and(|whole| whole.is_match(script))
        && !(opens && "/|#,@:!%".chars().any(hidden))
}

pub(super) fn awk_only_prints(script: &str) -> bool {
    let reaches_out = r"(?s)system|getline|ENVIRON|ARGV|SYMTAB|@|(^|[^|])\|([^|]|$)|print.*>";
    // A `|` inside a simple regular expression is an alternation and not a pipe.
    let plain = pattern::compile(r"(^|[~!(&] ?)/[\w |^$.*+-]+/")
        .map(|plain| plain.replace_all(script, "$1").into_owned());
    let stripped = plain.ok().filter(|_| !script.contains('"')).unwrap_or_else(|| script.into());
    pattern::compile(reaches_out).is_ok_and(|reaches_out| !reaches_out.is_match(&stripped))
}

pub(super) fn jq_only_filters(script: &str) -> bool {
    pattern::compile(r"(^|[^.\w])(env|ENV|import|include)\b").is_ok_and(|reads| !reads.is_match(script))
}
