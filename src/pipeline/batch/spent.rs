//! Has each core free the parts of its own batches.
//!
//! The slowest core is the last to drop a batch. If it had to free every shard's part, it would
//! stay the slowest, and do that for the batches of all cores while they waited.

use crossbeam_channel::{Receiver, Sender};

use super::{Part, Plan};

/// So few parts are freed wherever their batch is dropped.
const FEW_PARTS: usize = 2;

pub type WayBack = Sender<Vec<Part>>;

/// The credit bounds this queue, because it is emptied whenever a batch may add to it.
pub struct SpentParts(WayBack, Receiver<Vec<Part>>);

impl Default for SpentParts {
    fn default() -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self(sender, receiver)
    }
}

impl SpentParts {
    /// Where a new batch is to send its parts when it is dropped, if anywhere.
    pub fn way_back(&self, plan: &Plan) -> Option<WayBack> {
        (plan.parts.len() > FEW_PARTS).then(|| {
            self.free();
            self.0.clone()
        })
    }

    pub fn free(&self) {
        self.1.try_iter().for_each(drop);
    }
}
