//! What is kept of applied batches until their pushes have been offered to the sockets.
//!
//! That holds back their credit, so when this core is the bottleneck the publishers slow down and
//! no backlog builds up. Their buffers are not kept: the next batch gets them still in the cache.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::fan_out::PushTotals;
use crate::output::Outboxes;
use crate::pipeline::batch::{Batch, CreditPermit};
use crate::sync::Pause;

#[derive(Default)]
pub struct Unflushed(VecDeque<AppliedBatch>);

struct AppliedBatch {
    _credit: Arc<CreditPermit>,
    _pauses: Vec<Arc<Pause>>,
    made_at: Duration,
    mark: u64,
    totals: PushTotals,
}

impl Unflushed {
    /// `totals` includes the pushes of `batch`.
    pub fn push(&mut self, batch: &Batch, totals: PushTotals, outboxes: &Outboxes) {
        self.0.push_back(AppliedBatch {
            _credit: Arc::clone(&batch.credit),
            _pauses: batch.plan.pauses.clone(),
            made_at: batch.plan.made_at,
            mark: outboxes.mark(),
            totals,
        });
    }

    /// Lets go of the oldest if it is flushed, and gives its time and its totals.
    #[inline]
    pub fn pop(&mut self, outboxes: &Outboxes) -> Option<(Duration, PushTotals)> {
        if !outboxes.has_flushed(self.0.front()?.mark) {
            return None;
        }
        self.0
            .pop_front()
            .map(|oldest| (oldest.made_at, oldest.totals))
    }

    /// When the oldest was made.
    pub fn since(&self) -> Option<Duration> {
        self.0.front().map(|oldest| oldest.made_at)
    }
}
