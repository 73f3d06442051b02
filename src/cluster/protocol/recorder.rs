//! Writes this node's numbers of subscribers into its row, as changes and as snapshots.
//!
//! No subscriber waits for the link. If too many changes are unsent, the recording *lapses*, and
//! a snapshot makes up for it later.

use std::collections::VecDeque;

use super::Backlog;
use super::record::{BEGIN_RECORD, Count, CountWriter, END_RECORD, LAPSE_RECORD};
use crate::ids::Kind;
use crate::routing::{Subscribers, Target};

const MOST_CHANGE_BYTES: usize = 16 << 20;
/// A message waits behind about this much of a snapshot.
const MOST_SLICE_BYTES: usize = 512 << 10;
/// Changes and slices may each take this part of `nats-buffer`, whose overflow would be a gap.
const BUFFER_PARTS: usize = 8;

/// Adds a name to a snapshot's slice, if it has subscribers on this node.
pub fn add_to_slice(slice: &mut CountWriter, kind: Kind, name: &[u8], groups: &[(Target, u32)]) {
    let subscribers = Subscribers::of(groups, |_| ()).local;
    if subscribers > 0 {
        slice.add((kind, name, subscribers));
    }
}

#[derive(Default)]
pub struct Recorder {
    has_begun: bool,
    has_lapsed: bool,
    is_snapshot_wanted: bool,
    changes: Uncut,
    slices: Uncut,
    /// Where the row ended when the link came up, unless it is down.
    outage_end: Option<usize>,
}

/// The records of one kind that are still in the backlog.
#[derive(Default)]
struct Uncut {
    /// Where each piece ends in the row, and its size.
    pieces: VecDeque<(usize, usize)>,
    bytes: usize,
}

impl Uncut {
    fn append(&mut self, backlog: &mut Backlog, records: &[u8]) {
        if !records.is_empty() {
            backlog.append(records);
            self.pieces.push_back((backlog.uncut().end, records.len()));
            self.bytes += records.len();
        }
    }

    fn bytes(&mut self, backlog: &Backlog) -> usize {
        let uncut = backlog.uncut();
        while let Some(&(end, bytes)) = self.pieces.front()
            && (end <= uncut.start || end > uncut.end)
        {
            self.pieces.pop_front();
            self.bytes -= bytes;
        }
        self.bytes
    }
}

impl Recorder {
    /// Begins the row with an empty snapshot, so that whoever reads all of it needs no other.
    /// Only the first call has an effect.
    pub fn begin_row(&mut self, backlog: &mut Backlog) {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.begin_snapshot(backlog);
            self.end_snapshot(backlog);
        }
    }

    /// Takes the changes of one batch.
    pub fn record<'a>(
        &mut self,
        changes: impl Iterator<Item = Count<'a>>,
        backlog: &mut Backlog,
        buffer_bytes: usize,
    ) {
        if self.has_lapsed {
            return;
        }
        let mut writer = CountWriter::for_changes();
        changes.for_each(|count| writer.add(count));
        let records = writer.finish();
        let limit_bytes = MOST_CHANGE_BYTES.min(buffer_bytes / BUFFER_PARTS);
        self.has_lapsed = !records.is_empty() && self.changes.bytes(backlog) > limit_bytes;
        match self.has_lapsed {
            true => self.changes.append(backlog, &LAPSE_RECORD),
            false => self.changes.append(backlog, &records),
        }
    }

    /// Whether the link is up, and has stored all that waited while it was not.
    pub fn has_caught_up(&mut self, is_up: bool, backlog: &Backlog) -> bool {
        let end = backlog.uncut().end;
        // A row gets shorter if the backlog is dropped.
        self.outage_end = is_up.then(|| self.outage_end.map_or(end, |it| it.min(end)));
        self.outage_end
            .is_some_and(|it| it + backlog.bytes() <= end)
    }

    pub fn request_snapshot(&mut self) {
        self.is_snapshot_wanted = true;
    }

    pub fn is_snapshot_due(&mut self, backlog: &Backlog) -> bool {
        match self.has_lapsed {
            true => self.changes.bytes(backlog) == 0,
            false => self.is_snapshot_wanted,
        }
    }

    pub fn begin_snapshot(&mut self, backlog: &mut Backlog) {
        self.has_lapsed = false;
        self.slices.append(backlog, &BEGIN_RECORD);
    }

    /// A lapse ends the snapshot that is being made.
    pub fn has_lapsed(&self) -> bool {
        self.has_lapsed
    }

    pub fn has_room_for_slice(&mut self, backlog: &Backlog, buffer_bytes: usize) -> bool {
        self.slices.bytes(backlog) <= MOST_SLICE_BYTES.min(buffer_bytes / BUFFER_PARTS)
    }

    /// Call after recording the changes that the slice shows, and before any later one.
    pub fn add_slice(&mut self, records: &[u8], backlog: &mut Backlog) {
        self.slices.append(backlog, records);
    }

    /// Takes all requests so far as served. A node that has missed the beginning asks again.
    pub fn end_snapshot(&mut self, backlog: &mut Backlog) {
        if !self.has_lapsed {
            self.is_snapshot_wanted = false;
            self.slices.append(backlog, &END_RECORD);
        }
    }
}
