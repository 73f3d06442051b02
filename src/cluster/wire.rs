//! All that nodes send each other is a version byte, and then one value in postcard's format.

use serde::{Deserialize, Serialize};

/// Goes up with any change to a type that is sent.
const VERSION: u8 = 1;
/// Covers the fields around a value's bytes.
const ENVELOPE_BYTES: usize = 256;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error(
        "a node sends format version {0}, and this one reads only {VERSION}; \
         run the same release on all nodes, or give them different cluster names"
    )]
    Version(u8),
    #[error("something on the cluster's subjects is not in corecast's format")]
    Malformed,
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![VERSION]).expect("our types have no unknown lengths")
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Unreadable> {
    match bytes {
        [VERSION, value @ ..] => postcard::from_bytes(value).map_err(|_| Unreadable::Malformed),
        [version, ..] => Err(Unreadable::Version(*version)),
        [] => Err(Unreadable::Malformed),
    }
}

/// How many bytes are sure to fit into one NATS message, even if compression adds to them.
pub fn room(max_payload: usize) -> usize {
    (max_payload / 8 * 7).saturating_sub(ENVELOPE_BYTES).max(1)
}
