//! Tells the stream from an earlier one of the same name.
//!
//! The time of creation alone does not. NATS can report another for the same stream: each replica
//! has its own on disk, and an edit after a restart writes down the time of that restart.

/// What NATS says of the stream. Times are nanoseconds of Unix time.
pub struct StreamTimes {
    pub created_nanos: i128,
    /// When the first and the last of its messages were stored, if it holds any.
    pub stored_nanos: Option<(i128, i128)>,
}

#[derive(Default)]
pub struct StreamIdentity {
    created_nanos: Option<i128>,
    /// When the newest message that is known to be of this stream was stored.
    newest_nanos: i128,
}

impl StreamIdentity {
    pub fn on_message(&mut self, stored_nanos: i128) {
        self.newest_nanos = self.newest_nanos.max(stored_nanos);
    }

    /// Takes on the identity of `stream`. Returns whether it has replaced another: it was created
    /// at another time, and holds nothing as old as the messages of the one known so far.
    pub fn adopt(&mut self, stream: &StreamTimes) -> bool {
        let (created, stored) = (stream.created_nanos, stream.stored_nanos);
        let known = self.created_nanos.replace(created);
        let is_new = known.is_some_and(|known| known != created)
            && stored.is_none_or(|(first, _)| first > self.newest_nanos);
        if is_new {
            self.newest_nanos = 0;
        }
        stored.inspect(|&(_, last)| self.on_message(last));
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stream(created_nanos: i128, stored_nanos: Option<(i128, i128)>) -> StreamTimes {
        StreamTimes {
            created_nanos,
            stored_nanos,
        }
    }

    fn known() -> StreamIdentity {
        let mut identity = StreamIdentity::default();
        assert!(!identity.adopt(&stream(10, Some((20, 30)))));
        identity
    }

    #[test]
    fn a_stream_that_is_made_anew_is_reported_once() {
        for stored in [None, Some((50, 60))] {
            let mut identity = known();
            assert!(identity.adopt(&stream(40, stored)));
            assert!(!identity.adopt(&stream(40, stored)));
        }
    }

    #[test]
    fn a_stream_that_has_discarded_its_messages_is_the_same() {
        assert!(!known().adopt(&stream(10, None)));
        assert!(!known().adopt(&stream(10, Some((50, 60)))));
    }

    #[test]
    fn a_stream_that_holds_a_known_message_is_the_same_whenever_it_was_created() {
        let mut identity = known();
        assert!(!identity.adopt(&stream(40, Some((30, 60)))));
        identity.on_message(80);
        assert!(!identity.adopt(&stream(90, Some((70, 100)))));
    }
}
