//! A client's TCP or Unix connection, as the engine uses it.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, recv, send, sendmsg};

use crate::engine::Socket;

/// Each of a core's sockets holds a clone, so the reference count is the core's load.
pub type Seat = Arc<()>;

pub struct ClientSocket {
    pub stream: socket2::Socket,
    pub _seat: Seat,
}

impl Socket for ClientSocket {
    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        Ok(recv(&self.stream, spare_capacity(buffer), RecvFlags::empty())?.0)
    }

    fn send(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        let (stream, flags) = (&self.stream, SendFlags::NOSIGNAL);
        let sent = match slices {
            [slice] => send(stream, slice, flags),
            _ => sendmsg(stream, slices, &mut SendAncillaryBuffer::default(), flags),
        };
        // Not every error ends the connection, but a client must never stay on with a gap.
        sent.map_err(io::Error::from).inspect_err(|error| {
            if error.kind() != ErrorKind::WouldBlock {
                _ = stream.shutdown(Shutdown::Both);
            }
        })
    }
}

impl Drop for ClientSocket {
    /// Closing with unread input resets the connection, which discards our last replies.
    fn drop(&mut self) {
        _ = self.stream.recv(&mut [MaybeUninit::uninit(); 64 << 10]);
    }
}
