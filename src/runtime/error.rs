//! Why the broker cannot start: one line each, with the cause and the cure.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::PathBuf;

use glommio::GlommioError;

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
    #[error("cannot join NATS: {0}")]
    Nats(String),
    #[error(transparent)]
    Tls(#[from] CredentialsError),
    #[error(
        "io_uring is not available ({0}); use Linux 5.8 or later with kernel.io_uring_disabled=0, \
         and in a container a seccomp profile that allows the io_uring_* calls"
    )]
    IoUring(String),
    #[error(
        "the locked-memory limit is too low for io_uring ({0}); raise it to 8 MiB or more with \
         `ulimit -l`, LimitMEMLOCK= in systemd, or `--ulimit memlock=-1` in Docker"
    )]
    Memlock(String),
    #[error("cannot start the shards: {0}; use fewer --shards, or raise the process's limits")]
    Resources(#[from] io::Error),
}

impl StartError {
    pub(super) fn from_executor(error: &GlommioError<()>) -> Self {
        match error {
            // glommio flattens this error into text before we see it.
            GlommioError::IoError(cause) if cause.to_string().starts_with("MemLockLimit") => {
                Self::Memlock("under 512 KiB".into())
            }
            GlommioError::IoError(cause) if cause.kind() == ErrorKind::OutOfMemory => {
                Self::Memlock(cause.to_string())
            }
            GlommioError::IoError(cause) if cause.kind() == ErrorKind::Unsupported => {
                Self::IoUring(cause.to_string())
            }
            other => Self::Resources(io::Error::other(other.to_string())),
        }
    }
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
