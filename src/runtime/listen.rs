//! Opens the listening sockets.

use std::io;
use std::net::SocketAddr;

use mio::net::TcpListener;
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::StartError;
use crate::config::Config;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

pub fn bind_all(config: &Config) -> Result<Vec<TcpListener>, StartError> {
    let mut listeners = Vec::new();
    for bind in &config.bind {
        let address = SocketAddr::new(bind.ip, config.port);
        match listen(address) {
            Ok(listener) => listeners.push(listener),
            Err(cause) if bind.optional && is_absent(&cause) => {}
            Err(cause) => return Err(StartError::Listen { address, cause }),
        }
    }
    if listeners.is_empty() {
        return Err(StartError::NoAddress);
    }
    Ok(listeners)
}

/// Without SO_REUSEPORT, which would let a second broker silently take half the clients.
fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit this, which saves each a system call.
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(TcpListener::from_std(socket.into()))
}

fn is_absent(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT)
    )
}
