//! What the cores record together for an operator. Only slow, refused and unknown commands take
//! its locks.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use crate::session::ClientCount;

/// A history keeps no more than this, whatever its setting says.
const MAX_ENTRIES: usize = 1024;
/// As in Redis, a denial joins an equal one that is this recent and this near the top.
const GROUPING_TIME: Duration = Duration::from_secs(60);
const GROUPING_ENTRIES: usize = 10;

#[derive(Default)]
pub struct Diagnostics {
    pub monitors: ClientCount,
    pub tracking_clients: ClientCount,
    slow_log: Mutex<History<SlowCommand>>,
    acl_log: Mutex<History<Denials>>,
    unknown_commands: Mutex<BTreeSet<Vec<u8>>>,
}

impl Diagnostics {
    pub fn slow_log(&self) -> MutexGuard<'_, History<SlowCommand>> {
        lock(&self.slow_log)
    }

    pub fn acl_log(&self) -> MutexGuard<'_, History<Denials>> {
        lock(&self.acl_log)
    }

    /// The names that have been logged.
    pub fn unknown_commands(&self) -> MutexGuard<'_, BTreeSet<Vec<u8>>> {
        lock(&self.unknown_commands)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

/// The latest entries with their ids, newest first.
pub struct History<T> {
    pub entries: VecDeque<(u64, T)>,
    next_id: u64,
}

impl<T> Default for History<T> {
    fn default() -> Self {
        let (entries, next_id) = Default::default();
        Self { entries, next_id }
    }
}

impl<T> History<T> {
    pub fn push(&mut self, entry: T, max_entries: usize) {
        self.entries.push_front((self.next_id, entry));
        self.entries.truncate(max_entries.min(MAX_ENTRIES));
        self.next_id += 1;
    }
}

#[derive(Clone)]
pub struct SlowCommand {
    pub unix_time: Duration,
    pub duration: Duration,
    pub words: Vec<Vec<u8>>,
    pub address: String,
    pub client_name: Box<str>,
}

/// What was refused to whom, in ACL LOG's words.
#[derive(PartialEq, Eq)]
pub struct Denial {
    pub reason: &'static str,
    pub context: &'static str,
    pub object: Vec<u8>,
    pub username: Vec<u8>,
}

/// Equal denials, with the Unix times of the first and the last.
pub struct Denials {
    pub denial: Denial,
    pub count: u64,
    pub first_at: Duration,
    pub last_at: Duration,
    /// The last client, as CLIENT INFO shows it.
    pub client: String,
}

impl History<Denials> {
    pub fn add(&mut self, denial: Denial, client: String, now: Duration, max_entries: usize) {
        let is_alike = |(_, earlier): &(u64, Denials)| {
            earlier.denial == denial && now.saturating_sub(earlier.last_at) < GROUPING_TIME
        };
        let position = self
            .entries
            .iter()
            .take(GROUPING_ENTRIES)
            .position(is_alike);
        if let Some((id, mut group)) = position.and_then(|index| self.entries.remove(index)) {
            (group.count, group.last_at, group.client) = (group.count + 1, now, client);
            return self.entries.push_front((id, group));
        }
        let group = Denials {
            denial,
            count: 1,
            first_at: now,
            last_at: now,
            client,
        };
        self.push(group, max_entries);
    }
}
