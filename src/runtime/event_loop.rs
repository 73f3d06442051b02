//! Drives one or more cores on one thread: polls their sockets, runs each stage, and sleeps.

use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{io, thread};

use futures_lite::FutureExt;
use glommio::io::PollableFd;

use super::core::Core;
use super::poller::{self, Ready};
use crate::output::Lane;
use crate::pipeline::Stamp;

/// Other cores may be waiting for these shards, so a long fan-out is flushed in slices.
const FLUSH_SLICE: Duration = Duration::from_micros(20);
/// A thread that has been busy this recently sleeps in epoll itself. Parking in the
/// executor costs a wake-up several more system calls, and interrupts the other threads.
const LINGER: Duration = Duration::from_millis(100);
/// Past this much input in an iteration, further cores wait for the next, so that it stays in the cache.
const ITERATION_BYTES: u64 = 128 << 10;
/// Asking so many epolls for their events is quicker than first finding out which have any.
const FEW_EPOLLS: usize = 2;

pub struct EventLoop {
    pub cores: Vec<Core>,
    /// Whether other threads drive the remaining cores, and so peek at these.
    has_peers: bool,
    next_reader: usize,
    next_writer: usize,
    /// How many more sockets that core may write to in its turn.
    writes_left: usize,
}

impl EventLoop {
    pub fn new(cores: Vec<Core>, has_peers: bool) -> Self {
        Self {
            cores,
            has_peers,
            next_reader: 0,
            next_writer: 0,
            writes_left: 0,
        }
    }

    /// The bytes read and written since the counters were last reset.
    pub fn bytes_moved(&self) -> u64 {
        self.cores
            .iter()
            .map(|core| core.engine.bytes_moved())
            .sum()
    }

    pub fn has_work(&self) -> bool {
        self.cores.iter().any(Core::has_work)
    }

    /// Each stage runs on all cores before the next, so a message gets through in one iteration.
    pub fn run_once(&mut self) -> io::Result<()> {
        self.cores.iter_mut().for_each(Core::take_incoming);
        let room_bytes = self.read(ITERATION_BYTES);
        if self.cores.iter().any(|core| core.engine.awaits_poll()) {
            self.poll(Duration::ZERO)?;
            self.read(room_bytes);
        }
        self.peek();
        let cores = &mut self.cores[..];
        cores.iter_mut().for_each(|core| _ = core.engine.sequence());
        // Other threads refill the rings, so only what is there now is taken.
        for _ in 0..cores.iter().map(|core| core.engine.batches_waiting()).sum() {
            let mut has_run = false;
            cores
                .iter_mut()
                .for_each(|core| has_run |= core.engine.match_next());
            cores
                .iter_mut()
                .for_each(|core| has_run |= core.engine.apply_next());
            if !has_run {
                break;
            }
        }
        // Replies go first, so that publishers prepare their next requests while we write.
        for core in &mut *cores {
            while core.engine.flush_next(Lane::Replies) {}
        }
        self.flush_pushes();
        Ok(())
    }

    /// The cores share one slice. A core's turn is one write to each socket that waits, so that
    /// all sockets gather for equally long, as they would in a single queue.
    fn flush_pushes(&mut self) {
        let mut start = None;
        for _ in 0..self.cores.len() {
            let engine = &mut self.cores[self.next_writer].engine;
            if engine.has_output() && !engine.corks_pushes() {
                let start = *start.get_or_insert_with(Instant::now);
                if self.writes_left == 0 {
                    self.writes_left = engine.queued(Lane::Pushes);
                }
                while self.writes_left > 0 && engine.flush_next(Lane::Pushes) {
                    self.writes_left -= 1;
                    if start.elapsed() >= FLUSH_SLICE {
                        if self.writes_left == 0 {
                            self.next_writer = (self.next_writer + 1) % self.cores.len();
                        }
                        return;
                    }
                }
            }
            (self.next_writer, self.writes_left) = ((self.next_writer + 1) % self.cores.len(), 0);
        }
    }

    /// Lets the cores read in turn until about `room_bytes` have come, and returns what is left of that.
    fn read(&mut self, mut room_bytes: u64) -> u64 {
        let count = self.cores.len();
        for index in (self.next_reader..count).chain(0..self.next_reader) {
            let engine = &mut self.cores[index].engine;
            let before = engine.bytes_moved();
            if room_bytes == 0 && count > 1 {
                engine.probe();
            } else if engine.read() {
                room_bytes = room_bytes.saturating_sub(engine.bytes_moved() - before);
                self.next_reader = (index + 1) % count;
            }
        }
        room_bytes
    }

    /// Passes socket events on, waiting up to `timeout` for one. Returns whether there was any.
    pub fn poll(&mut self, timeout: Duration) -> io::Result<bool> {
        let (begun, may_sleep) = (self.cores[0].engine.begin_poll(), !timeout.is_zero());
        let watched = Ready::from_iter(self.watched());
        if watched.len() == 1 || !may_sleep && watched.len() <= FEW_EPOLLS {
            return self.take_events(begun, watched, timeout, may_sleep);
        }
        let ready = self.find_ready(timeout)?;
        self.take_events(begun, ready, Duration::ZERO, may_sleep)
    }

    /// Indices of the cores whose epolls can have events: those with sockets, and the first, which
    /// every doorbell of this thread interrupts. With peers it is all of them, because a peer would
    /// take an event that is left in any epoll for a sign that this thread is waking.
    fn watched(&self) -> impl Iterator<Item = usize> {
        let has_sockets = |index: usize| self.cores[index].engine.connections() > 0;
        (0..self.cores.len())
            .filter(move |&index| index == 0 || self.has_peers || has_sockets(index))
    }

    /// Indices of `cores`. An epoll of their epolls would cost every packet a second callback.
    fn find_ready(&self, timeout: Duration) -> io::Result<Ready> {
        let watched = Ready::from_iter(self.watched());
        let epolls = watched
            .iter()
            .map(|&index| self.cores[index].poller.registry());
        let ready = poller::find_ready(epolls, timeout)?;
        Ok(ready
            .into_iter()
            .map(|position| watched[position])
            .collect())
    }

    /// Ends a poll. The cores that are not in `ready` have had no event since `begun`.
    fn take_events(
        &mut self,
        begun: Stamp,
        ready: Ready,
        timeout: Duration,
        has_slept: bool,
    ) -> io::Result<bool> {
        let mut has_events = false;
        for index in ready {
            has_events |= self.cores[index].take_events(timeout, has_slept)?;
        }
        self.cores
            .iter_mut()
            .for_each(|core| core.engine.end_poll(begun));
        Ok(has_events)
    }

    /// Looks for work until `deadline`, and returns whether there is some.
    pub fn spin(&mut self, deadline: Instant, must_wake: impl Fn() -> bool) -> io::Result<bool> {
        let deadline = self.before_accepts(deadline);
        while !(self.poll(Duration::ZERO)? || self.has_work() || must_wake()) {
            if Instant::now() > deadline {
                return Ok(false);
            }
            // The work may have to come from a thread that wants this CPU.
            self.rest();
            thread::yield_now();
            self.resume();
            self.peek();
        }
        Ok(true)
    }

    /// Sleeps until there is work, `must_wake` holds after a ring of a doorbell, or it is `deadline`.
    pub async fn sleep(
        &mut self,
        deadline: Instant,
        must_wake: impl Fn() -> bool,
        has_executor: bool,
    ) -> io::Result<()> {
        let deadline = self.before_accepts(deadline);
        let left = || deadline.saturating_duration_since(Instant::now());
        self.cores.iter_mut().for_each(|core| core.engine.arm());
        self.peek();
        let timeout = left();
        if self.has_work() || must_wake() {
            self.poll(Duration::ZERO)?;
        } else if !self.wait(timeout.min(LINGER))? && timeout > LINGER && !self.has_work() {
            self.cores
                .iter_mut()
                .for_each(|core| core.engine.release_buffers());
            match has_executor {
                true => self.park(left()).await?,
                false => _ = self.wait(left())?,
            }
        }
        self.cores.iter_mut().for_each(|core| core.engine.disarm());
        Ok(())
    }

    /// Sleeps in the kernel, and returns whether an event ended that.
    fn wait(&mut self, timeout: Duration) -> io::Result<bool> {
        if !self.has_peers {
            return self.poll(timeout);
        }
        let begun = self.cores[0].engine.begin_poll();
        self.rest();
        let ready = self.find_ready(timeout)?;
        self.resume();
        self.take_events(begun, ready, Duration::ZERO, true)
    }

    /// Sleeps in the executor.
    async fn park(&mut self, timeout: Duration) -> io::Result<()> {
        let epolls = self
            .watched()
            .map(|index| self.cores[index].poller.registry().as_raw_fd());
        let epolls = epolls.map(PollableFd::new).collect::<Result<Vec<_>, _>>()?;
        let timer = async {
            glommio::timer::sleep(timeout).await;
            Ok(())
        };
        self.rest();
        let any = epolls.iter().fold(timer.boxed_local(), |any, epoll| {
            any.or(epoll.readable()).boxed_local()
        });
        any.await?;
        self.resume();
        self.poll(Duration::ZERO).map(drop)
    }

    fn before_accepts(&self, deadline: Instant) -> Instant {
        let accepts = self.cores.iter().filter_map(Core::accept_due);
        accepts.fold(deadline, Instant::min)
    }

    fn peek(&self) {
        self.seen_by_peers().iter().for_each(Core::peek);
    }

    fn rest(&self) {
        self.seen_by_peers()
            .iter()
            .for_each(|core| core.engine.rest());
    }

    fn resume(&self) {
        self.seen_by_peers()
            .iter()
            .for_each(|core| core.engine.resume());
    }

    fn seen_by_peers(&self) -> &[Core] {
        if self.has_peers { &self.cores } else { &[] }
    }
}
