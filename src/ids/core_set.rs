//! A set of cores that needs no allocation.

use super::CoreId;

/// Ring memory grows with the square of the number of cores.
pub const MAX_CORES: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub struct CoreSet([u64; MAX_CORES / 64]);

impl CoreSet {
    #[inline]
    pub fn insert(&mut self, core: CoreId) {
        self.0[core.index() / 64] |= 1 << (core.0 % 64);
    }

    #[inline]
    pub fn contains(&self, core: CoreId) -> bool {
        self.0[core.index() / 64] & 1 << (core.0 % 64) != 0
    }

    pub fn insert_all(&mut self, other: Self) {
        for (word, other) in self.0.iter_mut().zip(other.0) {
            *word |= other;
        }
    }
}

impl FromIterator<CoreId> for CoreSet {
    fn from_iter<T: IntoIterator<Item = CoreId>>(cores: T) -> Self {
        let mut set = Self::default();
        cores.into_iter().for_each(|core| set.insert(core));
        set
    }
}

impl Iterator for CoreSet {
    type Item = CoreId;

    fn next(&mut self) -> Option<CoreId> {
        let (base, word) = (0..).step_by(64).zip(&mut self.0).find(|(_, w)| **w != 0)?;
        let core = CoreId(base + word.trailing_zeros() as u16);
        *word &= *word - 1;
        Some(core)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yields_each_core_once_across_words() {
        let mut set = CoreSet::default();
        for core in [255, 64, 0, 63, 64] {
            set.insert(CoreId(core));
        }
        assert_eq!(set.collect::<Vec<_>>(), [0, 63, 64, 255].map(CoreId));
    }
}
