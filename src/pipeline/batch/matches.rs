//! What the matching stage adds to a batch, in the order in which the delivery stage reads it.

use super::Batch;
use crate::ids::{CoreId, CoreSet};
use crate::routing::Target;

/// A group that a run reaches.
#[derive(Clone, Copy, Debug)]
pub struct Match {
    pub step: u32,
    pub target: Target,
}

/// What one shard found for its jobs.
#[derive(Debug)]
pub struct Matches {
    /// One for each job.
    pub counts: Vec<u64>,
    /// Ordered by core and then by step, so that a core reads only its own.
    pub pushes: Vec<Match>,
    /// Where each core's pushes start, and where the last end. Empty unless they go to several.
    starts: Vec<u32>,
    /// The members of the groups in `pushes`, added up.
    pub subscribers: u64,
    /// The cores in `pushes`.
    pub destinations: CoreSet,
}

impl Matches {
    /// `pushes` are in the order of their steps.
    pub fn new(counts: Vec<u64>, mut pushes: Vec<Match>, subscribers: u64) -> Self {
        let cores = pushes.iter().map(|push| push.target.core.0);
        let (lowest, highest) = cores.fold((u16::MAX, 0), |(lowest, highest), core| {
            (lowest.min(core), highest.max(core))
        });
        let (mut starts, mut destinations) = (Vec::new(), CoreSet::default());
        if lowest == highest {
            destinations.insert(CoreId(lowest));
        } else if lowest < highest {
            (pushes, starts) = sort_by_core(&pushes, CoreId(highest));
            let has_pushes = |core: &CoreId| starts[core.index()] < starts[core.index() + 1];
            destinations = (lowest..=highest).map(CoreId).filter(has_pushes).collect();
        }
        Self {
            counts,
            pushes,
            starts,
            subscribers,
            destinations,
        }
    }

    #[inline]
    pub fn pushes_to(&self, core: CoreId) -> &[Match] {
        if !self.destinations.contains(core) {
            return &[];
        }
        match self.starts.get(core.index()..) {
            Some(&[start, end, ..]) => &self.pushes[start as usize..end as usize],
            _ => &self.pushes,
        }
    }
}

/// A stable counting sort. Also returns where each core's pushes start, and where the last end.
fn sort_by_core(pushes: &[Match], highest: CoreId) -> (Vec<Match>, Vec<u32>) {
    let mut bounds = vec![0; highest.index() + 2];
    for push in pushes {
        bounds[push.target.core.index()] += 1;
    }
    let mut total = 0;
    for bound in &mut bounds {
        total += *bound;
        *bound = total;
    }
    // Filling each range from its end leaves its bound at its start.
    let mut sorted = pushes.to_vec();
    for push in pushes.iter().rev() {
        let bound = &mut bounds[push.target.core.index()];
        *bound -= 1;
        sorted[*bound as usize] = *push;
    }
    (sorted, bounds)
}

impl Batch {
    /// One core's pushes from all shards, in the order of their steps. Comparing them would cost
    /// a mispredicted branch each, so their steps are marked in a bitmap, which is read in order.
    pub fn merge_pushes(&self, core: CoreId) -> Vec<Match> {
        let lists = || self.matches().map(|matches| matches.pushes_to(core));
        let mut pushes = Vec::with_capacity(lists().map(<[Match]>::len).sum());
        lists().for_each(|list| pushes.extend_from_slice(list));
        let mut marks = vec![0u64; self.plan.steps.len().div_ceil(64)];
        let mut firsts = vec![0u32; self.plan.steps.len()];
        for (index, push) in pushes.iter().enumerate().rev() {
            marks[push.step as usize / 64] |= 1 << (push.step % 64);
            firsts[push.step as usize] = index as u32;
        }
        let mut merged = Vec::with_capacity(pushes.len());
        for (base, mut word) in (0..).step_by(64).zip(marks) {
            while word != 0 {
                let step = base + word.trailing_zeros();
                word &= word - 1;
                // One shard has found all of a step's pushes, so they are adjacent.
                let rest = &pushes[firsts[step as usize] as usize..];
                merged.extend(rest.iter().take_while(|push| push.step == step));
            }
        }
        merged
    }
}
