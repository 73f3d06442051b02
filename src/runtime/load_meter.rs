//! Measures what the workers do, for the [`Scaler`](super::scaler::Scaler).

use std::mem::{replace, take};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use rustix::time::{ClockId, clock_gettime};

use super::scaler::LoadSample;

/// Reading a thread's CPU time is a system call, so a worker reports only after this much work.
const REPORT_TIME: Duration = Duration::from_micros(250);

/// What each worker has reported since the latest sample, by rank.
pub struct LoadCounters(Box<[CachePadded<Counters>]>);

#[derive(Default)]
struct Counters {
    busy_nanoseconds: AtomicU64,
    cpu_nanoseconds: AtomicU64,
    bytes: AtomicU64,
}

/// One worker's side of the counters. It must stay on its thread.
pub struct LoadMeter<'a> {
    counters: &'a Counters,
    unreported: Duration,
    /// These two are running totals, as of the latest report.
    cpu_time: Duration,
    bytes: u64,
}

impl LoadCounters {
    pub fn new(workers: usize) -> Self {
        Self((0..workers).map(|_| CachePadded::default()).collect())
    }

    pub fn meter(&self, rank: usize, bytes: u64) -> LoadMeter<'_> {
        LoadMeter {
            counters: &self.0[rank],
            unreported: Duration::ZERO,
            cpu_time: cpu_time(),
            bytes,
        }
    }

    /// Takes the counts, which cover `time`.
    pub fn sample(&self, time: Duration) -> LoadSample {
        let per_nanosecond = |count: &AtomicU64| count.swap(0, Relaxed) as f64 / nanos(time) as f64;
        let mut sample = LoadSample::default();
        for counters in &self.0 {
            let busy = per_nanosecond(&counters.busy_nanoseconds);
            sample.busiest = sample.busiest.max(busy);
            sample.total_busy += busy;
            // Busy polling takes CPU time too.
            sample.pace.cpus += per_nanosecond(&counters.cpu_nanoseconds).min(busy);
            sample.pace.rate += per_nanosecond(&counters.bytes);
        }
        sample
    }
}

impl LoadMeter<'_> {
    /// `bytes` gives the running total of bytes read and written.
    pub fn on_busy(&mut self, time: Duration, bytes: impl FnOnce() -> u64) {
        self.unreported += time;
        if self.unreported < REPORT_TIME {
            return;
        }
        let (counters, cpu_time, bytes) = (self.counters, cpu_time(), bytes());
        let used = cpu_time - replace(&mut self.cpu_time, cpu_time);
        // CONFIG RESETSTAT sets the total back.
        let moved = bytes.saturating_sub(replace(&mut self.bytes, bytes));
        let busy = take(&mut self.unreported);
        counters.busy_nanoseconds.fetch_add(nanos(busy), Relaxed);
        counters.cpu_nanoseconds.fetch_add(nanos(used), Relaxed);
        counters.bytes.fetch_add(moved, Relaxed);
    }
}

fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.try_into().expect("CPU time is not negative")
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}
