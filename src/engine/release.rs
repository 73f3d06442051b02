//! Lets out the replies that wait for NATS: as they are once their messages are stored, and
//! otherwise as errors.

use std::time::Duration;

use super::{Engine, Socket};

/// Clients know no such code, so none of them sends the publish again by itself.
const ERROR_CODE: &str = "UNCONFIRMED";
const ERROR: &[u8] =
    b"-UNCONFIRMED NATS has not confirmed the message, which may still be delivered\r\n";

impl<S: Socket> Engine<S> {
    /// Turns every reply that still waits into an error, and returns whether there was any.
    pub fn fail_held_replies(&mut self) -> bool {
        let errors = self.release_replies(Duration::MAX);
        self.settle();
        errors > 0
    }

    /// A reply behind a long queue is not overdue while NATS goes on storing that queue.
    pub(super) fn fail_overdue_replies(&mut self, overdue_before: Duration) {
        let link = self.commands.server.link.get();
        if link.is_none_or(|link| link.status().stored_at < overdue_before) {
            self.release_replies(overdue_before);
        }
    }

    /// Replies that were made before `overdue_before` wait no longer. Returns the number of errors.
    #[inline(never)]
    pub(super) fn release_replies(&mut self, overdue_before: Duration) -> u64 {
        let errors = self.outboxes.release(overdue_before, ERROR);
        if errors > 0 {
            self.commands.counters.count_errors(ERROR_CODE, errors);
            if let Some(link) = self.commands.server.link.get() {
                link.status().unconfirmed_replies += errors;
            }
        }
        errors
    }
}
