//! All outboxes of one core: which to flush next, and when to give up on one.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use super::ClientId;
use super::outbox::{Flushed, Outbox, TAIL_BYTES};
use crate::resp::Protocol;

/// Idle connections hold no buffer. The core keeps this much to lend them.
const SPARE_BYTES: usize = 4 << 20;

/// Replies have a queue of their own, so that none waits for a large fan-out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Replies,
    Pushes,
}

/// What the engine must hear about a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// It fell too far behind, and must be disconnected.
    Evicted,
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
    backlog_limit_bytes: usize,
}

impl Outboxes {
    pub fn new(backlog_limit_bytes: usize) -> Self {
        Self {
            slots: Vec::new(),
            queues: Default::default(),
            flushed_pushes: 0,
            unfinished_mark: 0,
            notices: Vec::new(),
            spares: Vec::new(),
            spare_bytes: 0,
            backlog_limit_bytes,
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
        if outbox.len() > self.backlog_limit_bytes {
            self.evict(client);
        }
    }

    #[cold]
    pub fn evict(&mut self, client: ClientId) {
        if self.slots[client.index()].stage == Stage::Open {
            self.abandon(client, Notice::Evicted);
        }
    }

    pub fn set_protocol(&mut self, client: ClientId, protocol: Protocol) {
        self.slots[client.index()].outbox.protocol = protocol;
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
        if self.slots[client.index()].flow == Flow::SocketFull {
            self.enqueue(client, Lane::Pushes);
        }
    }

    pub fn has_queued(&self) -> bool {
        self.queues.iter().any(|queue| !queue.is_empty())
    }

    /// Flushes the lane's oldest outbox, if it has one.
    pub fn flush_next(
        &mut self,
        lane: Lane,
        mut send: impl FnMut(ClientId, &[IoSlice]) -> io::Result<usize>,
    ) -> bool {
        let Some(client) = self.queues[lane as usize].pop_front() else {
            return false;
        };
        self.flushed_pushes += u64::from(lane == Lane::Pushes);
        let slot = &mut self.slots[client.index()];
        match slot.outbox.flush(|slices| send(client, slices)) {
            Ok(Flushed::All) => self.settle(client),
            Ok(Flushed::AllButArrears) => self.enqueue(client, Lane::Pushes),
            Ok(Flushed::Part) => {
                self.enqueue(client, Lane::Pushes);
                self.unfinished_mark = self.mark();
            }
            Ok(Flushed::SocketFull) => slot.flow = Flow::SocketFull,
            Err(_) => {
                self.abandon(client, Notice::Broken);
                self.settle(client);
            }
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
    pub fn drain_notices(&mut self) -> impl Iterator<Item = (ClientId, Notice)> {
        self.notices.drain(..)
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

    /// Drops the backlog. What was sent stays a gap-free prefix, because nothing follows it.
    fn abandon(&mut self, client: ClientId, notice: Notice) {
        let slot = &mut self.slots[client.index()];
        slot.outbox.vacate();
        if slot.stage == Stage::Open {
            slot.stage = Stage::Sealed;
            self.notices.push((client, notice));
        }
        if slot.flow == Flow::SocketFull {
            slot.flow = Flow::Empty;
        }
    }

    /// Puts an outbox that has just been emptied to rest.
    fn settle(&mut self, client: ClientId) {
        let slot = &mut self.slots[client.index()];
        slot.flow = Flow::Empty;
        let buffer = slot.outbox.vacate();
        if (1..=2 * TAIL_BYTES).contains(&buffer.capacity()) && self.spare_bytes < SPARE_BYTES {
            self.spare_bytes += buffer.capacity();
            self.spares.push(buffer);
        }
        if slot.stage == Stage::Retired {
            self.notices.push((client, Notice::Finished));
        }
    }
}
