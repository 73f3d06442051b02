//! The bytes that wait to be written to clients, and the memory budget that bounds them.
//!
//! Each connection has an [`Outbox`], and each core keeps all of its own in [`Outboxes`]. Only the
//! [`Budget`] and the immutable [`Block`]s are shared between cores. Nothing here knows what the
//! bytes mean. With several nodes, a publisher's output is first [held](holding) for NATS.

mod block;
mod budget;
mod held;
mod holding;
mod listings;
mod outbox;
mod outboxes;
mod slow_consumers;

pub(crate) use block::{Block, BufferPool, Chunk};
pub(crate) use budget::{Budget, Rank};
pub(crate) use held::HeldReply;
pub(crate) use listings::ListingPermit;
pub(crate) use outbox::Outbox;
pub use outboxes::Lane;
pub(crate) use outboxes::{Notice, Outboxes};
pub(crate) use slow_consumers::STALL;
