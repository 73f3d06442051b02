//! What the matching stage adds to a batch, in the order in which the delivery stage reads it.

use smallvec::SmallVec;

use super::{Batch, OptionPushes};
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
    pub options: Option<Box<OptionPushes>>,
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
            (pushes, starts) = sort(&[&pushes], usize::from(highest) + 1, |push| {
                push.target.core.index()
            });
            let has_pushes = |core: &CoreId| starts[core.index()] < starts[core.index() + 1];
            destinations = (lowest..=highest).map(CoreId).filter(has_pushes).collect();
        }
        Self {
            counts,
            pushes,
            starts,
            subscribers,
            destinations,
            options: None,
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

impl Batch {
    /// One core's pushes from all shards, in the order of their steps.
    pub fn merge_pushes(&self, core: CoreId) -> Vec<Match> {
        let lists = self.matches().map(|matches| matches.pushes_to(core));
        let lists = SmallVec::<[_; 16]>::from_iter(lists);
        sort(&lists, self.plan.steps.len(), |push| push.step as usize).0
    }
}

/// A stable counting sort of the joined lists, by a key below `keys`. Comparing would cost a
/// mispredicted branch for each push. Also returns where each key starts, and where the last ends.
#[inline]
fn sort(lists: &[&[Match]], keys: usize, key: impl Fn(&Match) -> usize) -> (Vec<Match>, Vec<u32>) {
    let pushes = || lists.iter().copied().flatten();
    let Some(&first) = pushes().next() else {
        return Default::default();
    };
    let mut bounds = vec![0; keys + 1];
    pushes().for_each(|push| bounds[key(push)] += 1);
    let mut total = 0;
    for bound in &mut bounds {
        total += *bound;
        *bound = total;
    }
    // Filling each range from its end leaves its bound at its start.
    let mut sorted = vec![first; total as usize];
    pushes().rev().for_each(|push| {
        let bound = &mut bounds[key(push)];
        *bound -= 1;
        sorted[*bound as usize] = *push;
    });
    (sorted, bounds)
}
