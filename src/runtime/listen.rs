//! Opens the listening sockets, and replaces a stale Unix socket file. It accepts nothing.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::io::Errno;
use socket2::{Domain, SockAddr, Socket, Type};

use super::StartError;
use crate::config::{BindAddress, Config};
use crate::session::Address;

pub struct Listener {
    pub socket: Socket,
    pub address: Address,
    pub is_tls: bool,
}

impl Listener {
    fn plain(socket: Socket, address: Address) -> Self {
        Self {
            socket,
            address,
            is_tls: false,
        }
    }

    pub fn name(&self) -> String {
        match &self.address {
            Address::Tcp(address) if self.is_tls => format!("{address} (TLS)"),
            Address::Tcp(address) => address.to_string(),
            Address::Unix(path) => format!("{path:?}"),
        }
    }
}

pub fn bind_all(config: &Config) -> Result<Vec<Listener>, StartError> {
    let backlog = config.tcp_backlog.try_into().unwrap_or(i32::MAX);
    if config.port != 0 && config.port == config.tls.port {
        return Err(StartError::SamePort(config.port));
    }
    let bind = |port, flag| bind_tcp(&config.bind, port, backlog, ["--bind", flag]);
    let mut listeners = bind(config.port, "--port")?;
    for mut listener in bind(config.tls.port, "--tls-port")? {
        listener.is_tls = true;
        listeners.push(listener);
    }
    if let Some(path) = &config.unixsocket {
        let listener = listen_unix(path, config.unixsocketperm, backlog);
        listeners.push(listener.map_err(|cause| StartError::UnixSocket {
            path: path.clone(),
            cause,
        })?);
    }
    if listeners.is_empty() {
        return Err(StartError::NoAddress);
    }
    Ok(listeners)
}

/// `flags` are those that set the addresses and the port, for an error to name.
pub fn bind_tcp(
    binds: &[BindAddress],
    port: u16,
    backlog: i32,
    flags: [&'static str; 2],
) -> Result<Vec<Listener>, StartError> {
    let mut listeners = Vec::new();
    for bind in binds.iter().filter(|_| port != 0) {
        let address = SocketAddr::new(bind.ip, port);
        match listen_tcp(address, backlog) {
            Ok(listener) => listeners.push(listener),
            Err(cause) if bind.optional && is_absent(&cause) => {}
            Err(cause) => {
                return Err(StartError::Listen {
                    address,
                    cause,
                    flags,
                });
            }
        }
    }
    Ok(listeners)
}

/// Does not set SO_REUSEPORT, which would let a second broker silently take half the clients.
fn listen_tcp(address: SocketAddr, backlog: i32) -> io::Result<Listener> {
    let socket = Socket::new(
        Domain::for_address(address),
        Type::STREAM.nonblocking(),
        None,
    )?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit this, which saves each a system call.
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    socket.listen(backlog)?;
    Ok(Listener::plain(socket, Address::Tcp(address)))
}

fn listen_unix(path: &Path, mode: u32, backlog: i32) -> io::Result<Listener> {
    // Only a socket that nothing listens on is stale. Any other file is not ours to remove.
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path).is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    if mode != 0 {
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    socket.listen(backlog)?;
    Ok(Listener::plain(socket, Address::Unix(path.into())))
}

fn is_absent(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT)
    )
}
