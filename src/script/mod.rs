//! Lua scripts: the cache that all cores share, and each core's sandboxed interpreter.
//!
//! A script runs in *slices*. A slice ends when the script calls a command or returns. Nothing
//! here knows what a command means: a call leaves as a request, and comes back as a RESP2 reply.

#![cfg_attr(
    not(feature = "scripts"),
    allow(dead_code, reason = "only the interpreter fills the cache")
)]

mod cache;
#[cfg(feature = "scripts")]
mod convert;
#[cfg_attr(not(feature = "scripts"), path = "disabled.rs")]
mod interpreter;
#[cfg(feature = "scripts")]
mod json;
#[cfg(feature = "scripts")]
mod sandbox;
#[cfg(feature = "scripts")]
mod timer;
pub mod turn;

pub use cache::{Cache, Digest, Origin};
pub use interpreter::{Coroutine, Interpreter};

/// How a slice has ended.
pub enum Outcome {
    /// The script waits for the reply to this request.
    Call(Vec<u8>),
    /// The script has returned this reply.
    Return(Vec<u8>),
}

/// Why a script was not run, or did not finish.
pub enum Failure {
    NotCached,
    /// The text of an error reply, with its code.
    Error(Vec<u8>),
}

impl Failure {
    fn new(message: impl std::fmt::Display) -> Self {
        Self::Error(format!("ERR {message}").into())
    }
}
