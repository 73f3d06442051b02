//! Ciphertext on its way into a socket.
//!
//! A record cannot be taken back once it is encrypted, so what the socket refuses has to be kept,
//! outside the budget. Asking first how much will fit keeps that to about one record.

use std::io::{self, ErrorKind};

use rustix::io::Errno;
use rustix::net::{SendFlags, send};
use socket2::Socket;

use crate::runtime::tcp::unacknowledged_bytes;

#[derive(Default)]
pub struct Outgoing {
    unsent: Vec<u8>,
    /// The room that the socket had when it was last asked, less all that was written since.
    room_bytes: usize,
}

impl Outgoing {
    /// How many of `wanted_bytes` the socket is likely to take.
    pub fn room_for(&mut self, stream: &Socket, wanted_bytes: usize) -> usize {
        if self.room_bytes < wanted_bytes {
            // The kernel's bookkeeping comes out of the same buffer.
            let buffer_bytes = stream.send_buffer_size().unwrap_or(0) / 8 * 7;
            self.room_bytes = buffer_bytes.saturating_sub(unacknowledged_bytes(stream));
        }
        self.room_bytes.min(wanted_bytes)
    }

    /// Keeps `records` for the next flush.
    pub fn queue(&mut self, records: &[u8]) {
        self.unsent.extend_from_slice(records);
    }

    /// Writes what was kept. `WouldBlock` says that some still is, and that an event will follow.
    pub fn flush(&mut self, stream: &Socket) -> io::Result<()> {
        if self.unsent.is_empty() {
            return Ok(());
        }
        let unsent = std::mem::take(&mut self.unsent);
        self.write(stream, &unsent)
    }

    /// Like a `queue` and a `flush` when nothing is kept, but copies only what the socket refuses.
    pub fn write(&mut self, stream: &Socket, records: &[u8]) -> io::Result<()> {
        debug_assert!(self.unsent.is_empty());
        let sent_bytes = match send(stream, records, SendFlags::NOSIGNAL) {
            Err(Errno::AGAIN) => 0,
            sent => sent?,
        };
        self.room_bytes = self.room_bytes.saturating_sub(sent_bytes);
        if sent_bytes < records.len() {
            self.queue(&records[sent_bytes..]);
            self.room_bytes = 0;
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(())
    }
}
