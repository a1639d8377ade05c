//! Where a URL leads, as far as its text tells. Nothing here uses the network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use schemars::JsonSchema;
use serde::Serialize;
use url::{Host, Url};

const MAX_BYTES: usize = 16 * 1024;

#[derive(Debug, Default, Serialize, JsonSchema)]
pub(super) struct UrlFacts {
    parsed: bool,
    /// Why it is not parsed, or empty.
    error: String,
    /// Normalised, with no credentials and no fragment.
    url: String,
    scheme: String,
    host: String,
    /// The scheme's own if none is given, or else 0.
    port: u16,
    path: String,
    query: String,
    has_credentials: bool,
    range: Range,
    /// Whether the range is any but `public`.
    private: bool,
}

/// Who can reach a host.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Range {
    Public,
    Loopback,
    Private,
    LinkLocal,
    Reserved,
    #[default]
    Unknown,
}

pub(super) fn facts(text: Option<&str>) -> UrlFacts {
    match text.ok_or_else(|| "it is missing, or is not text".into()).and_then(normalise) {
        Err(error) => UrlFacts { error, private: true, ..UrlFacts::default() },
        Ok((url, has_credentials)) => {
            let range = url
                .host_str()
                .and_then(|host| Host::parse(host).ok())
                .map_or(Range::Unknown, |host| range_of_host(&host));
            UrlFacts {
                parsed: true,
                error: String::new(),
                scheme: url.scheme().into(),
                host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).into(),
                port: url.port_or_known_default().unwrap_or_default(),
                path: url.path().into(),
                query: url.query().unwrap_or_default().into(),
                has_credentials,
                range,
                private: range != Range::Public,
                url: url.into(),
            }
        }
    }
}

/// Returns the URL in canonical form, and whether it had credentials.
pub(crate) fn normalise(text: &str) -> Result<(Url, bool), String> {
    if text.len() > MAX_BYTES {
        return Err(format!("it is longer than {MAX_BYTES} bytes"));
    }
    let text = text.trim_matches(' ');
    let mut url = Url::parse(text).map_err(|error| match error {
        url::ParseError::RelativeUrlWithoutBase => "it has no scheme, such as https://".into(),
        other => other.to_string(),
    })?;
    // Browsers repair these malformed URLs in one way, and other clients in another. The tool may be either
    // kind.
    let authority =
        text.split_once(':').and_then(|(_, rest)| rest.strip_prefix("//")?.split(['/', '?', '#']).next());
    let plain = |authority: &str| {
        !authority.is_empty() && !authority.contains(['\\', ' ']) && authority.matches('@').count() < 2
    };
    if text.contains(char::is_control) || url.has_host() && !authority.is_some_and(plain) {
        return Err("clients would disagree about its host; write it as scheme://host/path".into());
    }
    if let Some(host) = url.host_str() {
        let host = normalise_host(host)?;
        url.set_host(Some(&host.to_string())).map_err(|error| error.to_string())?;
    }
    let has_credentials = !url.username().is_empty() || url.password().is_some();
    // These fail only for a URL that cannot have credentials.
    let _ = (url.set_password(None), url.set_username(""));
    url.set_fragment(None);
    Ok((url, has_credentials))
}

/// Takes an IPv6 address with or without its brackets.
pub(crate) fn normalise_host(host: &str) -> Result<Host, String> {
    let host =
        host.parse().map(Host::Ipv6).or_else(|_| Host::parse(host)).map_err(|error| error.to_string())?;
    Ok(match host {
        Host::Domain(name) => {
            let name = name.strip_suffix('.').unwrap_or(&name);
            if name.split('.').any(str::is_empty) {
                return Err("its host has an empty label".into());
            }
            Host::Domain(name.into())
        }
        Host::Ipv6(address) => address.to_ipv4_mapped().map_or(Host::Ipv6(address), Host::Ipv4),
        address @ Host::Ipv4(_) => address,
    })
}

fn range_of_host(host: &Host) -> Range {
    match host {
        Host::Ipv4(address) => range_of_v4(*address),
        Host::Ipv6(address) => range_of_v6(*address),
        Host::Domain(name) => match name.rsplit('.').next().unwrap_or_default() {
            "localhost" => Range::Loopback,
            "local" => Range::LinkLocal,
            "internal" | "localdomain" | "arpa" => Range::Private,
            _ if !name.contains('.') => Range::Private,
            _ => Range::Public,
        },
    }
}

pub(crate) fn range_of(address: IpAddr) -> Range {
    match address {
        IpAddr::V4(address) => range_of_v4(address),
        IpAddr::V6(address) => range_of_v6(address),
    }
}

fn range_of_v4(address: Ipv4Addr) -> Range {
    match address.octets() {
        // A connection to 0.0.0.0 reaches this machine.
        [127, ..] | [0, 0, 0, 0] => Range::Loopback,
        [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] => Range::Private,
        [169, 254, ..] => Range::LinkLocal,
        [0 | 224.., ..] | [192, 0, 0 | 2, _] | [192, 88, 99, _] | [198, 18 | 19, ..] => Range::Reserved,
        [198, 51, 100, _] | [203, 0, 113, _] => Range::Reserved,
        _ => Range::Public,
    }
}

fn range_of_v6(address: Ipv6Addr) -> Range {
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Range::Loopback,
        // Mapped, NAT64 and 6to4 addresses lead to the IPv4 address inside them.
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => range_of_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low))),
        [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] => Range::Private,
        [0xfe80..=0xfebf, ..] => Range::LinkLocal,
        [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => Range::Reserved,
        [0x2000..=0x3fff, ..] => Range::Public,
        _ => Range::Reserved,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_host_comes_to_one() {
        for (text, host, range) in [
            ("HTTPS://DOCS.test./a", "docs.test", Range::Public),
            ("http://docs.test@other.test/", "other.test", Range::Public),
            ("http://other.test#@docs.test/", "other.test", Range::Public),
            ("http://bücher.test", "xn--bcher-kva.test", Range::Public),
            ("http://ｄocs。test", "docs.test", Range::Public),
            ("http://2130706433/", "127.0.0.1", Range::Loopback),
            ("http://0x7f.1/", "127.0.0.1", Range::Loopback),
            ("http://0177.0.0.1./", "127.0.0.1", Range::Loopback),
            ("http://%31%32%37.0.0.1/", "127.0.0.1", Range::Loopback),
            ("gopher://0x7F.1/", "127.0.0.1", Range::Loopback),
            ("http://0/", "0.0.0.0", Range::Loopback),
            ("http://[::ffff:7f00:1]/", "127.0.0.1", Range::Loopback),
            ("http://[0:0:0:0:0:0:0:1]/", "::1", Range::Loopback),
            ("http://a.LOCALHOST./", "a.localhost", Range::Loopback),
            ("http://[64:ff9b::10.0.0.1]/", "64:ff9b::a00:1", Range::Private),
            ("http://[2002:c0a8:1::]/", "2002:c0a8:1::", Range::Private),
            ("http://[fd00::1]/", "fd00::1", Range::Private),
            ("http://172.31.0.1/", "172.31.0.1", Range::Private),
            ("http://172.32.0.1/", "172.32.0.1", Range::Public),
            ("http://100.64.0.1/", "100.64.0.1", Range::Private),
            ("http://wiki/", "wiki", Range::Private),
            ("http://169.254.1.1/", "169.254.1.1", Range::LinkLocal),
            ("http://[fe80::1]/", "fe80::1", Range::LinkLocal),
            ("http://[::127.0.0.1]/", "::7f00:1", Range::Reserved),
            ("http://224.0.0.1/", "224.0.0.1", Range::Reserved),
            ("file:///etc/hosts", "", Range::Unknown),
        ] {
            let found = facts(Some(text));
            assert_eq!((found.host.as_str(), found.range), (host, range), "{text}");
            assert!(found.parsed && found.private == (range != Range::Public), "{text}");
        }
    }

    #[test]
    fn credentials_a_default_port_and_dot_segments_are_dropped() {
        let found = facts(Some("https://me:secret@docs.test:443/a/%2e%2e/b?q=a b#c"));
        assert_eq!(
            (found.url.as_str(), found.port, found.has_credentials),
            ("https://docs.test/b?q=a%20b", 443, true)
        );
    }

    #[test]
    fn what_clients_read_differently_is_not_parsed() {
        let long = format!("http://docs.test/{}", "a".repeat(MAX_BYTES));
        for text in [
            r"http://docs.test\@other.test/",
            "http://a@other.test@docs.test/",
            "http://docs.\ntest/",
            "http:docs.test",
            "http:///docs.test",
            "http://docs.test../",
            "docs.test/a",
            "",
            &long,
        ] {
            let found = facts(Some(text));
            assert!(!found.parsed && found.private && found.host.is_empty(), "{text}");
        }
    }
}
