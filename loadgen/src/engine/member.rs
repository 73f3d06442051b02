//! Checks the deliveries to a queue group, of whose streams each member sees only a part.
//!
//! A member checks the order by itself. That each message arrived once shows at the end, from the
//! number and the checksum of all members' sequence numbers.

use std::cmp::Ordering;
use std::ops::AddAssign;

use crate::report::Faults;

/// What one member, or a whole group, has received of one stream.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    latest: u32,
    messages: u64,
    checksum: u64,
}

impl Tally {
    /// Returns false if the message is the previous one again.
    #[inline]
    pub fn add(&mut self, sequence: u32, faults: &mut Faults) -> bool {
        // Sequence numbers wrap.
        let distance = sequence.wrapping_sub(self.latest) as i32;
        match distance.cmp(&0) {
            Ordering::Equal if self.messages > 0 => {
                faults.duplicated += 1;
                return false;
            }
            Ordering::Less if self.messages > 0 => faults.reordered += 1,
            _ => self.latest = sequence,
        }
        self.messages += 1;
        self.checksum = self.checksum.wrapping_add(scramble(sequence));
        true
    }

    /// The least that must have gone wrong, if this is a whole group's tally.
    pub fn faults(&self, sent: u64) -> Faults {
        let expected = || (0..sent).fold(0, |sum, it| scramble(it as u32).wrapping_add(sum));
        let swapped = u64::from(self.messages == sent && self.checksum != expected());
        Faults {
            lost: sent.saturating_sub(self.messages) + swapped,
            duplicated: self.messages.saturating_sub(sent) + swapped,
            ..Faults::default()
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.checksum = self.checksum.wrapping_add(other.checksum);
    }
}

/// Not linear, so that errors in a sum do not cancel out.
#[inline]
fn scramble(sequence: u32) -> u64 {
    let product = u64::from(sequence).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ product >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the counts of lost, duplicated and reordered messages, if six were sent.
    fn check(members: [&[u32]; 2]) -> [u64; 3] {
        let (mut group, mut faults) = (Tally::default(), Faults::default());
        for sequences in members {
            let mut tally = Tally::default();
            (sequences.iter()).for_each(|&it| _ = tally.add(it, &mut faults));
            group += tally;
        }
        faults += group.faults(6);
        [faults.lost, faults.duplicated, faults.reordered]
    }

    #[test]
    fn each_fault_is_found_across_members() {
        assert_eq!(check([&[0, 1, 4], &[2, 3, 5]]), [0, 0, 0]);
        assert_eq!(check([&[0, 1], &[2, 3, 5]]), [1, 0, 0]);
        assert_eq!(check([&[0, 1, 1, 4], &[2, 3, 4, 5]]), [0, 2, 0]);
        assert_eq!(check([&[0, 4, 1], &[2, 3, 5]]), [0, 0, 1]);
        assert_eq!(check([&[0, 2, 3], &[2, 3, 5]]), [1, 1, 0]);
    }
}
