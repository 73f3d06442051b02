//! Reads all of a shard's routes a slice at a time, while they go on changing.

use super::{Routes, Target};
use crate::ids::Kind;

/// What an entry takes from a slice's budget, besides its name.
const ENTRY_BYTES: usize = 16;

/// Where a scan goes on. It meets every name that stays in the tables, and may meet some twice.
#[derive(Clone, Copy, Debug)]
pub struct ScanCursor(Table, usize);

#[derive(Clone, Copy, Debug)]
enum Table {
    Patterns,
    Options,
    Channels,
    ShardChannels,
}

impl ScanCursor {
    /// Every shard has all patterns, so a scan of all shards needs them from only one.
    pub fn start(with_patterns: bool) -> Self {
        match with_patterns {
            true => Self(Table::Patterns, 0),
            false => Self(Table::Channels, 0),
        }
    }
}

impl Routes {
    /// Visits names of about `budget_bytes` with their groups. Patterns come several thousand at
    /// a time, whatever the budget. Gives `None` at the end.
    pub fn scan(
        &self,
        ScanCursor(table, position): ScanCursor,
        mut budget_bytes: usize,
        mut visit: impl FnMut(Kind, &[u8], &[(Target, u32)]),
    ) -> Option<ScanCursor> {
        let next_table = |table| Some(ScanCursor(table, 0));
        let (kind, after) = match table {
            Table::Patterns => {
                let next = self.patterns.scan(position, |pattern, &packed| {
                    let show = |groups: &_| visit(Kind::Pattern, pattern, groups);
                    self.large_audiences.show_groups(packed, show);
                });
                return next.map_or(next_table(Table::Options), |at| Some(ScanCursor(table, at)));
            }
            Table::Options => (Kind::Pattern, next_table(Table::Channels)),
            Table::Channels => (Kind::Channel, next_table(Table::ShardChannels)),
            Table::ShardChannels => (Kind::ShardChannel, None),
        };
        let mut stops_at = |key: u32, name: &[u8], groups: &_| {
            if budget_bytes == 0 {
                return Some(ScanCursor(table, key as usize));
            }
            visit(kind, name, groups);
            budget_bytes = budget_bytes.saturating_sub(ENTRY_BYTES + name.len());
            None
        };
        let stop = match table {
            Table::Options => (self.options.table.iter_from(position as u32))
                .find_map(|(key, name, route)| stops_at(key, name, route.groups())),
            _ => (self.table(kind).iter_from(position as u32))
                .find_map(|(key, name, channel)| stops_at(key, name, channel.audience.groups())),
        };
        stop.or(after)
    }
}
