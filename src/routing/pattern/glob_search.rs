//! Compares one subpattern of a glob with a text: at a given place, or wherever it first fits.
//!
//! A literal subpattern is found in linear time. One with `?`, classes or escapes takes one pass
//! over the text per 64 atoms. Nothing here allocates.

use memchr::memmem;

use super::glob_syntax::{Atom, Subpattern};

/// Up to this length, a plain loop finds a literal before `memmem` has prepared its search.
const SHORT_TEXT_LEN: usize = 64;

/// How many bytes of pattern to spend on trying one start after another. Channels of ordinary
/// length are settled within this, sooner than a [`TextWindow`] could be built.
const DIRECT_SEARCH_BUDGET: usize = 2048;

/// How many starts the bit-parallel search settles at a time: enough to repay building the windows,
/// and few enough to waste little beyond an early match.
const STARTS_PER_ROUND: usize = 2048;

impl Subpattern<'_> {
    /// Whether the subpattern matches the first bytes of `text`.
    #[inline]
    pub fn begins(self, text: &[u8]) -> bool {
        if self.is_literal {
            return self.source.is_empty() || text.starts_with(self.source);
        }
        self.width <= text.len()
            && self.atoms().zip(text).all(|(atom, &byte)| match atom {
                Atom::Byte(expected) => byte == expected,
                Atom::OneOf(members) => members.contains(byte),
            })
    }

    /// Whether the subpattern matches the last bytes of `text`.
    #[inline]
    pub fn ends(self, text: &[u8]) -> bool {
        let start = text.len().checked_sub(self.width);
        start.is_some_and(|start| self.begins(&text[start..]))
    }

    /// The offset of the subpattern's leftmost match in `text`.
    #[inline]
    pub fn find(self, text: &[u8]) -> Option<usize> {
        match self.source {
            _ if !self.is_literal => self.find_atoms(text),
            [first, ..] if text.len() <= SHORT_TEXT_LEN => {
                let mut windows = text.windows(self.width);
                windows.position(|window| window[0] == *first && window == self.source)
            }
            literal => memmem::find(text, literal),
        }
    }

    fn find_atoms(self, text: &[u8]) -> Option<usize> {
        let starts = text.len().checked_sub(self.width)? + 1;
        let direct_starts = starts.min(DIRECT_SEARCH_BUDGET / self.source.len());
        if let Some(start) = (0..direct_starts).find(|&start| self.begins(&text[start..])) {
            return Some(start);
        }
        let mut rounds = (direct_starts..starts).step_by(STARTS_PER_ROUND);
        rounds.find_map(|first| {
            let count = STARTS_PER_ROUND.min(starts - first);
            Some(first + self.find_among_starts(&text[first..], count)?)
        })
    }

    /// The leftmost match among the first `count` starts, which all leave room for the subpattern.
    fn find_among_starts(self, mut text: &[u8], count: usize) -> Option<usize> {
        let viable = &mut [true; STARTS_PER_ROUND][..count];
        let mut leftmost = 0;
        let mut atoms = self.atoms();
        while let Some(window) = TextWindow::take_from(&mut atoms) {
            window.strike_mismatches(&text[leftmost..], &mut viable[leftmost..]);
            leftmost += viable[leftmost..].iter().position(|&viable| viable)?;
            text = &text[window.width..];
        }
        Some(leftmost)
    }
}

/// Up to 64 consecutive atoms, laid out for the shift-and algorithm.
struct TextWindow {
    /// For each byte value, a bit per atom that accepts it.
    accepting: [u64; 256],
    width: usize,
}

impl TextWindow {
    fn take_from(atoms: &mut impl Iterator<Item = Atom>) -> Option<Self> {
        // Marking where each atom's bit flips, then sweeping once, makes a wide class as cheap as
        // a single byte.
        let mut flips = [0_u64; 257];
        let mut width = 0;
        for atom in atoms.take(u64::BITS as usize) {
            let mut flip = |byte: usize| flips[byte] ^= 1 << width;
            match atom {
                Atom::Byte(byte) => {
                    flip(usize::from(byte));
                    flip(usize::from(byte) + 1);
                }
                Atom::OneOf(members) => members.edges().map(usize::from).for_each(flip),
            }
            width += 1;
        }
        let mut bits = 0;
        (width > 0).then(|| Self {
            accepting: std::array::from_fn(|byte| {
                bits ^= flips[byte];
                bits
            }),
            width,
        })
    }

    /// Clears `viable[start]` wherever the window does not match `text` at `start`.
    fn strike_mismatches(&self, text: &[u8], viable: &mut [bool]) {
        // Bit `n` says that the window's first `n + 1` atoms match the bytes just read.
        let advance = |state: u64, &byte: &u8| (state << 1 | 1) & self.accepting[usize::from(byte)];
        let last_atom = self.width - 1;
        let (lead_in, match_ends) = text.split_at(last_atom);
        let mut state = lead_in.iter().fold(0, advance);
        for (viable, byte) in viable.iter_mut().zip(match_ends) {
            state = advance(state, byte);
            *viable &= state & (1 << last_atom) != 0;
        }
    }
}
