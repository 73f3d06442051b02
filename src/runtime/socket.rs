//! A client's TCP connection, as the engine uses it.

use std::io::{self, IoSlice};
use std::sync::Arc;

use mio::net::TcpStream;
use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, recv, send, sendmsg};

use crate::engine::Socket;

/// Each of a core's sockets holds a clone, so the reference count is the core's load.
pub type Seat = Arc<()>;

pub struct ClientSocket {
    pub stream: TcpStream,
    pub _seat: Seat,
}

impl Socket for ClientSocket {
    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        Ok(recv(&self.stream, spare_capacity(buffer), RecvFlags::empty())?.0)
    }

    fn send(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        let flags = SendFlags::NOSIGNAL;
        Ok(match slices {
            [slice] => send(&self.stream, slice, flags),
            _ => sendmsg(
                &self.stream,
                slices,
                &mut SendAncillaryBuffer::default(),
                flags,
            ),
        }?)
    }

    fn peer(&self) -> String {
        let address = self.stream.peer_addr();
        address.map_or_else(|error| error.to_string(), |address| address.to_string())
    }
}
