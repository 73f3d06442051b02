//! The thread that runs TLS handshakes, so that no core waits for a signature. It owns a socket
//! until its handshake ends.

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
const TIMEOUT: Duration = Duration::from_secs(10);
/// Applies instead of `TIMEOUT` while other connections are queued.
const TIMEOUT_WHEN_FULL: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(250);
const WAKE: Token = Token(0);

/// Passes accepted sockets to the handshake thread.
pub struct Handshakes {
    queue: Sender<Accepted>,
    waker: Waker,
}

struct Accepted {
    socket: ClientSocket,
    peer: Address,
    on_success: Box<dyn FnOnce(ClientSocket) + Send>,
}

impl Handshakes {
    pub fn start(credentials: Arc<Credentials>) -> io::Result<Self> {
        let (queue, receiver) = crossbeam_channel::bounded(MAX_QUEUED);
        let poll = Poll::new()?;
        let waker = Waker::new(poll.registry(), WAKE)?;
        let handshakes = HandshakeLoop {
            credentials,
            queue: receiver,
            poll,
            under_way: BTreeMap::new(),
            last_token: WAKE,
            idle_time: Duration::ZERO,
            failures: FailureLog::new(),
        };
        let thread = thread::Builder::new().name("handshakes".into());
        thread.spawn(|| handshakes.run())?;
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
        _ = self.queue.try_send(Accepted {
            socket,
            peer,
            on_success: Box::new(on_success),
        });
        self.waker.wake().expect("an eventfd can be written");
    }
}

struct HandshakeLoop {
    credentials: Arc<Credentials>,
    queue: Receiver<Accepted>,
    poll: Poll,
    /// Tokens only rise, so the oldest comes first.
    under_way: BTreeMap<Token, Handshake>,
    last_token: Token,
    /// The clock for timeouts. It stops while this thread works, so a storm times no client out.
    idle_time: Duration,
    failures: FailureLog,
}

struct Handshake {
    client: Accepted,
    tls: Box<TlsStream>,
    began_at: Duration,
}

impl HandshakeLoop {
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
            self.start_queued();
            while self.drop_oldest_after(TIMEOUT) {}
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

    fn start_queued(&mut self) {
        while !self.queue.is_empty()
            && (self.under_way.len() < MAX_UNDER_WAY || self.drop_oldest_after(TIMEOUT_WHEN_FULL))
            && let Ok(client) = self.queue.try_recv()
        {
            self.last_token.0 += 1;
            match self.register(&client.socket) {
                Ok(tls) => {
                    let handshake = Handshake {
                        client,
                        tls,
                        began_at: self.idle_time,
                    };
                    self.under_way.insert(self.last_token, handshake);
                }
                Err(error) => self.failures.log(&client.peer, &error),
            }
        }
    }

    fn register(&self, socket: &ClientSocket) -> io::Result<Box<TlsStream>> {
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
        let Handshake { client, tls, .. } = &mut handshake;
        match tls.shake_hands(&client.socket.stream) {
            Ok(()) => self.hand_over(handshake),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.under_way.insert(token, handshake);
            }
            // A health check connects and leaves.
            Err(_) if tls.has_heard_nothing() => {}
            Err(error) => self.failures.log(&client.peer, &error),
        }
    }

    fn hand_over(&mut self, handshake: Handshake) {
        let mut client = handshake.client;
        let descriptor = client.socket.stream.as_raw_fd();
        let forgotten = self.poll.registry().deregister(&mut SourceFd(&descriptor));
        forgotten.expect("the socket was registered");
        client.socket.tls = Some(handshake.tls);
        (client.on_success)(client.socket);
    }

    /// Closes the oldest handshake if it has taken `timeout`, and returns whether it did.
    fn drop_oldest_after(&mut self, timeout: Duration) -> bool {
        let oldest = self.under_way.first_entry();
        let Some(late) = oldest.filter(|h| self.idle_time - h.get().began_at >= timeout) else {
            return false;
        };
        let error = io::Error::other(format!("the client did not finish it in {timeout:?}"));
        self.failures.log(&late.remove().client.peer, &error);
        true
    }
}
