//! Opens the listening sockets, and replaces a stale Unix socket file. It accepts nothing.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use itertools::Itertools;
use rustix::io::Errno;
use socket2::{Domain, SockAddr, Socket, Type};

use super::StartError;
use crate::config::{BindAddress, Config, Host};
use crate::session::Address;

pub struct Listener {
    pub socket: Socket,
    pub address: Address,
    pub is_tls: bool,
    pub is_sentinel: bool,
}

impl Listener {
    fn plain(socket: Socket, address: Address) -> Self {
        Self {
            socket,
            address,
            is_tls: false,
            is_sentinel: false,
        }
    }

    pub fn name(&self) -> String {
        match &self.address {
            Address::Tcp(address) if self.is_sentinel => {
                format!(
                    "{address} (Sentinel{})",
                    if self.is_tls { ", TLS" } else { "" }
                )
            }
            Address::Tcp(address) if self.is_tls => format!("{address} (TLS)"),
            Address::Tcp(address) => address.to_string(),
            Address::Unix(path) => format!("{path:?}"),
        }
    }
}

/// Each port on the `bind` addresses, after the name of its setting.
pub fn client_ports(config: &Config) -> [(&'static str, u16); 4] {
    [
        ("port", config.port),
        ("tls-port", config.tls.port),
        ("sentinel-port", config.sentinel.port),
        ("sentinel-tls-port", config.sentinel.tls_port),
    ]
}

/// Refuses the ports that no machine could serve.
pub fn check_ports(config: &Config) -> Result<(), StartError> {
    let (tls, sentinel, ports) = (&config.tls, &config.sentinel, client_ports(config));
    let mut open = ports.iter().filter(|(_, port)| *port != 0);
    let shared = open.clone().find_map(|later| {
        let first = open.clone().find(|first| first.1 == later.1)?;
        (first != later).then_some(StartError::SharedPort(first.0, later.0, later.1))
    });
    Err(match shared {
        Some(_) if config.port == tls.port && tls.port != 0 => StartError::SamePort(tls.port),
        Some(error) => error,
        None if sentinel.tls_port != 0 && tls.port == 0 => {
            StartError::NoMasterPort("sentinel-tls-port", "tls-port")
        }
        None if sentinel.port != 0 && config.port == 0 && tls.port == 0 => {
            StartError::NoMasterPort("sentinel-port", "port or tls-port")
        }
        None if open.next().is_none() && config.unixsocket.is_none() => StartError::NoAddress,
        None => return Ok(()),
    })
}

/// Replaces each host name to listen on with its address.
pub fn resolve_all(config: &Config) -> Result<Config, StartError> {
    let mut config = config.clone();
    for binds in [&mut config.bind, &mut config.metrics_bind] {
        let resolved: Vec<_> = binds.iter().map(resolve).flatten_ok().try_collect()?;
        *binds = resolved.into_iter().unique_by(BindAddress::ip).collect();
    }
    Ok(config)
}

/// As in Redis, a name stands for its first IPv4 address. An optional one need not have any.
pub fn resolve(bind: &BindAddress) -> Result<Option<BindAddress>, StartError> {
    let Host::Name(name) = &bind.host else {
        return Ok(Some(bind.clone()));
    };
    match (name.as_str(), 0).to_socket_addrs() {
        Ok(found) => Ok(found
            .min_by_key(SocketAddr::is_ipv6)
            .map(|address| BindAddress {
                host: Host::Ip(address.ip()),
                optional: bind.optional,
            })),
        Err(_) if bind.optional => Ok(None),
        Err(cause) => Err(StartError::Resolve(name.clone(), cause)),
    }
}

pub fn bind_all(config: &Config) -> Result<Vec<Listener>, StartError> {
    let backlog = config.tcp_backlog.try_into().unwrap_or(i32::MAX);
    let mut listeners = Vec::new();
    for (port, flag, is_tls, is_sentinel) in [
        (config.port, "--port", false, false),
        (config.tls.port, "--tls-port", true, false),
        (config.sentinel.port, "--sentinel-port", false, true),
        (config.sentinel.tls_port, "--sentinel-tls-port", true, true),
    ] {
        let bound = bind_tcp(&config.bind, port, backlog, ["--bind", flag])?;
        listeners.extend(bound.into_iter().map(|listener| Listener {
            is_tls,
            is_sentinel,
            ..listener
        }));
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
        let address = SocketAddr::new(bind.ip().expect("names have been resolved"), port);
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
