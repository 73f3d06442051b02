//! Reads all of a shard's routes a slice at a time, while they go on changing.

use super::{Routes, Target};
use crate::ids::Kind;

/// What an entry takes from a slice's budget, besides its name.
const ENTRY_BYTES: usize = 16;

/// Where a scan goes on. It meets every name that stays in the tables, and may meet some twice.
#[derive(Clone, Copy, Debug)]
pub struct ScanCursor(Kind, usize);

impl ScanCursor {
    /// Every shard has all patterns, so a scan of all shards needs them from only one.
    pub fn start(with_patterns: bool) -> Self {
        match with_patterns {
            true => Self(Kind::Pattern, 0),
            false => Self(Kind::Channel, 0),
        }
    }
}

impl Routes {
    /// Visits names of about `budget_bytes` with their groups. Patterns come several thousand at
    /// a time, whatever the budget. Gives `None` at the end.
    pub fn scan(
        &self,
        ScanCursor(kind, position): ScanCursor,
        mut budget_bytes: usize,
        mut visit: impl FnMut(Kind, &[u8], &[(Target, u32)]),
    ) -> Option<ScanCursor> {
        if kind == Kind::Pattern {
            let next = self.patterns.scan(position, |pattern, &packed| {
                let show = |groups: &_| visit(kind, pattern, groups);
                self.large_audiences.show_groups(packed, show);
            });
            return Some(next.map_or(ScanCursor(Kind::Channel, 0), |at| ScanCursor(kind, at)));
        }
        for (key, name, channel) in self.table(kind).iter_from(position as u32) {
            if budget_bytes == 0 {
                return Some(ScanCursor(kind, key as usize));
            }
            visit(kind, name, channel.audience.groups());
            budget_bytes = budget_bytes.saturating_sub(ENTRY_BYTES + name.len());
        }
        (kind == Kind::Channel).then_some(ScanCursor(Kind::ShardChannel, 0))
    }
}
