//! Each limit on what a client may send or keep, and its refusal.

use std::io::Write;

use crate::broker::{Broker, at_1_and_4_shards, at_1_and_4_shards_with, eventually};
use crate::common::array;

const MIB: usize = 1 << 20;

#[test]
fn timeout_closes_an_idle_client_but_no_subscriber() {
    at_1_and_4_shards_with(&["--timeout", "1"], |broker| {
        let mut subscriber = broker.subscriber(&["a"]);
        assert_eq!(broker.connect().rest(), b"");
        subscriber.converse(&[("PING", "*2|$4|pong|$0||")]);
    });
}

#[test]
fn maxclients_refuses_newcomers_until_somebody_leaves() {
    at_1_and_4_shards_with(&["--maxclients", "3"], |broker| {
        let [mut operator, _stayer, leaver] = [(); 3].map(|()| broker.connect());
        assert_eq!(
            broker.connect().rest(),
            b"-ERR max number of clients reached\r\n"
        );
        assert_eq!(operator.figure("rejected_connections"), 1);
        let line = broker.log_line_with("refusing a connection because of maxclients");
        assert!(line.contains("127.0.0.1:"), "{line}");
        drop(leaver);
        eventually(|| broker.connect().ask("PING") == "+PONG\r\n");
    });
}

#[test]
fn a_lowered_bulk_limit_binds_the_connections_of_every_core() {
    at_1_and_4_shards(|broker| {
        let clients = [(); 4].map(|()| broker.connect());
        broker
            .connect()
            .converse(&[("CONFIG SET proto-max-bulk-len 1mb", "+OK|")]);
        for mut client in clients {
            client.send(array(&["PUBLISH", "a", &"x".repeat(MIB)]));
            client.expect(":0\r\n");
            client.send(format!("*2\r\n$4\r\nECHO\r\n${}\r\n", MIB + 1));
            assert_eq!(
                client.rest(),
                b"-ERR Protocol error: invalid bulk length\r\n"
            );
        }
    });
}

#[test]
fn the_query_buffer_limit_bounds_a_request_and_a_transaction() {
    at_1_and_4_shards_with(&["--client-query-buffer-limit", "1mb"], |broker| {
        let [mut client, mut greedy] = [(); 2].map(|()| broker.connect());
        let payload = "x".repeat(MIB * 2 / 3);
        // The broker may close before all of this is written.
        _ = greedy
            .stream()
            .write_all(&array(&["PING", &payload, &payload, &payload]));
        assert!(!greedy.rest().starts_with(b"-ERR wrong number"));
        assert_eq!(client.figure("client_query_buffer_limit_disconnections"), 1);

        client.converse(&[("MULTI", "+OK|")]);
        client.send(array(&["PUBLISH", "a", &payload]).repeat(2));
        client.expect("+QUEUED\r\n-ERR transaction is larger than client-query-buffer-limit\r\n");
        assert!(client.ask("EXEC").starts_with("-EXECABORT"));
    });
}

#[test]
fn channel_names_may_have_64_kib_and_patterns_4_kib() {
    at_1_and_4_shards(|broker| {
        let channel = (64 << 10, "-ERR channel name is longer than 64 KiB\r\n");
        let pattern = (4 << 10, "-ERR pattern is longer than 4 KiB\r\n");
        for (verb, (limit_bytes, refusal)) in [
            ("PUBLISH", channel),
            ("SPUBLISH", channel),
            ("SUBSCRIBE", channel),
            ("SSUBSCRIBE", channel),
            ("PSUBSCRIBE", pattern),
        ] {
            let mut client = broker.connect();
            client.send(array(&[verb, &"n".repeat(limit_bytes + 1), "x"]));
            client.expect(refusal);
            client.converse(&[("PING", "+PONG|")]);
            client.send(array(&[verb, &"n".repeat(limit_bytes), "x"]));
            assert_ne!(client.value()[0], b'-', "{verb}");
        }
    });
}

#[test]
fn a_declared_length_allocates_nothing() {
    at_1_and_4_shards(|broker| {
        let mut clients = [(); 16].map(|()| broker.connect());
        clients.iter_mut().for_each(|client| _ = client.id());
        let before_bytes = broker.memory_bytes("VmData");
        for (client, header) in clients
            .iter_mut()
            .zip(["*1\r\n$500000000\r\nx", "*100000000\r\n"].iter().cycle())
        {
            client.send(header);
        }
        let mut operator = broker.connect();
        eventually(|| operator.ask("CLIENT LIST").matches(" qbuf=0 ").count() == 1);
        assert_eq!(operator.figure("connected_clients"), 17);
        assert!(broker.memory_bytes("VmData") < before_bytes + 64 * MIB);
    });
}

#[test]
fn short_requests_for_long_replies_cannot_take_memory_far_past_the_budget() {
    at_1_and_4_shards_with(&["--maxmemory-clients", "1mb"], |broker| {
        let [mut operator, mut greedy] = [(); 2].map(|()| broker.connect());
        greedy.send("COMMAND DOCS\r\n".repeat(4000));
        eventually(|| operator.figure("evicted_clients") == 1);
        let peak_bytes = broker.memory_bytes("VmHWM");
        assert!(peak_bytes < 40 * MIB, "{peak_bytes}");
    });
}

#[test]
fn a_transaction_cannot_queue_long_replies_without_bound() {
    at_1_and_4_shards(|broker| {
        for request in ["INFO", "COMMAND", "COMMAND DOCS", "COMMAND INFO"] {
            let mut client = broker.connect();
            client.converse(&[("MULTI", "+OK|")]);
            let is_refused = (0..1000).any(|_| client.ask(request).starts_with("-ERR"));
            assert!(is_refused, "{request}");
        }
    });
}

#[test]
fn patterns_that_would_take_a_backtracking_matcher_for_ever_are_answered() {
    at_1_and_4_shards(|broker| {
        let [mut subscriber, mut publisher] = [(); 2].map(|()| broker.connect());
        for pattern in ["a*".repeat(30) + "b", "*?".repeat(2000)] {
            subscriber.ask(&format!("PSUBSCRIBE {pattern}"));
        }
        for (length, end, count) in [
            (100, "", 0),
            (100, "b", 1),
            (1999, "", 0),
            (2000, "", 1),
            (2000, "b", 2),
        ] {
            let request = format!("PUBLISH {}{end} x", "a".repeat(length));
            assert_eq!(publisher.ask(&request), format!(":{count}\r\n"));
        }
    });
}

#[test]
fn every_command_that_takes_a_list_has_a_limit_or_is_sliced() {
    let broker = Broker::start(2);
    let mut client = broker.connect();
    let request =
        |command: &str, names| array(&Vec::from_iter(command.split(' ').chain(vec!["1"; names])));
    for (command, most) in [
        ("PUBSUB NUMSUB", 100_000),
        ("PUBSUB SHARDNUMSUB", 100_000),
        ("CLIENT LIST", 100_000),
        ("CLIENT KILL", 1024),
        ("COMMAND INFO", 1024),
        ("CONFIG GET", 1024),
        ("CONFIG SET", 1024),
        ("HELLO", 1024),
        ("INFO", 1024),
    ] {
        let name = command.to_lowercase().replace(' ', "|");
        let refusal = format!("-ERR '{name}' takes at most {most} arguments\r\n");
        client.send([request(command, most), request(command, most + 1)].concat());
        assert_ne!(client.value(), refusal.as_bytes());
        client.expect(refusal);
    }
    client.send(array(&["ECHO", &"x".repeat(16 * MIB + 1)]));
    client.expect("-ERR the arguments of 'echo' are longer than 16 MiB\r\n");
    client.converse(&[("MULTI", "+OK|")]);
    client.send(request("SUBSCRIBE", 60_000).repeat(2));
    client.expect("+QUEUED\r\n");
    assert!(
        client
            .value()
            .starts_with(b"-ERR a transaction can hold at most")
    );
    client.converse(&[("DISCARD", "+OK|"), ("MULTI", "+OK|")]);
    client.send(array(&["ECHO", &"x".repeat(9 * MIB)]).repeat(2));
    client.expect("+QUEUED\r\n");
    assert!(
        client
            .value()
            .starts_with(b"-ERR a transaction can hold at most")
    );
    _ = client.stream().write_all(&request("SUBSCRIBE", 1 << 20));
    assert_eq!(
        client.rest(),
        b"-ERR Protocol error: a request can have at most 1048576 words\r\n"
    );
}
