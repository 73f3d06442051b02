//! Carries bytes to and from a server, over TCP, TLS or a Unix socket.

use std::io::{self, ErrorKind, Write};
use std::net::ToSocketAddrs;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use socket2::{SockAddr, Socket, Type};

use super::socket::Received;
use super::tls::{Connector, Session};
use crate::options::{Endpoint, TlsOptions};

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Opens transports to one server, all at the first of its addresses that accepts one.
pub struct ResolvedEndpoint {
    addresses: Vec<SockAddr>,
    tls: Option<Connector>,
}

impl ResolvedEndpoint {
    pub fn new(endpoint: &Endpoint, options: &TlsOptions) -> Result<Self> {
        let (addresses, tls) = match endpoint {
            Endpoint::Tcp { host, port } => {
                let tls = options
                    .tls
                    .then(|| Connector::new(options, host))
                    .transpose()?;
                let addresses = (host.as_str(), *port).to_socket_addrs();
                let addresses = addresses.with_context(|| format!("cannot resolve {host}"))?;
                (addresses.map(SockAddr::from).collect(), tls)
            }
            Endpoint::Unix(path) => (vec![SockAddr::unix(path).context("--socket")?], None),
        };
        Ok(Self { addresses, tls })
    }

    /// Opens a transport whose reads and writes block, for up to [`HANDSHAKE_TIMEOUT`].
    pub fn open(&mut self) -> Result<Transport> {
        let socket = self.connect()?;
        let tls = match self
            .tls
            .as_ref()
            .map(|tls| tls.connect(&socket))
            .transpose()
        {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("no TLS handshake within {HANDSHAKE_TIMEOUT:?} (is this the TLS port?)")
            }
            tls => tls.context("the TLS handshake failed")?.map(Box::new),
        };
        Ok(Transport { socket, tls })
    }

    fn connect(&mut self) -> Result<Socket> {
        while let Some(address) = self.addresses.first() {
            match connect(address) {
                Err(_) if self.addresses.len() > 1 => self.addresses.remove(0),
                outcome => return Ok(outcome?),
            };
        }
        bail!("the host has no address")
    }
}

fn connect(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    socket.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
    socket.set_write_timeout(Some(HANDSHAKE_TIMEOUT))?;
    if address.is_unix() {
        // Only a blocking call waits for room in the backlog. The write timeout bounds it.
        socket.connect(address)?;
    } else {
        socket.set_tcp_nodelay(true)?;
        socket.connect_timeout(address, HANDSHAKE_TIMEOUT)?;
    }
    Ok(socket)
}

pub struct Transport {
    pub socket: Socket,
    tls: Option<Box<Session>>,
}

impl Transport {
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        match &mut self.tls {
            Some(tls) => tls.read(&self.socket, buffer),
            None => Received::read(&self.socket, buffer),
        }
    }
}

impl Write for Transport {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => tls.write(&self.socket, bytes),
            None => self.socket.write(bytes),
        }
    }

    /// What is reported as taken is in the socket already.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
