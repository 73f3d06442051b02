//! Clients that fall behind on real sockets. Bursts are far larger than the kernel's buffers.

use std::io::Write;
use std::thread;
use std::time::Duration;

use crate::broker::{at_1_and_4_shards, at_1_and_4_shards_with, eventually};
use crate::common::array;
use crate::info::evictions;

const MIB: usize = 1 << 20;

#[test]
fn an_evicted_subscriber_has_a_gap_free_prefix_and_the_reason_is_logged_and_counted() {
    for (setting, value, counts) in [
        ("maxmemory-clients", "4mb", [1, 0, 0]),
        ("client-output-buffer-limit", "pubsub 4mb 0 0", [0, 1, 0]),
    ] {
        at_1_and_4_shards(|broker| {
            let [mut stalled, mut publisher] = [(); 2].map(|()| broker.connect());
            publisher.converse(&[(&format!("CONFIG SET {setting} '{value}'"), "+OK|")]);
            stalled.ask("CLIENT SETNAME sluggard");
            stalled.subscribe(&["news"]);
            let address = stalled.address();
            let stream = publisher.publish_megabytes("news", 24);
            let line = broker.log_line_with("disconnecting");
            for expected in [setting, "sluggard", &address, "backlog_bytes="] {
                assert!(line.contains(expected), "no {expected} in {line}");
            }
            let prefix = stalled.rest();
            assert!((1..stream.len()).contains(&prefix.len()) && stream.starts_with(&prefix));
            assert_eq!(evictions(&publisher.ask("INFO")), counts);
        });
    }
}

#[test]
fn a_soft_limit_is_not_tripped_by_two_bursts_far_apart() {
    let flags = ["--client-output-buffer-limit", "pubsub 0 1mb 2"];
    at_1_and_4_shards_with(&flags, |broker| {
        let (mut subscriber, mut publisher) = (broker.subscriber(&["news"]), broker.connect());
        for pause_ms in [3200, 0] {
            subscriber.expect(publisher.publish_megabytes("news", 12));
            thread::sleep(Duration::from_millis(pause_ms));
        }
        assert_eq!(publisher.figure("evicted_clients"), 0);
    });
}

#[test]
fn a_client_that_never_reads_its_replies_is_evicted() {
    at_1_and_4_shards_with(&["--maxmemory-clients", "4mb"], |broker| {
        let (deaf, request) = (broker.connect(), array(&["ECHO", &"x".repeat(32 << 10)]));
        assert!((0..4000).any(|_| deaf.stream().write_all(&request).is_err()));
        assert_eq!(evictions(&broker.connect().ask("INFO")), [1, 0, 0]);
    });
}

#[test]
fn the_backlog_arrives_whole_when_a_ping_follows_quit() {
    at_1_and_4_shards(|broker| {
        let (mut subscriber, mut publisher) = (broker.subscriber(&["news"]), broker.connect());
        let stream = publisher.publish_megabytes("news", 12);
        subscriber.send("QUIT\r\n");
        eventually(|| publisher.figure("pubsub_channels") == 0);
        subscriber.send("PING\r\n");
        assert!(subscriber.rest() == [&stream[..], b"+OK\r\n"].concat());
    });
}

#[test]
fn memory_returns_to_the_system_after_a_burst() {
    at_1_and_4_shards(|broker| {
        let (mut subscriber, mut publisher) = (broker.subscriber(&["news"]), broker.connect());
        let before_bytes = broker.memory_bytes("RssAnon");
        let stream = publisher.publish_megabytes("news", 64);
        assert!(broker.memory_bytes("RssAnon") > before_bytes + 40 * MIB);
        subscriber.expect(stream);
        eventually(|| broker.memory_bytes("RssAnon") < before_bytes + 12 * MIB);
        eventually(|| publisher.figure("client_budget_used") == 0);
    });
}

#[test]
fn a_paused_subscriber_outlasts_the_keepalive_time() {
    at_1_and_4_shards_with(&["--tcp-keepalive", "1"], |broker| {
        let (mut subscriber, mut publisher) = (broker.subscriber(&["news"]), broker.connect());
        let stream = publisher.publish_megabytes("news", 12);
        thread::sleep(Duration::from_secs(6));
        subscriber.expect(stream);
    });
}
