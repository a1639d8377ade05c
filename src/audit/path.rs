//! RFC 6962 inclusion and consistency proofs. Each hash in a proof is the root of a range of leaves. The
//! ranges depend only on the tree sizes and never overlap, so one pass over the leaves computes every hash.

use std::ops::Range;

use super::tree::node_hash;
use super::{Hash, Tree};

/// The shape of a proof: a subtree, and its siblings on the way up to the root.
#[derive(Debug, Clone)]
pub(crate) struct Path {
    start: Range<u64>,
    /// Whether the proof gives the hash of `start`. If not, the verifier already has it.
    gives_start: bool,
    siblings: Vec<Range<u64>>,
}

impl Path {
    /// For leaf `index` in a tree of `size`. `None` if there is no such leaf.
    pub(crate) fn inclusion(index: u64, size: u64) -> Option<Self> {
        (index < size).then(|| Self::descend(index, size, |node| node.end - node.start == 1))
    }

    /// From a tree of `old` leaves to one of `size`. `None` if that would shrink it.
    pub(crate) fn consistency(old: u64, size: u64) -> Option<Self> {
        let Some(last) = old.checked_sub(1) else {
            return Some(Self { start: 0..0, gives_start: false, siblings: Vec::new() });
        };
        let path = (old <= size).then(|| Self::descend(last, size, |node| node.end == old))?;
        Some(Self { gives_start: path.start.start > 0, ..path })
    }

    fn descend(leaf: u64, size: u64, arrived: impl Fn(&Range<u64>) -> bool) -> Self {
        let mut node = 0..size;
        let mut siblings = Vec::new();
        while !arrived(&node) {
            let middle = node.start + (1 << (node.end - node.start - 1).ilog2());
            let left = node.start..middle;
            let right = middle..node.end;
            let (towards, away) = if leaf < middle { (left, right) } else { (right, left) };
            siblings.push(away);
            node = towards;
        }
        siblings.reverse();
        Self { start: node, gives_start: false, siblings }
    }

    /// Whether `hashes` lead from `leaf` to `root`.
    pub(crate) fn includes(&self, hashes: &[Hash], leaf: &Hash, root: &Hash) -> bool {
        self.climb(leaf, hashes).is_some_and(|(_, whole)| whole == *root)
    }

    /// Whether `hashes` prove that the tree with the root `old` is a prefix of the tree with `root`.
    pub(crate) fn continues(&self, hashes: &[Hash], old: &Hash, root: &Hash) -> bool {
        if self.start.is_empty() {
            return hashes.is_empty() && *old == Tree::default().root();
        }
        let parts = if self.gives_start { hashes.split_first() } else { Some((old, hashes)) };
        parts.and_then(|(start, siblings)| self.climb(start, siblings)) == Some((*old, *root))
    }

    /// Computes two roots: that of the leaves up to the end of `start`, and that of the whole tree.
    fn climb(&self, start: &Hash, hashes: &[Hash]) -> Option<(Hash, Hash)> {
        let step = |(before, whole), (sibling, hash): (&Range<u64>, &Hash)| {
            if sibling.start < self.start.start {
                (node_hash(hash, &before), node_hash(hash, &whole))
            } else {
                (before, node_hash(&whole, hash))
            }
        };
        (hashes.len() == self.siblings.len())
            .then(|| self.siblings.iter().zip(hashes).fold((*start, *start), step))
    }
}

/// Works out a path's hashes from the leaves in order, holding O(log n) hashes at a time.
pub(crate) struct PathBuilder {
    next: u64,
    stretches: Vec<(Range<u64>, Tree)>,
}

impl PathBuilder {
    /// Continues after the leaves in `known`. Returns `None` if the path needs a hash that the right edge of
    /// `known` cannot give.
    pub(crate) fn new(path: &Path, known: &Tree) -> Option<Self> {
        let size = known.size();
        // Each set bit of the size is a subtree, which starts where the higher bits end.
        let bits = (0..u64::BITS).rev().filter(|bit| size >> bit & 1 == 1);
        let subtrees: Vec<_> = bits.map(|bit| (size >> bit ^ 1) << bit).zip(known.edge()).collect();
        let resume = |stretch: &Range<u64>| {
            let inside = subtrees.iter().filter(|(start, _)| stretch.contains(start));
            let covered = stretch.end.min(size).saturating_sub(stretch.start);
            Some((stretch.clone(), Tree::from_edge(covered, inside.map(|(_, hash)| **hash).collect())?))
        };
        let stretches = path.gives_start.then_some(&path.start).into_iter().chain(&path.siblings);
        let reaches_back = path.start.end < size && !path.start.is_empty();
        let stretches = stretches.map(resume).collect::<Option<_>>().filter(|_| !reaches_back)?;
        Some(Self { next: size, stretches })
    }

    /// The index of the leaf that comes next.
    pub(crate) fn next(&self) -> u64 {
        self.next
    }

    pub(crate) fn push(&mut self, leaf: Hash) {
        if let Some((_, tree)) = self.stretches.iter_mut().find(|(stretch, _)| stretch.contains(&self.next)) {
            tree.push(leaf);
        }
        self.next += 1;
    }

    pub(crate) fn finish(self) -> Vec<Hash> {
        self.stretches.iter().map(|(_, tree)| tree.root()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::leaf_hash;

    fn tree(leaves: &[Hash]) -> Tree {
        let mut tree = Tree::default();
        leaves.iter().for_each(|leaf| tree.push(*leaf));
        tree
    }

    fn hashes(path: &Path, leaves: &[Hash], known: usize) -> Vec<Hash> {
        let mut builder = PathBuilder::new(path, &tree(&leaves[..known])).unwrap();
        leaves[known..].iter().for_each(|leaf| builder.push(*leaf));
        builder.finish()
    }

    fn leaves(count: u64) -> Vec<Hash> {
        (0..count).map(|index| leaf_hash(&index.to_be_bytes())).collect()
    }

    fn flipped(mut hash: Hash, bit: usize) -> Hash {
        hash[bit / 8 % 32] ^= 1 << (bit % 8);
        hash
    }

    /// `proof` with a bit flipped in each hash in turn, without each hash, and with one too many.
    fn altered(proof: &[Hash], bit: usize) -> Vec<Vec<Hash>> {
        let with = |at: usize, instead: &[Hash]| [&proof[..at], instead, &proof[at + 1..]].concat();
        let changes = (0..proof.len()).flat_map(|at| [with(at, &[flipped(proof[at], bit)]), with(at, &[])]);
        changes.chain([[proof, &[Hash::default()]].concat()]).collect()
    }

    /// The vectors are from transparency-dev/merkle.
    #[test]
    fn proofs_match_the_published_vectors() {
        const A: &str = "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d";
        const B: &str = "96a296d224f285c67bee93c30f8a309157f0daa35dc5b87e410b78630a09cfc7";
        const E: &str = "bc1a0643b12e4d2d7c77918f44e0f4f79a838b6cf9ec5b5c283e1f4d88599e6b";
        const AB: &str = "fac54203e7cc696cf0dfcb42c92a1d9dbaf70ad9e621f4bd8d98662f00e3c125";
        const CD: &str = "5f083f0a1a33ca076a95279832580db3e0ef4584bdff1f54c8a360f50de3031e";
        const EF: &str = "0ebc5d3437fbe2db158b9f126a1d118e308181031d0a949f8dededebc558ef6a";
        const GH: &str = "ca854ea128ed050b41b35ffc1b87b8eb2bde461e9e3b5596ece6b9d5975a0ae0";
        const ABCD: &str = "d37ee418976dd95753c1c73862b9398fa2a2cf9b4ff0fdfe8b30cd95209614b7";
        const EFGH: &str = "6b47aaf29ee3c2af9af889bc1fb9254dabd31177f16232dd6aab035ca39bf6e4";
        let leaves = ",00,10,2021,3031,40414243,5051525354555657,606162636465666768696a6b6c6d6e6f";
        let leaves: Vec<_> = leaves.split(',').map(|leaf| leaf_hash(&hex::decode(leaf).unwrap())).collect();
        for (path, size, expected) in [
            (Path::inclusion(0, 1), 1, &[][..]),
            (Path::inclusion(0, 8), 8, &[B, CD, EFGH]),
            (Path::inclusion(5, 8), 8, &[E, GH, ABCD]),
            (Path::inclusion(2, 3), 3, &[AB]),
            (Path::inclusion(1, 5), 5, &[A, CD, E]),
            (Path::consistency(1, 1), 1, &[]),
            (Path::consistency(1, 8), 8, &[B, CD, EFGH]),
            (Path::consistency(6, 8), 8, &[EF, GH, ABCD]),
            (Path::consistency(2, 5), 5, &[CD, E]),
        ] {
            let found = hashes(&path.unwrap(), &leaves[..size], 0);
            assert_eq!(found.iter().map(hex::encode).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn every_leaf_is_proved_and_no_altered_proof_passes() {
        for size in 1..=40 {
            let leaves = leaves(size);
            let root = tree(&leaves).root();
            for (index, leaf) in leaves.iter().enumerate() {
                let path = Path::inclusion(index as u64, size).unwrap();
                let bit = index * 41 + leaves.len();
                let proof = hashes(&path, &leaves, 0);
                assert!(path.includes(&proof, leaf, &root), "{index} of {size}");
                assert!(altered(&proof, bit).iter().all(|proof| !path.includes(proof, leaf, &root)));
                assert!(!path.includes(&proof, &flipped(*leaf, bit), &root));
                assert!(!path.includes(&proof, leaf, &flipped(root, bit)));
                let elsewhere = Path::inclusion(index as u64 ^ 1, size);
                assert!(elsewhere.is_none_or(|path| !path.includes(&proof, leaf, &root)));
            }
            assert!(Path::inclusion(size, size).is_none());
        }
    }

    #[test]
    fn every_earlier_size_is_proved_and_no_altered_proof_passes() {
        for size in 0..=40 {
            let leaves = leaves(size);
            let root = tree(&leaves).root();
            for count in 0..=leaves.len() {
                let path = Path::consistency(count as u64, size).unwrap();
                let bit = count * 41 + leaves.len();
                let proof = hashes(&path, &leaves, 0);
                let old = tree(&leaves[..count]).root();
                assert!(path.continues(&proof, &old, &root), "{count} to {size}");
                assert!(altered(&proof, bit).iter().all(|proof| !path.continues(proof, &old, &root)));
                assert!(!path.continues(&proof, &flipped(old, bit), &root));
                // Every tree continues the empty one.
                assert_eq!(path.continues(&proof, &old, &flipped(root, bit)), count == 0);
            }
            assert!(Path::consistency(size + 1, size).is_none());
        }
    }

    #[test]
    fn an_edge_stands_in_for_the_leaves_before_it() {
        let leaves = leaves(21);
        for at in 1..21 {
            for path in [Path::inclusion(at, 21).unwrap(), Path::consistency(at, 21).unwrap()] {
                let whole = hashes(&path, &leaves, 0);
                assert!((0..=at as usize).all(|known| hashes(&path, &leaves, known) == whole), "{path:?}");
            }
        }
        assert!(PathBuilder::new(&Path::consistency(3, 21).unwrap(), &tree(&leaves[..4])).is_none());
    }

    #[test]
    fn the_largest_sizes_do_not_overflow() {
        assert_eq!(Path::inclusion(0, u64::MAX).unwrap().siblings.len(), 64);
        assert_eq!(Path::consistency(u64::MAX - 1, u64::MAX).unwrap().siblings.len(), 63);
    }
}
