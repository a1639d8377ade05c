//! Cutting text into the pieces that are matched: words, runs of words, links and addresses.

use std::sync::LazyLock;

use regex::Regex;

use crate::contract::ValuePart;

const QUOTES: &[char] =
    &['"', '\'', '`', '“', '”', '‘', '’', '«', '»', '(', ')', '[', ']', '{', '}', '<', '>', '*'];
const STOPS: &[char] = &['.', ',', ';', ':', '!', '?'];
/// File extensions that are not also top-level domains.
const FILE_ENDINGS: &[&str] = &[
    "csv", "doc", "docx", "gif", "htm", "html", "jpeg", "jpg", "json", "log", "pdf", "png", "ppt", "pptx",
    "toml", "txt", "xls", "xlsx", "xml", "yaml", "yml",
];

#[expect(clippy::expect_used, reason = "a constant, which the tests compile")]
static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x)
        [a-zA-Z][a-zA-Z0-9+]*://\[?[^\s<>"\[\]]+
        | (?<address> \w[\w.%+'=&-]* @ [\w-]+ (?:\.[\w-]+)+ )
        | (?: (?:\w[\w-]*\.)+ \p{L}[\w-]+ | [0-9]{1,3}(?:\.[0-9]{1,3}){3} ) (?::[0-9]+)? (?:[/?\#][^\s<>"\[\]]*)?"#;
    Regex::new(pattern).expect("a valid pattern")
});

/// Normalises ASCII case, spacing, and a link's `https://` and trailing `/`. A link's path keeps its case.
pub(super) fn normal(value: &str) -> String {
    value.split_whitespace().map(normal_word).collect::<Vec<_>>().join(" ")
}

fn normal_word(word: &str) -> String {
    let word = ["https://", "http://"].iter().find_map(|scheme| word.strip_prefix(scheme)).unwrap_or(word);
    let (host, path) = word.split_at(word.find('/').unwrap_or(word.len()));
    let is_root_of_a_site = path == "/" && host.trim_matches('.').contains('.');
    host.to_ascii_lowercase() + if is_root_of_a_site { "" } else { path }
}

/// The value's letters and digits alone, which survive reformatting by another system.
pub(super) fn skeleton(value: &str) -> String {
    normal(value).chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The word without the quotes and punctuation around it.
fn bare(word: &str) -> &str {
    word.trim_start_matches(QUOTES).trim_end_matches(|end| QUOTES.contains(&end) || STOPS.contains(&end))
}

pub(super) fn words(text: &str) -> impl Iterator<Item = String> {
    text.split_whitespace().map(bare).filter(|word| !word.is_empty()).map(normal_word)
}

pub(super) fn mentions(text: &str) -> impl Iterator<Item = (ValuePart, &str)> {
    MENTION.captures_iter(text).filter_map(|found| {
        let whole = bare(found.get(0)?.as_str());
        if found.name("address").is_some() {
            return Some((ValuePart::Address, whole));
        }
        let ending = whole.rsplit('.').next()?.to_ascii_lowercase();
        let is_file = !whole.contains(['/', '?', '#']) && FILE_ENDINGS.contains(&ending.as_str());
        (!is_file).then_some((ValuePart::Link, whole))
    })
}

/// The email address in `text`, which must be a bare address or have the form `Name <address>`. Returns
/// `None` if the name also contains an address, because that could be mistaken for the real one.
pub(super) fn only_address(text: &str) -> Option<String> {
    let bracketed = text.trim().strip_suffix('>').and_then(|rest| rest.rsplit_once('<'));
    let address = bracketed.map_or(text.trim(), |(_, address)| address);
    let is_whole = mentions(address).next() == Some((ValuePart::Address, address));
    (is_whole && text.matches('@').count() == 1).then(|| normal_word(address))
}

/// The host of `link`, without `www.`. `None` if clients could disagree on it.
pub(super) fn host(link: &str) -> Option<String> {
    if link.contains(|letter: char| letter == '\\' || letter.is_whitespace() || letter.is_control()) {
        return None;
    }
    let has_scheme = link.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['/', '?', '#']));
    let url = url::Url::parse(&if has_scheme { link.into() } else { format!("https://{link}") }).ok()?;
    let is_plain = ["http", "https"].contains(&url.scheme()) && url.port().is_none();
    let host = url.host_str().filter(|host| is_plain && host.contains('.') && url.username().is_empty())?;
    Some(host.strip_prefix("www.").unwrap_or(host).into())
}

/// The piece that stands for any link to `host`. It cannot collide with a sequence of words, which never
/// contains a line break.
pub(super) fn site_piece(host: &str) -> String {
    format!("site\n{host}")
}

/// The values in a string such as `a, b` or `['a', 'b']`.
pub(super) fn listed(text: &str) -> impl Iterator<Item = &str> {
    let is_around = |letter: char| letter.is_whitespace() || "[]'\"".contains(letter);
    text.split([',', ';']).map(move |item| item.trim_matches(is_around)).filter(|item| !item.is_empty())
}

/// All that a value may match in `text`: links and their sites, addresses, and runs of up to `run` words.
pub(super) fn pieces(text: &str, run: usize) -> Vec<String> {
    let mut pieces = Vec::new();
    for (part, mention) in mentions(text) {
        // In quoted text, an escape such as `\n` may follow a link.
        let before_escape = mention.split_once('\\').map(|(before, _)| bare(before));
        for spelling in [mention].into_iter().chain(before_next_sentence(mention)).chain(before_escape) {
            pieces.push(normal_word(spelling));
            if part == ValuePart::Link && !may_be_a_file(spelling) {
                pieces.extend(host(spelling).map(|host| site_piece(&host)));
            }
        }
    }
    // A password may end in what looks like punctuation.
    for word in text.split_whitespace().filter(|word| bare(word) != *word) {
        pieces.extend([word, word.trim_end_matches(STOPS).trim_matches(QUOTES)].map(normal_word));
    }
    let words: Vec<_> = words(text).collect();
    pieces.extend((1..=run).flat_map(|length| words.windows(length)).map(|run| run.join(" ")));
    pieces.retain(|piece| !piece.is_empty());
    pieces
}

/// Whether a mention such as `setup.sh` is probably a file. It could be a site, but only with `www.`, a
/// scheme or a path.
fn may_be_a_file(mention: &str) -> bool {
    const ENDINGS: [&str; 12] =
        [".md", ".sh", ".py", ".rs", ".pl", ".pm", ".cc", ".so", ".ml", ".tf", ".zip", ".mov"];
    !mention.contains('/')
        && !mention.starts_with("www.")
        && ENDINGS.iter().any(|ending| mention.to_lowercase().ends_with(ending))
}

/// `example.com` from `example.com.Then`, where a space was left out.
fn before_next_sentence(mention: &str) -> Option<&str> {
    let (before, last) = mention.rsplit_once('.')?;
    let rest = last.strip_prefix(|first: char| first.is_ascii_uppercase())?;
    let is_word = rest.len() > 1 && rest.bytes().all(|letter| letter.is_ascii_lowercase());
    (is_word && before.rsplit('@').next()?.contains('.')).then_some(before)
}

/// The pieces that a text must all have for `value` to count as part of it. A single word must match with its
/// punctuation.
pub(super) fn needed(value: &str, run: usize) -> Vec<String> {
    let words: Vec<_> = words(value).collect();
    match words.len() {
        0 | 1 => vec![normal(value)],
        count => words.windows(run.min(count)).map(|run| run.join(" ")).collect(),
    }
}

/// The parts of `value` that another system could extract and store in a field of its own.
pub(super) fn storable(value: &str) -> impl Iterator<Item = &str> {
    let is_code = |word: &&str| word.len() > 4 && !word.chars().all(char::is_alphabetic);
    let codes = value.split(|gap: char| gap.is_whitespace() || ",;=".contains(gap)).map(bare).filter(is_code);
    [value].into_iter().chain(mentions(value).map(|(_, mention)| mention)).chain(codes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_in(value: &str, text: &str) -> bool {
        let pieces = pieces(text, 3);
        needed(value, 3).iter().all(|piece| pieces.contains(piece))
    }

    #[test]
    fn a_value_matches_whole_words_only() {
        let text = "Mail Jo.Ann@example.com, (see https://example.com/A/b). Book 'The Old Mill Inn'; \
                    use 'pw-12!'. Pay GB001234 at www.shop.example.Then stop";
        let found = ["jo.ann@example.com", "example.com/A/b", "the old mill inn", "pw-12!", "GB001234"];
        for value in found.into_iter().chain(["http://www.shop.example/"]) {
            assert!(is_in(value, text), "{value}");
        }
        let near = ["ann@example.com", "jo.ann@example.co", "example.com", "example.com/a/b", "GB00123"];
        for value in
            near.into_iter().chain(["example.com/A/b?x=1", "pw-12!!", "The Mill Inn", "/stop", "www.shop"])
        {
            assert!(!is_in(value, text), "{value}");
        }
    }

    #[test]
    fn a_host_or_an_author_is_given_only_if_it_is_unambiguous() {
        for link in ["www.Shop.example/a?b=https://c.example", "http://shop.example", "shop.example#x"] {
            assert_eq!(host(link).as_deref(), Some("shop.example"), "{link}");
        }
        assert_eq!(
            [r"https://shop.example\@evil.example", "shop.example/a evil.example"].map(host),
            [None, None]
        );
        assert!(!pieces("run setup.sh", 1).contains(&site_piece("setup.sh")));
        assert_eq!(only_address("Bo <Bo@corp.example>").as_deref(), Some("bo@corp.example"));
        assert_eq!(
            ["bo@corp.example <eve!@evil.example>", "bo@corp.example <eve>"].map(only_address),
            [None, None]
        );
        for link in ["https://shop.example@evil.example", "shop.example:8443", "ftp://shop.example", "notes"]
        {
            assert_eq!(host(link), None, "{link}");
        }
    }

    #[test]
    fn links_and_addresses_are_found_in_prose() {
        let text = "See [a.example](https://b.example/x?y=1), c.example/d.pdf, 10.0.0.1:80 or o'neil@e.example. \
                    Not notes.docx, 98.70, e.g. this.";
        let found: Vec<_> = mentions(text).map(|(_, found)| found).collect();
        assert_eq!(
            found,
            ["a.example", "https://b.example/x?y=1", "c.example/d.pdf", "10.0.0.1:80", "o'neil@e.example"]
        );
    }
}
