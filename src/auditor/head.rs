//! Checking the head of the log, and signing it with a key that the caller has loaded.

use crate::audit::{Checkpoint, Hash, SignedCheckpoint, SigningKey, Tree, leaf_hash};
use crate::contract::{Error, Result};
use crate::store::{Head, Tx};

/// A checkpoint that was just signed.
#[derive(Clone)]
pub(crate) struct Signed {
    /// The signed note.
    pub text: String,
    pub tree: Tree,
}

pub(super) fn sign_head(tx: &Tx<'_>, key: &SigningKey) -> Result<Signed> {
    let tree = checked_head(tx)?;
    Ok(Signed { text: Checkpoint::sign(&tree, key), tree })
}

/// The log's tree, if its head agrees with its last records and its last checkpoint.
pub(crate) fn checked_head(tx: &Tx<'_>) -> Result<Tree> {
    let Head { last, tree } = tx.head()?;
    let refuse = |why: &str| {
        Err(Error::failed(format!("the log cannot be signed, because {why}; run `seamgate audit verify`")))
    };
    // Read one record past the last, to find any that lie beyond the head.
    let mut tail = Vec::new();
    tx.records_from(tree.size().saturating_sub(1), |record| {
        tail.push((record.seq, leaf_hash(record.line)));
        Ok(tail.len() < 2)
    })?;
    let agrees = match tree.size().checked_sub(1) {
        None => tail.is_empty() && last == Hash::default(),
        Some(seq) => tail == [(seq, last)] && tree.edge().last() == Some(&last_subtree(tx, tree.size())?),
    };
    if !agrees {
        return refuse("its head disagrees with its last records");
    }
    if let Some(before) = latest(tx)?
        && (before.size > tree.size() || (before.size == tree.size() && before.root != tree.root()))
    {
        return refuse("it does not continue its last checkpoint");
    }
    Ok(tree)
}

/// The root of the smallest complete subtree, which is the one that holds the last record.
fn last_subtree(tx: &Tx<'_>, size: u64) -> Result<Hash> {
    let mut subtree = Tree::default();
    tx.records_from(size & size.saturating_sub(1), |record| {
        subtree.push(leaf_hash(record.line));
        Ok(true)
    })?;
    Ok(subtree.root())
}

pub(super) fn latest(tx: &Tx<'_>) -> Result<Option<Checkpoint>> {
    let kept = tx.checkpoint()?.map(|text| SignedCheckpoint::parse(text.as_bytes())).transpose();
    kept.map(|kept| kept.map(|signed| signed.body)).map_err(|cause| {
        Error::failed(format!("the store's last checkpoint is damaged ({cause}); restore it from a backup"))
    })
}
