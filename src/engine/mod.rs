//! One core's whole logic, with no thread, clock or system call of its own.
//!
//! The driver reports which sockets are ready, and calls the four stages in any
//! order that it likes: [`sequence`](Engine::sequence), [`match_next`](Engine::match_next),
//! [`apply_next`](Engine::apply_next) and [`flush_next`](Engine::flush_next).
//! Each does a bounded piece of work and says whether it found any.

mod connection;
mod intake;
mod read_buffer;

use std::io::{self, IoSlice};

pub use crate::pipeline::Lane;
use crate::pipeline::{ClientId, Delivery, Notice, Port, Shard};

use intake::Intake;

/// A non-blocking byte stream, which is closed by dropping it.
pub trait Socket {
    /// Reads into `buffer`'s spare capacity. Not filling it means that nothing more is waiting.
    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize>;

    /// Taking less than everything promises a later [`Engine::on_writable`].
    fn send(&mut self, slices: &[IoSlice]) -> io::Result<usize>;

    /// Who is at the other end, for the log.
    fn peer(&self) -> String;
}

pub struct Engine<S> {
    port: Port,
    intake: Intake<S>,
    shard: Shard,
    delivery: Delivery,
}

impl<S: Socket> Engine<S> {
    pub fn new(port: Port) -> Self {
        Self {
            intake: Intake::new(&port),
            shard: Shard::new(port.core, port.limits.backlog_bytes),
            delivery: Delivery::new(port.core, port.limits.backlog_bytes),
            port,
        }
    }

    /// Adopts a connection. `id` must be unique among all cores.
    pub fn connect(&mut self, socket: S, id: u64) -> ClientId {
        let client = self.intake.connect(socket, id);
        self.delivery.outboxes.open(client);
        client
    }

    pub fn socket_mut(&mut self, client: ClientId) -> &mut S {
        self.intake.socket_mut(client)
    }

    pub fn on_readable(&mut self, client: ClientId) {
        self.intake.on_readable(client);
    }

    /// The peer will send no more. What it has sent is still read and answered.
    pub fn on_hang_up(&mut self, client: ClientId) {
        self.intake.on_hang_up(client);
    }

    pub fn on_writable(&mut self, client: ClientId) {
        self.delivery.outboxes.on_writable(client);
    }

    /// Reads from ready connections, and submits their commands as one batch.
    pub fn sequence(&mut self) -> bool {
        let can_read = self.can_read();
        if can_read && let Some((input, plan)) = self.intake.gather() {
            self.port.submit(input, plan);
        }
        can_read
    }

    /// Runs this shard's part of the next batch.
    pub fn match_next(&mut self) -> bool {
        let Some(batch) = self.port.next_to_match() else {
            return false;
        };
        self.shard.answer(&batch);
        self.port.finish(batch);
        true
    }

    /// Applies the next released batch to this core's connections.
    pub fn apply_next(&mut self) -> bool {
        let Some(batch) = self.port.next_to_apply() else {
            return false;
        };
        self.delivery.apply(batch);
        self.handle_notices();
        true
    }

    /// Writes to the socket that has waited longest in a lane.
    pub fn flush_next(&mut self, lane: Lane) -> bool {
        let send = |client, slices: &[IoSlice]| self.intake.socket_mut(client).send(slices);
        let flushed = self.delivery.flush_next(lane, send);
        self.handle_notices();
        flushed
    }

    /// Whether any stage has work. If none has, new work comes with a socket
    /// event or a ring of this core's doorbell.
    pub fn has_work(&self) -> bool {
        self.can_read() || self.delivery.outboxes.has_queued() || self.port.has_batches_waiting()
    }

    /// Whether this core waits for others to deal with a batch of its own.
    pub fn has_batches_in_flight(&self) -> bool {
        self.port.has_batches_in_flight()
    }

    pub fn connections(&self) -> usize {
        self.intake.connections()
    }

    /// Whether no connection, subscription or batch has left a trace.
    pub fn is_empty(&self) -> bool {
        self.intake.is_empty()
            && self.shard.is_empty()
            && !self.delivery.has_groups()
            && !self.has_batches_in_flight()
    }

    /// Frees the buffers that are kept for reuse.
    pub fn release_spares(&mut self) {
        self.intake.release_spares();
        self.delivery.outboxes.release_spares();
    }

    fn can_read(&self) -> bool {
        self.intake.has_ready() && self.port.has_credit()
    }

    fn handle_notices(&mut self) {
        for (client, notice) in self.delivery.outboxes.drain_notices() {
            match notice {
                Notice::Evicted => self.intake.evict(client, self.port.limits.backlog_bytes),
                Notice::Broken => self.intake.on_hang_up(client),
                Notice::Finished => self.intake.remove(client),
            }
        }
    }
}
