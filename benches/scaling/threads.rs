//! Times a load on real threads.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use corecast::routing::NameHasher;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::broker::{self, Clock};
use crate::driver::Driver;
use crate::load::Load;

pub fn one_per_core(load: &Load, cores: usize) -> Duration {
    let clock = Clock::Real(Instant::now());
    let (ports, server) = broker::mesh(cores, &NameHasher::default(), clock);
    let [subscribing, publishing] = [(); 2].map(|()| AtomicUsize::new(cores));
    let barrier = Barrier::new(cores);
    let run = |core, port| {
        pin(core);
        let mut driver = Driver::new(port, &server);
        driver.add_subscribers(load, core, cores);
        run_until_all_are_done(&mut driver, &subscribing);
        driver.add_publishers(load, core, cores);
        barrier.wait();
        let start = Instant::now();
        run_until_all_are_done(&mut driver, &publishing);
        (start.elapsed(), driver.take_pushed_bytes())
    };
    let (times, pushed_bytes): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let spawn = |(core, port)| scope.spawn(move || run(core, port));
        let threads = Vec::from_iter(ports.into_iter().enumerate().map(spawn));
        threads.into_iter().map(|it| it.join().unwrap()).unzip()
    });
    load.check_deliveries(pushed_bytes.into_iter());
    times.into_iter().max().expect("there is a core")
}

/// How long a cache line takes from one CPU to another. A virtual machine's CPUs may share a cache
/// at one moment and not at the next, and the speed-up follows.
pub fn cache_line_trip() -> Duration {
    const TRIPS: usize = 20_000;
    let count = AtomicUsize::new(0);
    let play = |core| {
        pin(core);
        let start = Instant::now();
        for trip in (core..TRIPS).step_by(2) {
            while count.load(Relaxed) != trip {}
            count.store(trip + 1, Relaxed);
        }
        start.elapsed() / TRIPS as u32
    };
    thread::scope(|scope| {
        let threads = [0, 1].map(|core| scope.spawn(move || play(core)));
        let [first, second] = threads.map(|thread| thread.join().unwrap());
        first.min(second)
    })
}

fn run_until_all_are_done(driver: &mut Driver, unfinished_cores: &AtomicUsize) {
    while !driver.is_done() {
        driver.turn();
    }
    // The others still need this core's shard and its subscribers.
    unfinished_cores.fetch_sub(1, Relaxed);
    while unfinished_cores.load(Relaxed) > 0 {
        driver.turn();
    }
}

/// A round is too short for the scheduler to spread the threads by itself.
fn pin(core: usize) {
    let allowed = sched_getaffinity(None).unwrap();
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let mut own = CpuSet::new();
    own.set(cpus.cycle().nth(core).expect("there is a CPU"));
    sched_setaffinity(None, &own).unwrap();
}
