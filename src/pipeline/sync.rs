//! What the doorbell, the credit, the fence and the sequencer synchronise with.
//!
//! `tests/model` compiles those four against loom's versions of these names.

pub use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering, fence};
pub use std::sync::{Mutex, MutexGuard, RwLock};

pub use crossbeam_channel;
