//! C2SP signed notes, with Ed25519 keys.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ed25519_dalek::Signer;
use sha2::{Digest, Sha256};

/// The types of key: one that signs a note's text, and one that cosigns it with the time.
const ED25519: u8 = 1;
pub(super) const COSIGNATURE: u8 = 4;
const SIGNATURE_MARK: &str = "\u{2014} ";
const PRIVATE_MARK: &str = "PRIVATE+KEY+";

type KeyId = [u8; 4];

/// A public key with its name, written `name+id+key`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct VerifierKey {
    name: String,
    id: KeyId,
    key: ed25519_dalek::VerifyingKey,
}

impl VerifierKey {
    fn new(name: &str, key_type: u8, key: ed25519_dalek::VerifyingKey) -> Self {
        let digest = Sha256::new().chain_update(name).chain_update([b'\n', key_type]).chain_update(key);
        let [a, b, c, d, ..]: [u8; 32] = digest.finalize().into();
        Self { name: name.into(), id: [a, b, c, d], key }
    }

    pub(super) fn parse(text: &str, key_type: u8) -> Result<Self, &'static str> {
        if text.starts_with(PRIVATE_MARK) {
            return Err("it is a private key, which must stay secret");
        }
        let (name, id, material) = key_parts(text, key_type)?;
        let key =
            ed25519_dalek::VerifyingKey::from_bytes(&material).map_err(|_| "it is not an Ed25519 key")?;
        Some(Self::new(name, key_type, key))
            .filter(|key| key.id == id)
            .ok_or("its id does not match its name and key")
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn has_same_material(&self, other: &Self) -> bool {
        self.key == other.key
    }

    /// Whether `signature` is this key's, over `text`.
    pub(super) fn signed(&self, text: &str, signature: &[u8]) -> bool {
        ed25519_dalek::Signature::from_slice(signature)
            .is_ok_and(|signature| self.key.verify_strict(text.as_bytes(), &signature).is_ok())
    }

    fn encode(&self, material: &[u8; 32]) -> String {
        let typed = [&[ED25519], material.as_slice()].concat();
        format!("{}+{}+{}", self.name, hex::encode(self.id), BASE64.encode(typed))
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.encode(self.key.as_bytes()))
    }
}

impl FromStr for VerifierKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text, ED25519)
    }
}

fn key_parts(text: &str, key_type: u8) -> Result<(&str, KeyId, [u8; 32]), &'static str> {
    const SHAPE: &str = "it does not have the form name+id+key";
    let (name, rest) = text.split_once('+').filter(|(name, _)| is_name(name)).ok_or(SHAPE)?;
    let (hex_id, material) = rest.split_once('+').ok_or(SHAPE)?;
    let mut id = KeyId::default();
    hex::decode_to_slice(hex_id, &mut id).map_err(|_| SHAPE)?;
    let typed = BASE64.decode(material).map_err(|_| SHAPE)?;
    let material = typed.strip_prefix(&[key_type]).and_then(|material| material.try_into().ok());
    Ok((name, id, material.ok_or("it is not an Ed25519 key")?))
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c == '+' || c.is_whitespace() || c.is_control())
}

/// A private key. It has no `Debug` or `Display`, so that it cannot leak into a message.
pub(crate) struct SigningKey {
    secret: ed25519_dalek::SigningKey,
    public: VerifierKey,
}

impl SigningKey {
    pub(crate) fn from_seed(name: &str, seed: &[u8; 32]) -> Self {
        let secret = ed25519_dalek::SigningKey::from_bytes(seed);
        Self { public: VerifierKey::new(name, ED25519, secret.verifying_key()), secret }
    }

    /// Reads what [`Self::reveal`] wrote.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (name, id, seed) = key_parts(text.strip_prefix(PRIVATE_MARK)?, ED25519).ok()?;
        Some(Self::from_seed(name, &seed)).filter(|key| key.public.id == id)
    }

    /// The secret, in the form that Go's `sumdb/note` reads.
    pub(crate) fn reveal(&self) -> String {
        format!("{PRIVATE_MARK}{}", self.public.encode(self.secret.as_bytes()))
    }

    pub(crate) fn public(&self) -> &VerifierKey {
        &self.public
    }

    pub(super) fn signature(&self, text: &str) -> [u8; 64] {
        self.secret.sign(text.as_bytes()).to_bytes()
    }

    /// The signed note for `text`, which ends in a newline.
    pub(super) fn sign(&self, text: &str) -> String {
        let signature = [self.public.id.as_slice(), &self.signature(text)].concat();
        format!("{text}\n{SIGNATURE_MARK}{} {}\n", self.public.name, BASE64.encode(signature))
    }
}

/// A well-formed note, whose signatures have yet to be checked.
#[derive(Debug, Clone)]
pub(super) struct Note {
    pub text: String,
    signatures: Vec<Signature>,
}

#[derive(Debug, Clone)]
struct Signature {
    name: String,
    id: KeyId,
    bytes: Vec<u8>,
}

impl Note {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        let note = str::from_utf8(bytes).map_err(|_| "it is not UTF-8 text")?;
        if note.contains(|c: char| c < ' ' && c != '\n') {
            return Err("it holds a control character");
        }
        let (text, signatures) = note.rsplit_once("\n\n").ok_or("it has no signature")?;
        let signatures = signatures.strip_suffix('\n').ok_or("its last line is incomplete")?;
        let signatures = signatures.split('\n').map(Signature::parse).collect::<Option<_>>();
        Ok(Self { text: format!("{text}\n"), signatures: signatures.ok_or("a signature line is malformed")? })
    }

    pub(super) fn encode(&self) -> String {
        let line = |Signature { name, id, bytes }: &Signature| {
            format!("{SIGNATURE_MARK}{name} {}\n", BASE64.encode([id.as_slice(), bytes].concat()))
        };
        format!("{}\n{}", self.text, self.signatures.iter().map(line).collect::<String>())
    }

    /// Whether `key` signed this text. Other keys' signatures, such as a witness's, are ignored.
    pub(super) fn is_signed_by(&self, key: &VerifierKey) -> bool {
        self.signature_of(key).is_some_and(|signature| key.signed(&self.text, signature))
    }

    /// The signature bytes from the first line that has the name and the id of `key`.
    pub(super) fn signature_of(&self, key: &VerifierKey) -> Option<&[u8]> {
        self.signatures
            .iter()
            .find(|line| line.name == key.name && line.id == key.id)
            .map(|line| &*line.bytes)
    }
}

impl Signature {
    fn parse(line: &str) -> Option<Self> {
        let (name, encoded) = line.strip_prefix(SIGNATURE_MARK)?.split_once(' ')?;
        let decoded = BASE64.decode(encoded).ok()?;
        let (id, bytes) = decoded.split_first_chunk()?;
        (is_name(name) && !bytes.is_empty()).then(|| Self { name: name.into(), id: *id, bytes: bytes.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // The example in C2SP's signed-note specification.
    const KEY: &str = "example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k";
    const NOTE: &str = "This is an example message.\n\n\u{2014} example.com/foo \
        Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM=\n";

    #[test]
    fn the_published_note_verifies() {
        let key: VerifierKey = KEY.parse().unwrap();
        let signed = |note: &str| Note::parse(note.as_bytes()).unwrap().is_signed_by(&key);
        assert_eq!(key.to_string(), KEY);
        assert!(signed(NOTE));
        assert!(signed(&format!("{NOTE}\u{2014} witness AAAAAAAA\n")));
        assert!(!signed(&NOTE.replace("message", "massage")));
    }

    #[test]
    fn a_private_key_survives_its_file_and_is_no_verifier_key() {
        let key = SigningKey::from_seed("log", &[7; 32]);
        let note = SigningKey::parse(&key.reveal()).unwrap().sign("text\n");
        assert!(Note::parse(note.as_bytes()).unwrap().is_signed_by(key.public()));
        assert!(key.reveal().parse::<VerifierKey>().unwrap_err().contains("private"));
        assert!(KEY.replace("foo", "bar").parse::<VerifierKey>().unwrap_err().contains("id does not match"));
    }
}
