//! A core's connections, and the gathering of their requests into batches.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashSet;
use slab::Slab;

use super::Socket;
use super::connection::Connection;
use super::read_buffer::ReadBuffer;
use crate::client::{ClientId, Session};
use crate::command::Workspace;
use crate::pipeline::{Funds, Hold, Ledger, Loan, Outboxes, Rings};

/// At this size a batch takes no further connection, because every later batch
/// of every core waits for it.
const BATCH_SIZE: usize = 4096;
/// Past this size, disconnects queue apart, so that a storm of them delays no request.
const DEPARTURES_SIZE: usize = 1024;

pub struct Intake<S> {
    pub connections: Slab<Connection<S>>,
    /// Served in turn, one read each.
    ready: VecDeque<ClientId>,
    /// Ready too, but they have a heavy batch in flight and credit is short.
    deferred: VecDeque<ClientId>,
    departing: VecDeque<ClientId>,
    /// Closed by a reload and not retired yet, and the callers of ACL LOAD who wait for that.
    revoked: FxHashSet<ClientId>,
    revokers: Vec<Arc<Hold>>,
    buffer: ReadBuffer,
    /// This core's latest batches, of which the last has the number `last_batch`.
    in_flight: VecDeque<Weak<Loan>>,
    last_batch: u64,
}

impl<S: Socket> Intake<S> {
    pub fn new() -> Self {
        Self {
            connections: Slab::new(),
            ready: VecDeque::new(),
            deferred: VecDeque::new(),
            departing: VecDeque::new(),
            revoked: FxHashSet::default(),
            revokers: Vec::new(),
            buffer: ReadBuffer::default(),
            in_flight: VecDeque::new(),
            last_batch: 0,
        }
    }

    pub fn connect(&mut self, socket: S, session: Session) -> ClientId {
        ClientId(self.connections.insert(Connection::new(socket, session)) as u32)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ClientId, &Connection<S>)> {
        self.connections
            .iter()
            .map(|(slot, connection)| (ClientId(slot as u32), connection))
    }

    pub fn on_readable(&mut self, client: ClientId) {
        let connection = &mut self.connections[client.index()];
        if !connection.is_retired() && !mem::replace(&mut connection.is_queued, true) {
            self.ready.push_back(client);
        }
    }

    pub fn on_hang_up(&mut self, client: ClientId) {
        self.connections[client.index()].hung_up = true;
        self.on_readable(client);
    }

    /// Drops whatever the client has sent and not had run, and disconnects it.
    pub fn close(&mut self, client: ClientId, killer: Option<Arc<Hold>>, ledger: &mut Ledger) {
        let connection = &mut self.connections[client.index()];
        connection.close(killer);
        charge(connection, ledger);
        self.on_readable(client);
    }

    pub fn revoke(&mut self, client: ClientId, ledger: &mut Ledger) {
        self.close(client, None, ledger);
        self.revoked.insert(client);
    }

    /// Keeps `hold` until the disconnects of all revoked clients have tickets.
    pub fn await_revoked(&mut self, hold: Arc<Hold>) {
        if !self.revoked.is_empty() {
            self.revokers.push(hold);
        }
    }

    pub fn has_work(&self, core: &Workspace, funds: impl FnOnce() -> Funds) -> bool {
        let needs_reserve =
            !self.ready.is_empty() || !self.departing.is_empty() || core.batch.size() > 0;
        (needs_reserve || !self.deferred.is_empty())
            && match funds() {
                Funds::Ample => true,
                Funds::Reserve => needs_reserve,
                Funds::None => false,
            }
    }

    pub fn release_spares(&mut self) {
        self.buffer = ReadBuffer::default();
    }

    /// Serves connections until the batch is full, and submits it. The core must have credit.
    pub fn submit_batch(&mut self, core: &mut Workspace, rings: &Rings, outboxes: &mut Outboxes) {
        while self
            .in_flight
            .front()
            .is_some_and(|batch| batch.strong_count() == 0)
        {
            self.in_flight.pop_front();
        }
        let funds = rings.funds();
        if funds == Funds::Ample {
            self.ready.append(&mut self.deferred);
        }
        self.serve_ready(core, funds, outboxes);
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
                .for_each(|hold| core.batch.keep(hold));
        }
        let input = self.buffer.freeze();
        if core.batch.size() > 0 {
            core.counters.batches += 1;
            let plan = core.batch.take(core.server.host.uptime());
            self.in_flight.push_back(rings.submit(input, plan));
            self.last_batch += 1;
        }
    }

    fn serve_ready(&mut self, core: &mut Workspace, funds: Funds, outboxes: &mut Outboxes) {
        for _ in 0..self.ready.len() {
            let client = self.ready[0];
            if funds != Funds::Ample
                && self.is_in_flight(self.connections[client.index()].last_batch)
            {
                self.deferred.extend(self.ready.pop_front());
                continue;
            }
            let connection = &mut self.connections[client.index()];
            let (size, read_bytes) = (core.batch.size(), self.buffer.len());
            let must_start_batch = connection.has_own_buffer() && size + read_bytes > 0;
            if must_start_batch || self.buffer.is_full() || size >= BATCH_SIZE {
                break;
            }
            self.ready.pop_front();
            let has_more = connection.serve(
                client,
                &mut self.buffer,
                core,
                outboxes.backlog_bytes(client),
            );
            charge(connection, &mut outboxes.ledger);
            if core.batch.take_is_heavy() {
                connection.last_batch = self.last_batch + 1;
            }
            if connection.is_open() {
                connection.is_queued = has_more;
                self.ready.extend(has_more.then_some(client));
            } else if size < DEPARTURES_SIZE || core.batch.size() > size {
                // A last reply, such as QUIT's, must share its ticket with the disconnect.
                self.depart(client, core);
            } else {
                self.departing.push_back(client);
            }
        }
    }

    fn depart(&mut self, client: ClientId, core: &mut Workspace) {
        let connection = &mut self.connections[client.index()];
        connection.depart(client, &mut core.batch);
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

/// Brings the budget up to date with the input that a connection holds.
fn charge<S: Socket>(connection: &mut Connection<S>, ledger: &mut Ledger) {
    let bytes = connection.partial_request_bytes() + connection.session.transaction.queued_bytes();
    ledger.adjust(bytes, mem::replace(&mut connection.charged_bytes, bytes));
    ledger.note_holder(bytes);
}
