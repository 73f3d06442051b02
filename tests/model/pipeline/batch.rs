//! As much of a batch as the sequencer looks at.

#[path = "../../../src/pipeline/batch/credit.rs"]
mod credit;

use std::sync::Arc;

use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use credit::{Credit, CreditLevel, CreditPermit, Limits};

use crate::ids::{CoreId, CoreSet, Ticket};
use crate::output::Block;
use crate::sync::AtomicUsize;

pub struct Batch {
    pub ticket: Ticket,
    pub origin: CoreId,
    pub input: Arc<Block>,
    pub plan: Plan,
    pub unfinished_shards: AtomicUsize,
    pub credit: Arc<CreditPermit>,
    pub way_back: (),
}

pub struct Plan {
    pub text: Vec<u8>,
    pub monitor_lines: Vec<u8>,
    /// Relaxed, so that only the sequencer can make a shard's answer visible.
    answered: Vec<(CoreId, AtomicBool)>,
    cores: u16,
}

impl Plan {
    /// A batch that these shards match and that every core applies.
    pub fn new(shards: &[u16], cores: usize) -> Self {
        let unanswered = |&shard| (CoreId(shard), AtomicBool::new(false));
        Self {
            text: Vec::new(),
            monitor_lines: Vec::new(),
            answered: shards.iter().map(unanswered).collect(),
            cores: cores as u16,
        }
    }
}

impl Batch {
    pub fn shards(&self) -> CoreSet {
        self.plan.answered.iter().map(|(shard, _)| *shard).collect()
    }

    pub fn answer(&self, core: CoreId) {
        let part = self.plan.answered.iter().find(|(shard, _)| *shard == core);
        part.expect("a job for this shard").1.store(true, Relaxed);
    }

    pub fn destinations(&self) -> CoreSet {
        for (shard, is_answered) in &self.plan.answered {
            assert!(is_answered.load(Relaxed), "released before {shard:?}");
        }
        (0..self.plan.cores).map(CoreId).collect()
    }
}

/// The model's batches have no parts to send back.
#[derive(Default)]
pub struct SpentParts(());

impl SpentParts {
    pub fn way_back(&self, _: &Plan) {}

    pub fn free(&self) {}
}
