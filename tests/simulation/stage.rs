//! A rig with an operator's connection, for scenarios that are told step by step.

use std::mem;

use corecast::config::Config;
use fastrand::Rng;

use crate::common::array;
use crate::info;
use crate::rig::{Client, Rig};

pub const WIDE_WINDOW_BYTES: usize = 1 << 30;
pub const KIB: usize = 1 << 10;

pub struct Stage {
    pub rig: Rig,
    /// Also publishes. It has the id 0, so all other clients can be killed by id.
    pub operator: Client,
    published: usize,
}

impl Stage {
    /// `settings` are the arguments of a CONFIG SET.
    pub fn new(rng: &mut Rng, settings: &str) -> Self {
        let mut stage = Self::with_config(rng, Config::default());
        if !settings.is_empty() {
            assert_eq!(stage.command(&format!("CONFIG SET {settings}")), "+OK\r\n");
        }
        stage
    }

    pub fn with_config(rng: &mut Rng, config: Config) -> Self {
        let mut rig = Rig::new(rng, config);
        let operator = rig.connect(WIDE_WINDOW_BYTES);
        Self {
            rig,
            operator,
            published: 0,
        }
    }

    pub fn client(&mut self) -> Client {
        self.rig.connect(WIDE_WINDOW_BYTES)
    }

    pub fn subscriber(&mut self, channels: &str) -> Client {
        self.subscribed_by(&format!("SUBSCRIBE {channels}"))
    }

    pub fn pattern_subscriber(&mut self, patterns: &str) -> Client {
        self.subscribed_by(&format!("PSUBSCRIBE {patterns}"))
    }

    fn subscribed_by(&mut self, command: &str) -> Client {
        let client = self.client();
        let acks = self.ask(client, format!("{command}\r\n"));
        assert!(acks.contains("subscribe\r\n"), "{acks}");
        client
    }

    /// A subscriber whose socket takes nothing until [`resume`](Self::resume).
    pub fn stalled(&mut self, channels: &str) -> Client {
        let client = self.subscriber(channels);
        self.rig.wire(client).resize_window(0);
        client
    }

    /// Lets a stalled client read, and takes what it has received.
    pub fn resume(&mut self, client: Client) -> String {
        self.rig.wire(client).resize_window(WIDE_WINDOW_BYTES);
        self.rig.settle();
        self.output(client)
    }

    /// Sends requests, lets the cores come to rest, and takes what the client has received.
    pub fn ask(&mut self, client: Client, requests: impl AsRef<[u8]>) -> String {
        self.rig.wire(client).send(requests.as_ref());
        self.rig.settle();
        self.output(client)
    }

    pub fn command(&mut self, line: &str) -> String {
        self.ask(self.operator, format!("{line}\r\n"))
    }

    pub fn output(&self, client: Client) -> String {
        String::from_utf8(mem::take(&mut self.rig.wire(client).output)).unwrap()
    }

    /// Publishes numbered messages of 4 KiB, a few at a time, and returns them as they are received.
    pub fn publish(&mut self, channel: &str, bytes: usize) -> String {
        let mut stream = Vec::new();
        for _ in 0..bytes.div_ceil(16 * KIB) {
            let mut requests = Vec::new();
            for _ in 0..4 {
                self.published += 1;
                let payload = format!("{:08}", self.published).repeat(KIB / 2);
                requests.extend_from_slice(&array(&["PUBLISH", channel, &payload]));
                stream.extend_from_slice(&array(&["message", channel, &payload]));
            }
            assert_eq!(self.ask(self.operator, requests).matches(':').count(), 4);
        }
        String::from_utf8(stream).unwrap()
    }

    pub fn is_closed(&self, client: Client) -> bool {
        self.rig.wire(client).closed_by_broker
    }

    pub fn figure(&mut self, name: &str) -> usize {
        info::figure(&self.command("INFO"), name)
    }

    /// Of all cores, so far.
    pub fn batches(&mut self) -> usize {
        let info = self.command("INFO");
        let shards = 0..info::figure(&info, "shards");
        shards
            .map(|shard| info::part(info::field(&info, &format!("shard_{shard}")), "batches"))
            .sum()
    }

    /// See [`info::evictions`].
    pub fn evictions(&mut self) -> [usize; 3] {
        info::evictions(&self.command("INFO stats"))
    }
}
