//! One order across cores. Work moves in numbered batches through three stages:
//!
//! ```text
//!  origin core               owning shards               home cores
//!  BatchBuilder  --ticket--> Shard: match its own  --->  Delivery: apply in ticket
//!  collects commands         part of the batch           order, fill the outboxes
//! ```
//!
//! The `Sequencer` gives every shard and every core its batches in ticket
//! order, so all of them see one history. Threads share only it, the fence, the credit and
//! the batches.

mod batch;
mod deliver;
mod matching;
mod sequence;

use std::sync::Arc;

pub use batch::Limits;
pub(crate) use batch::{
    Batch, BatchBuilder, Clients, CloseRequest, CoreQuery, CoreView, CreditLevel, CreditPermit,
    GivenShare, Plan, PublishRun, Step, core_query,
};
pub(crate) use deliver::Delivery;
pub(crate) use matching::Shard;
pub use sequence::Stamp;
pub(crate) use sequence::{Fence, SequencerHandle};

use crate::ids::CoreId;
use crate::output::Budget;
use crate::routing::NameHasher;
use crate::sync::{Doorbell, Pauses};

/// All that joins one core to the others.
pub struct Wiring {
    pub(crate) sequencer: SequencerHandle,
    pub(crate) hasher: NameHasher,
    pub(crate) budget: Budget,
    pub(crate) pauses: Pauses,
    /// The cluster endpoint's id, which follows the cores', if there is a link to other nodes.
    pub(crate) endpoint: Option<CoreId>,
}

impl Wiring {
    /// The number of cores, without the cluster endpoint.
    pub(crate) fn shards(&self) -> usize {
        self.endpoint.map_or(self.sequencer.cores(), CoreId::index)
    }

    /// Joins as many cores as there are doorbells.
    pub fn mesh(doorbells: &[Arc<Doorbell>], hasher: &NameHasher, limits: Limits) -> Vec<Self> {
        let parts = SequencerHandle::mesh(doorbells, limits).zip(Budget::for_each_core(doorbells));
        let wiring = |(sequencer, budget): (SequencerHandle, _)| Self {
            pauses: Pauses::new(Arc::clone(&doorbells[sequencer.core.index()])),
            sequencer,
            hasher: hasher.clone(),
            budget,
            endpoint: None,
        };
        parts.map(wiring).collect()
    }
}
