//! The clients whose sockets have been full, and whether they still take anything.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::config::OutputLimit;
use crate::ids::ClientId;

/// A client that makes no progress for this long has stalled, unless it has been slower before.
pub const STALL: Duration = Duration::from_millis(250);
/// TCP shows a slow reader's progress only when its window opens, which can be seconds apart.
const LONGEST_STALL: Duration = Duration::from_secs(20);

pub type SlowConsumers = FxHashMap<ClientId, SlowConsumer>;

pub struct SlowConsumer {
    progressed_at: Duration,
    longest_pause: Duration,
    /// That of a tick, and so at most one tick late.
    over_soft_limit_since: Option<Duration>,
    pub has_listing: bool,
}

impl SlowConsumer {
    pub fn new(now: Duration, has_listing: bool) -> Self {
        Self {
            progressed_at: now,
            longest_pause: Duration::ZERO,
            over_soft_limit_since: None,
            has_listing,
        }
    }

    pub fn on_progress(&mut self, at: Duration) {
        self.longest_pause = self.longest_pause.max(self.silence(at));
        self.progressed_at = self.progressed_at.max(at);
    }

    pub fn silence(&self, now: Duration) -> Duration {
        now.saturating_sub(self.progressed_at)
    }

    pub fn is_stalled(&self, now: Duration) -> bool {
        self.silence(now) >= (2 * self.longest_pause).clamp(STALL, LONGEST_STALL)
    }

    pub fn on_backlog(&mut self, bytes: usize, limit: OutputLimit) {
        self.over_soft_limit_since
            .take_if(|_| !(1..bytes).contains(&limit.soft_bytes));
    }

    /// Call at each tick.
    pub fn is_past_limit(&mut self, now: Duration, bytes: usize, limit: OutputLimit) -> bool {
        self.over_soft_limit_since.get_or_insert(now);
        self.on_backlog(bytes, limit);
        let is_overdue = |since| now - since > limit.soft_time;
        exceeds_hard_limit(bytes, limit) || self.over_soft_limit_since.is_some_and(is_overdue)
    }
}

pub fn exceeds_hard_limit(bytes: usize, limit: OutputLimit) -> bool {
    (1..bytes).contains(&limit.hard_bytes)
}
