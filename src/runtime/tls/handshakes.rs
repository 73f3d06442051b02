//! The thread that shakes hands, so that no core waits for a signature.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};

use super::failures::FailureLog;
use super::{Credentials, TlsStream};
use crate::runtime::socket::ClientSocket;
use crate::session::Address;

/// Against a busy core, this leaves the thread a tenth of a CPU.
const NICENESS: i32 = 10;
/// Bounds the memory. Further connections wait in the queue, and then in the kernel's.
const MAX_UNDER_WAY: usize = 2048;
const MAX_QUEUED: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(10);
/// While others wait for a place.
const CROWDED_PATIENCE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(250);
const WAKE: Token = Token(0);

/// The way to the thread.
pub struct Handshakes {
    queue: Sender<Newcomer>,
    waker: Waker,
}

struct Newcomer {
    socket: ClientSocket,
    peer: Address,
    on_success: Box<dyn FnOnce(ClientSocket) + Send>,
}

impl Handshakes {
    pub fn start(credentials: Arc<Credentials>) -> io::Result<Self> {
        let (queue, newcomers) = crossbeam_channel::bounded(MAX_QUEUED);
        let poll = Poll::new()?;
        let waker = Waker::new(poll.registry(), WAKE)?;
        let worker = Worker {
            credentials,
            newcomers,
            poll,
            under_way: BTreeMap::new(),
            last_token: WAKE,
            idle_time: Duration::ZERO,
            failures: FailureLog::new(),
        };
        let thread = thread::Builder::new().name("handshakes".into());
        thread.spawn(|| worker.run())?;
        Ok(Self { queue, waker })
    }

    pub fn is_full(&self) -> bool {
        self.queue.is_full()
    }

    /// Closes the socket if there is no room, or if the handshake fails.
    pub fn begin(
        &self,
        socket: ClientSocket,
        peer: Address,
        on_success: impl FnOnce(ClientSocket) + Send + 'static,
    ) {
        _ = self.queue.try_send(Newcomer {
            socket,
            peer,
            on_success: Box::new(on_success),
        });
        self.waker.wake().expect("an eventfd can be written");
    }
}

struct Worker {
    credentials: Arc<Credentials>,
    newcomers: Receiver<Newcomer>,
    poll: Poll,
    /// Tokens only rise, so the oldest comes first.
    under_way: BTreeMap<Token, Handshake>,
    last_token: Token,
    /// The deadlines' clock. It stands still while we work, so that a storm times nobody out.
    idle_time: Duration,
    failures: FailureLog,
}

struct Handshake {
    client: Newcomer,
    session: Box<TlsStream>,
    began_at: Duration,
}

impl Worker {
    fn run(mut self) {
        // On Linux this applies to the calling thread alone.
        if let Err(error) = rustix::process::nice(NICENESS) {
            tracing::warn!("cannot lower the priority of TLS handshakes: {error}");
        }
        let mut events = Events::with_capacity(MAX_UNDER_WAY);
        loop {
            self.wait(&mut events);
            for event in &events {
                self.advance(event.token());
            }
            self.take_newcomers();
            while self.drop_oldest_after(PATIENCE) {}
            self.failures.tick();
        }
    }

    fn wait(&mut self, events: &mut Events) {
        let has_deadlines = !self.under_way.is_empty() || !self.failures.is_idle();
        let started = Instant::now();
        if let Err(error) = self.poll.poll(events, has_deadlines.then_some(TICK)) {
            assert_eq!(
                error.kind(),
                ErrorKind::Interrupted,
                "epoll failed: {error}"
            );
        }
        self.idle_time += started.elapsed();
    }

    fn take_newcomers(&mut self) {
        while !self.newcomers.is_empty()
            && (self.under_way.len() < MAX_UNDER_WAY || self.drop_oldest_after(CROWDED_PATIENCE))
            && let Ok(client) = self.newcomers.try_recv()
        {
            self.last_token.0 += 1;
            match self.open_session(&client.socket) {
                Ok(session) => {
                    let handshake = Handshake {
                        client,
                        session,
                        began_at: self.idle_time,
                    };
                    self.under_way.insert(self.last_token, handshake);
                }
                Err(error) => self.failures.log(&client.peer, &error),
            }
        }
    }

    fn open_session(&self, socket: &ClientSocket) -> io::Result<Box<TlsStream>> {
        self.poll.registry().register(
            &mut SourceFd(&socket.stream.as_raw_fd()),
            self.last_token,
            Interest::READABLE | Interest::WRITABLE,
        )?;
        TlsStream::new(self.credentials.current()).map(Box::new)
    }

    fn advance(&mut self, token: Token) {
        let Some(mut handshake) = self.under_way.remove(&token) else {
            return;
        };
        let Handshake {
            client, session, ..
        } = &mut handshake;
        match session.shake_hands(&client.socket.stream) {
            Ok(()) => self.hand_over(handshake),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.under_way.insert(token, handshake);
            }
            // A health check connects and leaves.
            Err(_) if session.has_heard_nothing() => {}
            Err(error) => self.failures.log(&client.peer, &error),
        }
    }

    fn hand_over(&mut self, handshake: Handshake) {
        let mut client = handshake.client;
        let descriptor = client.socket.stream.as_raw_fd();
        let forgotten = self.poll.registry().deregister(&mut SourceFd(&descriptor));
        forgotten.expect("the socket was registered");
        client.socket.tls = Some(handshake.session);
        (client.on_success)(client.socket);
    }

    /// Returns whether there was one that had kept us waiting that long.
    fn drop_oldest_after(&mut self, patience: Duration) -> bool {
        let oldest = self.under_way.first_entry();
        let Some(late) = oldest.filter(|h| self.idle_time - h.get().began_at >= patience) else {
            return false;
        };
        let error = io::Error::other(format!("the client did not finish it in {patience:?}"));
        self.failures.log(&late.remove().client.peer, &error);
        true
    }
}
