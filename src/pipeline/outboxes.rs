//! All outboxes of one core: which to flush next, and when to give up on one.
//!
//! Unsent bytes are of two sorts. *Arrears* piled up behind a full socket: they
//! are charged to the budget and slow nobody. The rest waits only for this core:
//! it evicts nobody, and its batches keep their credit until it has been offered
//! to its sockets. A *mark* is a position in the queue of pushes, by which a batch
//! knows when that is.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::time::Duration;

use super::budget::Ledger;
use super::laggards::{Laggards, exceeds_hard_limit};
use super::outbox::{Flushed, Outbox, TAIL_BYTES};
use crate::client::ClientId;
use crate::config::{OutputLimit, OutputLimits};
use crate::resp::Protocol;
use crate::telemetry::Eviction;

/// Idle connections hold no buffer. The core keeps this much to lend them.
const SPARE_BYTES: usize = 4 << 20;
/// However small the budget, an outbox may take what all cores' credit lets arrive between flushes.
const UNOFFERED_BYTES: usize = 128 << 20;

/// Replies have a queue of their own, so that none waits for a large fan-out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Replies,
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
enum Stage {
    #[default]
    Open,
    /// Takes no more bytes.
    Sealed,
    /// Sealed, and finished as soon as it is empty.
    Retired,
}

#[derive(Default)]
struct Slot {
    outbox: Outbox,
    flow: Flow,
    stage: Stage,
    /// The number of its groups, which decides its class of output limit.
    subscriptions: u32,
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
    slots: Vec<Slot>,
    /// Indexed by [`Lane`]. A slot is in one of them exactly when its flow is `Queued`.
    queues: [VecDeque<ClientId>; 2],
    flushed_pushes: u64,
    /// Covers the outboxes that one write could not empty.
    unfinished_mark: u64,
    notices: Vec<(ClientId, Notice)>,
    spares: Vec<Vec<u8>>,
    spare_bytes: usize,
    laggards: Laggards,
    pub ledger: Ledger,
    pub limits: OutputLimits,
}

impl Outboxes {
    pub fn new(ledger: Ledger) -> Self {
        Self {
            slots: Vec::new(),
            queues: Default::default(),
            flushed_pushes: 0,
            unfinished_mark: 0,
            notices: Vec::new(),
            spares: Vec::new(),
            spare_bytes: 0,
            laggards: Laggards::default(),
            ledger,
            limits: OutputLimits::default(),
        }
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
        if stage != Stage::Open {
            return;
        }
        if flow == Flow::Empty {
            self.start_filling(client, lane);
        }
        let outbox = &mut self.slots[client.index()].outbox;
        write(outbox);
        if outbox.is_behind() {
            self.charge(client);
        } else if outbox.len() > self.ledger.limit_bytes.max(UNOFFERED_BYTES) {
            self.evict(client, Eviction::Budget);
        }
    }

    /// Drops the backlog. What was sent stays a gap-free prefix, because nothing follows it.
    pub fn abandon(&mut self, client: ClientId) {
        self.laggards.remove(client);
        let slot = &mut self.slots[client.index()];
        slot.outbox.vacate(&mut self.ledger);
        if slot.stage == Stage::Open {
            slot.stage = Stage::Sealed;
        }
        if slot.flow == Flow::SocketFull {
            self.settle(client);
        }
    }

    #[cold]
    pub fn evict(&mut self, client: ClientId, reason: Eviction) {
        if self.slots[client.index()].stage != Stage::Open && self.backlog_bytes(client) == 0 {
            return;
        }
        let notice = Notice::Evicted(reason, self.backlog_bytes(client));
        self.notices.push((client, notice));
        self.abandon(client);
    }

    pub fn evict_overdue(&mut self, now: Duration) {
        let backlog = |client: ClientId| self.slots[client.index()].backlog(&self.limits);
        for (client, reason) in self.laggards.overdue(now, backlog) {
            self.evict(client, reason);
        }
    }

    #[inline]
    pub fn has_laggards(&self) -> bool {
        !self.laggards.is_empty()
    }

    pub fn laggards(&self) -> impl Iterator<Item = (ClientId, usize)> {
        self.laggards
            .clients()
            .map(|client| (client, self.backlog_bytes(client)))
    }

    pub fn backlog_bytes(&self, client: ClientId) -> usize {
        self.slots[client.index()].outbox.len()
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
    }

    /// A leaving subscriber keeps its class for as long as it has its backlog.
    pub fn count_subscription(&mut self, client: ClientId, change: i32) {
        let slot = &mut self.slots[client.index()];
        if slot.stage == Stage::Open {
            slot.subscriptions = slot.subscriptions.saturating_add_signed(change);
        }
    }

    pub fn seal(&mut self, client: ClientId) {
        self.slots[client.index()].stage = Stage::Sealed;
    }

    pub fn retire(&mut self, client: ClientId) {
        let slot = &mut self.slots[client.index()];
        slot.stage = Stage::Retired;
        if slot.flow == Flow::Empty {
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
    ) -> bool {
        let Some(client) = self.queues[lane as usize].pop_front() else {
            return false;
        };
        self.flushed_pushes += u64::from(lane == Lane::Pushes);
        let slot = &mut self.slots[client.index()];
        let len_before = slot.outbox.len();
        match slot
            .outbox
            .flush(&mut self.ledger, |slices| send(client, slices))
        {
            Ok(Flushed::All) => self.settle(client),
            Ok(Flushed::AllButArrears) => self.enqueue(client, Lane::Pushes),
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
        self.review(client, len_before);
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
        std::mem::take(&mut self.notices)
    }

    pub fn release_spares(&mut self) {
        self.spares = Vec::new();
        self.spare_bytes = 0;
    }

    #[inline(never)]
    fn start_filling(&mut self, client: ClientId, lane: Lane) {
        if let Some(buffer) = self.spares.pop() {
            self.spare_bytes -= buffer.capacity();
            self.slots[client.index()].outbox.lend(buffer);
        }
        self.enqueue(client, lane);
    }

    fn enqueue(&mut self, client: ClientId, lane: Lane) {
        self.slots[client.index()].flow = Flow::Queued;
        self.queues[lane as usize].push_back(client);
    }

    /// After a flush, notes whether the client is behind.
    fn review(&mut self, client: ClientId, len_before: usize) {
        let slot = &mut self.slots[client.index()];
        if !slot.outbox.is_behind() {
            return self.laggards.remove(client);
        }
        let (len, limit) = slot.backlog(&self.limits);
        if self.laggards.on_flush(client, len < len_before, len, limit) {
            slot.outbox.compact(&mut self.ledger);
        }
        self.charge(client);
    }

    /// Only a client that is behind is charged and held to its limit: backlog
    /// of the broker's own making evicts nobody.
    #[inline(never)]
    fn charge(&mut self, client: ClientId) {
        let slot = &mut self.slots[client.index()];
        slot.outbox.hold(&mut self.ledger);
        let (len, limit) = slot.backlog(&self.limits);
        self.ledger.note_holder(len);
        if exceeds_hard_limit(len, limit) {
            self.evict(client, Eviction::OutputLimit);
        } else if len > self.ledger.limit_bytes {
            self.evict(client, Eviction::Budget);
        }
    }

    /// Puts an outbox that has just been emptied to rest.
    fn settle(&mut self, client: ClientId) {
        let slot = &mut self.slots[client.index()];
        slot.flow = Flow::Empty;
        let buffer = slot.outbox.vacate(&mut self.ledger);
        if (1..=2 * TAIL_BYTES).contains(&buffer.capacity()) && self.spare_bytes < SPARE_BYTES {
            self.spare_bytes += buffer.capacity();
            self.spares.push(buffer);
        }
        if slot.stage == Stage::Retired {
            self.notices.push((client, Notice::Finished));
        }
    }
}
