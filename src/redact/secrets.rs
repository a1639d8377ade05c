//! Secrets that are known by their own form, or by the syntax around them.

use std::sync::LazyLock;

use regex::Regex;

use super::assignments::{is_placeholder, looks_generated};
use super::detector::{Candidate, Detector};
use super::{SECRET, built_in, substring};

/// The start of a word, also after an underscore, an escape or a terminal's colour code.
const START: &str = r"(?:\b|_|\\[nrt]|%[0-9A-F]{2}|\[[0-9;]*m)";

/// Tokens that are recognised by the prefix that their issuer gives them.
const TOKENS: &[&str] = &[
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",                    // AWS
    r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{22,}",            // GitHub
    r"gl(?:pat|dt|rt|ptt|cbt|oas)-[\w-]{20,}(?:\.\w+)*",         // GitLab
    r"xox[abeprs]-\d[A-Za-z0-9-]{9,}|xapp-\d-[A-Za-z0-9-]{10,}", // Slack
    r"AIza[\w-]{35,}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}",        // Google
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9+/]{24,}", // Stripe
    r"sk-(?:proj|ant|svcacct|admin)-[\w-]{20,}",                 // OpenAI, Anthropic
    r"(?:hf_|gsk_|r8_|xai-|pplx-)[A-Za-z0-9]{30,}|nvapi-[\w-]{40,}", // Other model providers
    r"npm_[A-Za-z0-9]{36,}|pypi-Ag[\w-]{40,}|rubygems_[0-9a-f]{48}", // Package registries
    r"sgt_[0-9a-f]{64}|PRIVATE\+KEY\+[^\s+]+\+[0-9a-f]{8}\+[A-Za-z0-9+/]{44}", // Our own
    r"dckr_pat_[\w-]{20,}",                                      // Docker
    r"SG\.[\w-]{16,}\.[\w-]{16,}|SK[0-9a-f]{32}\b",              // SendGrid, Twilio
    r"shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32,}|sq0(?:atp|csp)-[\w-]{22,}", // Shopify, Square
    r"do[opr]_v1_[0-9a-f]{64}|dapi[0-9a-f]{32}|sbp_[0-9a-f]{40}", // DigitalOcean, Databricks, Supabase
    r"hv[bs]\.[\w-]{24,}|dp\.(?:pt|st|sa)\.[\w.]{40,}",          // Vault, Doppler
    r"AGE-SECRET-KEY-1[A-Z0-9]{50,}|tskey-[a-z]+-[\w-]{20,}",    // age, Tailscale
    r"(?:lin_api_|ntn_)[A-Za-z0-9]{40,}|ATATT3[\w=-]{40,}",      // Linear, Notion, Atlassian
    r"glsa_\w{40,}|PMAK-[0-9a-f-]{50,}",                         // Grafana, Postman
    r"(?:bot)?\d{8,10}:AA[\w-]{33,}",                            // Telegram
    r"eyJ[\w-]{8,}\.[\w-]*(?:\.[\w-]+){1,3}|eyJ[\w-]{8,}\.eyJ[\w-]+", // JWTs
];

/// The start of a common token, where a reply or a result was cut off.
const CUT_TOKEN: &str = r"((?:gh[pousr]_|github_pat_|glpat-|xox[abp]-|AKIA|AIza|sk-|[sr]k_live_)[\w-]{8,})\z";

/// The body cannot cross another boundary line, so the search stays linear.
const PRIVATE_KEY: &str = concat!(
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:-{0,4}[^-])*",
    r"(?:-+END [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----)?",
);
/// How much other text, such as headers or a path and a line number, may lie between two lines of a key.
const KEY_GAP_BYTES: usize = 200;

pub(super) static KEY_BLOCK: LazyLock<Detector> = LazyLock::new(key_block);

pub(super) static DETECTORS: LazyLock<Vec<Detector>> = LazyLock::new(|| {
    let secret = |pattern: &str, check| Detector::new(SECRET, pattern, check);
    let given = |found: &Candidate<'_>| found.whole_if(!is_placeholder(found.value));
    vec![
        key_block(),
        secret(&format!("{START}{CUT_TOKEN}"), |found| found.whole_if(looks_generated(found.value))),
        secret(&format!("{START}({})", TOKENS.join("|")), |found| found.whole_if(true)),
        secret(&format!(r"{START}(sk-[\w-]{{20,}})"), |found| {
            let is_mixed = found.value.contains(char::is_uppercase) && looks_generated(found.value);
            found.whole_if(is_mixed || found.value.split(['-', '_']).any(|part| part.len() >= 20))
        }),
        secret(r#"://[^\s:/"'<>]*:([^\s/"'<>]+)@"#, |found| {
            let after_port = found.value.trim_start_matches(|c: char| c.is_ascii_digit());
            let is_port = after_port != found.value && after_port.starts_with(['?', '#', ',']);
            found.whole_if(!is_port && !is_placeholder(found.value))
        }),
        secret(
            r#"(?i-u:authorization)[\\"'\]]* *[:=,] *[\\"']*(?i-u:bearer|basic|token) +([\w.~+/-]{6,}=*)"#,
            given,
        ),
        secret(r"\b[Bb]earer +([\w.~+/-]{15,}[\w+/]=*)", |found| {
            found.whole_if(looks_generated(found.value))
        }),
        secret(r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{24,})", given),
        secret(r"[?&]sig=([\w%+/]{40,}=*)", given),
        secret(r"<(?i-u:password|secret|api_?key)>([^\s<]{4,})</", given),
    ]
});

fn key_block() -> Detector {
    Detector::new(SECRET, PRIVATE_KEY, key_length)
}

/// How much of the block to mask. A boundary line alone is not a key, since code that parses keys contains
/// those too.
fn key_length(found: &Candidate<'_>) -> Option<usize> {
    static BARE: LazyLock<Regex> = LazyLock::new(|| {
        built_in(
            r"^-----[A-Z0-9 ]+-----(?:\s|\\[nr])*[\w+/=]{8}(?:[\w+/=\s]|\\[nr])*(?:-----END [A-Z0-9 ]+-----)$",
        )
    });
    static LINE: LazyLock<Regex> = LazyLock::new(|| built_in("[A-Za-z0-9+/=]{40,}"));
    static LAST_LINE: LazyLock<Regex> = LazyLock::new(|| built_in(r"^\r?\n[A-Za-z0-9+/=]+(?:\s*$|\r?\n)"));
    let text = found.value;
    let mut end = 0;
    for line in LINE.find_iter(text) {
        if line.start() - end > KEY_GAP_BYTES {
            break;
        }
        end = line.end();
    }
    match end {
        0 => found.whole_if(BARE.is_match(text)),
        _ if text.ends_with("-----") => found.whole_if(true),
        // The key was truncated, as by `head`.
        _ => Some(
            end + LAST_LINE
                .find(substring(text, end..text.len()))
                .map_or(0, |last| last.as_str().trim_end().len()),
        ),
    }
}
