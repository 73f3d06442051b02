//! What one connection may not be sent yet: replies to publishes that NATS has not stored, and
//! everything after the first of them.
//!
//! Those replies are kept apart from the other bytes, so that each can still become an error.

use std::collections::VecDeque;
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::budget::Budget;
use super::outbox::Outbox;
use super::outboxes::Stage;
use crate::ids::Ticket;
use crate::resp::Protocol;
use crate::sync::{Level, Pause};

/// Up to this much counts as part of the connection, and is not charged to the budget.
const FREE_BYTES: usize = 4 << 10;
/// At either of these the connection is paused. The second bounds the errors that its replies can become.
const MOST_BYTES: usize = 1 << 20;
const MOST_REPLIES: u64 = 1 << 16;

/// Equal replies in a row, which wait for the same batches.
pub struct HeldReply {
    pub tickets: RangeInclusive<Ticket>,
    pub made_at: Duration,
    pub text: SmallVec<[u8; 16]>,
    /// 0 for publishes without a reply, which only keep back what follows.
    pub times: u64,
}

/// Decides what becomes of held replies.
#[derive(Clone, Copy)]
pub struct Verdict<'a> {
    pub level: Level,
    /// Replies that were made before this have waited too long.
    pub overdue_before: Duration,
    /// Stands in for each reply that is overdue, or whose batch is lost.
    pub error: &'a [u8],
}

impl Verdict<'_> {
    /// Gives `None` if the reply must go on waiting.
    fn is_stored(&self, reply: &HeldReply) -> Option<bool> {
        if *reply.tickets.start() < self.level.lost {
            Some(false)
        } else if *reply.tickets.end() < self.level.settled {
            Some(true)
        } else {
            (reply.made_at < self.overdue_before).then_some(false)
        }
    }
}

#[derive(Default)]
pub struct Held {
    /// Each with the number of bytes of `others` that come before it, counted from the first ever.
    replies: VecDeque<(usize, HeldReply)>,
    /// All other output.
    pub(super) others: Outbox,
    released_bytes: usize,
    reply_count: u64,
    text_bytes: usize,
    /// What the budget has been charged for the replies, once the whole has outgrown [`FREE_BYTES`].
    charged_bytes: Option<usize>,
    /// The stage that the outbox will be in once all is released.
    pub(super) stage: Stage,
    pub(super) pause: Option<Arc<Pause>>,
}

impl Held {
    pub(super) fn new(protocol: Protocol) -> Self {
        Self {
            others: Outbox::for_holding(protocol),
            ..Self::default()
        }
    }

    pub(super) fn push(&mut self, reply: HeldReply) {
        let position = self.released_bytes + self.others.len();
        self.reply_count += reply.times;
        match self.replies.back_mut() {
            Some((at, last))
                if (*at, &last.tickets, &last.text) == (position, &reply.tickets, &reply.text) =>
            {
                last.times += reply.times;
            }
            _ => {
                self.text_bytes += reply.text.len();
                self.replies.push_back((position, reply));
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.replies.is_empty()
    }

    pub(super) fn can_release(&self, verdict: Verdict) -> bool {
        let oldest = self.replies.front();
        oldest.is_some_and(|(_, reply)| verdict.is_stored(reply).is_some())
    }

    /// Moves all that need wait no longer to `outbox`, and returns the number of errors in it.
    pub(super) fn release(
        &mut self,
        verdict: Verdict,
        outbox: &mut Outbox,
        budget: &Budget,
    ) -> u64 {
        let mut errors = 0;
        while let Some(is_stored) = self
            .replies
            .front()
            .and_then(|(_, it)| verdict.is_stored(it))
        {
            let (_, reply) = self.replies.pop_front().expect("it has a front");
            self.reply_count -= reply.times;
            self.text_bytes -= reply.text.len();
            errors += u64::from(!is_stored) * reply.times;
            let text = if is_stored {
                &reply.text
            } else {
                verdict.error
            };
            (0..reply.times).for_each(|_| outbox.tail().extend_from_slice(text));
            let next = self.replies.front();
            let bytes = next.map_or(self.others.len(), |(at, _)| at - self.released_bytes);
            self.others.move_front(bytes, outbox, budget);
            self.released_bytes += bytes;
        }
        errors
    }

    /// Whether its connection should run no more commands for now. While the budget is short that
    /// is so at once, which spares the connection an eviction.
    pub(super) fn is_full(&self, budget: &Budget) -> bool {
        let is_budget_short = || budget.used_bytes() > budget.limit_bytes() / 2;
        self.reply_count >= MOST_REPLIES
            || self.bytes() >= MOST_BYTES
            || self.bytes() > FREE_BYTES && is_budget_short()
    }

    pub(super) fn charge(&mut self, budget: &Budget) {
        if self.charged_bytes.is_some() || self.bytes() > FREE_BYTES {
            self.others.charge(budget);
            let bytes = self.replies_bytes(self.replies.capacity());
            budget.adjust(bytes, self.charged_bytes.replace(bytes).unwrap_or(0));
        }
    }

    /// What counts when the budget looks for somebody to evict.
    pub(super) fn charged_bytes(&self) -> usize {
        self.charged_bytes.map_or(0, |it| it + self.others.len())
    }

    /// Gives up its charge, and returns its stage.
    pub(super) fn vacate(&mut self, budget: &Budget) -> Stage {
        self.others.vacate(budget);
        budget.adjust(0, self.charged_bytes.unwrap_or(0));
        mem::take(self).stage
    }

    fn bytes(&self) -> usize {
        self.replies_bytes(self.replies.len()) + self.others.len()
    }

    fn replies_bytes(&self, count: usize) -> usize {
        count * size_of::<(usize, HeldReply)>() + self.text_bytes
    }
}
