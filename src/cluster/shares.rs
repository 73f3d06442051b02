//! Carries the choice of a node for a queue group's messages from one node's batches to another's.
//!
//! Batches are cut differently on each node, so a share travels as a range of the messages that
//! follow its record in the row.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use super::NotAMessage;
use crate::ids::CoreId;
use crate::pipeline::{Batch, GivenShare, Plan};
use crate::routing::{NameHasher, OptionPattern};

/// Far more than one batch makes, whose frames follow its records at once.
const MOST_WAITING_SHARES: usize = 1 << 22;

/// How many messages come before a share, and how many it has.
pub type MessageRange = (u32, u32);

/// Visits each other node and queue group for which a batch has shares.
pub fn for_each_node(batch: &Batch, mut visit: impl FnMut(CoreId, &[u8], Vec<MessageRange>)) {
    let mut messages_before = Vec::new();
    for chosen in batch.option_pushes().flat_map(|it| &it.for_nodes) {
        if messages_before.is_empty() {
            let mut total = 0;
            for step in &batch.plan.steps {
                messages_before.push(total);
                total += step.as_run().map_or(0, |run| run.traffic.messages as u32);
            }
        }
        let ranges = chosen
            .shares
            .iter()
            .map(|&(step, share)| (messages_before[step as usize] + share.first, share.messages));
        visit(chosen.node, &chosen.pattern, ranges.collect());
    }
}

/// The shares that one other node has given to this one, and whose frames have yet to come.
#[derive(Default)]
pub struct WaitingShares {
    /// Counts the messages that have come while any share waited.
    messages: u64,
    shares: BinaryHeap<Reverse<Waiting>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Waiting {
    start: u64,
    end: u64,
    pattern: Arc<[u8]>,
}

impl WaitingShares {
    pub fn add(&mut self, pattern: &[u8], ranges: &[MessageRange]) -> Result<(), NotAMessage> {
        if self.shares.len() + ranges.len() > MOST_WAITING_SHARES
            || !OptionPattern::is_group(pattern)
        {
            return Err(NotAMessage);
        }
        let pattern = Arc::<[u8]>::from(pattern);
        for &(first, messages) in ranges {
            let start = self.messages + u64::from(first);
            self.shares.push(Reverse(Waiting {
                start,
                end: start + u64::from(messages),
                pattern: Arc::clone(&pattern),
            }));
        }
        Ok(())
    }

    /// Call with each plan that is made of the node's frames, in order.
    pub fn add_to_plan(&mut self, plan: &mut Plan, hasher: &NameHasher) {
        if self.shares.is_empty() {
            return;
        }
        for (step, run) in (0..).zip(&plan.steps) {
            let run_start = self.messages;
            self.messages += run.as_run().map_or(0, |run| run.traffic.messages);
            while (self.shares.peek()).is_some_and(|it| it.0.start < self.messages)
                && let Some(Reverse(mut share)) = self.shares.pop()
            {
                let end = share.end.min(self.messages);
                plan.given_shares.push(GivenShare {
                    step,
                    first: (share.start - run_start) as u32,
                    messages: (end - share.start) as u32,
                    hash: hasher.hash(&share.pattern),
                    pattern: Arc::clone(&share.pattern),
                });
                if end < share.end {
                    share.start = end;
                    self.shares.push(Reverse(share));
                }
            }
        }
        self.shares.shrink_to(4 * self.shares.len().max(64));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{ClientId, Kind};
    use crate::pipeline::{PublishRun, Step};
    use crate::resp::Span;

    /// The step, first message and length of each share in a plan with runs of these lengths.
    fn take(waiting: &mut WaitingShares, runs: &[u64]) -> Vec<(u32, u32, u32)> {
        let mut plan = Plan::default();
        for &messages in runs {
            let words = [Span::new(0, 0); 2];
            let mut run = PublishRun::new((ClientId(0), false), Kind::Channel, 0, words);
            run.traffic.messages = messages;
            plan.steps.push(Step::Publish(run));
        }
        waiting.add_to_plan(&mut plan, &NameHasher::default());
        let shares = plan.given_shares.iter();
        shares.map(|it| (it.step, it.first, it.messages)).collect()
    }

    #[test]
    fn a_share_is_found_again_however_the_frames_are_cut() {
        let mut waiting = WaitingShares::default();
        waiting.add(b"a[]group=b", &[(9, 1), (2, 5)]).unwrap();
        assert_eq!(take(&mut waiting, &[1, 3]), [(1, 1, 2)]);
        assert_eq!(
            take(&mut waiting, &[1, 9]),
            [(0, 0, 1), (1, 0, 2), (1, 4, 1)]
        );
        assert_eq!(take(&mut waiting, &[7]), []);
        waiting.add(b"a[]group=b", &[(1, 1)]).unwrap();
        assert_eq!(take(&mut waiting, &[3]), [(0, 1, 1)]);
    }

    #[test]
    fn a_reader_that_has_missed_a_record_takes_only_the_later_shares() {
        let mut waiting = WaitingShares::default();
        assert_eq!(take(&mut waiting, &[5, 5]), []);
        waiting.add(b"a[]group=b", &[(1, 2)]).unwrap();
        assert_eq!(take(&mut waiting, &[4]), [(0, 1, 2)]);
    }

    #[test]
    fn only_a_queue_group_can_have_shares() {
        assert!(
            WaitingShares::default()
                .add(b"a[]watch", &[(0, 1)])
                .is_err()
        );
    }
}
