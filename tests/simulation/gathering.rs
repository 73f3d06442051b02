//! When a flooded core lets pushes wait, and what ends the wait.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use corecast::client::ClientId;
use corecast::config::Config;
use corecast::engine::{Engine, Lane};
use corecast::pipeline::{Doorbell, Limits, Port};
use corecast::routing::NameHasher;
use corecast::server::Server;

use crate::common::array;
use crate::sans_io::{FakeHost, identity};
use crate::stage::{KIB, WIDE_WINDOW_BYTES};
use crate::wire::{Clock, Wire, WireSocket};

/// A single core, with a subscriber and a publisher.
struct Core {
    engine: Engine<WireSocket>,
    host: FakeHost,
    clients: [(ClientId, Rc<RefCell<Wire>>); 2],
}

impl Core {
    fn new() -> Self {
        let host = FakeHost::default();
        let server = Server::new(Config::default(), host.clone(), 64 << 30);
        let doorbell = Arc::new(Doorbell::new(Waker::noop().clone()));
        let mut ports = Port::mesh(&[doorbell], &NameHasher::with_seed(1), Limits::default());
        let mut engine = Engine::new(ports.remove(0), server);
        let clients = [0, 1].map(|id| {
            let wire = Rc::new(RefCell::new(Wire::new(Clock::default(), WIDE_WINDOW_BYTES)));
            (
                engine.connect(WireSocket(Rc::clone(&wire)), identity(id)),
                wire,
            )
        });
        let mut core = Self {
            engine,
            host,
            clients,
        };
        core.take(0, b"SUBSCRIBE news\r\n");
        core
    }

    fn take(&mut self, client: usize, requests: &[u8]) {
        let (slot, wire) = &self.clients[client];
        wire.borrow_mut().send(requests);
        self.engine.on_readable(*slot);
        assert!(self.engine.sequence() && self.engine.match_next() && self.engine.apply_next());
        while self.engine.flush_next(Lane::Replies) {}
    }

    /// Returns whether the core then gathers.
    fn publish(&mut self, bytes: usize) -> bool {
        self.take(
            1,
            &array(&["PUBLISH", "news", &"x".repeat(KIB)]).repeat(bytes / KIB),
        );
        self.engine.is_gathering()
    }
}

#[test]
fn a_small_read_is_delivered_at_once() {
    assert!(!Core::new().publish(8 * KIB));
}

#[test]
fn gathering_ends_when_no_more_input_waits() {
    let mut core = Core::new();
    assert!(core.publish(20 * KIB));
    core.engine.sequence();
    assert!(!core.engine.is_gathering());
}

#[test]
fn gathering_ends_with_a_full_write() {
    let mut core = Core::new();
    let verdicts = [(); 4].map(|()| core.publish(20 * KIB));
    assert_eq!(verdicts, [true, true, true, false]);
}

#[test]
fn gathering_ends_in_time_although_the_flood_goes_on() {
    let mut core = Core::new();
    assert!(core.publish(20 * KIB));
    core.host.seconds.fetch_add(1, Relaxed);
    assert!(!core.publish(20 * KIB));
}
