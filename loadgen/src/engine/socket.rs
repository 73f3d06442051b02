//! Reads from a socket once, and tells whether that emptied it.

use std::io::{self, ErrorKind, Read};

use socket2::Socket;

/// The outcome of one read from a socket that has not ended.
pub struct Received {
    /// The bytes read, or zero if only part of a TLS record came.
    pub length: usize,
    pub is_drained: bool,
}

impl Received {
    /// Reads once. A socket that has ended gives an `UnexpectedEof`.
    pub fn read(mut socket: &Socket, buffer: &mut [u8]) -> io::Result<Self> {
        match socket.read(buffer)? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            length => Ok(Self {
                length,
                is_drained: length < buffer.len(),
            }),
        }
    }
}
