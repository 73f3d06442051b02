//! An in-memory TCP connection with edge-triggered events. It records when
//! bytes moved, which is all that the checks know about a run.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, IoSlice};
use std::mem;
use std::rc::Rc;

use corecast::engine::Socket;

use crate::heap;

/// The kernel refuses a vectored write of more.
const MAX_SLICES: usize = 1024;

/// Ticks at every reading, so no two things happen at the same time.
#[derive(Clone, Default)]
pub struct Clock(Rc<Cell<u64>>);

impl Clock {
    fn now(&self) -> u64 {
        self.0.replace(self.0.get() + 1)
    }
}

/// How far a stream had come at each time.
#[derive(Default)]
pub struct Timeline(Vec<(u64, usize)>);

impl Timeline {
    /// When the byte at `offset` moved, if it did.
    pub fn time_of(&self, offset: usize) -> Option<u64> {
        let index = self.0.partition_point(|&(_, total)| total <= offset);
        self.0.get(index).map(|&(time, _)| time)
    }

    fn total(&self) -> usize {
        self.0.last().map_or(0, |&(_, total)| total)
    }

    fn add(&mut self, clock: &Clock, bytes: usize) {
        self.0.push((clock.now(), self.total() + bytes));
    }
}

/// What the kernel has yet to tell the broker. Each is told once.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Events {
    pub readable: bool,
    pub writable: bool,
    pub hung_up: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Peer {
    #[default]
    Open,
    /// Sends no more, but still reads.
    HalfClosed,
    /// Writes to it fail. What it sent earlier can still be read.
    Vanished,
    /// Reads fail too.
    Reset,
}

#[derive(Default)]
pub struct Wire {
    clock: Clock,
    pub peer: Peer,
    pub events: Events,
    input: Vec<u8>,
    /// Bytes reach the broker the moment that they are sent.
    pub sent: Timeline,
    pub read: Timeline,
    pub run: Timeline,
    /// When the broker last found that the input had ended.
    pub end_read_at: Option<u64>,
    pub output: Vec<u8>,
    pub written: Timeline,
    window_bytes: usize,
    room_bytes: usize,
    pub owes_writable: bool,
    pub closed_by_broker: bool,
    pub is_widened: bool,
}

impl Wire {
    /// The broker can write `window_bytes` ahead of the client's reading.
    pub fn new(clock: Clock, window_bytes: usize) -> Self {
        Self {
            clock,
            window_bytes,
            room_bytes: window_bytes,
            ..Self::default()
        }
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
        self.sent.add(&self.clock, bytes.len());
        self.events.readable = true;
    }

    pub fn unread_bytes(&self) -> usize {
        self.window_bytes - self.room_bytes
    }

    /// The client reads, which makes room.
    pub fn consume(&mut self, bytes: usize) {
        self.room_bytes += bytes;
        self.events.writable |= mem::take(&mut self.owes_writable);
    }

    /// The client must have read everything.
    pub fn resize_window(&mut self, window_bytes: usize) {
        (self.window_bytes, self.room_bytes) = (window_bytes, 0);
        self.consume(window_bytes);
    }

    pub fn close(&mut self, how: Peer) {
        self.peer = how;
        self.events.hung_up = true;
        self.events.writable |= self.is_cut();
    }

    /// Whether the client left without waiting for its output.
    pub fn is_cut(&self) -> bool {
        matches!(self.peer, Peer::Vanished | Peer::Reset)
    }

    pub fn has_events(&self) -> bool {
        !self.closed_by_broker && self.events != Events::default()
    }
}

/// The broker's end of a wire.
pub struct WireSocket(pub Rc<RefCell<Wire>>);

impl Socket for WireSocket {
    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        let wire = &mut *self.0.borrow_mut();
        let room_bytes = buffer.capacity() - buffer.len();
        assert!(room_bytes > 0, "a read with no room looks like a close");
        let waiting = &wire.input[wire.read.total()..];
        let result = match (wire.peer, waiting.len().min(room_bytes)) {
            (Peer::Reset, _) => Err(ErrorKind::ConnectionReset.into()),
            (Peer::Open, 0) => return Err(ErrorKind::WouldBlock.into()),
            (_, 0) => Ok(0),
            (_, bytes) => {
                buffer.extend_from_slice(&waiting[..bytes]);
                let _own = heap::counting(false);
                wire.read.add(&wire.clock, bytes);
                return Ok(bytes);
            }
        };
        wire.end_read_at = Some(wire.clock.now());
        result
    }

    fn consume(&mut self, bytes: usize) {
        let wire = &mut *self.0.borrow_mut();
        let _own = heap::counting(false);
        wire.run.add(&wire.clock, bytes);
    }

    fn expect_long_requests(&mut self) {
        self.0.borrow_mut().is_widened = true;
    }

    fn send(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        let wire = &mut *self.0.borrow_mut();
        let _own = heap::counting(false);
        assert!(slices.len() <= MAX_SLICES, "too many slices in one write");
        if wire.is_cut() {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let mut bytes = 0;
        for slice in slices {
            let taken = &slice[..slice.len().min(wire.room_bytes)];
            wire.output.extend_from_slice(taken);
            wire.room_bytes -= taken.len();
            wire.owes_writable |= taken.len() < slice.len();
            bytes += taken.len();
        }
        if bytes == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        wire.written.add(&wire.clock, bytes);
        Ok(bytes)
    }
}

impl Drop for WireSocket {
    fn drop(&mut self) {
        self.0.borrow_mut().closed_by_broker = true;
    }
}
