//! Says when each message is due at a fixed rate. The times never depend on the server, so a
//! message that is held up carries its wait into its latency.

/// Messages that fall due within this time go out together. Without it, a high rate would spend
/// both sides' cores on writes of a message or two.
const TICK_NS: u64 = 20_000;

pub struct Schedule {
    first_ns: f64,
    interval_ns: f64,
    total: u64,
    released: u64,
    taken: u64,
    next_tick_ns: u64,
}

impl Schedule {
    pub fn new(first_ns: f64, interval_ns: f64, end_ns: u64) -> Self {
        Self {
            first_ns,
            interval_ns,
            total: ((end_ns as f64 - first_ns) / interval_ns).ceil() as u64,
            released: 0,
            taken: 0,
            next_tick_ns: 0,
        }
    }

    /// How many messages are due and not yet taken.
    pub fn due(&mut self, now_ns: u64) -> usize {
        if now_ns >= self.next_release_ns() {
            let elapsed = ((now_ns as f64 - self.first_ns) / self.interval_ns) as u64;
            // Rounding must not release nothing, or the timer would be set for the past for ever.
            self.released = (elapsed.max(self.released) + 1).min(self.total);
            self.next_tick_ns = now_ns + TICK_NS;
        }
        (self.released - self.taken) as usize
    }

    /// Takes the next `count` messages. The result maps their positions to their due times.
    pub fn take(&mut self, count: usize) -> impl Fn(usize) -> u64 {
        let first = self.taken;
        self.taken += count as u64;
        move |position| self.due_ns(first + position as u64)
    }

    /// When more will be due, unless some are waiting already or all are taken.
    pub fn wake_ns(&self) -> Option<u64> {
        (self.taken == self.released && self.remaining() > 0).then(|| self.next_release_ns())
    }

    pub fn remaining(&self) -> u64 {
        self.total - self.taken
    }

    fn next_release_ns(&self) -> u64 {
        self.due_ns(self.released).max(self.next_tick_ns)
    }

    fn due_ns(&self, message: u64) -> u64 {
        (self.first_ns + message as f64 * self.interval_ns) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn late_messages_keep_their_due_times() {
        let mut schedule = Schedule::new(0.0, MS as f64, 10 * MS);
        assert_eq!(schedule.due(3 * MS + 5), 4);
        assert_eq!(schedule.wake_ns(), None);
        assert_eq!([0, 3].map(schedule.take(4)), [0, 3 * MS]);
        assert_eq!(schedule.wake_ns(), Some(4 * MS));
        assert_eq!(schedule.due(4 * MS - 1), 0);
        assert_eq!(schedule.due(99 * MS), 6);
    }

    #[test]
    fn a_high_rate_is_released_in_ticks() {
        let mut schedule = Schedule::new(0.0, 100.0, MS);
        assert_eq!(schedule.due(0), 1);
        assert_eq!(schedule.due(TICK_NS - 1), 1);
        assert_eq!(schedule.due(TICK_NS), 201);
    }
}
