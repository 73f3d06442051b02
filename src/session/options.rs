//! What a connection has turned on for itself. RESET turns all of it off.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

#[derive(Default)]
pub struct Options {
    /// Set by MONITOR.
    pub monitor: Option<ClientCount>,
    /// Only for show, like `no_touch`: there are no keys to invalidate or to touch.
    pub tracking: Option<Box<Tracking>>,
    pub no_touch: bool,
    pub no_evict: bool,
}

impl Options {
    /// As CLIENT GETREDIR gives it.
    pub fn redirect(&self) -> i64 {
        self.tracking.as_ref().map_or(-1, |it| it.redirect)
    }
}

pub struct Tracking {
    pub mode: TrackingMode,
    /// A client's id, or 0.
    pub redirect: i64,
    pub no_loop: bool,
    /// Whether CLIENT CACHING has made an exception to the mode.
    pub has_exception: bool,
    pub prefixes: Vec<Box<[u8]>>,
    pub _counted: ClientCount,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrackingMode {
    Default,
    Broadcast,
    OptIn,
    OptOut,
}

/// Counts the connections of all cores that have an option: the server keeps the original, and each
/// of them a clone. The padding keeps other writes off the count's cache line.
#[derive(Clone, Default)]
pub struct ClientCount(Arc<CachePadded<()>>);

impl ClientCount {
    #[inline]
    pub fn get(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}
