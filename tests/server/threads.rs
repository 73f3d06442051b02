//! How many threads drive the cores, and the moving of connections between them.

use std::thread;

use crate::broker::{Broker, eventually};
use crate::common::array;
use crate::info::{field, part};
use crate::raw::Raw;

#[test]
fn an_idle_broker_runs_on_one_thread_unless_told_otherwise() {
    for (is_elastic, threads) in [("yes", 1), ("no", 3)] {
        let flags = ["--shards", "3", "--elastic-threads", is_elastic];
        let broker = Broker::start_with(|command| _ = command.args(flags));
        assert_eq!(broker.connect().figure("active_threads"), threads);
    }
}

#[test]
fn a_spinning_broker_serves_and_stops() {
    let broker = Broker::start_with(|c| _ = c.args(["--shards=2", "--busy-poll=200"]));
    let (mut subscriber, mut publisher) = (broker.subscriber(&["a"]), broker.connect());
    for _ in 0..100 {
        publisher.converse(&[("PUBLISH a x", ":1|")]);
        subscriber.expect(array(&["message", "a", "x"]));
    }
    broker.stop();
}

/// Connections to the first of two cores. The second list has the idle ones that went elsewhere.
fn on_first_core(broker: &Broker, count: usize) -> (Vec<Raw>, Vec<Raw>) {
    let (mut observer, mut placed) = (broker.connect(), (Vec::new(), Vec::new()));
    let mut clients = || part(field(&observer.ask("INFO"), "shard_0"), "clients");
    while placed.0.len() < count {
        let (before, mut client) = (clients(), broker.connect());
        client.converse(&[("PING", "+PONG|")]);
        match clients() > before {
            true => placed.0.push(client),
            false => placed.1.push(client),
        }
    }
    placed.1.push(observer);
    placed
}

#[test]
fn heavy_subscribers_on_one_core_are_spread_and_miss_nothing() {
    const PIPELINE: usize = 2000;
    for is_elastic in ["yes", "no"] {
        let flags = ["--shards", "2", "--elastic-threads", is_elastic];
        let broker = Broker::start_with(|command| _ = command.args(flags));
        let (mut subscribers, _idle) = on_first_core(&broker, 5);
        let mut publisher = subscribers.pop().unwrap();
        for subscriber in &mut subscribers {
            subscriber.subscribe(&["a", "b"]);
        }
        let frames = |verb, round: usize| {
            let frame = |n: usize| array(&[verb, ["a", "b"][n % 2], &format!("{round}.{n}")]);
            Vec::from_iter((0..PIPELINE).flat_map(frame))
        };
        // A long burst keeps the broker busy, however slow the test's own threads are.
        let burst = |verb| (0..50).map(|round| frames(verb, round)).collect::<Vec<_>>();
        let (requests, messages) = (burst("PUBLISH").concat(), burst("message").concat());
        eventually(|| {
            thread::scope(|scope| {
                for subscriber in &mut subscribers {
                    scope.spawn(|| subscriber.expect(&messages));
                }
                publisher.send(&requests);
                publisher.expect(":4\r\n".repeat(50 * PIPELINE));
            });
            publisher.figure("moved_connections") > 0
        });
    }
}
