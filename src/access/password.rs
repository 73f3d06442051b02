//! Passwords and their hashes. Neither shows in `Debug` output.

use std::fmt::{self, Debug, Formatter};

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use subtle::{Choice, ConstantTimeEq};

use super::BadRule;
use crate::resp::SizeLimits;

/// A client that has yet to log in could not send a longer one.
const MAX_PASSWORD_BYTES: usize = SizeLimits::UNAUTHENTICATED.bulk_bytes;

#[derive(Clone, PartialEq, Eq)]
pub struct Password(String);

impl Password {
    pub fn new(text: &str) -> Result<Self, BadRule> {
        // With its undecodable bytes replaced, it would be some other password.
        if text.len() > MAX_PASSWORD_BYTES || text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(BadRule::Password);
        }
        Ok(Self(text.into()))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub(super) fn hash(&self) -> PasswordHash {
        PasswordHash::of(self.0.as_bytes())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PasswordHash([u8; SHA256_OUTPUT_LEN]);

impl PasswordHash {
    /// Gives `None` for what is too long to be a password, rather than spend time on it.
    pub fn of_attempt(attempt: &[u8]) -> Option<Self> {
        (attempt.len() <= MAX_PASSWORD_BYTES).then(|| Self::of(attempt))
    }

    pub fn from_hex(text: &str) -> Result<Self, BadRule> {
        let mut bytes = [0; SHA256_OUTPUT_LEN];
        hex::decode_to_slice(text, &mut bytes).map_err(|_| BadRule::Hash)?;
        Ok(Self(bytes))
    }

    pub fn to_hex(self) -> String {
        hex::encode(self.0)
    }

    /// Takes the same time whichever of them it equals, and however nearly.
    pub fn is_among<'a>(&self, hashes: impl IntoIterator<Item = &'a Self>) -> bool {
        let verdicts = hashes.into_iter().map(|hash| hash.0.ct_eq(&self.0));
        verdicts.fold(Choice::from(0), |any, one| any | one).into()
    }

    fn of(password: &[u8]) -> Self {
        let mut bytes = [0; SHA256_OUTPUT_LEN];
        bytes.copy_from_slice(digest(&SHA256, password).as_ref());
        Self(bytes)
    }
}

impl Debug for Password {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

impl Debug for PasswordHash {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}
