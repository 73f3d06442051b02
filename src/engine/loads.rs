//! Which of a core's connections make the most work.
//!
//! The unit is the time that it takes to write one byte to a socket.

use rustc_hash::FxHashSet;
use slab::Slab;

use super::connection::Connection;
use crate::ids::ClientId;

const SYSTEM_CALL: u64 = 16 << 10;
/// A byte of input is also parsed and matched.
const INPUT_BYTE: u64 = 2;
/// A connection is looked at only from this load on, so that quiet ones cost nothing.
const BUSY: u64 = 16 * SYSTEM_CALL;

#[derive(Default)]
pub struct Loads(FxHashSet<ClientId>);

impl Loads {
    pub fn on_read(&mut self, client: ClientId, load: &mut u64, bytes: u64) {
        self.add(client, load, SYSTEM_CALL + INPUT_BYTE * bytes);
    }

    pub fn on_write(&mut self, client: ClientId, load: &mut u64, bytes: u64) {
        self.add(client, load, SYSTEM_CALL + bytes);
    }

    /// For a connection that brings its load with it.
    pub fn insert(&mut self, client: ClientId, load: u64) {
        self.add(client, &mut 0, load);
    }

    pub fn busy(&self) -> impl Iterator<Item = ClientId> {
        self.0.iter().copied()
    }

    /// Lets the past fade.
    pub fn tick<S>(&mut self, connections: &mut Slab<Connection<S>>) {
        self.0.retain(|client| {
            connections
                .get_mut(client.index())
                .is_some_and(|connection| {
                    connection.load /= 4;
                    connection.load >= BUSY
                })
        });
        self.0.shrink_to(2 * self.0.len());
    }

    #[inline]
    fn add(&mut self, client: ClientId, load: &mut u64, more: u64) {
        if *load < BUSY && *load + more >= BUSY {
            self.0.insert(client);
        }
        *load += more;
    }
}
