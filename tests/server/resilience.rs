//! The broker carries on after being stopped, being idle, or running out of descriptors.

use std::thread;
use std::time::Duration;

use rustix::process::{Resource, Signal};

use crate::broker::{Broker, at_1_and_4_shards, limit};
use crate::common::array;
use crate::flood::{BURST, Flood};

const CHANNELS: &[&str] = &["a", "b", "c", "d", "e", "f", "g"];

#[test]
fn delivery_carries_on_after_the_process_is_stopped_under_load() {
    at_1_and_4_shards(|broker| {
        let mut subscribers = [(); 3].map(|()| broker.subscriber(CHANNELS));
        let flood = Flood::start(broker, CHANNELS);
        // The longest pause outlasts glommio's default preempt timer.
        for pause_ms in [1, 1, 5, 20, 150, 1] {
            broker.signal(Signal::STOP);
            thread::sleep(Duration::from_millis(pause_ms));
            broker.signal(Signal::CONT);
            flood.wait_for(BURST);
        }
        let stream: Vec<_> = (0..flood.answered()).map(|n| flood.message(n)).collect();
        flood.stop();
        for subscriber in &mut subscribers {
            subscriber.expect(stream.concat());
        }
    });
}

#[test]
fn idle_cores_wake_for_requests_for_each_other_and_for_new_connections() {
    // A core parks in its executor after the first pause, and frees its buffers in the second.
    let pauses = [300, 1400].map(Duration::from_millis);
    at_1_and_4_shards(|broker| {
        let mut subscribers = [(); 3].map(|()| broker.subscriber(CHANNELS));
        let mut publisher = broker.connect();
        for pause in pauses {
            thread::sleep(pause);
            for channel in CHANNELS {
                assert_eq!(publisher.ask(&format!("PUBLISH {channel} x")), ":3\r\n");
                for subscriber in &mut subscribers {
                    subscriber.expect(array(&["message", channel, "x"]));
                }
            }
        }
        thread::sleep(pauses[0]);
        broker.signal(Signal::STOP);
        thread::sleep(Duration::from_millis(20));
        broker.signal(Signal::CONT);
        for mut newcomer in [(); 4].map(|()| broker.connect()) {
            assert_eq!(newcomer.ask("PING"), "+PONG\r\n");
        }
    });
}

#[test]
fn out_of_descriptors_it_serves_its_clients_and_later_accepts_those_that_waited() {
    const DESCRIPTORS: u64 = 100;
    for shards in ["1", "4"] {
        let broker = Broker::start_with(|command| {
            limit(
                command.args(["--shards", shards]),
                Resource::Nofile,
                DESCRIPTORS,
            );
        });
        let (mut subscriber, mut publisher) = (broker.subscriber(&["a"]), broker.connect());
        broker.log_line_with("maxclients is");
        // Otherwise maxclients would refuse the crowd before descriptors run out.
        assert_eq!(publisher.ask("CONFIG SET maxclients 1000"), "+OK\r\n");
        let crowd: Vec<_> = (0..DESCRIPTORS).map(|_| broker.connect()).collect();
        let mut last = broker.connect();
        last.send("PING\r\n");
        let warning = broker.next_log_line();
        assert!(warning.contains("cannot accept connections"), "{warning}");

        assert_eq!(publisher.ask("PUBLISH a x"), ":1\r\n");
        subscriber.expect(array(&["message", "a", "x"]));
        drop(crowd);
        last.expect("+PONG\r\n");
    }
}
