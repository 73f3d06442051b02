//! Limits and sizes that random clients do not reach, each under many interleavings.

use std::mem;

use corecast::config::Config;

use crate::common::{array, bulk};
use crate::rig::{Client, Rig};
use crate::seeds::{for_each_seed, pick};
use crate::stage::WIDE_WINDOW_BYTES;
use crate::wire::Peer;

/// Sends requests, lets the cores come to rest, and takes what the client has received.
fn ask(rig: &mut Rig, client: Client, requests: impl AsRef<[u8]>) -> Vec<u8> {
    rig.wire(client).send(requests.as_ref());
    rig.settle();
    take_output(rig, client)
}

fn output_limit(hard_bytes: usize) -> Config {
    let mut config = Config::default();
    config.output_limits.normal.hard_bytes = hard_bytes;
    config.output_limits.pubsub.hard_bytes = hard_bytes;
    config
}

fn take_output(rig: &Rig, client: Client) -> Vec<u8> {
    mem::take(&mut rig.wire(client).output)
}

fn subscribe_to_many(rig: &mut Rig, client: Client, verb: &str, count: usize) {
    let names = (0..count).map(|number| format!("name:{number}"));
    let words: Vec<_> = [verb.to_owned()].into_iter().chain(names).collect();
    let acks = ask(rig, client, array(&words));
    let last_name = bulk(&words[count]);
    assert!(acks.len() > count * last_name.len(), "each name is acked");
}

#[test]
fn a_subscriber_past_the_limit_is_cut_off_without_a_gap_and_others_get_everything() {
    const LIMIT_BYTES: usize = 64 << 10;
    for_each_seed(40, |rng| {
        let mut rig = Rig::new(rng, output_limit(LIMIT_BYTES));
        let stalled = rig.connect(rng.usize(100..20_000));
        let [healthy, publisher] = [(); 2].map(|()| rig.connect(WIDE_WINDOW_BYTES));
        ask(&mut rig, stalled, "SUBSCRIBE news\r\n");
        ask(&mut rig, healthy, "SUBSCRIBE news\r\n");
        rig.stop_reading(stalled);

        let (mut stream, mut counts) = (Vec::new(), Vec::new());
        while stream.len() < 2 * LIMIT_BYTES {
            let mut burst = Vec::new();
            for _ in 0..rng.usize(1..5) {
                let padding = "x".repeat(pick(rng, &[10, 1500, 9000]));
                let payload = format!("{}{padding}", stream.len());
                burst.extend_from_slice(&array(&["PUBLISH", "news", &payload]));
                stream.extend_from_slice(&array(&["message", "news", &payload]));
            }
            counts.extend(ask(&mut rig, publisher, burst));
            let wire = rig.wire(stalled);
            let is_past_limit = stream.len() - wire.output.len() > LIMIT_BYTES;
            assert_eq!(wire.closed_by_broker, is_past_limit);
        }

        let prefix = take_output(&rig, stalled);
        assert!(!prefix.is_empty() && stream.starts_with(&prefix));
        assert!(take_output(&rig, healthy) == stream);
        assert!(counts.chunks(4).rev().is_sorted(), "a count rose again");
        assert_eq!(ask(&mut rig, publisher, "PUBLISH news x\r\n"), b":1\r\n");
        rig.shut_down();
    });
}

#[test]
fn a_subscriber_that_is_still_reading_gets_nothing_after_its_backlog_is_dropped() {
    for_each_seed(40, |rng| {
        let mut rig = Rig::new(rng, output_limit(8 << 10));
        let (slow, publisher) = (rig.connect(100), rig.connect(WIDE_WINDOW_BYTES));
        ask(&mut rig, slow, "PSUBSCRIBE *\r\n");
        let (mut stream, payload) = (Vec::new(), "x".repeat(300));
        for _ in 0..10 {
            for _ in 0..20 {
                let channel = stream.len().to_string();
                let publish = array(&["PUBLISH", &channel, &payload]);
                rig.wire(publisher).send(&publish);
                stream.extend(array(&["pmessage", "*", &channel, &payload]));
            }
            (0..50).for_each(|_| rig.step());
        }
        rig.settle();
        assert!(rig.wire(slow).closed_by_broker);
        assert!(stream.starts_with(&take_output(&rig, slow)));
        rig.shut_down();
    });
}

#[test]
fn a_backlog_of_thousands_of_chunks_arrives_whole_before_the_close() {
    for_each_seed(4, |rng| {
        let mut rig = Rig::new(rng, Config::default());
        let subscriber = rig.connect(WIDE_WINDOW_BYTES);
        let publisher = rig.connect(WIDE_WINDOW_BYTES);
        ask(&mut rig, subscriber, "SUBSCRIBE 0 1\r\n");
        rig.wire(subscriber).resize_window(0);

        // Alternating channels keep each message a chunk of its own.
        let (mut requests, mut stream) = (Vec::new(), Vec::new());
        for number in 0..3000 {
            let channel = (number % 2).to_string();
            let payload = format!("{number:04}").repeat(pick(rng, &[256, 256, 1000]));
            requests.extend_from_slice(&array(&["PUBLISH", &channel, &payload]));
            stream.extend_from_slice(&array(&["message", &channel, &payload]));
        }
        assert!(ask(&mut rig, publisher, requests) == b":1\r\n".repeat(3000));
        assert_eq!(ask(&mut rig, subscriber, "QUIT\r\n"), b"");
        assert_eq!(ask(&mut rig, publisher, "PUBLISH 0 x\r\n"), b":0\r\n");

        rig.wire(subscriber).resize_window(WIDE_WINDOW_BYTES);
        rig.settle();
        assert!(take_output(&rig, subscriber) == [&stream[..], b"+OK\r\n"].concat());
        rig.shut_down();
    });
}

#[test]
fn a_disconnect_with_thousands_of_subscriptions_leaves_nothing() {
    for_each_seed(6, |rng| {
        let mut rig = Rig::new(rng, Config::default());
        let [leaver, observer] = [(); 2].map(|()| rig.connect(WIDE_WINDOW_BYTES));
        for verb in ["SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE"] {
            subscribe_to_many(&mut rig, leaver, verb, 1500);
        }
        assert_eq!(ask(&mut rig, observer, "PUBSUB NUMPAT\r\n"), b":1500\r\n");

        let ending = pick(rng, &[Peer::HalfClosed, Peer::Vanished, Peer::Reset]);
        rig.wire(leaver).close(ending);
        // Publishes and newcomers meet the disconnect half done, and take over its slot.
        let mut newcomers = Vec::new();
        for _ in 0..30 {
            let publish = format!("PUBLISH name:{} x\r\n", rng.usize(..1500));
            rig.wire(observer).send(publish.as_bytes());
            newcomers.push(rig.connect(WIDE_WINDOW_BYTES));
            (0..30).for_each(|_| rig.step());
        }
        rig.settle();
        take_output(&rig, observer);

        let queries = "PUBSUB CHANNELS\r\nPUBSUB SHARDCHANNELS\r\nPUBSUB NUMPAT\r\n";
        assert_eq!(ask(&mut rig, observer, queries), b"*0\r\n*0\r\n:0\r\n");
        for newcomer in newcomers {
            assert_eq!(take_output(&rig, newcomer), b"");
        }
        rig.shut_down();
    });
}

#[test]
fn a_pipeline_of_listings_past_the_limit_disconnects_only_its_sender() {
    for_each_seed(20, |rng| {
        let mut rig = Rig::new(rng, output_limit(32 << 10));
        let [subscriber, modest] = [(); 2].map(|()| rig.connect(WIDE_WINDOW_BYTES));
        let greedy = rig.connect(1000);
        rig.stop_reading(greedy);
        subscribe_to_many(&mut rig, subscriber, "SUBSCRIBE", 200);
        let listing = ask(&mut rig, modest, "PUBSUB CHANNELS\r\n");
        assert!(listing.starts_with(b"*200\r\n"));

        rig.wire(greedy).send(&b"PUBSUB CHANNELS\r\n".repeat(500));
        assert!(ask(&mut rig, modest, "PUBSUB CHANNELS\r\n") == listing);
        assert!(rig.wire(greedy).closed_by_broker);
        assert!(listing.repeat(500).starts_with(&take_output(&rig, greedy)));

        assert_eq!(ask(&mut rig, modest, "PUBLISH name:7 x\r\n"), b":1\r\n");
        let message = array(&["message", "name:7", "x"]);
        assert_eq!(take_output(&rig, subscriber), message);
        rig.shut_down();
    });
}
