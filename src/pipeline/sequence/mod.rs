//! The sequencing stage: decides when a batch may have its ticket, and passes it between cores in
//! ticket order. This is the only part of the pipeline that synchronises threads.

mod fence;
mod sequencer;

pub use fence::{Fence, Stamp};
pub use sequencer::SequencerHandle;
