//! One epoll for all of a core's sockets, and the doorbell that interrupts it.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Wake;
use std::time::Duration;

use mio::event::Event;
use mio::{Events, Poll, Registry, Token};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use smallvec::SmallVec;

use crate::ids::CoreSet;
use crate::sync::Doorbell;

pub const DOORBELL: Token = Token(usize::MAX);
const EVENTS_PER_CALL: usize = 1024;

pub struct Poller {
    poll: Poll,
    events: Events,
    /// Every core's epoll, this one's included.
    all: Arc<[Registry]>,
    pub doorbell: Arc<Doorbell>,
}

/// Interrupts the epoll of the first core of whichever thread has `core`. A thread then need not
/// watch its cores that have no sockets.
struct EventFdWaker {
    core: usize,
    all: Arc<[mio::Waker]>,
    /// Changes only while no doorbell is armed, and arming orders the change.
    active_threads: Arc<AtomicUsize>,
}

impl Wake for EventFdWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let first_core = self.core % self.active_threads.load(Relaxed);
        self.all[first_core]
            .wake()
            .expect("an eventfd can be written");
    }
}

impl Poller {
    pub fn for_each_core(cores: usize, active_threads: &Arc<AtomicUsize>) -> io::Result<Vec<Self>> {
        let polls = (0..cores).map(|_| Poll::new());
        let polls = polls.collect::<io::Result<Vec<_>>>()?;
        let all = polls.iter().map(|poll| poll.registry().try_clone());
        let all = all.collect::<io::Result<Arc<[_]>>>()?;
        let wakers = all.iter().map(|epoll| mio::Waker::new(epoll, DOORBELL));
        let wakers = wakers.collect::<io::Result<Arc<[_]>>>()?;
        let poller = |(core, poll)| {
            let waker = Arc::new(EventFdWaker {
                core,
                all: Arc::clone(&wakers),
                active_threads: Arc::clone(active_threads),
            });
            Self {
                poll,
                events: Events::with_capacity(EVENTS_PER_CALL),
                all: Arc::clone(&all),
                doorbell: Arc::new(Doorbell::new(waker.into())),
            }
        };
        Ok(polls.into_iter().enumerate().map(poller).collect())
    }

    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    /// Takes all events that are waiting for so many sockets, or else waits for some. Returns
    /// whether there was any.
    pub fn take_events(
        &mut self,
        sockets: usize,
        mut timeout: Duration,
        mut handle: impl FnMut(&Event),
    ) -> io::Result<bool> {
        let mut taken = 0;
        loop {
            // Without a timeout the call is never interrupted.
            let outcome = self.poll.poll(&mut self.events, Some(timeout));
            timeout = Duration::ZERO;
            match outcome {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            let count = self.events.iter().map(&mut handle).count();
            taken += count;
            // Events come oldest first, so past one for each socket there are only later ones.
            if count < EVENTS_PER_CALL || taken > sockets + EVENTS_PER_CALL {
                return Ok(taken > 0);
            }
        }
    }

    /// Those of the cores that have no event waiting. It wakes nobody.
    pub fn find_quiet(&self, cores: CoreSet) -> CoreSet {
        let epolls = cores.map(|core| &self.all[core.index()]);
        let ready = find_ready(epolls, Duration::ZERO).expect("an epoll can be polled");
        let quiet = cores
            .enumerate()
            .filter(|(index, _)| !ready.contains(index));
        quiet.map(|(_, core)| core).collect()
    }
}

pub type Ready = SmallVec<[usize; 16]>;

/// The indices of the epolls that have events, after waiting up to `timeout` for one. The events
/// stay where a peek can see them.
pub fn find_ready<'a>(
    epolls: impl Iterator<Item = &'a Registry>,
    timeout: Duration,
) -> io::Result<Ready> {
    let mut epolls: SmallVec<[_; 16]> = epolls
        .map(|epoll| PollFd::new(epoll, PollFlags::IN))
        .collect();
    let mut timeout = Timespec::try_from(timeout).ok();
    // After a signal it only looks, so that the answer is complete.
    retry_on_intr(|| poll(&mut epolls, timeout.replace(Timespec::default()).as_ref()))?;
    let ready = epolls
        .iter()
        .enumerate()
        .filter(|(_, epoll)| !epoll.revents().is_empty());
    Ok(ready.map(|(index, _)| index).collect())
}
