//! What the doorbell, the credit and the sequencer synchronise with.
//!
//! `tests/model` compiles those three against loom's versions of these names.

pub use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering, fence};
pub use std::sync::{Mutex, MutexGuard};

pub use crossbeam_channel;
