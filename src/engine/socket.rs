//! All that the engine knows of a transport.

use std::io::{self, IoSlice};
use std::time::Duration;

/// A non-blocking byte stream, which is closed by dropping it.
pub trait Socket {
    /// Reads into `buffer`'s spare capacity. Not filling it means that nothing more is waiting.
    fn receive(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize>;

    /// Overrules a read that came up short or would block: no event will announce the rest.
    fn has_more_input(&self) -> bool {
        false
    }

    /// A hook for the simulation: the requests in this many more bytes have been executed.
    fn consume(&mut self, _bytes: usize) {}

    /// Says that the peer sends requests of which only a few fit in one read.
    fn expect_long_requests(&mut self) {}

    /// The time since the peer last took any bytes, if the kernel can tell.
    fn silence(&self) -> Option<Duration> {
        None
    }

    /// Whether the peer has answered nothing for this long, although it was asked.
    fn is_unreachable(&self, _timeout: Duration) -> bool {
        false
    }

    /// Taking less than everything promises a later [`on_writable`](super::Engine::on_writable).
    /// After a failure, reading must come to an end too.
    fn send(&mut self, slices: &[IoSlice]) -> io::Result<usize>;
}
