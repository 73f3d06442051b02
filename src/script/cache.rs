//! The compiled scripts, by the SHA-1 of their text.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

/// For each origin, so that a flood of EVALs evicts nothing that SCRIPT LOAD has added.
const QUEUE_BYTES: usize = 4 << 20;
/// What an entry takes besides its bytecode, here or in an interpreter.
const ENTRY_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Digest([u8; 20]);

impl Digest {
    pub fn of(text: &[u8]) -> Self {
        let bytes = digest(&SHA1_FOR_LEGACY_USE_ONLY, text).as_ref().try_into();
        Self(bytes.expect("a SHA-1 has 20 bytes"))
    }

    pub fn from_hex(text: &[u8]) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self)
    }

    pub fn to_hex(self) -> String {
        hex::encode(self.0)
    }
}

/// The command that has added a script.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Eval,
    Load,
}

pub(super) struct Compiled {
    pub bytecode: Vec<u8>,
    /// Lets a core trust its own copy without the lock. Relaxed is enough: whoever has seen the
    /// reply to a SCRIPT FLUSH is ordered after it by the sockets.
    is_evicted: AtomicBool,
}

impl Compiled {
    pub fn is_cached(&self) -> bool {
        !self.is_evicted.load(Relaxed)
    }

    pub fn bytes(&self) -> usize {
        self.bytecode.len() + ENTRY_BYTES
    }
}

#[derive(Default)]
pub struct Cache(Mutex<[Queue; 2]>);

/// The oldest script is evicted first.
#[derive(Default)]
struct Queue {
    scripts: HashMap<Digest, Arc<Compiled>>,
    order: VecDeque<Digest>,
    bytes: usize,
}

impl Cache {
    pub fn contains(&self, digest: Digest) -> bool {
        self.get(digest).is_some()
    }

    pub fn flush(&self) {
        self.lock().iter_mut().for_each(|queue| queue.shrink_to(0));
    }

    pub(super) fn get(&self, digest: Digest) -> Option<Arc<Compiled>> {
        let queues = self.lock();
        let found = queues.iter().find_map(|queue| queue.scripts.get(&digest));
        found.cloned()
    }

    pub(super) fn insert(
        &self,
        digest: Digest,
        bytecode: Vec<u8>,
        origin: Origin,
    ) -> Arc<Compiled> {
        let queue = &mut self.lock()[origin as usize];
        if let Some(known) = queue.scripts.get(&digest) {
            return Arc::clone(known);
        }
        let compiled = Arc::new(Compiled {
            bytecode,
            is_evicted: AtomicBool::new(false),
        });
        queue.shrink_to(QUEUE_BYTES.saturating_sub(compiled.bytes()));
        queue.bytes += compiled.bytes();
        queue.order.push_back(digest);
        queue.scripts.insert(digest, Arc::clone(&compiled));
        compiled
    }

    fn lock(&self) -> MutexGuard<'_, [Queue; 2]> {
        self.0.lock().expect("a panic ends the process")
    }
}

impl Queue {
    fn shrink_to(&mut self, bytes: usize) {
        while self.bytes > bytes
            && let Some(oldest) = self.order.pop_front()
            && let Some(compiled) = self.scripts.remove(&oldest)
        {
            compiled.is_evicted.store(true, Relaxed);
            self.bytes -= compiled.bytes();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evals_evict_the_oldest_eval_and_no_loaded_script() {
        let cache = Cache::default();
        let add = |number: u8, origin| {
            cache.insert(Digest::of(&[number]), vec![0; QUEUE_BYTES / 3], origin)
        };
        let mut scripts = vec![add(0, Origin::Load)];
        scripts.extend((1..4).map(|number| add(number, Origin::Eval)));
        for (number, is_kept) in (0..).zip([true, false, true, true]) {
            assert_eq!(cache.contains(Digest::of(&[number])), is_kept);
            assert_eq!(scripts[usize::from(number)].is_cached(), is_kept);
        }
    }
}
