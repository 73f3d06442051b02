//! Reads the routes of all shards in slices, between which the cores do their other work.

use super::context::LinkContext;
use crate::ids::Kind;
use crate::pipeline::CoreView;
use crate::routing::{ScanCursor, Target};

/// All shards together read about this much at a time, which is some thousand names.
const SLICE_BYTES: usize = 128 << 10;

/// Where each shard goes on, unless it has finished.
pub struct Scan(Vec<Option<ScanCursor>>);

impl Scan {
    pub fn new(link: &LinkContext) -> Self {
        let shards = 0..link.endpoint().rings().core.index();
        Self(shards.map(|it| Some(ScanCursor::start(it == 0))).collect())
    }

    pub fn is_over(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    /// Has each shard `add` its next names to a `new` part. `merge` sees the parts before the
    /// link takes any later batch.
    pub async fn next<T: Send + 'static, U: Send + 'static>(
        &mut self,
        link: &LinkContext,
        new: fn() -> T,
        add: impl Fn(&mut T, Kind, &[u8], &[(Target, u32)]) + Send + Sync + 'static,
        merge: impl Fn(Vec<T>) -> U + Send + Sync + 'static,
    ) -> U {
        let cursors = std::mem::take(&mut self.0);
        let budget_bytes = SLICE_BYTES / cursors.len();
        let ask = move |core: CoreView| {
            let mut part = new();
            let visit = |kind, name: &_, groups: &_| add(&mut part, kind, name, groups);
            let cursor = cursors[core.id.index()];
            let next = cursor.and_then(|at| core.routes.scan(at, budget_bytes, visit));
            (next, part)
        };
        let split = move |cores: Vec<_>| {
            let (cursors, parts) = cores.into_iter().unzip();
            (cursors, merge(parts))
        };
        let merged;
        (self.0, merged) = link.query_and_merge(ask, split).await;
        merged
    }
}
