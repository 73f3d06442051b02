//! One core, moved stage by stage: what it puts off from one turn to the next, and until when.

use std::cell::RefCell;
use std::mem;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use corecast::config::Config;
use corecast::engine::{Engine, Lane};
use corecast::ids::ClientId;
use corecast::pipeline::{Limits, Wiring};
use corecast::routing::NameHasher;
use corecast::server::Server;
use corecast::session::{Address, Identity};
use corecast::sync::Doorbell;

use crate::common::array;
use crate::info::{field, part};
use crate::sans_io::{FakeHost, identity};
use crate::stage::{KIB, WIDE_WINDOW_BYTES};
use crate::wire::{Clock, Wire, WireSocket};

const SUBSCRIBER: usize = 0;
const PUBLISHER: usize = 1;

/// A single core, with a subscriber and a publisher.
struct Core {
    engine: Engine<WireSocket>,
    host: FakeHost,
    clients: Vec<(ClientId, Rc<RefCell<Wire>>)>,
}

impl Core {
    fn new() -> Self {
        Self::at(identity(0).local, 2)
    }

    fn at(local: Address, clients: usize) -> Self {
        let host = FakeHost::default();
        let server = Server::new(Config::default(), host.clone(), 64 << 30);
        let doorbell = Arc::new(Doorbell::new(Waker::noop().clone()));
        let mut ports = Wiring::mesh(&[doorbell], &NameHasher::with_seed(1), Limits::default());
        let mut engine = Engine::new(ports.remove(0), server);
        let clients = (0..clients).map(|id| {
            let wire = Rc::new(RefCell::new(Wire::new(Clock::default(), WIDE_WINDOW_BYTES)));
            (
                engine.connect(
                    WireSocket(Rc::clone(&wire)),
                    Identity {
                        local: local.clone(),
                        ..identity(id)
                    },
                ),
                wire,
            )
        });
        let clients = clients.collect();
        let mut core = Self {
            engine,
            host,
            clients,
        };
        core.take(SUBSCRIBER, b"SUBSCRIBE news\r\n");
        core
    }

    fn send(&mut self, client: usize, requests: &[u8]) {
        let (slot, wire) = &self.clients[client];
        wire.borrow_mut().send(requests);
        self.engine.on_readable(*slot);
    }

    fn take(&mut self, client: usize, requests: &[u8]) {
        self.send(client, requests);
        self.run();
    }

    /// One iteration of the event loop.
    #[cfg(feature = "scripts")]
    fn iterate(&mut self) {
        let engine = &mut self.engine;
        engine.read();
        engine.end_poll(engine.begin_poll());
        engine.read();
        engine.sequence();
        while engine.match_next() | engine.apply_next() {}
        while engine.flush_next(Lane::Replies) {}
        self.flush();
    }

    /// Does all but flush pushes.
    fn run(&mut self) {
        let engine = &mut self.engine;
        let read = |engine: &mut Engine<_>| {
            let has_read = engine.read();
            engine.end_poll(engine.begin_poll());
            has_read
        };
        while read(engine) | engine.sequence() | engine.match_next() | engine.apply_next() {}
        while engine.flush_next(Lane::Replies) {}
    }

    fn flush(&mut self) {
        while self.engine.flush_next(Lane::Pushes) {}
    }

    fn output(&self, client: usize) -> String {
        String::from_utf8(mem::take(&mut self.clients[client].1.borrow_mut().output)).unwrap()
    }

    /// Returns whether the core then corks.
    fn publish(&mut self, channel: &str, bytes: usize) -> bool {
        let request = array(&["PUBLISH", channel, &"x".repeat(KIB)]);
        self.take(PUBLISHER, &request.repeat(bytes / KIB));
        self.engine.corks_pushes()
    }
}

#[test]
fn a_small_read_is_delivered_at_once() {
    assert!(!Core::new().publish("news", 8 * KIB));
}

#[test]
fn a_crowd_of_small_publishes_is_gathered() {
    let mut core = Core::new();
    core.engine.corks_pushes();
    let verdicts = [1, 8].map(|publishes| {
        (0..publishes).for_each(|_| core.take(PUBLISHER, b"PUBLISH news x\r\n"));
        core.engine.corks_pushes()
    });
    assert_eq!(verdicts, [false, true]);
}

#[test]
fn a_unix_socket_is_never_corked() {
    let mut core = Core::at(Address::Unix(Path::new("corecast.sock").into()), 2);
    assert!(!core.publish("news", 20 * KIB));
}

#[test]
fn corking_ends_when_no_more_input_waits() {
    let mut core = Core::new();
    assert!(core.publish("news", 20 * KIB));
    assert!(!core.engine.corks_pushes());
}

#[test]
fn corking_ends_with_a_full_write() {
    let mut core = Core::new();
    let verdicts = [(); 4].map(|()| core.publish("news", 20 * KIB));
    assert_eq!(verdicts, [true, true, true, false]);
}

#[test]
fn corking_ends_after_half_a_millisecond_although_the_flood_goes_on() {
    let mut core = Core::new();
    let verdicts = [0, 499, 1].map(|microseconds| {
        core.host.microseconds.fetch_add(microseconds, Relaxed);
        core.publish("news", 16 * KIB)
    });
    assert_eq!(verdicts, [true, true, false]);
}

#[test]
fn a_quiet_subscriber_does_not_wait_for_the_flood_of_another_channel() {
    let mut core = Core::new();
    core.take(PUBLISHER, b"PUBLISH news x\r\n");
    assert!(!core.publish("other", 20 * KIB));

    assert!(core.publish("news", 20 * KIB));
    assert!(!core.publish("other", 20 * KIB));
}

#[test]
fn a_held_connection_goes_on_only_once_its_listings_are_flushed() {
    let listings = "PUBSUB CHANNELS\r\n".repeat(8);
    for held in [&listings, "PUBSUB CHANNELS\r\nCLIENT KILL ID 9\r\n"] {
        let mut core = Core::new();
        core.take(PUBLISHER, format!("{held}PING\r\n").as_bytes());
        core.flush();
        assert!(!core.output(PUBLISHER).contains("PONG"), "{held}");
        core.run();
        assert!(core.output(PUBLISHER).ends_with("+PONG\r\n"), "{held}");
    }
}

#[test]
#[cfg(feature = "scripts")]
fn slow_scripts_take_turns_and_a_publish_is_answered_in_each() {
    let (slow, short) = (2..10, 10);
    let mut core = Core::at(identity(0).local, 11);
    for client in slow.clone() {
        core.send(
            client,
            &array(&["EVAL", "while true do end", "0"]).repeat(99),
        );
    }
    core.send(short, &array(&["EVAL", "return redis.call('ping')", "0"]));
    let mut ended = 0;
    while core.output(short) != "+PONG\r\n" {
        core.send(PUBLISHER, b"PUBLISH other x\r\n");
        core.iterate();
        assert_eq!(core.output(PUBLISHER), ":0\r\n");
        let errors = slow
            .clone()
            .map(|it| core.output(it).matches("15 ms").count());
        let errors: usize = errors.sum();
        assert!(errors <= 1, "{errors} slow scripts ran in one iteration");
        ended += errors;
        assert!(ended <= 4 * slow.len(), "the short script is starved");
    }
}

#[test]
#[cfg(feature = "scripts")]
fn short_scripts_do_not_wait_for_turns() {
    let mut core = Core::at(identity(0).local, 52);
    let request = array(&["EVAL", "return redis.call('publish', 'other', 'x')", "0"]);
    // A slice that is preempted can start a rest, so one undisturbed round is enough.
    let takes_two_iterations = |_| {
        (2..52).for_each(|client| core.send(client, &request));
        (0..2).for_each(|_| core.iterate());
        let answered = (2..52).filter(|&it| core.output(it) == ":0\r\n").count();
        while core.engine.has_work() {
            core.iterate();
        }
        (2..52).for_each(|client| _ = core.output(client));
        answered == 50
    };
    assert!((0..200).any(takes_two_iterations));
}

#[test]
fn only_a_long_request_widens_its_socket() {
    let mut core = Core::new();
    let request = array(&["PUBLISH", "news", &"x".repeat(200 * KIB)]);
    core.take(PUBLISHER, &request[..100 * KIB]);
    core.take(SUBSCRIBER, &array(&["PING", "x"])[..8]);
    let widened = [SUBSCRIBER, PUBLISHER].map(|client| core.clients[client].1.borrow().is_widened);
    assert_eq!(widened, [false, true]);
}

#[test]
fn a_stretch_of_publishes_is_timed_once_and_any_other_command_by_itself() {
    let mut core = Core::new();
    core.host.step_microseconds.store(1, Relaxed);
    let publishes = array(&["PUBLISH", "other", "x"]).repeat(3);
    let lookalikes = array(&["COMMAND", "INFO", "ping"]).repeat(3);
    let transaction = [b"MULTI\r\n", &*publishes, b"EXEC\r\n"].concat();
    core.take(PUBLISHER, &[publishes, lookalikes, transaction].concat());
    core.take(PUBLISHER, b"INFO commandstats\r\n");
    core.flush();
    let info = core.output(PUBLISHER);
    let times = ["publish", "command|info", "multi", "exec"]
        .map(|command| part(field(&info, &format!("cmdstat_{command}")), "usec"));
    assert_eq!(times, [3, 3, 1, 1]);
}

#[test]
fn a_flood_of_long_replies_leaves_publishes_and_queries_their_credit() {
    for request in ["PUBLISH other x", "PUBSUB NUMPAT"] {
        let mut core = Core::new();
        core.take(SUBSCRIBER, &array(&["PING", &"x".repeat(3 << 20)]));
        let (slot, wire) = &core.clients[PUBLISHER];
        wire.borrow_mut().send(format!("{request}\r\n").as_bytes());
        core.engine.on_readable(*slot);
        for _ in 0..3 {
            core.flush();
            core.take(SUBSCRIBER, &array(&["PING", &"x".repeat(3 << 20)]));
        }
        assert_eq!(core.output(PUBLISHER), ":0\r\n");
    }
}
