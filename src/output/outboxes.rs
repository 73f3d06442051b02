//! All outboxes of one core: which to flush next, and when to give up on one.
//!
//! Unsent bytes are of two sorts. *Blocked* ones piled up behind a full socket: they
//! are charged to the budget and slow nobody. The rest waits only for this core:
//! it evicts nobody, and its batches keep their credit until it has been offered
//! to its sockets. A *mark* is a position in the queue of pushes, by which a batch
//! knows when that is.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;
use std::time::Duration;

use super::block::{Block, Chunk};
use super::budget::Budget;
use super::holding::Holding;
use super::outbox::{Flushed, Outbox, TAIL_BYTES};
use super::slow_consumers::{SlowConsumer, SlowConsumers, exceeds_hard_limit};
use crate::config::{OutputLimit, OutputLimits};
use crate::counters::Eviction;
use crate::ids::ClientId;
use crate::resp::Protocol;

/// Idle connections have no buffer. The core keeps this much to lend them.
const POOL_BYTES: usize = 4 << 20;

/// Replies have a queue of their own, so that none waits for a large fan-out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Replies,
    /// Long replies queue here too.
    Pushes,
}

/// What the engine must hear about a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// It has lost a backlog of this many bytes, and must be disconnected.
    Evicted(Eviction, usize),
    /// Its socket refused a write, so its input will end too.
    Broken,
    /// It is retired and has nothing left to send: the socket can be closed.
    Finished,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Flow {
    #[default]
    Empty,
    Queued,
    SocketFull,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Open,
    /// Its bytes go to the [`Holding`], which also keeps its real stage.
    Held,
    /// Takes no more bytes.
    Sealed,
    /// Sealed, and finished as soon as it is empty.
    Retired,
}

#[derive(Default)]
pub(super) struct Slot {
    outbox: Outbox,
    flow: Flow,
    pub stage: Stage,
    /// The number of its groups, which decides its class of output limit.
    subscriptions: u32,
    /// What it adds to the core's `blocked_bytes`.
    counted_bytes: usize,
}

impl Slot {
    fn backlog(&self, limits: &OutputLimits) -> (usize, OutputLimit) {
        match self.subscriptions {
            0 => (self.outbox.len(), limits.normal),
            _ => (self.outbox.len(), limits.pubsub),
        }
    }
}

pub struct Outboxes {
    pub(super) slots: Vec<Slot>,
    /// Indexed by [`Lane`]. A slot is in one of them exactly when its flow is `Queued`.
    queues: [VecDeque<ClientId>; 2],
    flushed_pushes: u64,
    /// Covers the outboxes that one write could not empty.
    unfinished_mark: u64,
    notices: Vec<(ClientId, Notice)>,
    pool: Vec<Vec<u8>>,
    pooled_bytes: usize,
    slow_consumers: SlowConsumers,
    blocked_bytes: usize,
    largest_backlog_bytes: usize,
    pub(super) holding: Holding,
    pub(super) budget: Budget,
    pub(super) limits: OutputLimits,
}

impl Outboxes {
    pub fn new(budget: Budget) -> Self {
        Self {
            slots: Vec::new(),
            queues: Default::default(),
            flushed_pushes: 0,
            unfinished_mark: 0,
            notices: Vec::new(),
            pool: Vec::new(),
            pooled_bytes: 0,
            slow_consumers: SlowConsumers::default(),
            blocked_bytes: 0,
            largest_backlog_bytes: 0,
            holding: Holding::default(),
            budget,
            limits: OutputLimits::default(),
        }
    }

    pub fn set_limits(&mut self, limits: OutputLimits) {
        self.limits = limits;
    }

    /// The backlogs of all slow consumers, and the longest since the last tick.
    pub fn blocked_bytes(&self) -> (usize, usize) {
        (self.blocked_bytes, self.largest_backlog_bytes)
    }

    pub fn open(&mut self, client: ClientId) {
        match self.slots.get_mut(client.index()) {
            Some(slot) => *slot = Slot::default(),
            None => self.slots.resize_with(client.index() + 1, Slot::default),
        }
    }

    #[inline(always)]
    pub fn append(&mut self, client: ClientId, lane: Lane, write: impl FnOnce(&mut Outbox)) {
        let Slot { flow, stage, .. } = self.slots[client.index()];
        let outbox = if stage == Stage::Open {
            if flow == Flow::Empty {
                self.start_filling(client, lane);
            }
            &mut self.slots[client.index()].outbox
        } else if let Some(outbox) = self.holding.outbox(client) {
            outbox
        } else {
            return;
        };
        write(outbox);
        if outbox.is_behind() {
            self.charge(client);
        }
    }

    pub fn append_listing(&mut self, client: ClientId, mut reply: Vec<u8>) {
        reply.shrink_to_fit();
        let listing = Chunk::whole(Block::listing(reply, &self.budget));
        if self.is_held(client) {
            // Other listings must not wait for NATS.
            listing.block.listing_share().inspect(|it| it.give_up());
        } else if let Some(consumer) = self.slow_consumers.get_mut(&client) {
            consumer.has_listing = true;
        }
        self.append(client, Lane::Pushes, |outbox| outbox.share(listing));
    }

    /// Drops the backlog. What was sent stays a gap-free prefix, because nothing follows it.
    pub fn abandon(&mut self, client: ClientId) {
        if let Some(mut held) = self.take_held(client) {
            self.end_hold(client, &mut held);
        }
        self.catch_up(client);
        let slot = &mut self.slots[client.index()];
        slot.outbox.vacate(&self.budget);
        if slot.stage == Stage::Open {
            slot.stage = Stage::Sealed;
        }
        if slot.flow == Flow::SocketFull {
            self.settle(client);
        }
    }

    #[cold]
    pub fn evict(&mut self, client: ClientId, reason: Eviction) {
        if !self.is_open(client) && !self.has_unsent(client) {
            return;
        }
        let bytes = self.backlog_bytes(client) + self.held_bytes(client);
        let notice = Notice::Evicted(reason, bytes);
        self.notices.push((client, notice));
        self.abandon(client);
    }

    /// Enforces the output limits that depend on time.
    pub fn tick(&mut self, now: Duration) {
        self.slow_consumers.shrink_to(2 * self.slow_consumers.len());
        self.largest_backlog_bytes = 0;
        let mut overdue = Vec::new();
        for (&client, consumer) in &mut self.slow_consumers {
            let slot = &self.slots[client.index()];
            let (bytes, limit) = slot.backlog(&self.limits);
            self.largest_backlog_bytes = self.largest_backlog_bytes.max(bytes);
            overdue.extend(consumer.is_past_limit(now, bytes, limit).then_some(client));
            // Other listings must not wait for it. It still counts against the budget.
            if consumer.has_listing && consumer.is_stalled(now) {
                consumer.has_listing = false;
                slot.outbox.listings().for_each(|share| share.give_up());
            }
        }
        for client in overdue {
            self.evict(client, Eviction::OutputLimit);
        }
    }

    #[inline]
    pub fn has_slow_consumers(&self) -> bool {
        !self.slow_consumers.is_empty()
    }

    pub fn slow_consumers(&self) -> impl Iterator<Item = ClientId> {
        self.slow_consumers.keys().copied()
    }

    pub fn slow_consumer(&self, client: ClientId) -> Option<&SlowConsumer> {
        self.slow_consumers.get(&client)
    }

    pub fn slow_consumer_mut(&mut self, client: ClientId) -> Option<&mut SlowConsumer> {
        self.slow_consumers.get_mut(&client)
    }

    pub fn backlog_bytes(&self, client: ClientId) -> usize {
        self.slots[client.index()].outbox.len()
    }

    /// Whether the client has a backlog, or output that is held.
    pub fn has_unsent(&self, client: ClientId) -> bool {
        self.backlog_bytes(client) > 0 || self.is_held(client)
    }

    /// One more than the highest [`ClientId`] so far.
    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    pub fn protocol(&self, client: ClientId) -> Protocol {
        self.slots[client.index()].outbox.protocol
    }

    /// As of the last applied step. A sealed client takes no more bytes either way.
    #[inline]
    pub fn is_subscribed(&self, client: ClientId) -> bool {
        self.slots[client.index()].subscriptions > 0
    }

    pub fn set_protocol(&mut self, client: ClientId, protocol: Protocol) {
        self.slots[client.index()].outbox.protocol = protocol;
        if let Some(held) = self.holding.get_mut(client) {
            held.others.protocol = protocol;
        }
    }

    /// A leaving subscriber keeps its class for as long as it has its backlog.
    pub fn count_subscription(&mut self, client: ClientId, change: i32) {
        if self.is_open(client) {
            let slot = &mut self.slots[client.index()];
            slot.subscriptions = slot.subscriptions.saturating_add_signed(change);
        }
    }

    pub fn seal(&mut self, client: ClientId) {
        *self.stage_mut(client) = Stage::Sealed;
    }

    pub fn retire(&mut self, client: ClientId) {
        *self.stage_mut(client) = Stage::Retired;
        if self.slots[client.index()].flow == Flow::Empty && !self.is_held(client) {
            self.notices.push((client, Notice::Finished));
        }
    }

    pub fn on_writable(&mut self, client: ClientId) {
        let slot = &mut self.slots[client.index()];
        if slot.flow == Flow::SocketFull {
            slot.outbox.fall_behind();
            self.enqueue(client, Lane::Pushes);
        }
    }

    pub fn has_queued(&self) -> bool {
        self.queues.iter().any(|queue| !queue.is_empty())
    }

    pub fn next_to_flush(&self, lane: Lane) -> Option<ClientId> {
        self.queues[lane as usize].front().copied()
    }

    /// Flushes the lane's oldest outbox, if it has one.
    pub fn flush_next(
        &mut self,
        lane: Lane,
        send: impl FnOnce(ClientId, &[IoSlice]) -> io::Result<usize>,
        now: impl FnOnce() -> Duration,
    ) -> bool {
        let Some(client) = self.queues[lane as usize].pop_front() else {
            return false;
        };
        self.flushed_pushes += u64::from(lane == Lane::Pushes);
        let slot = &mut self.slots[client.index()];
        let len_before = slot.outbox.len();
        match slot
            .outbox
            .flush(&self.budget, |slices| send(client, slices))
        {
            Ok(Flushed::All) => self.settle(client),
            Ok(Flushed::AllButBlocked) => self.enqueue(client, Lane::Pushes),
            Ok(Flushed::Part) => {
                self.enqueue(client, Lane::Pushes);
                self.unfinished_mark = self.mark();
            }
            Ok(Flushed::SocketFull) => slot.flow = Flow::SocketFull,
            Err(_) => {
                self.notices.push((client, Notice::Broken));
                self.abandon(client);
                self.settle(client);
            }
        }
        match self.slots[client.index()].outbox.is_behind() {
            true => self.review(client, len_before, now()),
            false => self.catch_up(client),
        }
        true
    }

    /// A mark for [`has_flushed`](Self::has_flushed) that covers all pushes queued so far.
    pub fn mark(&self) -> u64 {
        self.flushed_pushes + self.queues[Lane::Pushes as usize].len() as u64
    }

    pub fn has_flushed(&self, mark: u64) -> bool {
        self.flushed_pushes >= mark.max(self.unfinished_mark)
    }

    /// Gives a connection's notices in the order in which they arose.
    pub fn take_notices(&mut self) -> Vec<(ClientId, Notice)> {
        mem::take(&mut self.notices)
    }

    pub fn release_buffers(&mut self) {
        self.pool = Vec::new();
        self.pooled_bytes = 0;
    }

    /// Whether the client takes more bytes, held or not.
    pub(super) fn is_open(&self, client: ClientId) -> bool {
        match self.slots[client.index()].stage {
            Stage::Held => self.holding.is_open(client),
            stage => stage == Stage::Open,
        }
    }

    fn stage_mut(&mut self, client: ClientId) -> &mut Stage {
        match self.holding.get_mut(client) {
            Some(held) => &mut held.stage,
            None => &mut self.slots[client.index()].stage,
        }
    }

    #[inline(never)]
    fn start_filling(&mut self, client: ClientId, lane: Lane) {
        if let Some(buffer) = self.pool.pop() {
            self.pooled_bytes -= buffer.capacity();
            self.slots[client.index()].outbox.lend(buffer);
        }
        self.enqueue(client, lane);
    }

    fn enqueue(&mut self, client: ClientId, lane: Lane) {
        self.slots[client.index()].flow = Flow::Queued;
        self.queues[lane as usize].push_back(client);
    }

    /// After a flush that has left the client behind.
    fn review(&mut self, client: ClientId, len_before: usize, now: Duration) {
        let slot = &mut self.slots[client.index()];
        let (len, limit) = slot.backlog(&self.limits);
        let consumer = self.slow_consumers.entry(client).or_insert_with(|| {
            slot.outbox.compact(&self.budget);
            // Its backlog may be charged already, so the budget may have been waiting for it.
            self.budget.request_review();
            SlowConsumer::new(now, slot.outbox.listings().next().is_some())
        });
        if len < len_before {
            consumer.on_progress(now);
        }
        consumer.on_backlog(len, limit);
        self.charge(client);
    }

    fn catch_up(&mut self, client: ClientId) {
        if self.has_slow_consumers() && self.slow_consumers.remove(&client).is_some() {
            self.blocked_bytes -= mem::take(&mut self.slots[client.index()].counted_bytes);
        }
    }

    /// Only a client that is behind is charged and checked against its limit: backlog
    /// of the broker's own making evicts nobody.
    #[inline(never)]
    fn charge(&mut self, client: ClientId) {
        if self.is_held(client) {
            self.charge_held(client);
        }
        let slot = &mut self.slots[client.index()];
        if !slot.outbox.is_behind() {
            return;
        }
        slot.outbox.charge(&self.budget);
        let (len, limit) = slot.backlog(&self.limits);
        self.blocked_bytes = self.blocked_bytes + len - mem::replace(&mut slot.counted_bytes, len);
        self.largest_backlog_bytes = self.largest_backlog_bytes.max(len);
        if exceeds_hard_limit(len, limit) {
            self.evict(client, Eviction::OutputLimit);
        }
    }

    /// Puts an outbox that has just been emptied to rest.
    fn settle(&mut self, client: ClientId) {
        let slot = &mut self.slots[client.index()];
        slot.flow = Flow::Empty;
        let buffer = slot.outbox.vacate(&self.budget);
        if (1..=2 * TAIL_BYTES).contains(&buffer.capacity()) && self.pooled_bytes < POOL_BYTES {
            self.pooled_bytes += buffer.capacity();
            self.pool.push(buffer);
        }
        if slot.stage == Stage::Retired {
            self.notices.push((client, Notice::Finished));
        }
    }
}
