//! The broker's own doorbell, credit, fence and sequencer, run by loom in every interleaving
//! and with every stale read that their memory orderings allow.
//!
//! A missed wake-up shows as a deadlock.

mod arrival;
mod pipeline;
mod release;
mod ring;
mod sleeper;
mod sync;
mod wake_up;

use corecast::{catalog, ids};

mod output {
    pub type Block = Vec<u8>;
}

/// For models too large to exhaust. `LOOM_MAX_PREEMPTIONS` overrides the bound.
fn with_preemptions(bound: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(bound);
    builder.check(model);
}
