//! How threads wake each other, and the primitives of all code that synchronises cores.
//!
//! `tests/model` compiles the doorbell, the credit, the fence and the sequencer against loom's
//! versions of those primitives.

mod doorbell;
mod pause;
mod watermark;

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering, fence};
pub(crate) use std::sync::{Mutex, MutexGuard, RwLock};

pub(crate) use crossbeam_channel;
pub use doorbell::Doorbell;
pub(crate) use pause::{Pause, Pauses, Resumption};
pub use watermark::{Level, Watcher, Watermark};
