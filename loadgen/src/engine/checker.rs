//! Checks one subscriber's deliveries against the sequences that the publishers sent.
//!
//! While all is well, the only state touched is one counter per publisher.

use std::collections::BTreeMap;

use super::stamp::Stamp;
use crate::report::Faults;

pub struct Checker {
    first_stream: u32,
    /// For each publisher, one past the highest position received.
    next: Box<[u64]>,
    /// The positions that were skipped and have not turned up: (publisher, start) to end.
    gaps: BTreeMap<(usize, u64), u64>,
    /// Distinct messages of this subscriber's own.
    received: u64,
    /// `lost` is the total length of the gaps.
    faults: Faults,
}

impl Checker {
    pub fn new(first_stream: u32, publishers: usize) -> Self {
        Self {
            first_stream,
            next: vec![0; publishers].into(),
            gaps: BTreeMap::new(),
            received: 0,
            faults: Faults::default(),
        }
    }

    /// Returns whether this is the first arrival of a message meant for this subscriber.
    #[inline]
    pub fn check(&mut self, stamp: Stamp) -> bool {
        let publisher = stamp.stream.wrapping_sub(self.first_stream) as usize;
        match self.next.get_mut(publisher) {
            Some(next) if *next as u32 == stamp.sequence => {
                *next += 1;
                self.received += 1;
                true
            }
            _ => self.check_out_of_turn(publisher, stamp.sequence),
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

    /// How many of the `sent` messages of a publisher come after the last that arrived.
    pub fn missing_tail(&self, publisher: usize, sent: u64) -> u64 {
        sent.saturating_sub(self.next[publisher])
    }

    #[cold]
    fn check_out_of_turn(&mut self, publisher: usize, sequence: u32) -> bool {
        // The stamp holds 32 bits of the position: take the nearest position that has them.
        let located = self.next.get(publisher).and_then(|&next| {
            let distance = sequence.wrapping_sub(next as u32) as i32;
            Some((next, next.checked_add_signed(distance.into())?))
        });
        let Some((next, position)) = located else {
            self.faults.misdelivered += 1;
            return false;
        };
        if position > next {
            self.gaps.insert((publisher, next), position);
            self.faults.lost += position - next;
            self.next[publisher] = position + 1;
        } else if self.fill_gap(publisher, position) {
            self.faults.lost -= 1;
            self.faults.reordered += 1;
        } else {
            self.faults.duplicated += 1;
            return false;
        }
        self.received += 1;
        true
    }

    fn fill_gap(&mut self, publisher: usize, position: u64) -> bool {
        let mut earlier = self.gaps.range((publisher, 0)..=(publisher, position));
        let Some((&(_, start), &end)) = earlier.next_back().filter(|(_, end)| position < **end)
        else {
            return false;
        };
        self.gaps.remove(&(publisher, start));
        for (start, end) in [(start, position), (position + 1, end)] {
            if start < end {
                self.gaps.insert((publisher, start), end);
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
        let mut checker = Checker::new(0, 1);
        assert_eq!(feed(&mut checker, 0, &[0, 6]), [5, 0, 0, 0]);
        assert_eq!(feed(&mut checker, 0, &[3, 1, 5]), [2, 0, 3, 0]);
        assert_eq!(feed(&mut checker, 0, &[3, 6, 0]), [2, 3, 3, 0]);
        assert_eq!((checker.received(), checker.passed()), (5, 7));
        assert_eq!(checker.missing_tail(0, 10), 3);
    }

    #[test]
    fn publishers_have_their_own_gaps() {
        let mut checker = Checker::new(0, 2);
        feed(&mut checker, 0, &[5]);
        assert_eq!(feed(&mut checker, 1, &[0, 1, 1]), [5, 1, 0, 0]);
    }

    #[test]
    fn streams_of_other_audiences_are_misdelivered() {
        let mut checker = Checker::new(4, 2);
        feed(&mut checker, 3, &[0]);
        assert_eq!(feed(&mut checker, 6, &[0]), [0, 0, 0, 2]);
    }

    #[test]
    fn sequences_may_wrap() {
        let mut checker = Checker::new(0, 1);
        checker.next[0] = u64::from(u32::MAX) - 1;
        let sequences = [u32::MAX - 1, 0, u32::MAX, 1];
        assert_eq!(feed(&mut checker, 0, &sequences), [0, 0, 1, 0]);
    }
}
