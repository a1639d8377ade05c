//! Detects text that a real shell and the parser would read differently.

use brush_parser::ast;

use crate::contract::pattern;

/// `{name}>file` is a redirection that sets a variable, and the `#` of `<(a)#` starts no comment.
const IN_ANY_SHELL: &str = r"(?s)(^|[^$])\{\w+(\[.*\])?\}[<>]|[<>]\(.*\)(\\\n)*#";
/// Syntax that only bash is sure to support.
const IN_OTHER_SHELLS: &str = r"\[\[|&>|\$'|\{\S*(,|\.\.)";
/// After `<<`, the parser loses track of brackets, and starts the here-document at the next line break. It
/// also takes `<<` for an operator in places where it is only text.
const AROUND_DOCUMENTS: &str = concat!(
    r#"<<([^\n'"`(){}\[\\]|\\\w|'[^'\n]*'|"[^"\n`(){}\[\\]*")*"#,
    r#"([`(){}\[]|\\\W|'[^'\n]*\n|"[^"\n]*[\n`(){}\[\\])"#,
    r"|\$[{\[][^}\]]*<<|=~.*<<",
);

fn has(text: &str, form: &str) -> bool {
    pattern::compile(form).ok().is_none_or(|form| form.is_match(text))
}

/// Whether a shell may read `script` differently. `foreign` means that the shell may not be bash.
pub(super) fn script(script: &str, foreign: bool) -> bool {
    has(script, IN_ANY_SHELL)
        || foreign && has(script, IN_OTHER_SHELLS)
        || script.contains('\n') && has(&script.replace("<<<", " "), AROUND_DOCUMENTS)
}

/// Whether the parser may have ended this command substitution at a `)` in a comment or in a here-document.
pub(super) fn substitution(script: &str) -> bool {
    let (earlier, last) = script.rsplit_once('\n').unwrap_or(("", script));
    earlier.contains("<<") && !last.trim().is_empty() || has(last, r"(^|[\s;&|()])#")
}

/// Whether a shell may end this here-document elsewhere. The shell and the parser differ on how to unquote a
/// delimiter, on joining continued lines before looking for it, and on `EOF)`.
pub(super) fn document(document: &ast::IoHereDocument, text: &str) -> bool {
    let written = &document.here_end.value;
    let end = written.trim_matches(['\'', '"', '\\']);
    let closes = |line: &str| line.trim_start_matches('\t').starts_with(end) && line.contains(')');
    !has(written, r#"^(\\?[\w.-]+|'[\w .-]+'|"[\w .-]+")$"#)
        || text.lines().any(closes)
        || document.requires_expansion && text.contains("\\\n")
}
