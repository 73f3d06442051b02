//! The threads that drive the cores, and the handing over of cores between them.
//!
//! The first active worker *leads*: it samples the load, and when the [`Scaler`] says so, it recalls
//! all cores, evens out their connections, and assigns them again. A core belongs to one thread at
//! a time and travels through channels, so it needs no lock.

use std::convert::Infallible;
use std::io;
use std::mem::replace;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use crossbeam_utils::CachePadded;

use super::balance;
use super::core::Core;
use super::event_loop::EventLoop;
use super::scaler::{LoadSample, SAMPLE_TIME, Scaler};
use crate::server::Server;
use crate::sync::Doorbell;

const TICK: Duration = Duration::from_secs(1);

/// What a worker is given to drive.
pub struct Assignment {
    cores: Vec<Core>,
    /// Its number among those that are active.
    rank: usize,
    threads: usize,
    next_tick: Instant,
    /// For the leader, unless there is nothing to decide.
    scaler: Option<Scaler>,
}

/// A worker's rank and its cores.
type ReturnedCores = (usize, Vec<Core>);

pub struct Workers {
    server: Arc<Server>,
    inboxes: Vec<Sender<Assignment>>,
    /// The worker that drives all cores while one is enough.
    solo: usize,
    /// The doorbells' fences order this.
    is_recalled: AtomicBool,
    returned: (Sender<ReturnedCores>, Receiver<ReturnedCores>),
    doorbells: Vec<Arc<Doorbell>>,
    /// By rank.
    load_counters: Box<[CachePadded<LoadCounters>]>,
}

/// What one worker has done since the latest sample.
#[derive(Default)]
struct LoadCounters {
    busy_nanoseconds: AtomicU64,
    bytes: AtomicU64,
}

impl Workers {
    pub fn new(server: Arc<Server>, inboxes: Vec<Sender<Assignment>>, cores: &[Core]) -> Self {
        Self {
            server,
            // A thread beyond the cores' own is there to be the one that runs alone.
            solo: if inboxes.len() > cores.len() {
                cores.len()
            } else {
                0
            },
            inboxes,
            is_recalled: AtomicBool::new(false),
            returned: crossbeam_channel::unbounded(),
            doorbells: cores
                .iter()
                .map(|core| Arc::clone(&core.poller.doorbell))
                .collect(),
            load_counters: cores.iter().map(|_| CachePadded::default()).collect(),
        }
    }

    pub fn start(&self, cores: Vec<Core>, cpus: usize) {
        let range = match self.server.config().elastic_threads {
            true => 1..=cores.len().min(cpus),
            false => cores.len()..=cores.len(),
        };
        let threads = *range.start();
        let scaler = (*range.end() > 1).then(|| Scaler::new(range));
        self.assign(cores, threads, Instant::now(), scaler);
    }

    /// The life of one worker's thread.
    pub async fn serve(
        &self,
        inbox: Receiver<Assignment>,
        has_executor: bool,
    ) -> io::Result<Infallible> {
        loop {
            let assignment = inbox.recv().expect("the workers keep their senders");
            self.drive(assignment, has_executor).await?;
        }
    }

    /// Returns when the cores have been handed on.
    async fn drive(&self, assignment: Assignment, has_executor: bool) -> io::Result<()> {
        let Assignment {
            cores,
            rank,
            threads,
            mut next_tick,
            mut scaler,
        } = assignment;
        let (busy_poll, counters) = (self.server.config().busy_poll, &self.load_counters[rank]);
        let mut event_loop = EventLoop::new(cores, threads > 1);
        let (mut now, mut bytes) = (Instant::now(), event_loop.bytes_moved());
        let mut sampled_at = now;
        let is_recalled = || self.is_recalled.load(Relaxed);
        while !is_recalled() {
            event_loop.run_once()?;
            if now >= next_tick {
                next_tick = now + TICK;
                event_loop
                    .cores
                    .iter_mut()
                    .for_each(|core| core.engine.tick());
            }
            let has_work = event_loop.has_work();
            if has_work {
                event_loop.poll(Duration::ZERO)?;
            }
            let (began, before) = (
                replace(&mut now, Instant::now()),
                replace(&mut bytes, event_loop.bytes_moved()),
            );
            counters
                .busy_nanoseconds
                .fetch_add((now - began).as_nanos() as u64, Relaxed);
            counters
                .bytes
                .fetch_add(bytes.saturating_sub(before), Relaxed);
            if let Some(decider) = &mut scaler
                && now - sampled_at >= SAMPLE_TIME
                && let Some(wanted) =
                    decider.on_sample(self.sample(now - replace(&mut sampled_at, now)))
            {
                let mut cores = self.recall(event_loop.cores, threads);
                balance::rebalance(&mut cores, wanted, &self.server)?;
                tracing::debug!(threads = wanted, took = ?now.elapsed(), "shared out the cores anew");
                self.assign(cores, wanted, next_tick, scaler);
                return Ok(());
            }
            if !has_work {
                if busy_poll.is_zero() || !event_loop.spin(now + busy_poll, is_recalled)? {
                    let deadline = if scaler.as_ref().is_some_and(Scaler::is_watchful) {
                        sampled_at + SAMPLE_TIME
                    } else {
                        next_tick
                    };
                    event_loop
                        .sleep(deadline, is_recalled, has_executor)
                        .await?;
                }
                now = Instant::now();
            }
        }
        let returned = self.returned.0.send((rank, event_loop.cores));
        returned.expect("the workers keep the receiver");
        Ok(())
    }

    fn sample(&self, time: Duration) -> LoadSample {
        let mut sample = LoadSample::default();
        for counters in &self.load_counters {
            let busy = counters.busy_nanoseconds.swap(0, Relaxed) as f64 / time.as_nanos() as f64;
            sample.busiest = sample.busiest.max(busy);
            sample.total_busy += busy;
            sample.rate += counters.bytes.swap(0, Relaxed) as f64 / time.as_secs_f64();
        }
        sample
    }

    /// Waits for the other workers to finish their iterations, and gives all cores in their order.
    fn recall(&self, own: Vec<Core>, threads: usize) -> Vec<Core> {
        self.is_recalled.store(true, Relaxed);
        self.doorbells[1..threads]
            .iter()
            .for_each(|doorbell| doorbell.ring());
        let mut by_thread =
            Vec::from_iter(self.returned.1.iter().take(threads - 1).chain([(0, own)]));
        self.is_recalled.store(false, Relaxed);
        by_thread.sort_unstable_by_key(|&(rank, _)| rank);
        let mut by_thread =
            Vec::from_iter(by_thread.into_iter().map(|(_, cores)| cores.into_iter()));
        let cores = (0..self.doorbells.len()).map_while(|core| by_thread[core % threads].next());
        cores.collect()
    }

    fn assign(
        &self,
        cores: Vec<Core>,
        threads: usize,
        next_tick: Instant,
        mut scaler: Option<Scaler>,
    ) {
        self.server.active_threads.store(threads, Relaxed);
        let mut by_thread = Vec::from_iter((0..threads).map(|_| Vec::new()));
        for (number, core) in cores.into_iter().enumerate() {
            by_thread[number % threads].push(core);
        }
        for (rank, cores) in by_thread.into_iter().enumerate() {
            let assignment = Assignment {
                cores,
                rank,
                threads,
                next_tick,
                scaler: scaler.take(),
            };
            let worker = if threads == 1 { self.solo } else { rank };
            self.inboxes[worker]
                .send(assignment)
                .expect("a panic ends the process");
        }
    }
}
