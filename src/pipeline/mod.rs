//! One order across cores. Work moves in numbered batches through three stages:
//!
//! ```text
//!  origin core               owning shards               home cores
//!  BatchBuilder  --ticket--> Shard: match its own  --->  Delivery: apply in ticket
//!  collects commands         part of the batch           order, fill the outboxes
//! ```
//!
//! The `Sequencer` gives every shard and every core its batches in ticket
//! order, so all of them see one history. Only it and the batches are shared
//! between threads.

mod batch;
mod builder;
mod core_set;
mod credit;
mod deliver;
mod doorbell;
mod frames;
mod groups;
mod outbox;
mod outboxes;
mod sequencer;
mod shard;

pub(crate) use batch::Plan;
pub(crate) use builder::BatchBuilder;
pub use core_set::MAX_CORES;
pub(crate) use deliver::Delivery;
pub use doorbell::Doorbell;
pub(crate) use frames::Input;
pub use outboxes::Lane;
pub(crate) use outboxes::Notice;
pub use sequencer::Port;
pub(crate) use shard::Shard;

/// A connection's slot on its core. It is reused only after the disconnect has been applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientId(pub u32);

impl ClientId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The bounds on the pipeline's queues.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The batches that one core may have in flight.
    pub credit_batches: usize,
    /// A core starts no batch while this much of its input is in flight.
    pub credit_bytes: usize,
    /// A client that is further behind than this is disconnected.
    pub backlog_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            credit_batches: 64,
            credit_bytes: 1 << 20,
            backlog_bytes: 1 << 30,
        }
    }
}
