//! What a publish and a PSUBSCRIBE cost as patterns multiply, and what the worst globs cost.

use std::fmt::{self, Display};

use corecast::ids::{CoreId, GroupId, Kind};
use corecast::routing::{Glob, NameHasher, PatternIndex, Routes, Target, Traffic};
use divan::{Bencher, black_box};

const PATTERN_COUNTS: [usize; 4] = [10, 1_000, 10_000, 100_000];

/// Enough channels that the branch predictor cannot learn their order.
const CHANNEL_COUNT: usize = 1 << 16;

/// A name, and the family's pattern for a given number.
struct Shape(&'static str, fn(usize) -> String);

const SHAPES: &[Shape] = &[
    Shape("prefix", |n| format!("user:{n}:*")),
    Shape("suffix", |n| format!("*:{n}")),
    Shape("middle", |n| format!("*/dev{n}/*")),
    Shape("shared prefix", |n| format!("org:*:room:{n}:*")),
    Shape("grid", |n| format!("org:{}:*:room:{}:*", n / 300, n % 300)),
    Shape("medium prefix", |n| format!("notifications:{n:07}:*")),
    Shape("long prefix", |n| {
        format!("{}{n}:*", "namespace:".repeat(10))
    }),
    Shape("middle id", |n| {
        format!("*{:032x}*", fastrand::Rng::with_seed(n as u64).u128(..))
    }),
    Shape("wildcards", |n| format!("*/[a-z]?/{n}/*")),
];

impl Shape {
    fn index(&self, count: usize) -> PatternIndex<usize> {
        let mut index = PatternIndex::default();
        for number in 0..count {
            index.get_or_insert_with(self.1(number).as_bytes(), || number);
        }
        index
    }

    /// A channel that matches this number's pattern and no other.
    fn channel(&self, number: usize) -> String {
        self.1(number)
            .replace("[a-z]?", "eu")
            .replace('*', "events")
    }
}

impl Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0)
    }
}

/// One lookup with one match, on uniformly random channels.
#[divan::bench(consts = PATTERN_COUNTS, args = SHAPES, sample_size = 4096)]
fn lookup<const COUNT: usize>(bencher: Bencher, shape: &Shape) {
    let index = shape.index(COUNT);
    let mut rng = fastrand::Rng::with_seed(1);
    let channels: Vec<_> = (0..CHANNEL_COUNT)
        .map(|_| shape.channel(rng.usize(..COUNT)))
        .collect();
    let mut channels = channels.iter().cycle();
    // Copied untimed, because a broker looks up a name that it has just parsed.
    let bencher = bencher.with_inputs(|| channels.next().cloned().unwrap_or_default());
    bencher.bench_local_refs(|channel| {
        index.for_each_match(channel.as_bytes(), |value| _ = black_box(*value));
    });
}

/// A batch of 64 lookups as a shard makes them, for patterns with subscribers on this many cores.
#[divan::bench(consts = [1_000, 100_000], args = [1, 2, 4], sample_size = 64)]
fn route_to_cores<const COUNT: usize>(bencher: Bencher, cores: u16) {
    route(bencher, &SHAPES[0], COUNT, cores);
}

#[divan::bench(args = SHAPES, sample_size = 64)]
fn route_among_100_000(bencher: Bencher, shape: &Shape) {
    route(bencher, shape, 100_000, 1);
}

fn route(bencher: Bencher, shape: &Shape, count: usize, cores: u16) {
    let mut routes = Routes::default();
    // Only the table of channels reads it, and that is empty.
    let hash = NameHasher::default().hash(b"");
    for number in 0..count {
        for core in (0..cores).map(CoreId) {
            let (kind, group) = (Kind::Pattern, GroupId(number as u32));
            routes.join(
                hash,
                shape.1(number).as_bytes(),
                Target { core, kind, group },
            );
        }
    }
    let batch = || [(); 64].map(|()| shape.channel(fastrand::usize(..count)));
    bencher.with_inputs(batch).bench_local_refs(|channels| {
        let channels = channels
            .iter()
            .map(|name| (Kind::Channel, hash, name.as_bytes()));
        routes.warm(channels.clone());
        for (kind, hash, name) in channels {
            let visit = |target| _ = black_box(target);
            black_box(routes.route(kind, hash, name, Traffic::of_one(1), visit));
        }
    });
}

/// One lookup that matches this many patterns.
#[divan::bench(args = [4, 16, 100])]
fn lookup_with_many_matches(bencher: Bencher, count: usize) {
    let channel = String::from_iter((0..count).map(|number| format!("/{number:03}")));
    let mut index = PatternIndex::default();
    for number in 0..count {
        index.get_or_insert_with(format!("*/{number:03}*").as_bytes(), || number);
    }
    bencher.bench_local(|| {
        index.for_each_match(black_box(channel.as_bytes()), |value| _ = black_box(*value));
    });
}

#[divan::bench]
fn lookup_without_patterns(bencher: Bencher) {
    let mut index = PatternIndex::<usize>::default();
    bencher.bench_local(|| {
        black_box(&mut index).for_each_match(black_box(b"news"), |value| _ = black_box(*value));
    });
}

#[divan::bench(consts = [10, 100_000], args = SHAPES, sample_size = 1024)]
fn insert_and_remove<const COUNT: usize>(bencher: Bencher, shape: &Shape) {
    let mut index = shape.index(COUNT);
    let bencher = bencher.with_inputs(|| shape.1(COUNT + fastrand::usize(..COUNT)));
    bencher.bench_local_refs(|pattern| {
        index.get_or_insert_with(pattern.as_bytes(), || 0);
        index.remove_if(pattern.as_bytes(), |_| true)
    });
}

/// A 4 KiB pattern, made of `unit` repeated, that fails as late as it can on a 64 KiB channel.
#[divan::bench(args = ["a", "a*", "?*", "?", "a?", r"\a", "[a-c]", "[^b]", "[a]*"], sample_count = 10)]
fn hard_glob(bencher: Bencher, unit: &str) {
    let glob = Glob::new(format!("*{}b*", unit.repeat(4093 / unit.len())).as_bytes());
    let channel = vec![b'a'; 64 * 1024];
    bencher.bench(|| glob.matches(black_box(&channel)));
}

fn main() {
    divan::main();
}
