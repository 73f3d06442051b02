//! Checks one subscriber's deliveries against the sequences that the publishers sent.
//!
//! While all is well, the only state touched is one counter per stream.

use std::collections::BTreeMap;

use super::member::Tally;
use crate::report::Faults;
use crate::stamp::Stamp;
use crate::topology::Topology;

/// Marks an entry of `next` whose stream the subscriber should not receive.
const FOREIGN: u64 = u64::MAX;

pub struct Checker {
    first_stream: u32,
    /// For each stream from the first, one past the highest position received.
    next: Box<[u64]>,
    /// The member of a queue group has these instead.
    tallies: Box<[Tally]>,
    /// The positions that were skipped and have not turned up: (slot in `next`, start) to end.
    gaps: BTreeMap<(usize, u64), u64>,
    /// The number of distinct messages that arrived and were meant for this subscriber.
    received: u64,
    /// `lost` is the total length of the gaps.
    faults: Faults,
}

impl Checker {
    pub fn of(topology: &Topology, subscriber: usize) -> Self {
        let mut checker = Self::new(&topology.streams_of_subscriber(subscriber));
        if topology.has_groups {
            let streams = std::mem::take(&mut checker.next).len();
            checker.tallies = vec![Tally::default(); streams].into();
        }
        checker
    }

    /// Takes the subscriber's streams in ascending order.
    pub fn new(streams: &[u32]) -> Self {
        let first_stream = streams.first().copied().unwrap_or(0);
        let mut next = Vec::new();
        for stream in streams {
            next.resize((stream - first_stream) as usize, FOREIGN);
            next.push(0);
        }
        Self {
            first_stream,
            next: next.into(),
            tallies: Box::default(),
            gaps: BTreeMap::new(),
            received: 0,
            faults: Faults::default(),
        }
    }

    /// Returns whether this is the first arrival of a message meant for this subscriber.
    #[inline]
    pub fn check(&mut self, stamp: Stamp) -> bool {
        let slot = stamp.stream.wrapping_sub(self.first_stream) as usize;
        match self.next.get_mut(slot) {
            Some(next) if *next as u32 == stamp.sequence && *next != FOREIGN => {
                *next += 1;
                self.received += 1;
                true
            }
            None if slot < self.tallies.len() => {
                let is_new = self.tallies[slot].add(stamp.sequence, &mut self.faults);
                self.received += u64::from(is_new);
                is_new
            }
            _ => self.check_out_of_sequence(slot, stamp.sequence),
        }
    }

    /// Counts a delivery that is too small for a stamp.
    pub fn count_unstamped(&mut self) {
        self.received += 1;
    }

    pub fn count_misdelivered(&mut self) {
        self.faults.misdelivered += 1;
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    /// The messages that were received or skipped.
    pub fn passed(&self) -> u64 {
        self.received + self.faults.lost
    }

    /// The faults seen in what arrived. Loss after the last arrival is not among them.
    pub fn faults(&self) -> Faults {
        self.faults
    }

    /// How many of the `sent` messages of a stream come after the last that arrived.
    pub fn missing_tail(&self, stream: u32, sent: u64) -> u64 {
        sent.saturating_sub(self.next[(stream - self.first_stream) as usize])
    }

    pub fn tally(&self, stream: u32) -> Tally {
        self.tallies[(stream - self.first_stream) as usize]
    }

    #[cold]
    fn check_out_of_sequence(&mut self, slot: usize, sequence: u32) -> bool {
        // The stamp holds 32 bits of the position: take the nearest position that has them.
        let located = self
            .next
            .get(slot)
            .filter(|&&next| next != FOREIGN)
            .and_then(|&next| {
                let distance = sequence.wrapping_sub(next as u32) as i32;
                Some((next, next.checked_add_signed(distance.into())?))
            });
        let Some((next, position)) = located else {
            self.faults.misdelivered += 1;
            return false;
        };
        if position > next {
            self.gaps.insert((slot, next), position);
            self.faults.lost += position - next;
            self.next[slot] = position + 1;
        } else if self.fill_gap(slot, position) {
            self.faults.lost -= 1;
            self.faults.reordered += 1;
        } else {
            self.faults.duplicated += 1;
            return false;
        }
        self.received += 1;
        true
    }

    fn fill_gap(&mut self, slot: usize, position: u64) -> bool {
        let mut earlier = self.gaps.range((slot, 0)..=(slot, position));
        let Some((&(_, start), &end)) = earlier.next_back().filter(|(_, end)| position < **end)
        else {
            return false;
        };
        self.gaps.remove(&(slot, start));
        for (start, end) in [(start, position), (position + 1, end)] {
            if start < end {
                self.gaps.insert((slot, start), end);
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the counts of lost, duplicated, reordered and misdelivered messages.
    fn feed(checker: &mut Checker, stream: u32, sequences: &[u32]) -> [u64; 4] {
        for &sequence in sequences {
            checker.check(Stamp {
                stream,
                sequence,
                sent_ns: 0,
            });
        }
        let found = checker.faults();
        [
            found.lost,
            found.duplicated,
            found.reordered,
            found.misdelivered,
        ]
    }

    #[test]
    fn a_late_message_is_reordered_and_no_longer_lost() {
        let mut checker = Checker::new(&[0]);
        assert_eq!(feed(&mut checker, 0, &[0, 6]), [5, 0, 0, 0]);
        assert_eq!(feed(&mut checker, 0, &[3, 1, 5]), [2, 0, 3, 0]);
        assert_eq!(feed(&mut checker, 0, &[3, 6, 0]), [2, 3, 3, 0]);
        assert_eq!((checker.received(), checker.passed()), (5, 7));
        assert_eq!(checker.missing_tail(0, 10), 3);
    }

    #[test]
    fn publishers_have_their_own_gaps() {
        let mut checker = Checker::new(&[0, 1]);
        feed(&mut checker, 0, &[5]);
        assert_eq!(feed(&mut checker, 1, &[0, 1, 1]), [5, 1, 0, 0]);
    }

    #[test]
    fn streams_of_other_audiences_are_misdelivered() {
        let mut checker = Checker::new(&[4, 7]);
        feed(&mut checker, 5, &[0, u32::MAX]);
        feed(&mut checker, 3, &[0]);
        assert_eq!(feed(&mut checker, 8, &[0]), [0, 0, 0, 4]);
    }

    #[test]
    fn sequences_may_wrap() {
        let mut checker = Checker::new(&[0]);
        checker.next[0] = u64::from(u32::MAX) - 1;
        let sequences = [u32::MAX - 1, 0, u32::MAX, 1];
        assert_eq!(feed(&mut checker, 0, &sequences), [0, 0, 1, 0]);
    }
}
