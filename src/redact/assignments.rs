//! Secrets that are known only by their name, as in `password = "…"`. Source code is full of such
//! names, so most of this tells a literal from an expression, a type or a placeholder.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::{built_in, substring};

/// Matches a name that may belong to a secret, and the assignment operator after it.
const HEAD: &str = concat!(
    r"[\w.-]*(?i-u:pass(?:word|wd|phrase)?|pwd|secret|token|key|credentials?|auth)",
    r"(?:_?\d+|_(?i-u:base|prod|production|staging|dev|live))?",
    r#"\\?["']?\]?[ \t]*(?::[ \t]*&?(?i-u:str|string)[ \t]*=|:=|=>|[:=])[ \t]*"#,
);
/// Matches all the text that is examined after a [`HEAD`]. A stream holds this much back.
const TAIL: &str = r#"(?:[bru]?\\?"(?:[^"\\\n]|\\.)*[\\"]?|[bru]?'(?:[^'\\\n]|\\.)*[\\']?|\S*)[ \t]*\S?"#;
/// A harmless value up to this long is searched for other assignments. Searching longer ones would take
/// quadratic time.
const SEARCHED_BYTES: usize = 256;

const SECRET_WORDS: [&str; 9] =
    ["password", "passwd", "passphrase", "pass", "pwd", "secret", "token", "key", "credentials"];
/// The words that mark a key or a token as a credential.
const QUALIFIERS: [&str; 18] = [
    "api",
    "secret",
    "private",
    "access",
    "auth",
    "signing",
    "encryption",
    "master",
    "account",
    "license",
    "client",
    "app",
    "refresh",
    "bearer",
    "bot",
    "session",
    "subscription",
    "hmac",
];
/// The words that mark a token, such as a page cursor, that an agent must pass on and that grants no access.
const CURSORS: [&str; 9] =
    ["next", "page", "pagination", "continuation", "cursor", "sync", "resume", "idempotency", "public"];

macro_rules! is {
    ($text:expr, $($pattern:literal),+) => {{
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| built_in(concat!("^(?:", $($pattern,)+ ")$")));
        PATTERN.is_match($text)
    }};
}

/// What kind of secret a name suggests, which decides how its value is tested.
#[derive(Clone, Copy, PartialEq)]
enum SecretKind {
    /// Any literal is a secret.
    Password,
    /// A literal that is long enough is a secret.
    Credential,
    /// Only a literal that looks randomly generated is a secret.
    Ambiguous,
}

pub(super) fn reach() -> Regex {
    built_in(&format!("{HEAD}{TAIL}"))
}

pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    static HEADS: LazyLock<Regex> = LazyLock::new(|| built_in(HEAD));
    let mut found = Vec::new();
    let mut from = 0;
    while let Some(head) = HEADS.find_at(text, from) {
        from = head.end();
        let in_name = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        let sign = head.as_str().trim_start_matches(in_name);
        let name = substring(text, head.start()..head.end() - sign.len());
        let Some(secret_kind) = secret_kind(name) else { continue };
        let rest = substring(text, from..text.len());
        let (value, is_secret) = match quoted(rest) {
            Some(value) => (value.clone(), is_secret_literal(secret_kind, name, substring(rest, value))),
            None => {
                let (value, after) = rest.split_at(bare_length(rest));
                (
                    0..value.len(),
                    is_bare_literal(name, sign, value, after) && is_secret_literal(secret_kind, name, value),
                )
            }
        };
        if is_secret {
            found.push(from + value.start..from + value.end);
        }
        if is_secret || value.end > SEARCHED_BYTES {
            from += value.end;
        }
    }
    found
}

/// Whether `value` is a secret, given that it is the field `name` of a structured value.
pub(super) fn is_secret_field(name: &str, value: &str) -> bool {
    if name.eq_ignore_ascii_case("authorization") {
        let credential = value.split_once(' ').map_or(value, |(_, credential)| credential);
        return looks_generated(credential)
            || (is!(value, r"(?i:bearer|basic|token) \S{6,}") && !is_placeholder(credential));
    }
    name.len() <= SEARCHED_BYTES
        && secret_kind(name).is_some_and(|secret_kind| is_secret_literal(secret_kind, name, value))
}

/// The words of an identifier or a phrase, in lower case.
fn words(text: &str) -> Vec<String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| built_in("[A-Z]+[a-z]*|[a-z]+"));
    WORD.find_iter(text).map(|word| word.as_str().to_ascii_lowercase()).collect()
}

fn secret_kind(name: &str) -> Option<SecretKind> {
    let mut words = words(name);
    words.pop_if(|last| ["base", "prod", "production", "staging", "dev", "live"].contains(&last.as_str()));
    let last = words.pop()?;
    let follows = |known: &[&str]| words.last().is_some_and(|word| known.contains(&word.as_str()));
    let is_qualified = |noun: &str| {
        last.strip_suffix(noun)
            .is_some_and(|start| QUALIFIERS.contains(&start) || (start.is_empty() && follows(&QUALIFIERS)))
    };
    let is_variable = is_environment_name(name) && !words.is_empty();
    match last.as_str() {
        _ if ["password", "passwd", "passphrase"].iter().any(|end| last.ends_with(end)) => {
            Some(SecretKind::Password)
        }
        "pwd" => Some(SecretKind::Password),
        "pass" if is_variable || follows(&["db", "smtp", "admin", "user"]) => Some(SecretKind::Password),
        _ if words.iter().any(|word| CURSORS.contains(&word.as_str())) => None,
        _ if last.ends_with("secret") || is_qualified("key") || is_qualified("token") => {
            Some(SecretKind::Credential)
        }
        "token" | "pass" | "auth" | "credential" | "credentials" => Some(SecretKind::Ambiguous),
        "key" if is_variable && !follows(&["cache", "partition", "primary", "sort", "gpg"]) => {
            Some(SecretKind::Ambiguous)
        }
        _ => None,
    }
}

fn is_environment_name(name: &str) -> bool {
    !name.contains(|c: char| c.is_ascii_lowercase())
}

/// The inside of the string that `text` starts with, up to the end of the line if it is not closed.
fn quoted(text: &str) -> Option<Range<usize>> {
    let bare = text.strip_prefix(['b', 'r', 'u']).unwrap_or(text);
    let quote = ["\"", "'", "\\\""].into_iter().find(|quote| bare.starts_with(quote))?;
    let start = text.len() - bare.len() + quote.len();
    let mut rest = substring(text, start..text.len()).chars();
    while !(rest.as_str().is_empty() || rest.as_str().starts_with(quote) || rest.as_str().starts_with('\n')) {
        if rest.next() == Some('\\') && !rest.as_str().starts_with('\n') {
            rest.next();
        }
    }
    Some(start..text.len() - rest.as_str().len())
}

/// A value with no quotes ends with its word, or where the next parameter of a list starts.
fn bare_length(text: &str) -> usize {
    static END: LazyLock<Regex> = LazyLock::new(|| built_in(r#"[\s"'`]|\\[nr"]|[&;,][A-Za-z_]\w{0,30}="#));
    let word = substring(text, 0..END.find(text).map_or(text.len(), |end| end.start()));
    word.trim_end_matches([',', ';', ')', '}', '.', ':']).len()
}

/// Whether a `value` with no quotes is data, rather than code or prose.
fn is_bare_literal(name: &str, sign: &str, value: &str, after: &str) -> bool {
    let is_operator = value.starts_with(['=', ':', '>']) || sign.contains("=>");
    if is_operator || (value.starts_with(['|', '(', '[', '{', '<', '/']) && !looks_generated(value)) {
        return false;
    }
    let is_spaced = sign.contains("= ") && value.contains(['(', '[']);
    let is_call =
        is!(value, r"[&*!@]*(?:[A-Za-z_$][\w$.:?>-]*!?)?[(\[<](?:.*[\]>?(\[]|[\w$.,:&*|<>()\[\]=-]*)");
    let is_path =
        is!(value, r"[&*!@]*[A-Za-z_$][\w$]*(?:(?:\??\.|::|->)(?:[A-Za-z_][\w$]{0,29}|[A-Za-z_]+))+[!?]?");
    if is_spaced || is_call || is_path || is!(value, "0x[0-9A-Fa-f]{1,8}") {
        return false;
    }
    if sign == "=" && is_environment_name(name) && !after.starts_with([',', ')']) {
        return true;
    }
    if !is!(value, r"[&*!@$]*[A-Za-z_]\w*[!?]?") {
        return value.contains(|c: char| c.is_ascii_alphanumeric());
    }
    // The value is an identifier, so it could be the name of a variable or a type.
    let words = words(value);
    let names_a_secret = words.len() > 1 && words.iter().any(|word| SECRET_WORDS.contains(&word.as_str()));
    if value.contains(|c: char| c.is_ascii_digit()) {
        let is_type = is!(value, r"(?:[Uu]?[Ii]nt|[Bb]ytes|Base|Utf|[Ss]ha|Ed|[uif])\d+[A-Za-z]*");
        let is_variable = is!(value, r"[&*]?[a-z][a-z0-9]{0,9}(?:_[a-z]{1,12}\d?)+")
            || ((names_a_secret || value.contains('_')) && after.starts_with([',', ';', ')']));
        return !is_type && !is_variable;
    }
    let ends_line =
        after.trim_start_matches([' ', '\t']).chars().next().is_none_or(|next| "\r\n".contains(next));
    let is_plain_word = is!(value, "[a-z]{6,}") && (sign == "=" || sign.starts_with(':'));
    ends_line && !names_a_secret && (is_plain_word || looks_generated(value))
}

fn is_secret_literal(secret_kind: SecretKind, name: &str, value: &str) -> bool {
    let is_phrase = value.contains(' ');
    let fits = match secret_kind {
        SecretKind::Password => value.len() >= 4,
        SecretKind::Credential => value.len() >= 6 && !is_phrase,
        SecretKind::Ambiguous => looks_generated(value),
    };
    if !fits || is_placeholder(value) {
        return false;
    }
    // The value may instead be a label, a message, or the name of the place where the secret is kept.
    let words = words(value);
    let speaks_of_it = words.iter().any(|word| SECRET_WORDS.contains(&word.as_str()));
    let is_label = is!(value, r"[A-Za-z_:-]+") && self::words(name).ends_with(&words);
    let is_reference = is!(
        value,
        r"(?:~|\.{0,2})(?:/[a-z0-9_.-]+)+/?|/(?:home|Users)/.*|[a-z][a-z0-9+]*://.*|arn:.*|[\w./-]+\.(?:pem|key|json|txt)",
        r"|(?:[~^]|[<>]=? ?|v)?\d+\.[\dx]+\.[\dx]+(?:[ +-].*)?|[~^]\d[\d.]*|(?:workspace|npm|file):.*"
    );
    !(is_label
        || is_reference
        || (speaks_of_it
            && (is_phrase || is!(value, r"[A-Z]+(?:_[A-Z]+)+(?:_\d)?|[Xx]-[A-Za-z-]+|_?[A-Z][A-Za-z]+Key"))))
}

/// Whether `value` is a placeholder, which refers to a secret elsewhere or to no secret at all.
pub(super) fn is_placeholder(value: &str) -> bool {
    is!(
        value,
        r"[$#]?\{.*|\$\(.*|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|<.*>|%[sv](?:\W.*)?|%\(.*|%\w+%|\[masked.*|\[[A-Za-z ]+\]|[*xX.:•_/-]+|.*\.\.\.",
        r"|(?i:your[ _-].*|.*[_-]here|change[_-]?me|redacted|placeholder|example|todo|null|none|nil|undefined|true|false",
        r"|string|number|boolean|object|unknown|required|optional|hidden|missing|invalid|expired|enabled|disabled|inherit)"
    )
}

/// Whether `value` mixes character classes as a random string does and words do not.
pub(super) fn looks_generated(value: &str) -> bool {
    let class = |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let changes =
        |part: &str| part.bytes().zip(part.bytes().skip(1)).filter(|(a, b)| class(*a) != class(*b)).count();
    let has_both =
        value.contains(|c: char| c.is_ascii_digit()) && value.contains(|c: char| c.is_ascii_alphabetic());
    let changes: usize = value.split(|c: char| !c.is_ascii_alphanumeric()).map(changes).sum();
    let is_mixed = if has_both {
        changes >= 3 || value.len() >= 24 && changes > 0
    } else {
        changes * 5 >= value.len() * 2
    };
    value.len() >= 12 && !value.contains(' ') && is_mixed
}
