//! What the broker counts. `server` turns it into INFO and the metrics.
//!
//! Counters are plain integers that belong to one core. They are added up only when somebody asks,
//! so they cost the hot path no shared write.

mod transit;

use std::collections::BTreeMap;
use std::time::Duration;

pub use transit::Transit;

/// Why the broker closed a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    Budget,
    OutputLimit,
    Stalled,
    Unreachable,
    Gap,
}

impl Eviction {
    pub const ALL: [Self; 5] = [
        Self::Budget,
        Self::OutputLimit,
        Self::Stalled,
        Self::Unreachable,
        Self::Gap,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Budget => "budget",
            Self::OutputLimit => "output_limit",
            Self::Stalled => "stalled",
            Self::Unreachable => "unreachable",
            Self::Gap => "gap",
        }
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::Budget => "maxmemory-clients is used up",
            Self::OutputLimit => "it is past its client-output-buffer-limit",
            Self::Stalled => "it has been closed, and does not read what is left",
            Self::Unreachable => "it has answered nothing for twice tcp-keepalive",
            Self::Gap => "this node has missed messages of another",
        }
    }
}

/// One core's figures.
#[derive(Default)]
pub struct CoreReport {
    pub counters: Counters,
    pub clients: u64,
    pub subscribers: u64,
    pub subscriptions: u64,
    pub backlog_bytes: u64,
    pub largest_backlog_bytes: u64,
    pub largest_request_bytes: u64,
    /// What the core's shard owns, and its replica of the patterns.
    pub channels: u64,
    pub shard_channels: u64,
    pub patterns: u64,
    pub queue_groups: u64,
    pub watches: u64,
    /// The whole broker's figure.
    pub budget_used_bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub connections: u64,
    /// Those that have come here from another core.
    pub moved_connections: u64,
    pub input_bytes: u64,
    pub output_bytes: u64,
    pub batches: u64,
    /// These two count for the channels that this core's shard owns.
    pub publishes: u64,
    pub deliveries: u64,
    pub error_replies: u64,
    /// The same replies by their first word, of which the broker has only a few.
    pub errors: BTreeMap<&'static str, u64>,
    pub oversized_requests: u64,
    pub denied_logins: u64,
    pub denied_commands: u64,
    pub denied_channels: u64,
    /// Indexed by [`Eviction`].
    pub evictions: [u64; Eviction::ALL.len()],
    pub transit: Transit,
    /// Indexed like the command table, and as long as it needs to be.
    pub commands: Vec<CommandCounters>,
    /// Commands, input bytes and output bytes in the last whole second.
    pub per_second: [u64; 3],
    sampled: (Duration, [u64; 3]),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CommandCounters {
    pub calls: u64,
    /// On the connection's own core, up to the point where the command is in a batch.
    pub time: Duration,
    pub rejected: u64,
    pub failed: u64,
}

impl Counters {
    pub fn count_errors(&mut self, code: &'static str, count: u64) {
        self.error_replies += count;
        *self.errors.entry(code).or_default() += count;
    }

    #[inline]
    pub fn command(&mut self, index: usize) -> &mut CommandCounters {
        if self.commands.len() <= index {
            self.commands.resize(index + 1, CommandCounters::default());
        }
        &mut self.commands[index]
    }

    pub fn total_commands(&self) -> u64 {
        self.commands.iter().map(|command| command.calls).sum()
    }

    pub fn sample(&mut self, now: Duration) {
        let (then, before) = self.sampled;
        let seconds = (now - then).as_secs_f64();
        if seconds >= 1.0 {
            let totals = [self.total_commands(), self.input_bytes, self.output_bytes];
            self.per_second = [0, 1, 2].map(|i| ((totals[i] - before[i]) as f64 / seconds) as u64);
            self.sampled = (now, totals);
        }
    }
}
