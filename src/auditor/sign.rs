//! Making a checkpoint with the current key, and saving it in the store.

use super::head::{Signed, latest, sign_head};
use super::key::read_with_key;
use crate::contract::Result;
use crate::store::{Store, Tx};

/// Signs the log as it is now. The store keeps the latest checkpoint.
pub(crate) fn checkpoint(store: &Store) -> Result<Signed> {
    let signed = read_with_key(store, sign_head)?;
    save_checkpoint(store, &signed)?;
    Ok(signed)
}

/// As [`checkpoint`], but includes the witnesses' cosignatures if the store has them for exactly this
/// checkpoint.
pub(crate) fn checkpoint_with_cosignatures(store: &Store) -> Result<Signed> {
    let signed = checkpoint(store)?;
    let cosigned = store.read(|tx| tx.cosigned_checkpoint())?.filter(|text| text.starts_with(&signed.text));
    Ok(Signed { text: cosigned.unwrap_or(signed.text), ..signed })
}

/// Saves `signed` as the store's latest checkpoint, unless the store already has one that is at least as
/// large.
pub(super) fn save_checkpoint(store: &Store, signed: &Signed) -> Result<()> {
    let is_newer = |tx: &Tx<'_>| Ok(latest(tx)?.is_none_or(|kept| kept.size < signed.tree.size()));
    if !store.read(is_newer)? {
        return Ok(());
    }
    store.write(|tx| if is_newer(tx)? { tx.set_checkpoint(&signed.text) } else { Ok(()) })
}
