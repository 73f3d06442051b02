//! Accepts connections, and gives each to the core that has the fewest.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use mio::net::TcpListener;
use mio::{Interest, Registry, Token};

use super::socket::{ClientSocket, Seat};
use crate::pipeline::Doorbell;

const ACCEPTS_PER_TURN: usize = 64;
const WAITING_ARRIVALS: usize = 1024;
/// With no descriptor left, accept fails at once for as long as we keep trying.
const BACK_OFF: Duration = Duration::from_millis(50);

pub struct Arrival {
    pub socket: ClientSocket,
    pub id: u64,
}

/// The way by which new connections reach one core.
pub struct Entrance {
    arrivals: Sender<Arrival>,
    doorbell: Arc<Doorbell>,
    seat: Seat,
}

impl Entrance {
    pub fn new(doorbell: Arc<Doorbell>) -> (Self, Receiver<Arrival>) {
        let (arrivals, receiver) = crossbeam_channel::bounded(WAITING_ARRIVALS);
        let entrance = Self {
            arrivals,
            doorbell,
            seat: Seat::default(),
        };
        (entrance, receiver)
    }
}

pub struct Acceptor {
    listeners: Vec<TcpListener>,
    entrances: Vec<Entrance>,
    last_id: u64,
    /// When to try next, if connections may be waiting.
    due: Option<Instant>,
    /// Keeps a lasting failure to one line in the log.
    failing: bool,
}

impl Acceptor {
    pub fn new(listeners: Vec<TcpListener>, entrances: Vec<Entrance>) -> Self {
        Self {
            listeners,
            entrances,
            last_id: 0,
            due: None,
            failing: false,
        }
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        let mut listeners = self.listeners.iter_mut();
        listeners.try_for_each(|listener| registry.register(listener, token, Interest::READABLE))
    }

    pub fn on_readable(&mut self) {
        self.due.get_or_insert_with(Instant::now);
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn accept_due(&mut self) {
        if self.due.is_none_or(|due| due > Instant::now()) {
            return;
        }
        let waits = (0..self.listeners.len()).filter_map(|listener| self.accept_from(listener));
        self.due = waits.min().map(|wait| Instant::now() + wait);
    }

    /// Returns how long to wait before the next try, unless the listener is drained.
    fn accept_from(&mut self, listener: usize) -> Option<Duration> {
        for _ in 0..ACCEPTS_PER_TURN {
            let open = self.entrances.iter().filter(|e| !e.arrivals.is_full());
            let Some(entrance) = open.min_by_key(|entrance| Arc::strong_count(&entrance.seat))
            else {
                return Some(BACK_OFF);
            };
            let stream = match self.listeners[listener].accept() {
                Ok((stream, _)) => stream,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.failing = false;
                    return None;
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    if !std::mem::replace(&mut self.failing, true) {
                        tracing::warn!("cannot accept connections for now: {error}");
                    }
                    return Some(BACK_OFF);
                }
            };
            self.last_id += 1;
            let _seat = Arc::clone(&entrance.seat);
            let arrival = Arrival {
                socket: ClientSocket { stream, _seat },
                id: self.last_id,
            };
            let sent = entrance.arrivals.try_send(arrival);
            assert!(sent.is_ok(), "only this thread fills the queue");
            entrance.doorbell.ring();
        }
        Some(Duration::ZERO)
    }
}
