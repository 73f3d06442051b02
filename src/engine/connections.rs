//! A core's connections: which to read next, and when their requests become a batch.
//!
//! This is the only owner of the sockets and the sessions. It reads the outboxes' lengths, and
//! never changes them.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;
use std::ops::{Index, IndexMut};
use std::sync::{Arc, Weak};

use rustc_hash::FxHashSet;
use slab::Slab;

use super::connection::{Caller, Connection, ReadSize};
use super::fenced::{FenceQueues, FencedInput, FencedRequests};
use super::loads::Loads;
use super::read_buffer::ReadBuffer;
use super::socket::Socket;
use super::totals::Totals;
use crate::catalog::Clearance;
use crate::command::CommandState;
use crate::counters::CoreReport;
use crate::ids::ClientId;
use crate::output::{Budget, Outboxes};
use crate::pipeline::{CreditLevel, CreditPermit, Fence, SequencerHandle, Stamp};
use crate::script::turn::{self, Turn};
use crate::sync::{Pause, Resumption};

/// At this size a batch takes no further connection, because every later batch
/// of every core waits for it.
const BATCH_SIZE: usize = 4096;
const BATCH_TEXT_BYTES: usize = 256 << 10;
/// Past this size, disconnects queue apart, so that a storm of them delays no request.
const DEPARTURES_SIZE: usize = 1024;
/// A check of one connection ends after it has run this much, or at the latest after so many reads,
/// which is more than a socket holds. Otherwise a flood of changes would keep the fence shut.
const CHECKED_BYTES: usize = 16 << 10;
const CHECKED_READS: usize = 64;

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

    /// The stamp that lets both the oldest query and the oldest publish pass: the later of theirs.
    pub fn next_stamp(&self) -> Option<Stamp> {
        self.fenced.next_stamps().map(|(stamp, _)| stamp).max()
    }

    pub fn awaits_poll(&self) -> bool {
        self.fenced
            .next_stamps()
            .any(|(stamp, _)| self.polled < stamp)
    }

    pub fn can_sequence(&self, sequencer: &SequencerHandle) -> bool {
        self.fenced
            .next_stamps()
            .any(|(stamp, clearance)| sequencer.may_submit(stamp, clearance))
    }

    pub fn can_read(&self, core: &CommandState, sequencer: &SequencerHandle) -> bool {
        let has_turns = || {
            let needed = if self.ready.is_empty() {
                CreditLevel::Ample
            } else {
                CreditLevel::Reserve
            };
            !(self.ready.is_empty() && self.deferred.is_empty())
                && self.fenced.publishes.has_room(0)
                && sequencer.credit_level(Clearance::Publishes) >= needed
        };
        (self.can_check
            || !self.departing.is_empty()
            || !self.scripts.is_empty()
            || core.batch.size() > 0
            || has_turns())
            && sequencer.credit_level(Clearance::Unfenced) != CreditLevel::None
            && !self.budget.is_exceeded()
    }

    pub fn release_buffers(&mut self) {
        self.buffer = ReadBuffer::default();
    }

    /// Reads connections until the batch is full, and submits what need not wait at the fence.
    pub fn read(
        &mut self,
        size: ReadSize,
        core: &mut CommandState,
        sequencer: &SequencerHandle,
        outboxes: &Outboxes,
    ) {
        self.run_scripts(core, outboxes);
        let credit_level = sequencer.credit_level(Clearance::Publishes);
        if credit_level == CreditLevel::Ample {
            self.ready.append(&mut self.deferred);
        }
        if credit_level >= CreditLevel::Reserve && size == ReadSize::Full {
            self.read_ready(core, credit_level, outboxes);
        }
        self.check_the_rest(core, outboxes);
        self.queue_buffer();
        self.fenced.stamp(|| sequencer.fence.stamp());
        let mut size_limit = core.batch.size() + DEPARTURES_SIZE;
        while core.batch.size() < size_limit
            && let Some(client) = self.departing.pop_front()
        {
            self.depart(client, core);
            // Closing a socket costs as much as many steps.
            size_limit = size_limit.saturating_sub(8);
        }
        if self.revoked.is_empty() {
            self.revokers
                .drain(..)
                .for_each(|pause| core.batch.keep(pause));
        }
        self.submit_changes(core, sequencer);
        let oldest = self.unchecked.iter().map(|&(_, stamp)| stamp).min();
        sequencer.fence.advance(oldest.unwrap_or(self.polled));
    }

    /// Runs the oldest requests at the fence if they have passed it, and submits them as one batch.
    pub fn sequence(
        &mut self,
        core: &mut CommandState,
        sequencer: &SequencerHandle,
        outboxes: &Outboxes,
    ) -> bool {
        let mut has_run = false;
        for clearance in [Clearance::Queries, Clearance::Publishes] {
            let may_go = |stamp| sequencer.may_submit(stamp, clearance);
            if let Some(fenced) = self.fenced.of(clearance).pop(may_go) {
                let input = self.run_passed(fenced, clearance, core, outboxes);
                self.submit(input, clearance, core, sequencer);
                self.fenced.stamp(|| sequencer.fence.stamp());
                has_run = true;
            }
        }
        has_run
    }

    /// Returns the batch's input.
    fn run_passed(
        &mut self,
        fenced: FencedInput,
        clearance: Clearance,
        core: &mut CommandState,
        outboxes: &Outboxes,
    ) -> Vec<u8> {
        let (mut input, mut waiting) = (fenced.input, fenced.requests.into_iter());
        while !is_full(core)
            && let Some(requests) = waiting.next()
        {
            let FencedRequests { client, span, .. } = requests;
            if !self.has_session(client, requests.session_id) {
                continue;
            }
            let unrun = self.serve(client, core, outboxes, |connection, caller, _, _| {
                connection.run_fenced(caller, &mut input, span, clearance)
            });
            if let Some(span) = unrun {
                self.fenced.publishes.push(FencedInput::copy_of(
                    &input,
                    FencedRequests { span, ..requests },
                ));
            }
            // A client that has its replies expects its next SUBSCRIBE to precede later publishes.
            self.mark_unchecked(client);
        }
        for requests in waiting.rev() {
            self.fenced.of(clearance).put_back(FencedInput {
                takes_room: fenced.takes_room,
                ..FencedInput::copy_of(&input, requests)
            });
        }
        input
    }

    /// Submits what has been planned without the fence.
    pub fn submit_changes(&mut self, core: &mut CommandState, sequencer: &SequencerHandle) {
        self.submit(Vec::new(), Clearance::Unfenced, core, sequencer);
    }

    fn submit(
        &mut self,
        input: Vec<u8>,
        clearance: Clearance,
        core: &mut CommandState,
        sequencer: &SequencerHandle,
    ) {
        if core.batch.size() == 0 {
            return;
        }
        while self
            .in_flight
            .front()
            .is_some_and(|batch| batch.strong_count() == 0)
        {
            self.in_flight.pop_front();
        }
        core.counters.batches += 1;
        core.groups.admission.post();
        let plan = core.batch.take(core.server.now());
        self.in_flight.push_back(sequencer.submit(
            self.buffer.freeze(input, &self.budget),
            plan,
            clearance,
        ));
        self.last_batch += 1;
    }

    /// Comes before all other reading, so that no new script overtakes those that wait.
    fn run_scripts(&mut self, core: &mut CommandState, outboxes: &Outboxes) {
        while !self.scripts.is_empty()
            && !is_full(core)
            && !self.budget.is_exceeded()
            && self.script_turn.try_take()
            && let Some(Resumption {
                client,
                session_id,
                count,
            }) = self.scripts.pop_front()
        {
            if self.has_session(client, session_id) && self[client].awaits_turn() {
                self[client].resume(count);
                self.read_once(client, ReadSize::Probe, core, outboxes);
                self.mark_unchecked(client);
            }
            // The first try to end the new rest is left to the next read.
            if turn::is_resting() {
                break;
            }
        }
    }

    fn read_ready(
        &mut self,
        core: &mut CommandState,
        credit_level: CreditLevel,
        outboxes: &Outboxes,
    ) {
        for _ in 0..self.ready.len() {
            if is_full(core)
                || self.budget.is_exceeded()
                || !self.fenced.publishes.has_room(self.buffer.len())
            {
                break;
            }
            let client = self.ready.pop_front().expect("it is this long");
            // It may have been probed to its end since, and may even have gone.
            let Some(connection) = self.get(client).filter(|it| it.is_ready) else {
                continue;
            };
            if credit_level != CreditLevel::Ample && self.is_in_flight(connection.last_batch) {
                self.deferred.push_back(client);
                continue;
            }
            let can_read = connection.can_read();
            self[client].is_ready = false;
            if can_read && self.read_once(client, ReadSize::Full, core, outboxes) >= CHECKED_BYTES {
                self[client].is_unchecked = false;
            }
        }
    }

    /// Probes the unchecked connections that have not had their turn, or have more to give.
    fn check_the_rest(&mut self, core: &mut CommandState, outboxes: &Outboxes) {
        let mut unchecked = mem::take(&mut self.unchecked);
        self.can_check = false;
        unchecked.retain(|&(client, _)| {
            let (mut executed_bytes, mut reads) = (0, 0);
            while let Some(connection) = self.slots.get_mut(client.index()) {
                connection.is_unchecked &= connection.may_have_change()
                    && executed_bytes < CHECKED_BYTES
                    && reads < CHECKED_READS;
                if !connection.is_unchecked || !connection.can_read() {
                    return connection.is_unchecked;
                } else if reads == 0 && is_full(core) || self.budget.is_exceeded() {
                    self.can_check = true;
                    return true;
                }
                executed_bytes += self.read_once(client, ReadSize::Probe, core, outboxes);
                reads += 1;
            }
            false
        });
        self.unchecked = unchecked;
    }

    fn read_once(
        &mut self,
        client: ClientId,
        size: ReadSize,
        core: &mut CommandState,
        outboxes: &Outboxes,
    ) -> usize {
        if self.buffer.is_full() {
            self.queue_buffer();
        }
        let before = core.counters.input_bytes;
        let executed_bytes = self.serve(
            client,
            core,
            outboxes,
            |connection, caller, buffer, fenced| connection.read(caller, size, buffer, fenced),
        );
        let load = &mut self.slots[client.index()].load;
        self.loads
            .on_read(client, load, core.counters.input_bytes - before);
        executed_bytes
    }

    fn queue_buffer(&mut self) {
        if let Some(fenced) = self.buffer.take_fenced() {
            self.fenced.publishes.push(fenced);
        }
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

    fn is_in_flight(&self, batch: u64) -> bool {
        let age = self.last_batch.checked_sub(batch).map(|age| age as usize);
        let batch = age.and_then(|age| self.in_flight.iter().nth_back(age));
        batch.is_some_and(|batch| batch.strong_count() > 0)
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
