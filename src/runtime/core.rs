//! One core as the runtime sees it: an engine, its sockets, and the ways in which work reaches it.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Weak;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Token};

use super::acceptor::{AcceptedSocket, Acceptor};
use super::control::ControlMessage;
use super::poller::{DOORBELL, Poller};
use super::socket::{ClientSocket, ConnectionCount};
use crate::engine::{Engine, Socket};
use crate::ids::ClientId;

/// A lower token is a connection's slot.
const FIRST_LISTENER: usize = usize::MAX / 2;

pub struct Core {
    pub poller: Poller,
    pub engine: Engine<ClientSocket>,
    pub accepted: Receiver<AcceptedSocket>,
    pub control_messages: Receiver<ControlMessage>,
    pub acceptor: Option<Acceptor>,
    /// Counts a connection that is moved here as this core's.
    pub connection_count: Weak<()>,
}

impl Core {
    pub fn listen(&mut self, mut acceptor: Acceptor) -> io::Result<()> {
        acceptor.register(self.poller.registry(), FIRST_LISTENER)?;
        self.acceptor = Some(acceptor);
        Ok(())
    }

    /// Closes the listeners, and takes no further connection or command.
    pub fn stop_intake(&mut self) {
        self.acceptor = None;
        self.accepted = crossbeam_channel::never();
        self.engine.stop_reading();
    }

    pub fn has_work(&self) -> bool {
        self.engine.has_work() || !self.accepted.is_empty() || !self.control_messages.is_empty()
    }

    /// When connections that may be waiting are to be accepted.
    pub fn accept_due(&self) -> Option<Instant> {
        self.acceptor.as_ref().and_then(Acceptor::due)
    }

    /// Takes what other threads have left for it, and new connections.
    pub fn take_incoming(&mut self) {
        if !self.control_messages.is_empty()
            && let Ok(message) = self.control_messages.try_recv()
        {
            message(self);
        }
        if let Some(acceptor) = &mut self.acceptor {
            acceptor.accept_due();
        }
        for _ in 0..self.accepted.len() {
            if let Ok(accepted) = self.accepted.try_recv() {
                let has_input = accepted.socket.has_more_input();
                let client = self.engine.connect(accepted.socket, accepted.identity);
                if has_input {
                    self.engine.on_readable(client);
                }
                self.register(client);
            }
        }
    }

    /// Returns whether the connection could be moved.
    pub fn move_connection(
        cores: &mut [Self],
        from: usize,
        client: ClientId,
        to: usize,
        deadline: Instant,
    ) -> bool {
        let mut engines = Vec::from_iter(cores.iter_mut().map(|core| &mut core.engine));
        let has_time = || Instant::now() < deadline;
        let Some(client) = Engine::move_connection(&mut engines, from, client, to, has_time) else {
            return false;
        };
        let connection_count: ConnectionCount =
            cores[to].connection_count.upgrade().unwrap_or_default();
        let socket = cores[to].engine.socket_mut(client);
        socket.connection_count = connection_count;
        let mut source = SourceFd(&socket.stream.as_raw_fd());
        // This fails only if it could not be registered, and then it has no events.
        _ = cores[from].poller.registry().deregister(&mut source);
        cores[to].register(client);
        true
    }

    /// Passes socket events on, and returns whether there was any event.
    pub fn take_events(&mut self, timeout: Duration, has_slept: bool) -> io::Result<bool> {
        let (engine, acceptor) = (&mut self.engine, &mut self.acceptor);
        let sockets = engine.connections() + acceptor.as_ref().map_or(0, Acceptor::waiting);
        (self.poller).take_events(sockets, timeout, |event| {
            report(event, engine, acceptor, has_slept)
        })
    }

    pub fn peek(&self) {
        self.engine.peek(|cores| self.poller.find_quiet(cores));
    }

    fn register(&mut self, client: ClientId) {
        let stream = &self.engine.socket_mut(client).stream;
        let (token, interest) = (
            Token(client.index()),
            Interest::READABLE | Interest::WRITABLE,
        );
        let mut source = SourceFd(&stream.as_raw_fd());
        if let Err(error) = self
            .poller
            .registry()
            .register(&mut source, token, interest)
        {
            tracing::warn!("closing a connection that cannot be watched: {error}");
            _ = stream.shutdown(std::net::Shutdown::Both);
            self.engine.on_hang_up(client);
        }
    }
}

fn report(
    event: &Event,
    engine: &mut Engine<ClientSocket>,
    acceptor: &mut Option<Acceptor>,
    has_slept: bool,
) {
    match (event.token(), acceptor) {
        (DOORBELL, _) => {}
        (Token(token @ FIRST_LISTENER..), Some(acceptor)) => acceptor.on_readable(token),
        (Token(FIRST_LISTENER..), None) => {}
        (Token(slot), _) => {
            let client = ClientId(slot as u32);
            if event.is_read_closed() || event.is_error() {
                engine.on_hang_up(client);
            } else if event.is_readable() {
                engine.socket_mut(client).follows_sleep = has_slept;
                engine.on_readable(client);
            }
            if event.is_writable() || event.is_write_closed() {
                engine.on_writable(client);
            }
        }
    }
}
