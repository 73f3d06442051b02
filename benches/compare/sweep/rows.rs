//! Lists the rows of the sweep. Except for `tls-100`, their numbers differ from the headline's, so
//! that tuning for one table does not flatter the other.

use self::Work::{Messages, MessagesAndChurn};
use crate::contender::Transport::{Tls, Unix};
use crate::contender::{Setup, Transport};
use crate::operations::Operation::{self, ListChannels, ListClients, Storm};
use crate::programs::Program::{self, Broadcasts, RedisBenchmark, RedisPy};
use crate::workloads::{ALTERNATING, TYPICAL, UNPIPELINED};

pub struct Row {
    pub id: &'static str,
    pub name: String,
    pub work: Work,
    pub setup: Setup<'static>,
    /// The lowest ratio that meets the target.
    pub target: f64,
}

pub enum Work {
    Messages(&'static str),
    MessagesAndChurn(&'static str, &'static str),
    Operation(Operation),
    Program(Program),
}

pub fn against_redis() -> Vec<Row> {
    vec![
        batched(
            "resp2",
            "2 publishers, 12 subscribers, 3 channels, 100 B, pipeline 200",
            Messages(TYPICAL),
        ),
        batched("resp3", "as `resp2`, in RESP3", Messages(TYPICAL)).in_resp3(),
        batched("unix", "as `resp2`, over a Unix socket", Messages(TYPICAL)).over(Unix),
        batched("tls", "as `resp2`, over TLS", Messages(TYPICAL)).over(Tls),
        batched(
            "acl",
            "as `resp2`, for a user with 5 channel rules",
            Messages(TYPICAL),
        )
        .with_rules(5),
        unbatched(
            "single-tcp",
            "30 publishers, 3 subscribers, 3 channels, 100 B",
            Messages(UNPIPELINED),
        ),
        unbatched(
            "single-unix",
            "as `single-tcp`, over a Unix socket",
            Messages(UNPIPELINED),
        )
        .over(Unix),
        unbatched(
            "single-tls",
            "as `single-tcp`, over TLS",
            Messages(UNPIPELINED),
        )
        .over(Tls),
        batched(
            "tls-100",
            "100 subscribers, 64 B, pipeline 256, over TLS",
            Messages("--subscribers 100 --pipeline 256"),
        )
        .over(Tls),
        batched(
            "spublish",
            "SPUBLISH, 12 subscribers, 3 channels, 100 B",
            Messages(
                "--sharded --publishers 2 --subscribers 12 --channels 3 --payload 100 --pipeline 200",
            ),
        ),
        batched(
            "multi",
            "MULTI batches of 40, 5 publishers, 4 subscribers, 100 B",
            Messages("--multi --publishers 5 --subscribers 4 --payload 100 --pipeline 40"),
        ),
        batched(
            "payload-0",
            "0 B, 4 subscribers, pipeline 500",
            Messages("--subscribers 4 --payload 0 --pipeline 500"),
        ),
        batched(
            "payload-1kb",
            "1,100 B, 4 subscribers, pipeline 100",
            Messages("--subscribers 4 --payload 1100 --pipeline 100"),
        ),
        // Each of these messages fills several writes by itself.
        unbatched(
            "payload-100kb",
            "100 KB, 4 subscribers, pipeline 8",
            Messages("--subscribers 4 --payload 100KB --pipeline 8"),
        ),
        unbatched(
            "payload-600kb",
            "600 KB, 3 subscribers, pipeline 6",
            Messages("--subscribers 3 --payload 600KB --pipeline 6"),
        ),
        unbatched(
            "payload-1mb",
            "1 MB, 4 subscribers, pipeline 4",
            Messages("--subscribers 4 --payload 1MB --pipeline 4"),
        ),
        unbatched(
            "payload-8mb",
            "8 MB, 4 subscribers, pipeline 2",
            Messages("--subscribers 4 --payload 8MB --pipeline 2 --window 3"),
        ),
        batched(
            "zipf",
            "40 subscribers, 5,000 channels by Zipf 1.1, 100 B",
            Messages(
                "--publishers 6 --subscribers 40 --channels 5000 --zipf 1.1 --payload 100 --pipeline 200",
            ),
        ),
        batched(
            "mix",
            "80 subscribers with different mixes of 500 channels, fan-out 12, 100 B",
            Messages(
                "--mix --publishers 3 --subscribers 80 --channels 500 --fanout 12 --payload 100 --pipeline 200",
            ),
        ),
        batched(
            "alternating",
            "60 subscribers that all hold 7 channels, 300 B, pipeline 50",
            Messages(ALTERNATING),
        ),
        batched(
            "overlap",
            "each message matches 300 patterns of 300 subscribers, 100 B",
            Messages("--overlap --patterns 1 --subscribers 300 --payload 100 --pipeline 50"),
        ),
        batched(
            "churn-channels",
            "as `resp2`, while up to 10,000 channels a second are joined and left",
            MessagesAndChurn(TYPICAL, ""),
        ),
        batched(
            "churn-patterns",
            "as `churn-channels`, with patterns",
            MessagesAndChurn(TYPICAL, "P"),
        ),
        unbatched(
            "reconnects",
            "400 clients at once connect, subscribe and quit",
            Work::Operation(Storm(400)),
        ),
        unbatched(
            "client-list",
            "CLIENT LIST of 5,000 subscribers",
            Work::Operation(ListClients(5000)),
        ),
        unbatched(
            "pubsub-channels",
            "PUBSUB CHANNELS of 200,000",
            Work::Operation(ListChannels(200_000)),
        ),
        batched(
            "redis-benchmark-pipelined",
            "10 clients, pipeline 100",
            Work::Program(RedisBenchmark {
                clients: 10,
                pipeline: 100,
            }),
        ),
        unbatched(
            "redis-benchmark-single",
            "30 clients",
            Work::Program(RedisBenchmark {
                clients: 30,
                pipeline: 1,
            }),
        ),
        unbatched(
            "redis-benchmark-eval",
            "50 clients, Laravel's script",
            Work::Program(Broadcasts { clients: 50 }),
        ),
        batched(
            "redis-py-pipelined",
            "publishing and listening, pipeline 100",
            Work::Program(RedisPy { pipeline: 100 }),
        ),
        unbatched(
            "redis-py-single",
            "publishing and listening",
            Work::Program(RedisPy { pipeline: 1 }),
        ),
    ]
}

pub fn rules() -> Vec<Row> {
    let one = "--payload 100 --pipeline 500";
    let many = "--channels 10000 --payload 100 --pipeline 500";
    [
        ("rules-5-one", "5 rules, 1 channel", 5, one),
        (
            "rules-5-many",
            "5 rules, 10,000 alternating channels",
            5,
            many,
        ),
        ("rules-1000-one", "1,000 rules, 1 channel", 1000, one),
        (
            "rules-1000-many",
            "1,000 rules, 10,000 alternating channels",
            1000,
            many,
        ),
    ]
    .map(|(id, name, rules, load)| Row::new(id, name, Messages(load), 0.9).with_rules(rules))
    .into()
}

fn batched(id: &'static str, name: &str, work: Work) -> Row {
    Row::new(id, &format!("{name} (batched)"), work, 2.0)
}

fn unbatched(id: &'static str, name: &str, work: Work) -> Row {
    Row::new(id, &format!("{name} (not batched)"), work, 1.0)
}

impl Row {
    fn new(id: &'static str, name: &str, work: Work, target: f64) -> Self {
        Self {
            id,
            name: name.into(),
            work,
            setup: Setup::unlimited(),
            target,
        }
    }

    fn over(mut self, transport: Transport) -> Self {
        self.setup.transport = transport;
        self
    }

    fn in_resp3(mut self) -> Self {
        self.setup.speaks_resp3 = true;
        self
    }

    fn with_rules(mut self, count: usize) -> Self {
        self.setup.channel_rules = count;
        self
    }
}
