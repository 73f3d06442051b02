//! The socket options that neither socket2 nor rustix offers. It touches only the given socket.

#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::time::Duration;
use std::{io, mem};

use socket2::Socket;

/// Longer than any round trip, so that an answer on its way is not taken for a missing one.
const ANSWER_TIME: Duration = Duration::from_secs(1);

pub struct TcpInfo(libc::tcp_info);

impl TcpInfo {
    /// Gives `None` for a Unix socket.
    pub fn of(stream: &Socket) -> Option<Self> {
        // SAFETY: the structure is all integers.
        let mut info: libc::tcp_info = unsafe { mem::zeroed() };
        let (pointer, mut length) = (
            (&raw mut info).cast(),
            size_of_val(&info) as libc::socklen_t,
        );
        // SAFETY: the call writes at most `length` bytes, to a variable that outlives it.
        let status = unsafe {
            libc::getsockopt(
                stream.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                pointer,
                &mut length,
            )
        };
        (status == 0).then_some(Self(info))
    }

    /// The time since the peer last took data. While its window is closed none is sent, and a dead
    /// one acknowledges nothing.
    pub fn silence(&self) -> Duration {
        self.since_sent().max(self.since_acknowledged())
    }

    /// Whether data or probes go unanswered, and nothing has come back for `timeout`. A peer that
    /// has only stopped reading still answers each probe of its window.
    pub fn is_unreachable(&self, timeout: Duration) -> bool {
        let is_data_unanswered = self.0.tcpi_unacked > 0
            && (ANSWER_TIME..self.since_acknowledged()).contains(&self.since_sent());
        self.since_acknowledged() >= timeout && (is_data_unanswered || self.0.tcpi_probes > 1)
    }

    fn since_sent(&self) -> Duration {
        Duration::from_millis(self.0.tcpi_last_data_sent.into())
    }

    fn since_acknowledged(&self) -> Duration {
        Duration::from_millis(self.0.tcpi_last_ack_recv.into())
    }
}

/// Reads into the first `most_bytes` of the buffer's spare capacity.
pub fn receive_at_most(
    stream: &Socket,
    buffer: &mut Vec<u8>,
    most_bytes: usize,
) -> io::Result<usize> {
    let room = buffer.spare_capacity_mut();
    let room_bytes = room.len().min(most_bytes);
    let bytes = stream.recv(&mut room[..room_bytes])?;
    // SAFETY: `recv` has initialised this many bytes of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + bytes) };
    Ok(bytes)
}

pub fn unacknowledged_bytes(stream: &Socket) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: TIOCOUTQ writes one int, to a variable that outlives the call.
    unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
    bytes as usize
}

pub fn set_low_water_mark(stream: &Socket, bytes: libc::c_int) -> io::Result<()> {
    let (value, length) = (
        (&raw const bytes).cast(),
        size_of_val(&bytes) as libc::socklen_t,
    );
    // SAFETY: the call reads one int, from a variable that outlives it.
    let status = unsafe {
        libc::setsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_RCVLOWAT,
            value,
            length,
        )
    };
    (status == 0)
        .then_some(())
        .ok_or_else(io::Error::last_os_error)
}
