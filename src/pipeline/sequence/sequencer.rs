//! Puts all batches in one order. Each batch takes its two short locks once.
//!
//! Rings are pushed to only under a lock, so each holds its batches in ticket
//! order. They have room for every core's whole credit, so a push never waits.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;

use super::fence::{Fence, Stamp};
use crate::catalog::Clearance;
use crate::catalog::Clearance::{Publishes, Queries, Unfenced};
use crate::ids::{CoreId, CoreSet, MAX_CORES, Ticket};
use crate::output::Block;
use crate::pipeline::batch::{Batch, Credit, CreditLevel, CreditPermit, Limits, Plan, SpentParts};
use crate::sync::crossbeam_channel::{self, Receiver, Sender};
use crate::sync::{AtomicUsize, Doorbell, Mutex, MutexGuard, Ordering};

struct Sequencer {
    cores: Box<[Inlets]>,
    next_ticket: CachePadded<Mutex<Ticket>>,
    matched: CachePadded<Mutex<Matched>>,
}

/// The ways into one core.
struct Inlets {
    to_match: Sender<Arc<Batch>>,
    to_apply: Sender<Arc<Batch>>,
    doorbell: Arc<Doorbell>,
}

/// Batches that wait for an earlier one to be matched.
#[derive(Default)]
struct Matched {
    /// The ticket of the front slot.
    head: Ticket,
    slots: VecDeque<Option<Arc<Batch>>>,
    tap: Option<Tap>,
}

/// Sees every batch as it is released. It runs under the lock, so it must not wait.
pub type Tap = Box<dyn Fn(&Arc<Batch>) + Send>;

/// One core's ends of the rings.
pub struct SequencerHandle {
    pub core: CoreId,
    pub fence: Fence,
    sequencer: Arc<Sequencer>,
    doorbell: Arc<Doorbell>,
    /// Indexed by [`Clearance`].
    credit: [Arc<Credit>; 3],
    to_match: Receiver<Arc<Batch>>,
    to_apply: Receiver<Arc<Batch>>,
    spent_parts: SpentParts,
}

impl SequencerHandle {
    /// Joins as many cores as there are doorbells.
    pub fn mesh(doorbells: &[Arc<Doorbell>], limits: Limits) -> impl Iterator<Item = Self> {
        assert!(doorbells.len() <= MAX_CORES);
        let limits = [Unfenced, Queries, Publishes].map(|clearance| limits.of(clearance));
        let credit_batches: usize = limits.iter().map(|limits| limits.credit_batches).sum();
        // The bridge has a core's credit too.
        let ring = || crossbeam_channel::bounded((doorbells.len() + 1) * credit_batches);
        let both_ends = |doorbell: &Arc<Doorbell>| {
            let ((to_match, matching), (to_apply, applying)) = (ring(), ring());
            let doorbell = Arc::clone(doorbell);
            let credit = limits.map(|limits| Arc::new(Credit::new(limits, Arc::clone(&doorbell))));
            (
                Inlets {
                    to_match,
                    to_apply,
                    doorbell,
                },
                (credit, matching, applying),
            )
        };
        let (cores, outlets): (Vec<_>, Vec<_>) = doorbells.iter().map(both_ends).unzip();
        let sequencer = Arc::new(Sequencer {
            cores: cores.into(),
            next_ticket: CachePadded::default(),
            matched: CachePadded::default(),
        });
        let ends = (0..).zip(outlets).zip(Fence::for_each_core(doorbells));
        ends.map(move |((core, (credit, to_match, to_apply)), fence)| Self {
            core: CoreId(core),
            fence,
            doorbell: Arc::clone(&sequencer.cores[usize::from(core)].doorbell),
            sequencer: Arc::clone(&sequencer),
            credit,
            to_match,
            to_apply,
            spent_parts: SpentParts::default(),
        })
    }

    /// One more origin, for the bridge. No core waits for it at the fence, or sends it batches.
    pub fn for_bridge(&self, doorbell: Arc<Doorbell>) -> Self {
        let limits = self.credit.each_ref().map(|credit| credit.limits);
        let mut fences = Fence::for_each_core(std::slice::from_ref(&doorbell));
        Self {
            core: CoreId::BRIDGE,
            fence: fences.next().expect("there is one doorbell"),
            sequencer: Arc::clone(&self.sequencer),
            credit: limits.map(|limits| Arc::new(Credit::new(limits, Arc::clone(&doorbell)))),
            doorbell,
            to_match: crossbeam_channel::bounded(1).1,
            to_apply: crossbeam_channel::bounded(1).1,
            spent_parts: SpentParts::default(),
        }
    }

    pub fn set_tap(&self, tap: Option<Tap>) {
        lock(&self.sequencer.matched).tap = tap;
    }

    pub fn cores(&self) -> usize {
        self.sequencer.cores.len()
    }

    pub fn credit_level(&self, clearance: Clearance) -> CreditLevel {
        self.credit[clearance as usize].credit_level()
    }

    /// Whether publishes and queries that were read by `stamp` may have their ticket now.
    pub fn may_submit(&self, stamp: Stamp, clearance: Clearance) -> bool {
        self.fence.is_passed(stamp) && self.credit_level(clearance) != CreditLevel::None
    }

    pub fn doorbell(&self) -> &Arc<Doorbell> {
        &self.doorbell
    }

    pub fn has_batches_in_flight(&self) -> bool {
        !self.credit.iter().all(|credit| credit.is_unused())
    }

    pub fn batches_waiting(&self) -> usize {
        self.to_match.len() + self.to_apply.len()
    }

    pub fn has_batches_waiting(&self) -> bool {
        !self.to_match.is_empty() || !self.to_apply.is_empty()
    }

    /// Gives a batch its ticket and sends it to the shards. The core must have credit.
    pub fn submit(
        &self,
        input: Arc<Block>,
        plan: Plan,
        clearance: Clearance,
    ) -> Weak<CreditPermit> {
        let bytes = input.len() + plan.text.len() + plan.monitor_lines.len();
        let mut batch = Arc::new(Batch {
            ticket: Ticket::default(),
            origin: self.core,
            credit: Arc::new(self.credit[clearance as usize].borrow(bytes)),
            way_back: self.spent_parts.way_back(&plan),
            input,
            plan,
            unfinished_shards: AtomicUsize::new(0),
        });
        let shards = batch.shards();
        let unshared = Arc::get_mut(&mut batch).expect("the batch is new");
        *unshared.unfinished_shards.get_mut() = shards.count();
        {
            let mut next = lock(&self.sequencer.next_ticket);
            unshared.ticket = *next;
            next.0 += 1;
            for shard in shards {
                push(&self.sequencer.cores[shard.index()].to_match, &batch);
            }
        }
        let in_flight = Arc::downgrade(&batch.credit);
        if shards.count() == 0 {
            self.release(batch);
        }
        self.wake(shards);
        in_flight
    }

    pub fn release_buffers(&self) {
        self.spent_parts.free();
    }

    pub fn next_to_match(&self) -> Option<Arc<Batch>> {
        self.to_match.try_recv().ok()
    }

    /// Reports that this core's shard has answered its jobs.
    pub fn finish(&self, batch: Arc<Batch>) {
        // Orders every shard's matches before the last shard's reading of them.
        if batch.unfinished_shards.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.release(batch);
        }
    }

    pub fn next_to_apply(&self) -> Option<Arc<Batch>> {
        self.to_apply.try_recv().ok()
    }

    /// Sends on every matched batch that has no unmatched one before it.
    fn release(&self, batch: Arc<Batch>) {
        let mut reached = CoreSet::default();
        let mut matched = lock(&self.sequencer.matched);
        let slot = (batch.ticket.0 - matched.head.0) as usize;
        if matched.slots.len() <= slot {
            matched.slots.resize(slot + 1, None);
        }
        matched.slots[slot] = Some(batch);
        while let Some(batch) = matched.slots.front_mut().and_then(Option::take) {
            matched.slots.pop_front();
            matched.head.0 += 1;
            let destinations = batch.destinations();
            for core in destinations {
                push(&self.sequencer.cores[core.index()].to_apply, &batch);
            }
            reached.insert_all(destinations);
            if let Some(tap) = &matched.tap {
                tap(&batch);
            }
        }
        drop(matched);
        self.wake(reached);
    }

    fn wake(&self, cores: CoreSet) {
        for core in cores.filter(|&core| core != self.core) {
            self.sequencer.cores[core.index()].doorbell.ring();
        }
    }
}

fn push(ring: &Sender<Arc<Batch>>, batch: &Arc<Batch>) {
    let pushed = ring.try_send(Arc::clone(batch));
    assert!(pushed.is_ok(), "a ring holds all cores' credit");
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}
