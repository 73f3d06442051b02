//! The stages of a publish without the kernel: `cargo bench --bench pipeline`.

#[path = "../tests/common/mod.rs"]
mod common;
#[path = "../tests/common/sans_io.rs"]
mod sans_io;

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use corecast::config::Config;
use corecast::engine::{Engine, Lane, Socket};
use corecast::ids::ClientId;
use corecast::ids::{CoreId, GroupId, Kind};
use corecast::pipeline::{Limits, Wiring};
use corecast::resp::{self, Parsed, SizeLimits};
use corecast::routing::{NameHasher, Routes, Target, Traffic};
use corecast::server::Server;
use corecast::sync::Doorbell;
use divan::counter::ItemsCount;
use divan::{Bencher, black_box};

use common::array;

const PIPELINE: usize = 1024;
const PAYLOAD: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

fn main() {
    divan::main();
}

#[divan::bench]
fn parser(bencher: Bencher) {
    let input = publishes(PIPELINE, 1);
    let mut words = Vec::new();
    bencher.counter(ItemsCount::new(PIPELINE)).bench_local(|| {
        let mut start = 0;
        while let Ok(Parsed::Array { end }) =
            resp::parse(black_box(&input), start, SizeLimits::NONE, &mut words)
        {
            start = end;
        }
        start
    });
}

#[divan::bench(args = [10, 10_000, 1_000_000])]
fn channel_lookup(bencher: Bencher, channels: usize) {
    let (hasher, mut routes) = (NameHasher::default(), Routes::default());
    for number in 0..channels {
        let (name, group) = (channel(number), GroupId(number as u32));
        let (core, kind) = (CoreId(0), Kind::Channel);
        let target = Target { core, kind, group };
        routes.join(hasher.hash(name.as_bytes()), name.as_bytes(), target);
    }
    let mut random = fastrand::Rng::with_seed(1);
    bencher
        .with_inputs(|| channel(random.usize(..channels)).into_bytes())
        .bench_local_refs(|name| {
            routes.route(
                Kind::Channel,
                hasher.hash(name),
                name,
                Traffic::default(),
                |target| _ = black_box(target),
            )
        });
}

/// Publishes per second, from the read buffer to 50 subscribers' outboxes.
#[divan::bench(args = [1, 16, 10_000])]
fn publish_over_channels(bencher: Bencher, channels: usize) {
    bench_channels(bencher, channels, Config::default());
}

/// The same for a user with channel rules: one for all channels, one per ten, or one for each.
#[divan::bench(args = ["all", "prefix", "prefixes", "names"], consts = [1, 10_000])]
fn publish_under_rules<const CHANNELS: usize>(bencher: Bencher, shape: &str) {
    let rules: String = match shape {
        "all" => "&* ".into(),
        "prefix" => "&channel.* ".into(),
        "prefixes" => (0..1000).map(|n| format!("&channel.{n:06}* ")).collect(),
        _ => (0..10_000).map(|n| format!("&{} ", channel(n))).collect(),
    };
    let line = format!("user default on nopass {rules}+@all");
    let loaded = corecast::config::parse(line.as_bytes(), "rules".as_ref()).unwrap();
    bench_channels(bencher, CHANNELS, loaded.config);
}

fn bench_channels(bencher: Bencher, channels: usize, config: Config) {
    let [port] = ports();
    let mut core = Core::with_config(port, config);
    for subscriber in 0..channels.min(50) {
        let names = (subscriber..channels).step_by(50).map(channel);
        let requests: Vec<_> = names.map(|name| array(&["SUBSCRIBE", &name])).collect();
        core.connect(&requests.concat());
    }
    core.bench_publisher(bencher.counter(ItemsCount::new(PIPELINE)), channels);
}

/// Deliveries per second, with every subscriber on the one channel.
#[divan::bench(args = ["SUBSCRIBE 2", "SUBSCRIBE 3", "PSUBSCRIBE 2"], consts = [1, 100, 1000])]
fn fan_out<const SUBSCRIBERS: usize>(bencher: Bencher, verb_and_protocol: &str) {
    let (verb, protocol) = verb_and_protocol.split_once(' ').unwrap();
    let [mut core] = cores();
    for _ in 0..SUBSCRIBERS {
        core.connect(&[array(&["HELLO", protocol]), array(&[verb, &channel(0)])].concat());
    }
    core.bench_publisher(bencher.counter(ItemsCount::new(PIPELINE * SUBSCRIBERS)), 1);
}

/// One batch to another thread's shard and back, with both threads spinning.
#[divan::bench(args = [16, PIPELINE])]
fn trip_across_cores(bencher: Bencher, messages: usize) {
    let [origin, other] = ports();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut core = Core::new(other);
            while !done.load(Ordering::Relaxed) {
                core.settle();
            }
        });
        let mut core = Core::new(origin);
        let (publisher, input) = (core.connect(&[]), publishes(messages, 1000));
        bencher
            .counter(ItemsCount::new(messages))
            .bench_local(|| core.send(publisher, &input));
        done.store(true, Ordering::Relaxed);
    });
}

/// Gives what was put in, and takes whatever it is sent without copying it.
#[derive(Default)]
struct Pipe(Vec<u8>);

impl Socket for Pipe {
    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        let waiting = &mut self.0;
        let count = waiting.len().min(buffer.capacity() - buffer.len());
        buffer.extend_from_slice(&waiting[..count]);
        waiting.drain(..count);
        (count > 0)
            .then_some(count)
            .ok_or(io::ErrorKind::WouldBlock.into())
    }

    fn send(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        Ok(slices.iter().map(|slice| slice.len()).sum())
    }
}

struct Core(Engine<Pipe>);

impl Core {
    fn new(port: Wiring) -> Self {
        Self::with_config(port, Config::default())
    }

    fn with_config(port: Wiring, config: Config) -> Self {
        let server = Server::new(config, sans_io::FakeHost::default(), usize::MAX);
        Self(Engine::new(port, server))
    }

    fn connect(&mut self, requests: &[u8]) -> ClientId {
        let client = self
            .0
            .connect(Pipe::default(), sans_io::identity(self.0.connections()));
        self.send(client, requests);
        client
    }

    fn send(&mut self, client: ClientId, requests: &[u8]) {
        self.0.socket_mut(client).0.extend_from_slice(requests);
        self.0.on_readable(client);
        self.settle();
    }

    fn settle(&mut self) {
        let engine = &mut self.0;
        while engine.has_work() || engine.has_batches_in_flight() {
            engine.read();
            engine.end_poll(engine.begin_poll());
            engine.sequence();
            engine.match_next();
            engine.apply_next();
            while engine.flush_next(Lane::Pushes) || engine.flush_next(Lane::Replies) {}
        }
    }

    fn bench_publisher(&mut self, bencher: Bencher, channels: usize) {
        let publisher = self.connect(&[]);
        let input = publishes(32 * PIPELINE, channels);
        let mut pipelines = input.chunks(input.len() / 32).cycle();
        bencher.bench_local(|| self.send(publisher, pipelines.next().unwrap()));
    }
}

fn ports<const CORES: usize>() -> [Wiring; CORES] {
    let doorbells = [(); CORES].map(|()| Arc::new(Doorbell::new(Waker::noop().clone())));
    let mut ports = Wiring::mesh(&doorbells, &NameHasher::default(), Limits::default()).into_iter();
    [(); CORES].map(|()| ports.next().unwrap())
}

fn cores<const CORES: usize>() -> [Core; CORES] {
    ports().map(Core::new)
}

fn channel(number: usize) -> String {
    format!("channel.{number:07}")
}

fn publishes(count: usize, channels: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count)
        .flat_map(|_| array(&["PUBLISH", &channel(random.usize(..channels)), PAYLOAD]))
        .collect()
}
