//! Drives one engine: tells it about its sockets, gives each stage its turn, and sleeps.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::task::Wake;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use futures_lite::FutureExt;
use glommio::io::PollableFd;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::acceptor::{Acceptor, Arrival};
use super::cores::Errand;
use super::socket::ClientSocket;
use super::spin::Spinner;
use crate::client::ClientId;
use crate::engine::{Engine, Lane, Socket};
use crate::pipeline::Doorbell;

const DOORBELL: Token = Token(usize::MAX);
/// A lower token is a connection's slot.
const FIRST_LISTENER: usize = usize::MAX / 2;
const EVENTS_PER_TURN: usize = 1024;
/// Other cores may be waiting for this shard, so a long fan-out is flushed in slices.
const FLUSH_SLICE: Duration = Duration::from_micros(20);
/// A core that has been busy this recently sleeps in epoll itself. Parking in the
/// executor costs a wake-up several more system calls, and interrupts the other cores.
const LINGER: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_secs(1);

/// One epoll for all of a core's sockets, and the doorbell that interrupts it.
pub struct Poller {
    poll: Poll,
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
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let waker = Arc::new(EventFdWaker(mio::Waker::new(poll.registry(), DOORBELL)?));
        let doorbell = Arc::new(Doorbell::new(waker.into()));
        Ok(Self { poll, doorbell })
    }
}

pub struct EventLoop {
    poller: Poller,
    events: Events,
    pub engine: Engine<ClientSocket>,
    arrivals: Receiver<Arrival>,
    errands: Receiver<Errand>,
    acceptor: Option<Acceptor>,
    next_tick: Instant,
}

impl EventLoop {
    pub fn new(
        poller: Poller,
        engine: Engine<ClientSocket>,
        arrivals: Receiver<Arrival>,
        errands: Receiver<Errand>,
        acceptor: Option<Acceptor>,
    ) -> io::Result<Self> {
        if let Some(acceptor) = &acceptor {
            acceptor.register(poller.poll.registry(), FIRST_LISTENER)?;
        }
        Ok(Self {
            poller,
            events: Events::with_capacity(EVENTS_PER_TURN),
            engine,
            next_tick: Instant::now(),
            arrivals,
            errands,
            acceptor,
        })
    }

    pub async fn run(mut self) -> io::Result<Infallible> {
        let epoll = PollableFd::new(self.poller.poll.as_raw_fd())?;
        let mut spinner = Spinner::default();
        loop {
            self.turn();
            if self.has_work() {
                self.poll(Duration::ZERO)?;
            } else if !spinner.spin(|| Ok(self.poll(Duration::ZERO)? || self.has_work()))? {
                self.sleep(&epoll).await?;
            }
        }
    }

    /// Closes the listeners, and takes no further connection or command.
    pub fn stop_intake(&mut self) {
        self.acceptor = None;
        self.arrivals = crossbeam_channel::never();
        self.engine.stop_reading();
    }

    fn turn(&mut self) {
        if !self.errands.is_empty()
            && let Ok(errand) = self.errands.try_recv()
        {
            errand(self);
        }
        if let Some(acceptor) = &mut self.acceptor {
            acceptor.accept_due();
        }
        for _ in 0..self.arrivals.len() {
            if let Ok(arrival) = self.arrivals.try_recv() {
                self.adopt(arrival);
            }
        }
        let engine = &mut self.engine;
        engine.sequence();
        // Other cores refill the rings, so only what is there now is taken.
        for _ in 0..engine.batches_waiting() {
            if !(engine.match_next() | engine.apply_next()) {
                break;
            }
        }
        // Replies go first, so that publishers prepare their next requests while we write.
        while engine.flush_next(Lane::Replies) {}
        let now = Instant::now();
        if !engine.corks_pushes() {
            while engine.flush_next(Lane::Pushes) && now.elapsed() < FLUSH_SLICE {}
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            engine.tick();
        }
    }

    fn adopt(&mut self, arrival: Arrival) {
        let has_input = arrival.socket.has_more_input();
        let client = self.engine.connect(arrival.socket, arrival.identity);
        if has_input {
            self.engine.on_readable(client);
        }
        let stream = &self.engine.socket_mut(client).stream;
        let interest = Interest::READABLE | Interest::WRITABLE;
        let registry = self.poller.poll.registry();
        if let Err(error) = registry.register(
            &mut SourceFd(&stream.as_raw_fd()),
            Token(client.index()),
            interest,
        ) {
            tracing::warn!("closing a new connection that cannot be watched: {error}");
            _ = stream.shutdown(std::net::Shutdown::Both);
            self.engine.on_hang_up(client);
        }
    }

    fn has_work(&self) -> bool {
        self.engine.has_work() || !self.arrivals.is_empty() || !self.errands.is_empty()
    }

    async fn sleep(&mut self, epoll: &PollableFd<RawFd>) -> io::Result<()> {
        self.poller.doorbell.arm();
        if self.has_work() {
            self.poll(Duration::ZERO)?;
        } else if let Some(due) = self.acceptor.as_ref().and_then(Acceptor::due) {
            self.poll(due.saturating_duration_since(Instant::now()))?;
        } else if !self.poll(LINGER)? {
            self.engine.release_spares();
            let tick = async {
                glommio::timer::sleep(self.next_tick.saturating_duration_since(Instant::now()))
                    .await;
                Ok(())
            };
            epoll.readable().or(tick).await?;
            self.poll(Duration::ZERO)?;
        }
        self.poller.doorbell.disarm();
        Ok(())
    }

    /// Passes socket events on, and returns whether there was any event.
    fn poll(&mut self, timeout: Duration) -> io::Result<bool> {
        match self.poller.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(true),
            result => result?,
        }
        for event in &self.events {
            match (event.token(), &mut self.acceptor) {
                (DOORBELL, _) => {}
                (Token(token @ FIRST_LISTENER..), Some(acceptor)) => {
                    acceptor.on_readable(token - FIRST_LISTENER)
                }
                (Token(slot), _) => {
                    let client = ClientId(slot as u32);
                    if event.is_read_closed() || event.is_error() {
                        self.engine.on_hang_up(client);
                    } else if event.is_readable() {
                        self.engine.on_readable(client);
                    }
                    if event.is_writable() || event.is_write_closed() {
                        self.engine.on_writable(client);
                    }
                }
            }
        }
        Ok(!self.events.is_empty())
    }
}
