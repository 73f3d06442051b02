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
mod block;
mod budget;
mod builder;
mod cohorts;
mod core_set;
mod credit;
mod deliver;
mod doorbell;
mod fan_out;
mod fence;
mod frames;
mod gate;
mod groups;
mod hold;
mod listings;
mod outbox;
mod outboxes;
mod prefetch;
mod replies;
mod requests;
mod sequencer;
mod shard;
mod slow_consumers;
mod survey;
mod sync;
mod unflushed;

pub(crate) use block::{Block, Spares};
pub(crate) use budget::{Budget, Rank};
pub(crate) use builder::{BatchBuilder, Publisher};
pub use core_set::{CoreSet, MAX_CORES};
pub(crate) use credit::{Clearance, Funds, Loan};
pub(crate) use deliver::Delivery;
pub use doorbell::Doorbell;
pub(crate) use fence::Fence;
pub use fence::Stamp;
pub(crate) use gate::Gate;
pub(crate) use hold::{Hold, Holds};
pub(crate) use listings::{Permit, Permits};
pub use outboxes::Lane;
pub(crate) use outboxes::{Notice, Outboxes};
pub(crate) use requests::Requests;
pub use sequencer::Port;
pub(crate) use sequencer::Rings;
pub(crate) use shard::Shard;
pub(crate) use slow_consumers::STALL;
pub(crate) use survey::{Clients, CoreView, survey};

/// The bounds on the pipeline's queues.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The batches of publishes that one core may have in flight.
    pub credit_batches: usize,
    /// A core starts no batch while this much of its input is in flight.
    pub credit_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            credit_batches: 128,
            credit_bytes: 2 << 20,
        }
    }
}
