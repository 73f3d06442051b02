//! The unit of work that crosses cores.
//!
//! The origin writes a batch and then freezes it. Each shard adds its own
//! [`Matches`], once, and home cores only read.

mod builder;
mod credit;
pub mod prefetch;
mod query;
mod run;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use smallvec::SmallVec;

pub use builder::{BatchBuilder, Publisher};
pub use credit::{Credit, CreditLevel, CreditPermit, Limits};
pub use query::{Clients, CoreQuery, CoreView, survey};
pub use run::Requests;

use crate::ids::{ClientId, CoreId, CoreSet, GroupId, Kind};
use crate::output::Block;
use crate::resp::{Protocol, Span};
use crate::routing::{NameHash, Target, Traffic};
use crate::sync::Pause;

const LONG_REPLIES_BYTES: usize = 32 << 10;

/// A batch's place in the one order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket(pub u64);

pub struct Batch {
    pub ticket: Ticket,
    pub origin: CoreId,
    /// What the connections sent. Publishes are delivered straight from here.
    pub input: Arc<Block>,
    pub plan: Plan,
    /// Counts down to the shard that releases the batch.
    pub unfinished_shards: AtomicUsize,
    /// Kept until the batch is flushed, which may be after it is dropped.
    pub credit: Arc<CreditPermit>,
}

/// What is to be done with the input.
pub struct Plan {
    /// When it was complete, in the process's uptime.
    pub made_at: Duration,
    /// Bytes that the origin made itself: replies, and the names in subscription changes.
    pub text: Vec<u8>,
    pub steps: Vec<Step>,
    pub queries: Vec<Box<dyn CoreQuery>>,
    /// Resumption when the batch is flushed.
    pub pauses: Vec<Arc<Pause>>,
    /// The endpoint to other nodes, if there is one and this has something for it.
    pub endpoint: Option<CoreId>,
    /// Whether it comes from the endpoint.
    pub is_remote: bool,
    /// The shards that have jobs. Kept apart from `parts`, so that a shard finds its own
    /// without loading cache lines that the others write.
    pub shards: SmallVec<[CoreId; 8]>,
    /// One for each of `shards`.
    pub parts: Vec<Part>,
}

impl Plan {
    pub fn has_long_replies(&self) -> bool {
        self.text.len() >= LONG_REPLIES_BYTES || !self.queries.is_empty()
    }
}

pub struct Part {
    pub jobs: Vec<Job>,
    pub matches: OnceLock<Matches>,
}

impl Part {
    #[inline]
    pub fn matches(&self) -> &Matches {
        let matches = self.matches.get();
        matches.expect("a batch is released only once it is matched")
    }
}

/// Work for the match stage. Each job yields one of [`Matches::counts`].
#[derive(Clone, Copy, Debug)]
pub enum Job {
    Route(Route),
    /// This name and the next two are in the batch's text.
    Join(Target, NameHash, Span),
    Leave(Target, NameHash, Span),
    CountSubscribers(Kind, NameHash, Span),
    CountPatterns,
    CoreQuery(usize),
}

/// Finds the subscribers for a [`Publish`].
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub kind: Kind,
    /// The index of the [`Publish`] among the steps.
    pub step: u32,
    pub hash: NameHash,
    /// In the batch's input.
    pub channel: Span,
    pub traffic: Traffic,
}

/// Where a job, and later its count, is found.
#[derive(Clone, Copy, Debug)]
pub struct JobId {
    pub part: u16,
    pub index: u32,
}

/// Work for the deliver stage, in the order of the commands.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Publish(Publish),
    /// A ready-made reply in the batch's text.
    Reply(ClientId, Span),
    /// Replies with the number that a job found.
    Count(ClientId, JobId),
    /// Replies with the answer to the survey at this index.
    CoreQuery(ClientId, Protocol, usize),
    /// The span is the name, in the batch's text.
    Join(ClientId, Kind, GroupId, Span),
    Leave(ClientId, Kind, GroupId),
    SetProtocol(ClientId, Protocol),
    /// The steps up to the next `EndExec` make one reply, which no push may split.
    BeginExec(ClientId),
    EndExec,
    /// Nothing more is written to this client.
    Seal(ClientId),
    /// No later step names this client.
    Retire(ClientId),
}

impl Step {
    #[inline]
    pub fn as_publish(&self) -> Option<&Publish> {
        match self {
            Self::Publish(run) => Some(run),
            _ => None,
        }
    }
}

/// A run of messages from one client to one channel, adjacent in the input.
/// They are matched once and delivered as one.
#[derive(Clone, Copy, Debug)]
pub struct Publish {
    pub client: ClientId,
    /// False under CLIENT REPLY OFF.
    pub is_answered: bool,
    pub frames: Span,
    pub messages: u32,
    pub job: JobId,
}

/// A group that a [`Publish`] reaches.
#[derive(Clone, Copy, Debug)]
pub struct Push {
    pub step: u32,
    pub target: Target,
}

/// What one shard found for its jobs.
#[derive(Debug)]
pub struct Matches {
    /// One for each job.
    pub counts: Vec<u64>,
    /// Ordered by core and then by step, so that a core reads only its own.
    pub pushes: Vec<Push>,
    /// Where each core's pushes start, and where the last end. Empty unless they go to several.
    starts: Vec<u32>,
    /// The members of the groups in `pushes`, added up.
    pub subscribers: u64,
    /// The cores in `pushes`.
    destinations: CoreSet,
}

impl Matches {
    /// `pushes` are in the order of their steps.
    pub fn new(counts: Vec<u64>, mut pushes: Vec<Push>, subscribers: u64) -> Self {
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
    pub fn pushes_to(&self, core: CoreId) -> &[Push] {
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
fn sort_by_core(pushes: &[Push], highest: CoreId) -> (Vec<Push>, Vec<u32>) {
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
    /// The shards that have jobs here.
    pub fn shards(&self) -> CoreSet {
        self.plan.shards.iter().copied().collect()
    }

    pub fn part_of(&self, shard: CoreId) -> &Part {
        let index = self.plan.shards.iter().position(|&other| other == shard);
        &self.plan.parts[index.expect("a batch goes only to the shards that have jobs")]
    }

    /// Whether it comes from the endpoint, which has no shard.
    pub fn is_remote(&self) -> bool {
        self.plan.is_remote
    }

    pub fn matches(&self) -> impl Iterator<Item = &Matches> {
        self.plan.parts.iter().map(Part::matches)
    }

    /// The cores that must apply this batch, once it has been matched.
    pub fn destinations(&self) -> CoreSet {
        let mut cores = CoreSet::default();
        cores.insert(self.origin);
        if let Some(endpoint) = self.plan.endpoint {
            cores.insert(endpoint);
        }
        for matches in self.matches() {
            cores.insert_all(matches.destinations);
        }
        cores
    }

    #[inline]
    pub fn count(&self, job: JobId) -> u64 {
        self.plan.parts[usize::from(job.part)].matches().counts[job.index as usize]
    }

    #[inline]
    pub fn publish_of(&self, push: Push) -> &Publish {
        let step = self.plan.steps[push.step as usize].as_publish();
        step.expect("only a publish makes pushes")
    }

    /// One core's pushes from all shards, in the order of their steps. Comparing them would cost
    /// a mispredicted branch each, so their steps are marked in a bitmap, which is read in order.
    pub fn merge_pushes(&self, core: CoreId) -> Vec<Push> {
        let lists = || self.matches().map(|matches| matches.pushes_to(core));
        let mut pushes = Vec::with_capacity(lists().map(<[Push]>::len).sum());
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
