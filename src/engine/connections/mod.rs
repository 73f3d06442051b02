//! A core's connections, and the queues in which they wait for the [`read`] and [`sequence`] stages.
//!
//! This is the only owner of the sockets and the sessions. It reads the outboxes' lengths, and
//! never changes them.

mod read;
mod sequence;

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;
use std::ops::{Index, IndexMut};
use std::sync::{Arc, Weak};

use rustc_hash::FxHashSet;
use slab::Slab;

use super::connection::{Caller, Connection};
use super::fenced::FenceQueues;
use super::loads::Loads;
use super::read_buffer::ReadBuffer;
use super::socket::Socket;
use super::totals::Totals;
use crate::command::CommandState;
use crate::counters::CoreReport;
use crate::ids::ClientId;
use crate::output::{Budget, Outboxes};
use crate::pipeline::{CreditPermit, Fence, Stamp};
use crate::script::turn::Turn;
use crate::sync::{Pause, Resumption};

/// At this size a batch takes no further connection, because every later batch
/// of every core waits for it.
const BATCH_SIZE: usize = 4096;
const BATCH_TEXT_BYTES: usize = 256 << 10;
/// Past this size, disconnects queue apart, so that a storm of them delays no request.
const DEPARTURES_SIZE: usize = 1024;

pub struct Connections<S> {
    slots: Slab<Connection<S>>,
    totals: Totals,
    loads: Loads,
    budget: Budget,
    /// Served in turn, one read each.
    ready: VecDeque<ClientId>,
    /// Ready too, but they have publishes or long replies in flight and credit is short.
    deferred: VecDeque<ClientId>,
    /// These connections have had an event, and may have a subscription change that arrived after the stamp.
    /// Every publish of every core waits for them, so they are read out of turn if need be.
    unchecked: Vec<(ClientId, Stamp)>,
    /// False while all of `unchecked` wait for the end of a pause.
    can_check: bool,
    /// The stamp of the latest poll whose events have all been reported.
    polled: Stamp,
    /// These wait for their turn to run a script. They stay paused, so they keep no fence shut.
    scripts: VecDeque<Resumption>,
    script_turn: Turn,
    departing: VecDeque<ClientId>,
    /// Closed by a reload and not retired yet, and the callers of ACL LOAD who wait for that.
    revoked: FxHashSet<ClientId>,
    revokers: Vec<Arc<Pause>>,
    buffer: ReadBuffer,
    fenced: FenceQueues,
    /// This core's latest batches, of which the last has the number `last_batch`.
    in_flight: VecDeque<Weak<CreditPermit>>,
    last_batch: u64,
}

impl<S: Socket> Connections<S> {
    pub fn new(budget: Budget) -> Self {
        Self {
            slots: Slab::new(),
            budget,
            totals: Totals::default(),
            loads: Loads::default(),
            ready: VecDeque::new(),
            deferred: VecDeque::new(),
            unchecked: Vec::new(),
            can_check: false,
            polled: Stamp::default(),
            scripts: VecDeque::new(),
            script_turn: Turn::default(),
            departing: VecDeque::new(),
            revoked: FxHashSet::default(),
            revokers: Vec::new(),
            buffer: ReadBuffer::default(),
            fenced: FenceQueues::default(),
            in_flight: VecDeque::new(),
            last_batch: 0,
        }
    }

    pub fn insert(&mut self, mut connection: Connection<S>) -> ClientId {
        // A connection that has been moved here is in none of this core's queues or batches.
        (connection.is_ready, connection.is_unchecked) = (false, false);
        connection.last_batch = 0;
        let client = ClientId(self.slots.vacant_key() as u32);
        self.loads.insert(client, connection.load);
        self.slots.insert(connection);
        self.recount(client);
        self.enqueue(client);
        client
    }

    pub fn remove(&mut self, client: ClientId) -> Connection<S> {
        let mut connection = self.slots.remove(client.index());
        let before = mem::take(&mut connection.counted);
        self.totals
            .replace(client, before, connection.counted, &self.budget);
        connection
    }

    /// Call after changing a session from outside.
    pub fn recount(&mut self, client: ClientId) {
        let connection = &mut self.slots[client.index()];
        self.totals.update(client, connection, &self.budget);
    }

    pub fn tick(&mut self) {
        self.loads.tick(&mut self.slots);
        self.totals
            .tick(|client| self.slots[client.index()].partial_request_bytes());
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn get(&self, client: ClientId) -> Option<&Connection<S>> {
        self.slots.get(client.index())
    }

    pub fn iter(&self) -> impl Iterator<Item = (ClientId, &Connection<S>)> {
        self.slots
            .iter()
            .map(|(slot, it)| (ClientId(slot as u32), it))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (ClientId, &mut Connection<S>)> {
        self.slots
            .iter_mut()
            .map(|(slot, it)| (ClientId(slot as u32), it))
    }

    /// The connections that have recently made much work, each with its load.
    pub fn busy(&self) -> impl Iterator<Item = (u64, ClientId)> {
        self.loads
            .busy()
            .filter_map(|client| Some((self.get(client)?.load, client)))
    }

    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    pub fn report(&self) -> CoreReport {
        self.totals.report(&self.budget)
    }

    pub fn send(&mut self, client: ClientId, slices: &[IoSlice]) -> io::Result<usize> {
        let Connection { socket, load, .. } = &mut self.slots[client.index()];
        let bytes = socket.send(slices)?;
        self.loads.on_write(client, load, bytes as u64);
        Ok(bytes)
    }

    pub fn resume(&mut self, ended: Resumption) {
        if !self.has_session(ended.client, ended.session_id) {
            return;
        }
        if self[ended.client].awaits_turn() {
            self.scripts.push_back(ended);
        } else {
            self[ended.client].resume(ended.count);
            self.mark_unchecked(ended.client);
            self.enqueue(ended.client);
        }
    }

    /// Whether the slot has not passed to another connection.
    fn has_session(&self, client: ClientId, session_id: u64) -> bool {
        self.get(client)
            .is_some_and(|it| it.session.identity.id == session_id)
    }

    pub fn on_readable(&mut self, client: ClientId) {
        self[client].has_input = true;
        self.mark_unchecked(client);
        self.enqueue(client);
    }

    /// Keeps the fence shut for a connection that may have a change waiting.
    fn mark_unchecked(&mut self, client: ClientId) {
        let connection = &mut self.slots[client.index()];
        if connection.may_have_change() && !mem::replace(&mut connection.is_unchecked, true) {
            self.unchecked.push((client, self.polled));
        }
        self.can_check |= connection.is_unchecked;
    }

    pub fn on_polled(&mut self, stamp: Stamp, fence: &Fence) {
        self.polled = self.polled.max(stamp);
        if self.is_checked() {
            fence.advance(stamp);
        }
    }

    pub fn on_hang_up(&mut self, client: ClientId) {
        self[client].hung_up = true;
        self.on_readable(client);
    }

    /// Drops whatever the client has sent and not had run, and disconnects it.
    pub fn close(&mut self, client: ClientId, killer: Option<Arc<Pause>>) {
        let connection = &mut self.slots[client.index()];
        connection.close(killer);
        self.totals.update(client, connection, &self.budget);
        self.can_check |= connection.is_unchecked;
        if !mem::replace(&mut connection.is_departing, true) {
            self.departing.push_back(client);
        }
    }

    pub fn revoke(&mut self, client: ClientId) {
        self.close(client, None);
        self.revoked.insert(client);
    }

    /// Keeps `pause` going until the disconnects of all revoked clients have tickets.
    pub fn await_revoked(&mut self, pause: Arc<Pause>) {
        if !self.revoked.is_empty() {
            self.revokers.push(pause);
        }
    }

    pub fn is_checked(&self) -> bool {
        self.unchecked.is_empty()
    }

    pub fn release_buffers(&mut self) {
        self.buffer = ReadBuffer::default();
    }

    /// Lets a connection run requests, and then puts it where it belongs.
    fn serve<T>(
        &mut self,
        client: ClientId,
        core: &mut CommandState,
        outboxes: &Outboxes,
        run: impl FnOnce(&mut Connection<S>, Caller, &mut ReadBuffer, &mut FenceQueues) -> T,
    ) -> T {
        let (connection, size) = (&mut self.slots[client.index()], core.batch.size());
        let caller = Caller {
            client,
            core,
            backlog_bytes: outboxes.backlog_bytes(client),
            is_hold_full: outboxes.is_hold_full(client),
        };
        let outcome = run(connection, caller, &mut self.buffer, &mut self.fenced);
        self.totals.update(client, connection, &self.budget);
        if core.batch.take_is_heavy() {
            connection.last_batch = self.last_batch + 1;
        }
        if connection.is_open() || mem::replace(&mut connection.is_departing, true) {
            self.enqueue(client);
        } else if size < DEPARTURES_SIZE || core.batch.size() > size {
            // A last reply, such as QUIT's, must share its ticket with the disconnect.
            self.depart(client, core);
        } else {
            self.departing.push_back(client);
        }
        outcome
    }

    fn enqueue(&mut self, client: ClientId) {
        let connection = &mut self.slots[client.index()];
        if connection.can_read() && !mem::replace(&mut connection.is_ready, true) {
            self.ready.push_back(client);
        }
    }

    fn depart(&mut self, client: ClientId, core: &mut CommandState) {
        let connection = &mut self.slots[client.index()];
        connection.depart(client, core);
        if connection.is_retired() {
            self.revoked.remove(&client);
        } else {
            self.departing.push_back(client);
        }
    }
}

impl<S> Index<ClientId> for Connections<S> {
    type Output = Connection<S>;

    fn index(&self, client: ClientId) -> &Connection<S> {
        &self.slots[client.index()]
    }
}

impl<S> IndexMut<ClientId> for Connections<S> {
    fn index_mut(&mut self, client: ClientId) -> &mut Connection<S> {
        &mut self.slots[client.index()]
    }
}

fn is_full(core: &CommandState) -> bool {
    core.batch.size() >= BATCH_SIZE || core.batch.text_bytes() >= BATCH_TEXT_BYTES
}
