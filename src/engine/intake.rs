//! A core's connections, and the gathering of their requests into batches.

use std::collections::VecDeque;

use slab::Slab;

use super::Socket;
use super::connection::Connection;
use super::read_buffer::ReadBuffer;
use crate::pipeline::{BatchBuilder, ClientId, Input, Plan, Port};
use crate::resp::Span;

/// With this many steps a batch takes no further connection, because every
/// later batch of every core waits for it.
const BATCH_STEPS: usize = 4096;
/// Scratch space for more words than this is not kept.
const KEPT_WORDS: usize = 4096;

pub struct Intake<S> {
    connections: Slab<Connection<S>>,
    /// Served in turn, one read each.
    ready: VecDeque<ClientId>,
    buffer: ReadBuffer,
    builder: BatchBuilder,
    words: Vec<Span>,
}

impl<S: Socket> Intake<S> {
    pub fn new(port: &Port) -> Self {
        Self {
            connections: Slab::new(),
            ready: VecDeque::new(),
            buffer: ReadBuffer::default(),
            builder: BatchBuilder::new(port.core, port.cores(), port.hasher.clone()),
            words: Vec::new(),
        }
    }

    pub fn connect(&mut self, socket: S, id: u64) -> ClientId {
        ClientId(self.connections.insert(Connection::new(socket, id)) as u32)
    }

    pub fn remove(&mut self, client: ClientId) {
        self.connections.remove(client.index());
    }

    pub fn socket_mut(&mut self, client: ClientId) -> &mut S {
        &mut self.connections[client.index()].socket
    }

    pub fn on_readable(&mut self, client: ClientId) {
        if self.connections[client.index()].mark_ready() {
            self.ready.push_back(client);
        }
    }

    pub fn on_hang_up(&mut self, client: ClientId) {
        self.connections[client.index()].hang_up();
        self.on_readable(client);
    }

    pub fn evict(&mut self, client: ClientId, limit_bytes: usize) {
        self.connections[client.index()].evict(limit_bytes);
        self.on_readable(client);
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn connections(&self) -> usize {
        self.connections.len()
    }

    pub fn is_empty(&self) -> bool {
        self.connections.is_empty() && !self.builder.has_groups()
    }

    pub fn release_spares(&mut self) {
        self.buffer.release_spares();
    }

    /// Serves ready connections until the batch is full. Gives nothing if no request was complete.
    pub fn gather(&mut self) -> Option<(Input, Plan)> {
        for _ in 0..self.ready.len() {
            let client = self.ready[0];
            let connection = &mut self.connections[client.index()];
            // A large request's own buffer becomes the input, so it must start the batch.
            let must_wait = connection.has_large_request() && self.builder.steps() > 0;
            if must_wait || self.buffer.is_full() || self.builder.steps() >= BATCH_STEPS {
                break;
            }
            self.ready.pop_front();
            if connection.serve(client, &mut self.buffer, &mut self.builder, &mut self.words) {
                self.on_readable(client);
            }
        }
        self.words.clear();
        self.words.shrink_to(KEPT_WORDS);
        let input = self.buffer.freeze();
        (self.builder.steps() > 0).then(|| (input, self.builder.take()))
    }
}
