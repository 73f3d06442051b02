//! A subscription change that has reached the broker precedes whatever is sent later on another
//! connection, although nobody waits for its ack.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::{fs, thread};

use crate::broker::{Broker, PATIENCE, at_1_and_4_shards, at_1_and_4_shards_with};
use crate::flood::Flood;
use crate::raw::{Raw, crlf};

const ROUNDS: usize = 15;

/// Each observer comes with its answers to no subscriber and to one.
struct Family {
    prefix: &'static str,
    observers: &'static [(&'static str, [&'static str; 2])],
}

const COUNTS: [&str; 2] = [":0|", ":1|"];
const SUBSCRIBERS: [&str; 2] = ["*2|$1|z|:0|", "*2|$1|z|:1|"];
const FAMILIES: [Family; 3] = [
    Family {
        prefix: "",
        observers: &[
            ("*3|$7|PUBLISH|$1|z|$1|x|", COUNTS),
            (
                "MULTI|PUBLISH z x|EXEC|",
                ["+OK|+QUEUED|*1|:0|", "+OK|+QUEUED|*1|:1|"],
            ),
            ("PUBSUB NUMSUB z|", SUBSCRIBERS),
            ("PUBSUB CHANNELS z|", ["*0|", "*1|$1|z|"]),
        ],
    },
    Family {
        prefix: "p",
        observers: &[("PUBLISH z x|", COUNTS), ("PUBSUB NUMPAT|", COUNTS)],
    },
    Family {
        prefix: "s",
        observers: &[
            ("SPUBLISH z x|", COUNTS),
            ("PUBSUB SHARDNUMSUB z|", SUBSCRIBERS),
        ],
    },
];

/// Races each of the six commands on `pooled` against each observer on a connection of each core.
pub fn race(port: u16, pooled: &mut (impl Read + Write)) {
    let mut observers = [(); 4].map(|()| Raw::connect(port));
    for observer in &mut observers {
        observer.converse(&[("PING", "+PONG|")]);
    }
    for round in 0..ROUNDS * observers.len() {
        let observer = &mut observers[round % 4];
        for Family { prefix, observers } in FAMILIES {
            for (request, answers) in observers {
                // A pool hands out a connection that has just been used for something else.
                let (last_use, reply) =
                    [("PUBLISH y x|", ":0|"), ("CONFIG SET timeout 0|", "+OK|")][round % 3 / 2];
                pooled.write_all(crlf(last_use).as_bytes()).unwrap();
                read_through(pooled, reply);
                for (verb, count) in [("subscribe", 1), ("unsubscribe", 0)] {
                    let change = format!("{prefix}{verb} z\r\n");
                    pooled.write_all(change.as_bytes()).unwrap();
                    observer.send(crlf(request));
                    observer.expect(crlf(answers[count]));
                    read_through(pooled, &format!("{verb}|$1|z|:{count}|"));
                }
            }
        }
    }
}

fn read_through(stream: &mut impl Read, end: &str) {
    let (mut received, end) = (Vec::new(), crlf(end));
    while !received.ends_with(end.as_bytes()) {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        received.extend(byte);
    }
}

#[test]
fn no_publish_or_query_overtakes_a_change() {
    at_1_and_4_shards(|broker| race(broker.port, &mut broker.connect().stream()));
}

#[test]
fn nor_does_one_over_a_unix_socket() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    at_1_and_4_shards_with(&["--unixsocket", path.to_str().unwrap()], |broker| {
        let mut stream = UnixStream::connect(&path).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        race(broker.port, &mut stream);
    });
}

#[test]
fn nor_does_one_amid_a_flood_while_others_join_and_leave_on_every_core() {
    at_1_and_4_shards(|broker| {
        let floods = [(); 2].map(|()| Flood::start(broker, &["a", "b"]));
        let mut churners = [(); 4].map(|()| broker.connect());
        thread::scope(|scope| {
            let (port, pooled) = (broker.port, broker.connect());
            let racer = scope.spawn(move || race(port, &mut pooled.stream()));
            while !racer.is_finished() {
                churn(&mut churners);
            }
        });
        floods.into_iter().for_each(Flood::stop);
    });
}

fn churn(clients: &mut [Raw]) {
    for client in &mut *clients {
        client.send("SUBSCRIBE c\r\nUNSUBSCRIBE c\r\nPUBLISH d x\r\n");
    }
    for client in clients {
        client.expect(crlf(
            "*3|$9|subscribe|$1|c|:1|*3|$11|unsubscribe|$1|c|:0|:0|",
        ));
    }
}

#[test]
fn a_sleeping_core_is_not_woken_for_the_fence() {
    const QUERIES: usize = 2000;
    let broker = Broker::start_with(|c| _ = c.args(["--shards=2", "--elastic-threads=no"]));
    let (mut busy, mut idle) = (broker.connect(), broker.connect());
    idle.converse(&[("PING", "+PONG|")]);
    let sleeps = || {
        let status = fs::read_to_string(broker.thread("core-1").join("status")).unwrap();
        let count = crate::info::field(&status, "voluntary_ctxt_switches");
        count.trim().parse::<usize>().unwrap()
    };
    let before = sleeps();
    for _ in 0..QUERIES {
        // Waits at the fence, and is then answered by the caller's own shard.
        busy.converse(&[("PUBSUB NUMPAT", ":0|")]);
    }
    // It does wake for its ticks.
    let woken = sleeps() - before;
    assert!(woken < QUERIES / 10, "{woken}");
}
