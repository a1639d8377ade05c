//! The algorithms that a JWT may be signed with.

use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) enum Algorithm {
    Library(jsonwebtoken::Algorithm),
    /// `jsonwebtoken` does not support ES512, but the cryptography library under it does.
    Es512,
}

impl TryFrom<String> for Algorithm {
    type Error = jsonwebtoken::errors::Error;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        if name == "ES512" { Ok(Self::Es512) } else { name.parse().map(Self::Library) }
    }
}

impl Algorithm {
    /// The kind of key that the algorithm needs.
    pub(super) fn family(self) -> AlgorithmFamily {
        match self {
            Self::Library(algorithm) => algorithm.family(),
            Self::Es512 => AlgorithmFamily::Ec,
        }
    }

    /// Whether `signature`, in base64url, is `key`'s signature of `message`.
    pub(super) fn verifies(self, key: &DecodingKey, message: &str, signature: &str) -> bool {
        let message = message.as_bytes();
        match self {
            Self::Library(algorithm) => {
                jsonwebtoken::crypto::verify(signature, message, key, algorithm).unwrap_or(false)
            }
            Self::Es512 => match (key.try_get_as_bytes(), BASE64_URL_SAFE_NO_PAD.decode(signature)) {
                (Ok(point), Ok(signature)) => UnparsedPublicKey::new(&ECDSA_P521_SHA512_FIXED, point)
                    .verify(message, &signature)
                    .is_ok(),
                _ => false,
            },
        }
    }
}
