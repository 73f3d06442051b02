//! The delivery contract on real threads, and the ways in which other servers have broken it.

use std::thread;

use crate::broker::at_1_and_4_shards;
use crate::common::array;
use crate::flood::{BURST, Flood};
use crate::raw::{Raw, crlf, shown};

const CHANNELS: &[&str] = &["a", "b", "c", "d", "e", "f", "g", "h"];
const ROUNDS: usize = 20;

/// Reads up to `end`, and checks that only messages on `channels` come before it.
#[track_caller]
fn expect_after_messages(client: &mut Raw, channels: &[&str], end: &str) {
    let heads: Vec<_> = (channels.iter())
        .map(|channel| crlf(&format!("3|$7|message|$1|{channel}|")))
        .collect();
    loop {
        let value = client.value();
        if value == crlf(end).as_bytes() {
            return;
        }
        let is_message = heads.iter().any(|h| value[1..].starts_with(h.as_bytes()));
        assert!(is_message, "{} came before {end}", shown(&value));
    }
}

#[test]
fn all_subscribers_see_one_order_that_keeps_each_publishers_own() {
    const MESSAGES: usize = 1000;
    at_1_and_4_shards(|broker| {
        let subscribers = [(); 4].map(|()| broker.subscriber(CHANNELS));
        let frame = |verb, name, number: usize| {
            let channel = CHANNELS[number % CHANNELS.len()];
            array(&[verb, channel, &format!("{number}{name}")])
        };
        let names = ['x', 'y', 'z'];
        thread::scope(|scope| {
            for name in names {
                let mut publisher = broker.connect();
                scope.spawn(move || {
                    (0..MESSAGES).for_each(|n| publisher.send(frame("PUBLISH", name, n)));
                    publisher.expect(":4\r\n".repeat(MESSAGES));
                });
            }
        });
        let streams = subscribers.map(|mut subscriber| {
            let stream = (0..names.len() * MESSAGES).map(|_| subscriber.value());
            stream.collect::<Vec<_>>()
        });
        assert!(streams.iter().all(|stream| *stream == streams[0]));
        for name in names {
            let end = format!("{name}\r\n");
            let own = streams[0].iter().filter(|m| m.ends_with(end.as_bytes()));
            assert!(
                own.cloned()
                    .eq((0..MESSAGES).map(|n| frame("message", name, n)))
            );
        }
    });
}

#[test]
fn an_answered_publish_precedes_whatever_is_begun_later() {
    at_1_and_4_shards(|broker| {
        let mut subscriber = broker.subscriber(CHANNELS);
        let mut publishers = [(); 3].map(|()| broker.connect());
        for round in CHANNELS.repeat(3 * ROUNDS).chunks(3) {
            for (publisher, channel) in publishers.iter_mut().zip(round) {
                assert_eq!(publisher.ask(&format!("PUBLISH {channel} x")), ":1\r\n");
            }
            subscriber.send("PING\r\n");
            for channel in round {
                subscriber.expect(array(&["message", channel, "x"]));
            }
            subscriber.expect(array(&["pong", ""]));
        }
    });
}

#[test]
fn a_subscribe_ack_is_overtaken_by_neither_a_message_nor_a_later_reply() {
    at_1_and_4_shards(|broker| {
        let flood = Flood::start(broker, &["a"]);
        for _ in 0..ROUNDS {
            let mut client = broker.connect();
            client.send("HELLO 3\r\nPING 1\r\nSUBSCRIBE a\r\nPING 2\r\n");
            assert!(client.value().starts_with(b"%7\r\n"));
            client.expect(crlf("$1|1|>3|$9|subscribe|$1|a|:1|"));
            expect_after_messages(&mut client, &["a"], "$1|2|");
            assert!(client.value().starts_with(b">3\r\n$7\r\nmessage\r\n"));
        }
        flood.stop();
    });
}

#[test]
fn no_message_follows_its_unsubscribe_ack() {
    at_1_and_4_shards(|broker| {
        let flood = Flood::start(broker, &["a", "b"]);
        let mut client = broker.connect();
        for _ in 0..ROUNDS {
            client.subscribe(&["a", "b"]);
            assert!(client.value().starts_with(b"*3\r\n$7\r\nmessage\r\n"));
            client.send("UNSUBSCRIBE a\r\n");
            expect_after_messages(&mut client, &["a", "b"], "*3|$11|unsubscribe|$1|a|:1|");
            client.send("UNSUBSCRIBE b\r\n");
            expect_after_messages(&mut client, &["b"], "*3|$11|unsubscribe|$1|b|:0|");
            assert_eq!(client.ask("PING"), "+PONG\r\n");
        }
        flood.stop();
    });
}

#[test]
fn a_flooded_subscribers_ping_is_answered_behind_the_older_backlog() {
    at_1_and_4_shards(|broker| {
        let mut subscriber = broker.subscriber(&["a", "ballast"]);
        // More than the kernel buffers, so that the backlog is the broker's.
        let (mut publisher, ballast) = (broker.connect(), "x".repeat(16 << 20));
        publisher.send(array(&["PUBLISH", "ballast", &ballast]));
        publisher.expect(":1\r\n");
        let flood = Flood::start(broker, &["a"]);
        flood.wait_for(10 * BURST);

        let older = flood.answered();
        subscriber.send("PING\r\n");
        subscriber.expect(array(&["message", "ballast", &ballast]));
        (0..older).for_each(|number| subscriber.expect(flood.message(number)));
        expect_after_messages(&mut subscriber, &["a"], "*2|$4|pong|$0||");
        assert!(subscriber.value().starts_with(b"*3\r\n$7\r\nmessage\r\n"));
        flood.stop();
    });
}

#[test]
fn no_push_falls_inside_an_exec_reply() {
    at_1_and_4_shards(|broker| {
        let flood = Flood::start(broker, &["a"]);
        let mut client = broker.connect();
        assert!(client.ask("HELLO 3").starts_with("%7\r\n"));
        client.converse(&[(
            "SUBSCRIBE b a",
            ">3|$9|subscribe|$1|b|:1|>3|$9|subscribe|$1|a|:2|",
        )]);
        for _ in 0..ROUNDS {
            client.send("MULTI\r\nPING\r\nPUBLISH b own\r\nPING\r\nEXEC\r\n");
            for reply in ["+OK|", "+QUEUED|", "+QUEUED|", "+QUEUED|"] {
                expect_after_messages(&mut client, &["a"], reply);
            }
            expect_after_messages(&mut client, &["a"], "*3|+PONG|:1|+PONG|");
            client.expect(crlf(">3|$7|message|$1|b|$3|own|"));
            flood.wait_for(1);
        }
        flood.stop();
    });
}
