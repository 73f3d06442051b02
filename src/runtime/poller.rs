//! One epoll for all of a core's sockets, and the doorbell that interrupts it.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use mio::event::Event;
use mio::{Events, Poll, Registry, Token};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use smallvec::SmallVec;

use crate::pipeline::{CoreSet, Doorbell};

pub const DOORBELL: Token = Token(usize::MAX);
const EVENTS_PER_CALL: usize = 1024;

pub struct Poller {
    poll: Poll,
    events: Events,
    /// Every core's epoll, this one's included.
    all: Arc<[Registry]>,
    pub doorbell: Arc<Doorbell>,
}

struct EventFdWaker(mio::Waker);

impl Wake for EventFdWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.wake().expect("an eventfd can be written");
    }
}

impl Poller {
    pub fn for_each_core(cores: usize) -> io::Result<Vec<Self>> {
        let polls = (0..cores).map(|_| Poll::new());
        let polls = polls.collect::<io::Result<Vec<_>>>()?;
        let all = polls.iter().map(|poll| poll.registry().try_clone());
        let all = all.collect::<io::Result<Arc<[_]>>>()?;
        let poller = |poll: Poll| {
            let waker = Arc::new(EventFdWaker(mio::Waker::new(poll.registry(), DOORBELL)?));
            Ok(Self {
                poll,
                events: Events::with_capacity(EVENTS_PER_CALL),
                all: Arc::clone(&all),
                doorbell: Arc::new(Doorbell::new(waker.into())),
            })
        };
        polls.into_iter().map(poller).collect()
    }

    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    /// Whether other cores may peek at this one's events.
    pub fn has_peers(&self) -> bool {
        self.all.len() > 1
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

    /// Waits for an event, but leaves it where a peek can see it.
    pub fn wait(&self, timeout: Duration) -> io::Result<()> {
        let timeout = Timespec::try_from(timeout).ok();
        let epoll = PollFd::new(self.registry(), PollFlags::IN);
        match poll(&mut [epoll], timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Those of the cores that have no event waiting. It wakes nobody.
    pub fn find_quiet(&self, cores: CoreSet) -> CoreSet {
        let epolls = cores.map(|core| PollFd::new(&self.all[core.index()], PollFlags::IN));
        let mut epolls: SmallVec<[_; 8]> = epolls.collect();
        rustix::io::retry_on_intr(|| poll(&mut epolls, Some(&Timespec::default())))
            .expect("an epoll can be polled");
        let quiet = cores
            .zip(&epolls)
            .filter(|(_, epoll)| epoll.revents().is_empty());
        quiet.map(|(core, _)| core).collect()
    }
}
