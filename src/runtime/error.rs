//! Why the broker cannot start: one line each, with the cause and the cure.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::PathBuf;

use super::tls::CredentialsError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}: {cause}; {}", listen_cure(cause, flags))]
    Listen {
        address: SocketAddr,
        cause: io::Error,
        flags: [&'static str; 2],
    },
    #[error(
        "cannot listen on {path:?}: {cause}; give --unixsocket a free path in a writable folder"
    )]
    UnixSocket { path: PathBuf, cause: io::Error },
    #[error("the limit of {0} open files leaves none for clients; raise it with `ulimit -Hn`")]
    FileLimit(u64),
    #[error(
        "nothing to listen on; give a --port or --tls-port and an address of this machine, or a \
         --unixsocket"
    )]
    NoAddress,
    #[error("nowhere to serve metrics; give --metrics-bind an address of this machine")]
    NoMetricsAddress,
    #[error("port and tls-port are both {0}; for TLS alone, give --port 0")]
    SamePort(u16),
    #[error("{0} and {1} are both {2}; give each a port of its own")]
    SharedPort(&'static str, &'static str, u16),
    #[error("{0} needs a {1} to send its clients to")]
    NoMasterPort(&'static str, &'static str),
    #[error("cannot find the address of {0:?} to listen on: {1}")]
    Resolve(String, io::Error),
    #[error("cannot join NATS: {0}")]
    Nats(String),
    #[error(transparent)]
    Tls(#[from] CredentialsError),
    #[error("cannot start the shards: {0}; use fewer --shards, or raise the process's limits")]
    Resources(#[from] io::Error),
}

fn listen_cure(cause: &io::Error, [bind, port]: &[&str; 2]) -> String {
    match cause.kind() {
        ErrorKind::AddrInUse => {
            format!("stop the program that has the port, or choose another with {port}")
        }
        ErrorKind::PermissionDenied => {
            format!("choose a {port} above 1023, or grant CAP_NET_BIND_SERVICE")
        }
        _ => format!("give {bind} an address of this machine"),
    }
}
