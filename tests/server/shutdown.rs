//! Stopping loses no message whose PUBLISH was answered. Backlogs exceed the kernel's buffers.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::broker::{Broker, at_1_and_4_shards_with, eventually};
use crate::common::array;
use crate::raw::Raw;

const CHANNELS: &[&str] = &["a", "b", "c", "d", "e", "f", "g"];
const BACKLOG_MEGABYTES: usize = 16;
/// Outlasts every test, so an exit is never the timeout's doing.
pub const NO_TIMEOUT: &[&str] = &["--shutdown-timeout", "3600"];
pub const GAVE_UP: &str = "may have messages waiting";

/// A subscriber that has read none of its messages yet, and those messages.
fn laggard(broker: &Broker, channel: &str) -> (Raw, Vec<u8>) {
    let subscriber = broker.subscriber(&[channel]);
    let mut publisher = broker.connect();
    let backlog = publisher.publish_megabytes(channel, BACKLOG_MEGABYTES);
    (subscriber, backlog)
}

pub fn begin_stopping(broker: &Broker) {
    broker.signal(Signal::TERM);
    broker.log_line_with("stopping");
}

fn numbered(verb: &str, number: usize) -> Vec<u8> {
    array(&[verb, CHANNELS[number % CHANNELS.len()], &number.to_string()])
}

/// Publishes without waiting for answers, until the broker closes the connection.
fn flood(mut stream: &TcpStream) {
    const BURST: usize = 100;
    for first in (0..2_000_000).step_by(BURST) {
        let burst = (first..first + BURST).flat_map(|number| numbered("PUBLISH", number));
        if stream.write_all(&burst.collect::<Vec<_>>()).is_err() {
            return;
        }
    }
}

#[test]
fn every_answered_publish_of_a_flood_arrives() {
    const ANSWER: &str = ":4\r\n";
    const ANSWERS_BEFORE_SIGNAL: usize = 20_000;
    for signal in [Signal::TERM, Signal::INT] {
        at_1_and_4_shards_with(NO_TIMEOUT, |broker| {
            let subscribers = [(); 4].map(|()| broker.subscriber(CHANNELS));
            let readers = subscribers.map(|mut reader| thread::spawn(move || reader.rest()));
            let mut publisher = broker.connect();
            let requests = publisher.stream().try_clone().unwrap();
            let writer = thread::spawn(move || flood(&requests));

            publisher.expect(ANSWER.repeat(ANSWERS_BEFORE_SIGNAL));
            broker.signal(signal);
            let answered = ANSWERS_BEFORE_SIGNAL + publisher.rest().len() / ANSWER.len();
            let messages = (0..answered).flat_map(|number| numbered("message", number));
            let messages: Vec<_> = messages.collect();
            for reader in readers {
                assert!(reader.join().unwrap() == messages);
            }
            writer.join().unwrap();
            assert!(!broker.expect_exit().contains(GAVE_UP));
        });
    }
}

/// Like most clients, it gives up on a connection when a write fails.
pub fn read_slowly_and_ping(mut stream: impl Read + Write) -> io::Result<Vec<u8>> {
    let mut received = Vec::new();
    loop {
        stream.write_all(b"PING\r\n")?;
        thread::sleep(Duration::from_millis(5));
        if (&mut stream).take(128 << 10).read_to_end(&mut received)? == 0 {
            return Ok(received);
        }
    }
}

#[test]
fn a_slow_subscriber_that_keeps_pinging_gets_its_whole_backlog() {
    at_1_and_4_shards_with(NO_TIMEOUT, |broker| {
        let (subscriber, backlog) = laggard(&broker, "news");
        begin_stopping(&broker);
        assert!(read_slowly_and_ping(subscriber.stream()).unwrap() == backlog);
        drop(subscriber);
        assert!(!broker.expect_exit().contains(GAVE_UP));
    });
}

#[test]
fn a_subscriber_that_is_between_two_pings_can_send_more() {
    at_1_and_4_shards_with(NO_TIMEOUT, |broker| {
        let mut subscriber = broker.subscriber(&["news"]);
        subscriber.converse(&[("PING", "*2|$4|pong|$0||")]);
        begin_stopping(&broker);
        assert_eq!(subscriber.rest(), b"");
        // After a close, the first would bring a reset, and the next would fail.
        (0..10).for_each(|_| subscriber.send("PING\r\n"));
        drop(subscriber);
        assert!(!broker.expect_exit().contains(GAVE_UP));
    });
}

/// Reads so slowly that the broker is still waiting when it is told to give up.
fn trickle(subscriber: &Raw) -> JoinHandle<Vec<u8>> {
    let stream = subscriber.stream().try_clone().unwrap();
    thread::spawn(move || {
        let mut received = Vec::new();
        while (&stream)
            .take(128 << 10)
            .read_to_end(&mut received)
            .is_ok_and(|bytes| bytes > 0)
        {
            thread::sleep(Duration::from_millis(25));
        }
        received
    })
}

#[test]
fn a_stalled_subscriber_is_not_waited_for() {
    at_1_and_4_shards_with(NO_TIMEOUT, |broker| {
        let (mut stalled, backlog) = laggard(&broker, "news");
        let (mut behind, other_backlog) = laggard(&broker, "sport");
        let mut pinger = broker.subscriber(&["weather"]);
        pinger.converse(&[("PING", "*2|$4|pong|$0||")]);
        begin_stopping(&broker);
        assert!(behind.rest() == other_backlog);
        assert!(broker.expect_exit().contains(GAVE_UP));
        let prefix = stalled.rest();
        assert!(prefix.len() < backlog.len() && backlog.starts_with(&prefix));
    });
}

#[test]
fn a_slow_subscriber_delays_no_other_close_and_a_second_signal_ends_the_wait() {
    at_1_and_4_shards_with(NO_TIMEOUT, |mut broker| {
        let (slow, backlog) = laggard(&broker, "news");
        let mut idle = [(); 4].map(|()| broker.subscriber(&["weather"]));
        let reader = trickle(&slow);
        begin_stopping(&broker);
        broker.signal(Signal::HUP);
        assert!(idle.iter_mut().all(|client| client.rest().is_empty()));
        assert!(!broker.has_exited());

        broker.signal(Signal::INT);
        assert!(broker.expect_exit().contains(GAVE_UP));
        let prefix = reader.join().unwrap();
        assert!(prefix.len() < backlog.len() && backlog.starts_with(&prefix));
    });
}

#[test]
fn a_slow_subscriber_is_given_the_timeout_as_last_set() {
    at_1_and_4_shards_with(NO_TIMEOUT, |broker| {
        let (slow, _) = laggard(&broker, "news");
        let mut operator = broker.connect();
        operator.converse(&[("CONFIG SET shutdown-timeout 1", "+OK|")]);
        let (reader, signalled) = (trickle(&slow), Instant::now());
        broker.signal(Signal::TERM);
        let log = broker.expect_exit();
        assert!(signalled.elapsed() >= Duration::from_secs(1));
        assert!(log.contains(GAVE_UP), "{log}");
        reader.join().unwrap();
    });
}

#[test]
fn a_subscriber_that_leaves_with_a_backlog_is_not_waited_for() {
    at_1_and_4_shards_with(NO_TIMEOUT, |broker| {
        let (subscriber, _) = laggard(&broker, "news");
        begin_stopping(&broker);
        drop(subscriber);
        assert!(!broker.expect_exit().contains(GAVE_UP));
    });
}

#[test]
fn new_connections_are_refused_and_a_successor_can_take_the_addresses() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket");
    let unixsocket = ["--unixsocket", socket.to_str().unwrap()];
    at_1_and_4_shards_with(&[NO_TIMEOUT, &unixsocket].concat(), |broker| {
        let (mut subscriber, backlog) = laggard(&broker, "news");
        begin_stopping(&broker);
        let refusal = TcpStream::connect((Ipv4Addr::LOCALHOST, broker.port)).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
        assert!(UnixStream::connect(&socket).is_err());

        let successor = Broker::try_start(broker.port, |command| _ = command.args(unixsocket));
        let successor = successor.unwrap();
        assert!(subscriber.rest() == backlog);
        broker.expect_exit();
        successor.connect().converse(&[("PING", "+PONG|")]);
        UnixStream::connect(&socket).unwrap();
    });
}

#[test]
fn shutdown_drains_answers_what_precedes_it_and_runs_nothing_after_it() {
    for options in ["", "NOSAVE", "save now force"] {
        at_1_and_4_shards_with(NO_TIMEOUT, |broker| {
            let (mut subscriber, backlog) = laggard(&broker, "news");
            let mut operator = broker.connect();
            operator.send(format!(
                "PUBLISH news last\r\nSHUTDOWN {options}\r\nPUBLISH news late\r\n"
            ));
            assert_eq!(operator.rest(), b":1\r\n");
            assert!(subscriber.rest() == [backlog, array(&["message", "news", "last"])].concat());
            assert!(!broker.expect_exit().contains(GAVE_UP));
        });
    }
}

#[test]
fn shutdown_from_many_clients_at_once_is_no_second_signal() {
    at_1_and_4_shards_with(NO_TIMEOUT, |broker| {
        let (mut subscriber, backlog) = laggard(&broker, "news");
        let mut operators = [(); 64].map(|()| broker.connect());
        eventually(|| operators[0].figure("connected_clients") == 65);
        for operator in &operators {
            // The broker may have closed the later ones already.
            _ = operator.stream().write_all(b"SHUTDOWN\r\n");
        }
        assert!(operators.iter_mut().all(|client| client.rest().is_empty()));
        assert!(subscriber.rest() == backlog);
        assert!(!broker.expect_exit().contains(GAVE_UP));
    });
}

#[test]
fn a_refused_shutdown_stops_nothing() {
    let broker = Broker::start(1);
    broker.connect().converse(&[
        ("SHUTDOWN ABORT", "-ERR No shutdown in progress.|"),
        ("SHUTDOWN ABORT NOW", "-ERR syntax error|"),
        ("SHUTDOWN SAVE NOSAVE", "-ERR syntax error|"),
        ("SHUTDOWN SOON", "-ERR syntax error|"),
        ("MULTI", "+OK|"),
        (
            "SHUTDOWN",
            "-ERR Command 'shutdown' not allowed inside a transaction|",
        ),
        ("DISCARD", "+OK|"),
    ]);
    broker.connect().converse(&[("PING", "+PONG|")]);
    assert!(!broker.stop().concat().contains("asks for a shutdown"));
}
