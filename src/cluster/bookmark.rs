//! How far this node has read in the stream, and where it looks again when something is missing.
//!
//! Positions alone cannot be trusted. A NATS that has lost its latest parcels gives their
//! positions to new ones, and after a crash its replicas can differ in a few.

use std::collections::HashMap;

use super::Gap;

/// Each look is likely to fall on another replica, and goes back twice as far as the one before.
const LOOKS: u32 = 10;

/// A parcel's place in the stream.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub position: u64,
    pub unix_nanos: i128,
}

pub struct Bookmark {
    /// This parcel and those before it are not for our subscribers.
    joined: Place,
    position: u64,
    /// Of all the parcels read.
    newest_nanos: i128,
    look_back_to: Option<u64>,
    /// How often we have looked for what should be at a position.
    looks: HashMap<u64, u32>,
}

impl Bookmark {
    pub fn after(joined: Place) -> Self {
        Self {
            joined,
            position: joined.position,
            newest_nanos: joined.unix_nanos,
            look_back_to: None,
            looks: HashMap::new(),
        }
    }

    pub fn before(first: Place) -> Self {
        let position = first.position.saturating_sub(1);
        Self::after(Place { position, ..first })
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// A reading begins with a parcel that was read before, to see that it is not a new one.
    pub fn resume_at(&self) -> u64 {
        self.look_back_to.unwrap_or(self.position)
    }

    pub fn is_since_joining(&self, position: u64) -> bool {
        position > self.joined.position
    }

    /// Moves to the parcel that was just delivered, which may be an earlier one.
    pub fn reach(&mut self, place: Place) -> Result<(), Gap> {
        let Place {
            position,
            unix_nanos,
        } = place;
        if position > self.position + 1 {
            return Err(Gap::Expired);
        } else if position <= self.position && unix_nanos > self.newest_nanos {
            return Err(Gap::Rewound(self.position));
        } else if !self.is_since_joining(position) && unix_nanos > self.joined.unix_nanos {
            return Err(Gap::Rewound(self.joined.position));
        }
        (self.position, self.look_back_to) = (position, None);
        self.newest_nanos = self.newest_nanos.max(unix_nanos);
        Ok(())
    }

    /// Returns whether another reading may yet fill the gap.
    pub fn look_again(&mut self, gap: &Gap) -> bool {
        let (Gap::Rewound(position) | Gap::Lost(_, position)) = *gap else {
            return false;
        };
        let looks = self.looks.entry(position).or_default();
        *looks += 1;
        self.look_back_to = Some(position.min(self.position).saturating_sub(1 << *looks));
        *looks <= LOOKS
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::NodeId;

    fn place(position: u64, unix_nanos: i128) -> Place {
        Place {
            position,
            unix_nanos,
        }
    }

    /// Has joined after 10 and read up to 100, each stored at the time of its position.
    fn bookmark() -> Bookmark {
        let mut bookmark = Bookmark::before(place(11, 11));
        for position in 11..=100 {
            bookmark.reach(place(position, position.into())).unwrap();
        }
        bookmark
    }

    #[test]
    fn a_skipped_position_is_gone_for_good() {
        assert_eq!(bookmark().reach(place(102, 102)), Err(Gap::Expired));
        assert!(!bookmark().look_again(&Gap::Expired));
    }

    #[test]
    fn a_reading_may_begin_anywhere_before() {
        let mut bookmark = bookmark();
        assert_eq!(bookmark.reach(place(100, 100)), Ok(()));
        assert_eq!(bookmark.reach(place(5, 5)), Ok(()));
        assert!(!bookmark.is_since_joining(10) && bookmark.is_since_joining(11));
    }

    #[test]
    fn new_parcels_at_old_positions_are_read_from_the_last_old_one_on() {
        let mut bookmark = bookmark();
        let rewound = |position| {
            place(
                position,
                i128::from(position) + if position > 95 { 1000 } else { 0 },
            )
        };
        while let Err(gap) = bookmark.reach(rewound(bookmark.resume_at())) {
            assert!(bookmark.look_again(&gap));
        }
        assert_eq!(bookmark.position(), 92);
        assert_eq!(
            (93..200).try_for_each(|at| bookmark.reach(rewound(at))),
            Ok(())
        );
    }

    #[test]
    fn new_parcels_from_before_we_joined_are_a_gap() {
        let mut bookmark = bookmark();
        bookmark.reach(place(8, 8)).unwrap();
        assert_eq!(bookmark.reach(place(9, 1000)), Err(Gap::Rewound(10)));
    }

    #[test]
    fn the_search_for_a_parcel_ends_whatever_is_read_meanwhile() {
        let (mut bookmark, gap) = (bookmark(), Gap::Lost(NodeId::random(), 50));
        for _ in 0..LOOKS {
            assert!(bookmark.look_again(&gap));
            assert!(bookmark.resume_at() < 50);
            bookmark.reach(place(49, 49)).unwrap();
        }
        assert!(!bookmark.look_again(&gap));
    }
}
