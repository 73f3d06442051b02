//! The broker under a steady, checked load, while other connections churn and it is paused.
//!
//! ```text
//! cargo test --release --test soak -- --duration 20s
//! ```

mod account;
#[allow(dead_code, reason = "shared with the server tests")]
#[path = "../server/broker.rs"]
mod broker;
mod churn;
#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "shared with the server tests")]
#[path = "../common/info.rs"]
mod info;
mod load;
#[allow(dead_code, reason = "shared with the server tests")]
#[path = "../server/raw.rs"]
mod raw;

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use clap::Parser;
use corecast_loadgen::parse_duration;
use fastrand::Rng;
use rustix::process::{Signal, set_parent_process_death_signal};

use account::Info;
use broker::{Broker, PATIENCE, before_exec};

/// The allocator may, from any round on, keep what an evicted backlog took.
const GROWTH_ALLOWANCE_BYTES: u64 = 2 * churn::BUDGET_BYTES as u64;

#[derive(Parser)]
struct Options {
    /// How long to run
    #[arg(long, default_value = "20m", value_parser = parse_duration)]
    duration: Duration,
    /// The broker's threads
    #[arg(long, default_value = "4")]
    shards: String,
    /// Publishes per second, half to channels and half to patterns
    #[arg(long, default_value_t = 4000)]
    rate: usize,
}

fn main() {
    let options = Options::parse();
    let broker = start_broker(&options.shards);
    let (port, end) = (broker.port, Instant::now() + options.duration);
    let load = |kind| move || load::run(port, kind, options.rate / 2, options.duration);
    let workers = vec![
        thread::spawn(load("channels")),
        thread::spawn(load("patterns")),
        thread::spawn(move || check_memory_is_flat(&churn::run(port, end))),
    ];
    pause_until_finished(&broker, workers, end + PATIENCE);
    check_nothing_is_left(&broker);
    println!("soak passed");
}

fn start_broker(shards: &str) -> Broker {
    Broker::start_with(|command| {
        command.args(["--shards", shards]);
        command.args(["--maxmemory-clients", &churn::BUDGET_BYTES.to_string()]);
        // Or killing this process could leave the broker behind, stopped.
        let die_with_us = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
        before_exec(command, die_with_us);
    })
}

/// Panics as soon as a worker has, which drops and so ends the broker.
fn pause_until_finished(broker: &Broker, mut workers: Vec<JoinHandle<()>>, deadline: Instant) {
    let (mut rng, mut pauses) = (Rng::new(), 0);
    while !workers.is_empty() {
        assert!(Instant::now() < deadline, "the run hangs");
        broker.signal(Signal::STOP);
        thread::sleep(Duration::from_millis(rng.u64(1..400)));
        broker.signal(Signal::CONT);
        pauses += 1;
        thread::sleep(Duration::from_millis(rng.u64(500..2500)));
        for worker in workers.extract_if(.., |worker| worker.is_finished()) {
            assert!(worker.join().is_ok(), "the soak failed");
        }
    }
    println!("pauses: {pauses}");
}

fn check_nothing_is_left(broker: &Broker) {
    let (mut observer, deadline) = (broker.connect(), Instant::now() + PATIENCE);
    loop {
        let info = Info::ask(&mut observer);
        let leftovers = info.leftovers();
        if leftovers.is_empty() {
            return println!("broker: {}; nothing left over", info.summary());
        }
        assert!(Instant::now() < deadline, "left over: {leftovers:?}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// Compares the last quarter with the second, since the first is warm-up.
fn check_memory_is_flat(samples: &[u64]) {
    assert!(samples.len() >= 4, "too short a run to judge memory");
    let medians = [0, 1, 2, 3].map(|index| {
        let mut quarter = samples[samples.len() * index / 4..][..samples.len() / 4].to_vec();
        quarter.sort_unstable();
        quarter[quarter.len() / 2]
    });
    let kibibytes = medians.map(|bytes| bytes >> 10);
    println!("resident KiB, the median of each quarter: {kibibytes:?}");
    let ceiling = medians[1] + GROWTH_ALLOWANCE_BYTES;
    assert!(medians[3] <= ceiling, "resident memory grew");
}
