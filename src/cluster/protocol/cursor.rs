//! How far this node has read in the stream, and where it reads again when something is missing.
//!
//! Positions alone cannot be trusted. A NATS that has lost its latest segments gives their
//! positions to new ones, and after a crash its replicas can differ in a few.

use std::collections::HashMap;

use super::Gap;

/// Each retry is likely to fall on another replica, and goes back twice as far as the one before.
const MAX_RETRIES: u32 = 10;

/// A segment's position in the stream, and when NATS stored it, in nanoseconds of Unix time.
#[derive(Clone, Copy)]
pub struct StoredAt(pub u64, pub i128);

#[derive(Default)]
pub struct StreamCursor {
    /// The segment at this position and those before it are not for our subscribers.
    joined_position: u64,
    joined_nanos: i128,
    position: u64,
    /// The latest time of storage among the segments read.
    newest_nanos: i128,
    retry_from: Option<u64>,
    /// How often this node has read again for what should be at each position.
    retries: HashMap<u64, u32>,
}

impl StreamCursor {
    pub fn after(StoredAt(position, unix_nanos): StoredAt) -> Self {
        Self {
            joined_position: position,
            joined_nanos: unix_nanos,
            position,
            newest_nanos: unix_nanos,
            ..Self::default()
        }
    }

    pub fn before(StoredAt(position, unix_nanos): StoredAt) -> Self {
        Self::after(StoredAt(position.saturating_sub(1), unix_nanos))
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// A reading begins with a segment that was read before, to see that it is not a new one.
    pub fn resume_at(&self) -> u64 {
        self.retry_from.unwrap_or(self.position)
    }

    pub fn is_since_joining(&self, position: u64) -> bool {
        position > self.joined_position
    }

    /// Moves to the segment that was just delivered, which may be an earlier one.
    pub fn reach(&mut self, StoredAt(position, unix_nanos): StoredAt) -> Result<(), Gap> {
        if position > self.position + 1 {
            return Err(Gap::Expired);
        } else if position <= self.position && unix_nanos > self.newest_nanos {
            return Err(Gap::Rewound(self.position));
        } else if !self.is_since_joining(position) && unix_nanos > self.joined_nanos {
            return Err(Gap::Rewound(self.joined_position));
        }
        (self.position, self.retry_from) = (position, None);
        self.newest_nanos = self.newest_nanos.max(unix_nanos);
        Ok(())
    }

    /// Returns whether another reading may yet fill the gap.
    pub fn retry(&mut self, gap: &Gap) -> bool {
        let (Gap::Rewound(position) | Gap::Lost(_, position)) = *gap else {
            return false;
        };
        let retries = self.retries.entry(position).or_default();
        *retries += 1;
        self.retry_from = Some(position.min(self.position).saturating_sub(1 << *retries));
        *retries <= MAX_RETRIES
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::NodeId;

    /// A cursor that joined after 10 and has read up to 100, each stored at the time of its position.
    fn cursor() -> StreamCursor {
        let mut cursor = StreamCursor::before(StoredAt(11, 11));
        for position in 11..=100 {
            cursor.reach(StoredAt(position, position.into())).unwrap();
        }
        cursor
    }

    #[test]
    fn a_skipped_position_is_gone_for_good() {
        assert_eq!(cursor().reach(StoredAt(102, 102)), Err(Gap::Expired));
        assert!(!cursor().retry(&Gap::Expired));
    }

    #[test]
    fn a_reading_may_begin_anywhere_before() {
        let mut cursor = cursor();
        assert_eq!(cursor.reach(StoredAt(100, 100)), Ok(()));
        assert_eq!(cursor.reach(StoredAt(5, 5)), Ok(()));
        assert!(!cursor.is_since_joining(10) && cursor.is_since_joining(11));
    }

    #[test]
    fn new_segments_at_old_positions_are_read_from_the_last_old_one_on() {
        let mut cursor = cursor();
        let rewound = |at| StoredAt(at, i128::from(at) + if at > 95 { 1000 } else { 0 });
        while let Err(gap) = cursor.reach(rewound(cursor.resume_at())) {
            assert!(cursor.retry(&gap));
        }
        assert_eq!(cursor.position(), 92);
        (93..200).for_each(|at| assert_eq!(cursor.reach(rewound(at)), Ok(())));
    }

    #[test]
    fn new_segments_from_before_we_joined_are_a_gap() {
        let mut cursor = cursor();
        cursor.reach(StoredAt(8, 8)).unwrap();
        assert_eq!(cursor.reach(StoredAt(9, 1000)), Err(Gap::Rewound(10)));
    }

    #[test]
    fn the_search_for_a_segment_ends_whatever_is_read_meanwhile() {
        let (mut cursor, gap) = (cursor(), Gap::Lost(NodeId::random(), 50));
        for _ in 0..MAX_RETRIES {
            assert!(cursor.retry(&gap));
            assert!(cursor.resume_at() < 50);
            cursor.reach(StoredAt(49, 49)).unwrap();
        }
        assert!(!cursor.retry(&gap));
    }
}
