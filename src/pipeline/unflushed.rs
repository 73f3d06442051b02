//! What is kept of applied batches until their pushes have been offered to the sockets.
//!
//! That holds back their credit, so when this core is the bottleneck the publishers slow down and
//! no backlog builds up. Their buffers are not kept: the next batch gets them still in the cache.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::batch::Batch;
use super::fan_out::Tally;
use super::{Hold, Loan, Outboxes};

#[derive(Default)]
pub struct Unflushed(VecDeque<Remnant>);

struct Remnant {
    _loan: Arc<Loan>,
    _holds: Vec<Arc<Hold>>,
    made_at: Duration,
    mark: u64,
    tally: Tally,
}

impl Unflushed {
    /// `tally` includes the pushes of `batch`.
    pub fn push(&mut self, batch: &Batch, tally: Tally, outboxes: &Outboxes) {
        self.0.push_back(Remnant {
            _loan: Arc::clone(&batch.loan),
            _holds: batch.plan.holds.clone(),
            made_at: batch.plan.made_at,
            mark: outboxes.mark(),
            tally,
        });
    }

    /// Lets go of the oldest if it is flushed, and gives its time and its tally.
    #[inline]
    pub fn pop(&mut self, outboxes: &Outboxes) -> Option<(Duration, Tally)> {
        if !outboxes.has_flushed(self.0.front()?.mark) {
            return None;
        }
        self.0
            .pop_front()
            .map(|oldest| (oldest.made_at, oldest.tally))
    }

    /// When the oldest was made.
    pub fn since(&self) -> Option<Duration> {
        self.0.front().map(|oldest| oldest.made_at)
    }
}
