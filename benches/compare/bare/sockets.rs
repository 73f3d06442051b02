//! Polls and reads non-blocking sockets, for both the bare sender and the bare clients.

use std::io::{self, ErrorKind, Read};
use std::net::TcpStream;
use std::os::fd::AsRawFd;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use smallvec::SmallVec;

pub const READ_BYTES: usize = 256 << 10;
pub const EVENTS_PER_POLL: usize = 256;

/// Makes the sockets non-blocking and watches them, with their positions as tokens.
pub fn watch<'a>(
    sockets: impl IntoIterator<Item = &'a TcpStream>,
    interest: Interest,
) -> io::Result<Poll> {
    let poll = Poll::new()?;
    for (position, socket) in sockets.into_iter().enumerate() {
        socket.set_nonblocking(true)?;
        poll.registry().register(
            &mut SourceFd(&socket.as_raw_fd()),
            Token(position),
            interest,
        )?;
    }
    Ok(poll)
}

/// The positions of the sockets that have something to read.
pub fn readable(events: &Events) -> SmallVec<[usize; EVENTS_PER_POLL]> {
    let events = events.iter().filter(|event| event.is_readable());
    events.map(|event| event.token().0).collect()
}

/// Empties a socket, and returns how many bytes it held. A short read needs no second call.
pub fn drain(mut socket: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
    let mut total = 0;
    loop {
        match socket.read(buffer) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(bytes) if bytes < buffer.len() => return Ok(total + bytes),
            Ok(bytes) => total += bytes,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(total),
            Err(error) => return Err(error),
        }
    }
}
