//! Drives one engine: tells it about its sockets, gives each stage its turn, and sleeps.

use std::convert::Infallible;
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam_channel::Receiver;
use futures_lite::FutureExt;
use glommio::LocalExecutor;
use glommio::io::PollableFd;
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Token};

use super::acceptor::{Acceptor, Arrival};
use super::cores::Errand;
use super::poller::{DOORBELL, Poller};
use super::socket::ClientSocket;
use super::spin::Spinner;
use crate::client::ClientId;
use crate::engine::{Engine, Lane, Socket};

/// A lower token is a connection's slot.
const FIRST_LISTENER: usize = usize::MAX / 2;
/// Other cores may be waiting for this shard, so a long fan-out is flushed in slices.
const FLUSH_SLICE: Duration = Duration::from_micros(20);
/// A core that has been busy this recently sleeps in epoll itself. Parking in the
/// executor costs a wake-up several more system calls, and interrupts the other cores.
const LINGER: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_secs(1);

pub struct EventLoop {
    poller: Poller,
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
            acceptor.register(poller.registry(), FIRST_LISTENER)?;
        }
        Ok(Self {
            poller,
            engine,
            next_tick: Instant::now(),
            arrivals,
            errands,
            acceptor,
        })
    }

    /// Without an executor, the thread sleeps in the kernel's `poll` however long it is idle.
    pub fn run(self, executor: Option<LocalExecutor>) -> io::Result<Infallible> {
        let epoll = self.poller.registry().as_raw_fd();
        match executor {
            Some(executor) => {
                executor.run(async { self.drive(Some(PollableFd::new(epoll)?)).await })
            }
            None => futures_lite::future::block_on(self.drive(None)),
        }
    }

    async fn drive(mut self, epoll: Option<PollableFd<RawFd>>) -> io::Result<Infallible> {
        let mut spinner = Spinner::default();
        loop {
            self.turn()?;
            if self.has_work() {
                self.poll(Duration::ZERO)?;
            } else if !spinner.spin(|is_first| self.look_again(is_first))? {
                self.sleep(epoll.as_ref()).await?;
            }
        }
    }

    /// Closes the listeners, and takes no further connection or command.
    pub fn stop_intake(&mut self) {
        self.acceptor = None;
        self.arrivals = crossbeam_channel::never();
        self.engine.stop_reading();
    }

    fn turn(&mut self) -> io::Result<()> {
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
        self.engine.read();
        if self.engine.awaits_poll() {
            self.poll(Duration::ZERO)?;
            self.engine.read();
        }
        self.peek();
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
        Ok(())
    }

    fn adopt(&mut self, arrival: Arrival) {
        let has_input = arrival.socket.has_more_input();
        let client = self.engine.connect(arrival.socket, arrival.identity);
        if has_input {
            self.engine.on_readable(client);
        }
        let stream = &self.engine.socket_mut(client).stream;
        let interest = Interest::READABLE | Interest::WRITABLE;
        let registry = self.poller.registry();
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

    fn peek(&self) {
        self.engine.peek(|cores| self.poller.find_quiet(cores));
    }

    fn look_again(&mut self, is_first: bool) -> io::Result<bool> {
        if !is_first {
            // The work may have to come from a thread that wants this CPU.
            self.engine.rest();
            thread::yield_now();
            self.engine.resume();
        }
        self.peek();
        Ok(self.poll(Duration::ZERO)? || self.has_work())
    }

    async fn sleep(&mut self, epoll: Option<&PollableFd<RawFd>>) -> io::Result<()> {
        self.engine.arm();
        self.peek();
        if self.has_work() {
            self.poll(Duration::ZERO)?;
        } else if let Some(due) = self.acceptor.as_ref().and_then(Acceptor::due) {
            self.wait(due.saturating_duration_since(Instant::now()))?;
        } else if !self.wait(LINGER)? && !self.has_work() {
            self.engine.release_spares();
            let until_tick = self.next_tick.saturating_duration_since(Instant::now());
            match epoll {
                Some(epoll) => self.park(epoll, until_tick).await?,
                None => _ = self.wait(until_tick)?,
            }
        }
        self.engine.disarm();
        Ok(())
    }

    /// Sleeps in the kernel, and returns whether an event ended that.
    fn wait(&mut self, timeout: Duration) -> io::Result<bool> {
        if !self.poller.has_peers() {
            return self.poll(timeout);
        }
        self.engine.rest();
        self.poller.wait(timeout)?;
        self.engine.resume();
        self.poll(Duration::ZERO)
    }

    /// Sleeps in the executor.
    async fn park(&mut self, epoll: &PollableFd<RawFd>, timeout: Duration) -> io::Result<()> {
        let timer = async {
            glommio::timer::sleep(timeout).await;
            Ok(())
        };
        self.engine.rest();
        epoll.readable().or(timer).await?;
        self.engine.resume();
        self.poll(Duration::ZERO).map(drop)
    }

    /// Passes socket events on, and returns whether there was any event.
    fn poll(&mut self, timeout: Duration) -> io::Result<bool> {
        let (engine, acceptor) = (&mut self.engine, &mut self.acceptor);
        let (begun, sockets) = (engine.begin_poll(), engine.connections());
        let has_events =
            (self.poller).take_events(sockets, timeout, |event| report(event, engine, acceptor))?;
        engine.end_poll(begun);
        Ok(has_events)
    }
}

fn report(event: &Event, engine: &mut Engine<ClientSocket>, acceptor: &mut Option<Acceptor>) {
    match (event.token(), acceptor) {
        (DOORBELL, _) => {}
        (Token(token @ FIRST_LISTENER..), Some(acceptor)) => {
            acceptor.on_readable(token - FIRST_LISTENER)
        }
        (Token(slot), _) => {
            let client = ClientId(slot as u32);
            if event.is_read_closed() || event.is_error() {
                engine.on_hang_up(client);
            } else if event.is_readable() {
                engine.on_readable(client);
            }
            if event.is_writable() || event.is_write_closed() {
                engine.on_writable(client);
            }
        }
    }
}
