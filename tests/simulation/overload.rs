//! Random runs that mix floods, readers of every speed, hoarders, surveys, kills and time.

use fastrand::Rng;

use crate::common::array;
use crate::info::{field, figure, part};
use crate::rig::Client;
use crate::seeds::{for_each_seed, pick};
use crate::stage::{KIB, Stage};
use crate::wire::Peer;

const CHANNELS: [&str; 3] = ["a", "b", "c"];

struct Reader {
    client: Client,
    channel: usize,
    /// How long the channel's stream was when it subscribed.
    start: usize,
    /// Its socket takes everything, and nobody kills it.
    is_healthy: bool,
}

struct Run {
    stage: Stage,
    streams: [Vec<u8>; 3],
    readers: Vec<Reader>,
}

impl Run {
    fn add_reader(&mut self, rng: &mut Rng, is_healthy: bool) {
        self.stage.rig.settle();
        let channel = rng.usize(..CHANNELS.len());
        let client = self.stage.subscriber(CHANNELS[channel]);
        if !is_healthy {
            self.stage
                .rig
                .wire(client)
                .resize_window(pick(rng, &[0, 0, 3000, 30_000]));
        }
        let start = self.streams[channel].len();
        self.readers.push(Reader {
            client,
            channel,
            start,
            is_healthy,
        });
    }

    fn publish(&mut self, rng: &mut Rng) {
        let channel = rng.usize(..CHANNELS.len());
        let (name, stream) = (CHANNELS[channel], &mut self.streams[channel]);
        for _ in 0..rng.usize(1..8) {
            let payload = stream.len().to_string() + &"x".repeat(pick(rng, &[0, 900, 30_000]));
            let request = array(&["PUBLISH", name, &payload]);
            self.stage.rig.wire(self.stage.operator).send(&request);
            stream.extend_from_slice(&array(&["message", name, &payload]));
        }
    }

    /// A new client sends this, and may vanish while it is being run.
    fn visit(&mut self, rng: &mut Rng, requests: &str) {
        let visitor = self.stage.client();
        self.stage.rig.wire(visitor).send(requests.as_bytes());
        (0..rng.usize(..60)).for_each(|_| self.stage.rig.step());
        if rng.bool() {
            self.stage.rig.wire(visitor).close(Peer::Reset);
        }
    }

    fn act(&mut self, rng: &mut Rng) {
        let reader = &self.readers[rng.usize(..self.readers.len())];
        let (client, is_expendable) = (reader.client, !reader.is_healthy);
        match rng.u8(..24) {
            0..=2 => self.add_reader(rng, false),
            3 if is_expendable => self.visit(rng, &format!("CLIENT KILL ID {client}\r\n")),
            4 if is_expendable => self.stage.rig.wire(client).close(Peer::Reset),
            5 => self.visit(rng, &"PUBSUB SUBSCRIBERS a\r\nCLIENT LIST\r\n".repeat(5)),
            6 => self.visit(rng, &format!("*1\r\n$999999\r\n{}", "x".repeat(400 * KIB))),
            7 => self.stage.rig.wait(pick(rng, &[1, 3, 31])),
            8 => self.stage.rig.settle(),
            _ => self.publish(rng),
        }
        (0..rng.usize(..150)).for_each(|_| self.stage.rig.step());
    }
}

#[test]
fn under_overload_every_stream_is_whole_or_cut_off_and_the_healthy_lose_nothing() {
    const BUDGET_BYTES: usize = 2048 * KIB;
    for_each_seed(30, |rng| {
        let limit = pick(rng, &["0 0 0", "0 0 0", "600kb 0 0", "0 200kb 2"]);
        let settings =
            format!("maxmemory-clients {BUDGET_BYTES} client-output-buffer-limit 'pubsub {limit}'");
        let mut run = Run {
            stage: Stage::new(rng, &settings),
            streams: Default::default(),
            readers: Vec::new(),
        };
        (0..8).for_each(|number| run.add_reader(rng, number < 3));
        (0..150).for_each(|_| run.act(rng));

        let Run {
            mut stage,
            streams,
            readers,
        } = run;
        stage.rig.settle();
        stage.rig.wait(1);
        stage.output(stage.operator);
        assert!(stage.figure("client_budget_used") <= BUDGET_BYTES + 256 * KIB);
        for reader in readers {
            let received = stage.resume(reader.client);
            let stream = &streams[reader.channel][reader.start..];
            assert!(stream.starts_with(received.as_bytes()), "a gap");
            let is_closed = stage.is_closed(reader.client);
            assert!(is_closed || received.len() == stream.len(), "a silent loss");
            assert!(
                !(is_closed && reader.is_healthy),
                "a healthy client is evicted"
            );
        }

        stage.command("CLIENT KILL SKIPME yes");
        stage.rig.wait(1);
        let info = stage.command("INFO");
        assert_eq!(figure(&info, "connected_clients"), 1);
        for name in ["pubsub_clients", "pubsub_channels", "client_budget_used"] {
            assert_eq!(figure(&info, name), 0, "{name}");
        }
        for shard in 0..figure(&info, "shards") {
            assert_eq!(
                part(field(&info, &format!("shard_{shard}")), "backlog_bytes"),
                0
            );
        }
        stage.rig.shut_down();
    });
}
