//! The clients whose sockets have been full, and the rules by which they are given up.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::client::ClientId;
use crate::config::OutputLimit;
use crate::telemetry::Eviction;

/// A client with a backlog that reads nothing for this long is taken for dead.
const STALL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Laggards(FxHashMap<ClientId, Record>);

/// Both times are those of a tick, and so are at most one tick late.
#[derive(Default)]
struct Record {
    stalled_since: Option<Duration>,
    over_soft_limit_since: Option<Duration>,
}

impl Laggards {
    /// Returns whether the client has only now fallen behind.
    pub fn on_flush(
        &mut self,
        client: ClientId,
        sent: bool,
        len: usize,
        limit: OutputLimit,
    ) -> bool {
        let is_new = !self.0.contains_key(&client);
        let record = self.0.entry(client).or_default();
        record.stalled_since.take_if(|_| sent);
        record
            .over_soft_limit_since
            .take_if(|_| len <= limit.soft_bytes);
        is_new
    }

    pub fn remove(&mut self, client: ClientId) {
        if !self.0.is_empty() {
            self.0.remove(&client);
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clients(&self) -> impl Iterator<Item = ClientId> {
        self.0.keys().copied()
    }

    /// Finds those whose time is up. `backlog` gives a client's bytes and its limit.
    pub fn overdue(
        &mut self,
        now: Duration,
        backlog: impl Fn(ClientId) -> (usize, OutputLimit),
    ) -> Vec<(ClientId, Eviction)> {
        self.0.shrink_to(2 * self.0.len());
        let judge = |(&client, record): (&ClientId, &mut Record)| {
            let (len, limit) = backlog(client);
            let elapsed = |since: &mut Option<Duration>| now - *since.get_or_insert(now);
            let is_over_soft_limit = (1..len).contains(&limit.soft_bytes);
            record
                .over_soft_limit_since
                .take_if(|_| !is_over_soft_limit);
            if elapsed(&mut record.stalled_since) >= STALL {
                Some((client, Eviction::Stalled))
            } else if exceeds_hard_limit(len, limit)
                || is_over_soft_limit
                    && elapsed(&mut record.over_soft_limit_since) > limit.soft_time
            {
                Some((client, Eviction::OutputLimit))
            } else {
                None
            }
        };
        self.0.iter_mut().filter_map(judge).collect()
    }
}

pub fn exceeds_hard_limit(len: usize, limit: OutputLimit) -> bool {
    (1..len).contains(&limit.hard_bytes)
}
