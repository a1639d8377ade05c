//! The RFC 6962 Merkle tree, kept as its right edge so that appending is cheap.

use sha2::{Digest, Sha256};

pub(crate) type Hash = [u8; 32];

/// A record's hash: the next record's `prev`, and its leaf in the tree.
pub(crate) fn leaf_hash(line: &[u8]) -> Hash {
    Sha256::new().chain_update([0]).chain_update(line).finalize().into()
}

pub(super) fn node_hash(left: &Hash, right: &Hash) -> Hash {
    Sha256::new().chain_update([1]).chain_update(left).chain_update(right).finalize().into()
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Tree {
    size: u64,
    /// The roots of the complete subtrees, largest first: one for each set bit of `size`.
    edge: Vec<Hash>,
}

impl Tree {
    /// `None` if a tree of `size` leaves cannot have this edge.
    pub(crate) fn from_edge(size: u64, edge: Vec<Hash>) -> Option<Self> {
        (edge.len() == size.count_ones() as usize).then_some(Self { size, edge })
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn edge(&self) -> &[Hash] {
        &self.edge
    }

    pub(crate) fn push(&mut self, leaf: Hash) {
        let mut hash = leaf;
        for _ in 0..self.size.trailing_ones() {
            if let Some(left) = self.edge.pop() {
                hash = node_hash(&left, &hash);
            }
        }
        self.edge.push(hash);
        self.size = self.size.saturating_add(1);
    }

    pub(crate) fn root(&self) -> Hash {
        let subtrees = self.edge.iter().rev().copied();
        subtrees.reduce(|right, left| node_hash(&left, &right)).unwrap_or_else(|| Sha256::digest([]).into())
    }
}

/// Reads 32 bytes of lower-case hex. Upper case is refused, so that each value has only one encoding.
pub(crate) fn from_hex(text: &[u8]) -> Option<Hash> {
    // A table, because branching on random digits costs more than hashing the record does.
    const NOT_HEX: u8 = 0xff;
    #[expect(clippy::indexing_slicing, reason = "evaluated at compile time")]
    const VALUES: [u8; 256] = {
        let (mut values, mut value) = ([NOT_HEX; 256], 0);
        while value < 16 {
            values[b"0123456789abcdef"[value] as usize] = value as u8;
            value += 1;
        }
        values
    };
    let value = |digit: u8| VALUES.get(usize::from(digit)).copied().unwrap_or(NOT_HEX);
    let mut hash = Hash::default();
    let mut seen = 0;
    for (byte, &[high, low]) in hash.iter_mut().zip(text.as_chunks().0) {
        seen |= value(high) | value(low);
        *byte = value(high) << 4 | value(low);
    }
    (text.len() == 64 && seen < 16).then_some(hash)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The vectors are from transparency-dev/merkle.
    #[test]
    fn roots_match_the_published_vectors() {
        let leaves = ",00,10,2021,3031,40414243,5051525354555657,606162636465666768696a6b6c6d6e6f";
        let mut tree = Tree::default();
        let mut roots = vec![hex::encode(tree.root())];
        for leaf in leaves.split(',') {
            tree.push(leaf_hash(&hex::decode(leaf).unwrap()));
            roots.push(hex::encode(tree.root()));
        }
        assert_eq!(roots[0], "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
        assert_eq!(roots[1], "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d");
        assert_eq!(roots[3], "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77");
        assert_eq!(roots[7], "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c");
        assert_eq!(roots[8], "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328");
    }

    #[test]
    fn hex_has_one_spelling() {
        let hash = leaf_hash(b"");
        let text = hex::encode(hash);
        assert_eq!(from_hex(text.as_bytes()), Some(hash));
        for bad in [text.to_uppercase(), format!("{text}0"), text[1..].into(), text.replace('6', "g")] {
            assert_eq!(from_hex(bad.as_bytes()), None, "{bad}");
        }
    }
}
