//! The bridge to a Redis or Valkey: one RESP3 connection that both publishes and subscribes.
//! This module has no socket and no clock. `runtime::bridge` drives it, on a thread of its own.

mod frame;
mod relay;

use std::sync::{Mutex, MutexGuard, OnceLock};

pub use frame::{Frame, parse_frame};
pub use relay::Relay;

use crate::resp::{Protocol, Writer};

/// Starts the names of the channels by which nodes agree on a carrier. These do not cross.
pub(crate) const RESERVED_PREFIX: &str = "__corecast:bridge:";
const MAX_ERROR_CHARACTERS: usize = 200;

/// Why a connection to the server has ended.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the server has closed the connection")]
    Closed,
    #[error("the server does not answer")]
    Silent,
    #[error("messages for the server have filled nats-buffer while NATS stores nothing")]
    BufferFull,
    #[error("the server answers: {0}")]
    Refused(String),
    #[error("the server is not supported: {0}")]
    Unsupported(&'static str),
    #[error("the server sends something that is not RESP3, or is over proto-max-bulk-len")]
    Malformed,
    #[error("{0}")]
    Tls(String),
}

impl Failure {
    /// Keeps the server's error fit for the log and for a line of INFO.
    pub(crate) fn refused(error: &[u8]) -> Self {
        let error = String::from_utf8_lossy(error);
        let printable = error.chars().filter(|character| !character.is_control());
        Self::Refused(printable.take(MAX_ERROR_CHARACTERS).collect())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    None,
    Down,
    /// Another node is the *carrier*: the one node of a cluster whose bridge passes messages.
    Standby,
    Up,
}

impl State {
    pub fn name(self) -> &'static str {
        ["none", "down", "standby", "up"][self as usize]
    }
}

/// The bridge's figures, for INFO and the metrics.
#[derive(Clone, Debug, Default)]
pub(crate) struct Status {
    pub state: State,
    pub unanswered_bytes: u64,
    pub sent_messages: u64,
    pub received_messages: u64,
    pub unconfirmed_messages: u64,
    pub gaps: u64,
    /// Why the bridge is down.
    pub error: String,
}

/// The bridge, as the cores see it.
#[derive(Default)]
pub(crate) struct Bridge {
    status: Mutex<Status>,
    /// Is called after each CONFIG SET.
    pub on_reconfigure: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Bridge {
    pub fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().expect("a panic ends the process")
    }
}

/// `hello` is the server's reply to HELLO.
pub(crate) fn check_role(hello: &[u8]) -> Result<(), Failure> {
    match contains(hello, "role\r\n$6\r\nmaster") {
        true => Ok(()),
        false => Err(Failure::Unsupported(
            "it is a replica, whose messages do not reach its primary",
        )),
    }
}

pub(crate) fn contains(frame: &[u8], text: &str) -> bool {
    memchr::memmem::find(frame, text.as_bytes()).is_some()
}

pub(crate) fn write_request(out: &mut Vec<u8>, words: &[impl AsRef<[u8]>]) {
    let mut out = Writer::new(out, Protocol::Resp2);
    words.iter().fold(out.array(words.len()), Writer::bulk);
}
