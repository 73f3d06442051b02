//! Works out everything about a run that is fixed before it starts. All threads read the result.

use anyhow::{Result, ensure};

use super::channels::Channels;
use super::clock::nanoseconds;
use super::schedule::Schedule;
use super::template::FrameTemplate;
use crate::options::Workload;
use crate::protocol::Protocol;
use crate::report::Checking;
use crate::stamp::STAMP_BYTES;
use crate::topology::Topology;

pub struct Plan {
    pub protocol: Protocol,
    pub workload: Workload,
    pub topology: Topology,
    pub channels: Channels,
    pub template: FrameTemplate,
    pub checking: Checking,
    /// The number of threads: as asked for, but no more than there are connections.
    pub workers: usize,
    pub warmup_end_ns: u64,
    pub end_ns: u64,
}

impl Plan {
    pub fn new(protocol: Protocol, workload: &Workload) -> Result<Self> {
        ensure!(!workload.duration.is_zero(), "--duration must be above 0");
        ensure!(
            !workload.drain_timeout.is_zero(),
            "--drain-timeout must be above 0"
        );
        ensure!(
            protocol != Protocol::Nats || !(workload.sharded || workload.multi || workload.overlap),
            "--sharded, --multi and --overlap are for RESP servers only"
        );
        ensure!(
            !workload.group || workload.payload_bytes >= STAMP_BYTES,
            "--group needs a --payload of at least {STAMP_BYTES} bytes"
        );
        let topology = Topology::new(workload)?;
        let connections = workload.publishers + workload.subscribers;
        Ok(Self {
            protocol,
            workload: workload.clone(),
            channels: Channels::new(&topology, workload.zipf)?,
            template: FrameTemplate::new(protocol, &topology, workload.payload_bytes),
            topology,
            checking: if workload.payload_bytes < STAMP_BYTES {
                Checking::CountOnly
            } else {
                Checking::Sequence
            },
            workers: workload.threads.min(connections),
            warmup_end_ns: nanoseconds(workload.warmup),
            end_ns: nanoseconds(workload.warmup + workload.duration),
        })
    }

    /// A publish up to its payload, as the text before and after the channel's name.
    pub fn publish_head(&self) -> [String; 2] {
        let (name_bytes, payload_bytes) = (self.channels.name_bytes, self.workload.payload_bytes);
        self.protocol
            .publish_head(self.topology.kind, name_bytes, payload_bytes)
    }

    /// Connections are dealt round-robin to the workers, publishers first.
    pub fn worker_of_publisher(&self, publisher: usize) -> usize {
        publisher % self.workers
    }

    pub fn worker_of_subscriber(&self, subscriber: usize) -> usize {
        (self.topology.publishers + subscriber) % self.workers
    }

    /// A worker's share of the fixed rate, staggered against the other workers'.
    pub fn schedule(&self, worker: usize, its_publishers: usize) -> Option<Schedule> {
        let interval_ns = 1e9 / self.workload.rate? as f64;
        let share = its_publishers as f64 / self.topology.publishers as f64;
        let first_ns = worker as f64 * interval_ns;
        (its_publishers > 0).then(|| Schedule::new(first_ns, interval_ns / share, self.end_ns))
    }
}
