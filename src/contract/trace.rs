//! The W3C `traceparent`, by which a call joins its caller's trace.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TraceParent {
    pub trace: [u8; 16],
    pub span: [u8; 8],
    flags: [u8; 1],
}

impl TraceParent {
    /// `None` for a malformed one, which the standard says to ignore.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim().split('-');
        let version = bytes::<1>(parts.next()?)?;
        let parent =
            Self { trace: bytes(parts.next()?)?, span: bytes(parts.next()?)?, flags: bytes(parts.next()?)? };
        // Later versions may add fields.
        let has_known_form = version != [0xff] && (version != [0] || parts.next().is_none());
        (has_known_form && parent.trace != [0; 16] && parent.span != [0; 8]).then_some(parent)
    }
}

fn bytes<const N: usize>(digits: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(digits, &mut bytes).ok().map(|()| bytes)
}

impl fmt::Display for TraceParent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { trace, span, flags } = self;
        write!(formatter, "00-{}-{}-{}", hex::encode(trace), hex::encode(span), hex::encode(flags))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_header_is_taken() {
        let header = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
        assert_eq!(TraceParent::parse(header).unwrap().to_string(), header);
        assert!(TraceParent::parse(&format!("01{}-more", &header[2..])).is_some());
        let no_span = header.replace("00f067aa0ba902b7", "0000000000000000");
        for bad in [format!("{header}-more"), format!("ff{}", &header[2..]), no_span, header[..50].into()] {
            assert_eq!(TraceParent::parse(&bad), None, "{bad}");
        }
    }
}
