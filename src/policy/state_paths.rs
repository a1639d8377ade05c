//! Where state is in a policy's input: `session.state.COLLECTION.KEY`, and for the tenant `state.COLLECTION.KEY`.
//!
//! Each path here starts below `input`.

/// How many keys lead to one entry, if `path` leads to state at all.
pub(super) fn entry_depth(path: &[impl AsRef<str>]) -> Option<usize> {
    let key = |place: usize| path.get(place).map(AsRef::as_ref);
    match (key(0)?, key(1)) {
        ("state", _) => Some(3),
        ("session", Some("state")) => Some(4),
        _ => None,
    }
}

/// Whether `path` leads to a collection, which is empty if nothing has been remembered in it.
pub(super) fn is_collection(path: &[impl AsRef<str>]) -> bool {
    entry_depth(path) == Some(path.len() + 1)
}

/// How many of the keys of `path` name a part that the gate loads only when a rule asks for it.
/// `None` if the input always has the value.
pub(super) fn loaded_depth(path: &[impl AsRef<str>]) -> Option<usize> {
    let of_session = || path.first().is_none_or(|root| root.as_ref() == "session").then_some(2);
    Some(entry_depth(path).or_else(of_session)?.min(path.len()))
}
