//! A set of byte values, one bit each.

use std::{array, iter, ops::Not};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ByteSet([u64; 4]);

impl ByteSet {
    pub const ALL: Self = Self([u64::MAX; 4]);

    #[inline]
    pub fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte / 64)] & (1 << (byte % 64)) != 0
    }

    pub fn insert(&mut self, byte: u8) {
        self.0[usize::from(byte / 64)] |= 1 << (byte % 64);
    }

    /// Inserts every byte from `low` to `high` inclusive.
    pub fn insert_range(&mut self, low: u8, high: u8) {
        for (word, base) in self.0.iter_mut().zip([0, 64, 128, 192]) {
            let below = |end: u32| !u64::MAX.unbounded_shl(end.saturating_sub(base));
            *word |= below(u32::from(high) + 1) & !below(u32::from(low));
        }
    }

    /// The member of a set that has exactly one.
    pub fn sole_member(self) -> Option<u8> {
        let mut members = self.members();
        members.next().filter(|_| members.next().is_none())
    }

    /// The bytes at which a run of members begins, or has just ended.
    pub fn edges(self) -> impl Iterator<Item = u8> {
        let carry = |index: usize| index.checked_sub(1).map_or(0, |lower| self.0[lower] >> 63);
        let edges = |index| self.0[index] ^ (self.0[index] << 1 | carry(index));
        Self(array::from_fn(edges)).members()
    }

    fn members(mut self) -> impl Iterator<Item = u8> {
        iter::from_fn(move || {
            let index = self.0.iter().position(|&word| word != 0)?;
            let bit = self.0[index].trailing_zeros();
            self.0[index] ^= 1 << bit;
            Some(index as u8 * 64 + bit as u8)
        })
    }
}

impl Not for ByteSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.map(|word| !word))
    }
}
