//! The unit of work that crosses cores.
//!
//! The origin writes a batch and then freezes it. Each shard adds its own
//! [`Matches`], once, and the subscribers' cores only read.

mod builder;
mod credit;
mod matches;
mod option_pushes;
pub mod prefetch;
mod query;
mod run;
mod spent;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use smallvec::SmallVec;

pub use builder::BatchBuilder;
pub use credit::{Credit, CreditLevel, CreditPermit, Limits};
pub use matches::{Match, Matches};
pub use option_pushes::{
    Content, GivenShare, NodeShares, OptionPush, OptionPushes, Presence, Share,
};
pub use query::{Clients, CloseRequest, CoreQuery, CoreView, core_query};
pub use run::PublishRun;
pub use spent::{SpentParts, WayBack};

use crate::ids::{ClientId, CoreId, CoreSet, GroupId, Kind, Ticket};
use crate::output::Block;
use crate::resp::{Protocol, Span};
use crate::routing::{NameHash, Target};
use crate::sync::Pause;

const LONG_REPLIES_BYTES: usize = 32 << 10;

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
    pub way_back: Option<WayBack>,
}

impl Drop for Batch {
    fn drop(&mut self) {
        if let Some(origin) = &self.way_back {
            _ = origin.send(std::mem::take(&mut self.plan.parts));
        }
    }
}

/// What is to be done with the input.
#[derive(Default)]
pub struct Plan {
    /// When the plan was complete, in the process's uptime.
    pub made_at: Duration,
    /// Bytes that the origin made itself: replies, and the names in subscription changes.
    pub text: Vec<u8>,
    pub steps: Vec<Step>,
    /// What MONITOR shows of the batch's commands, and the number of cores that must look for
    /// monitors: all of them if there are lines, and otherwise 0.
    pub monitor_lines: Vec<u8>,
    pub monitor_cores: u16,
    pub queries: Vec<Box<dyn CoreQuery>>,
    /// Where the replies to scripts' calls go.
    pub captures: Vec<Arc<OnceLock<Vec<u8>>>>,
    /// These end when the batch has been flushed.
    pub pauses: Vec<Arc<Pause>>,
    /// The cluster endpoint, if there is one and the batch has messages for other nodes.
    pub endpoint: Option<CoreId>,
    /// The same, if the batch changes this node's numbers of subscribers.
    pub changes_to: Option<CoreId>,
    pub remote_counts: Vec<RemoteCount>,
    /// In the order of their steps.
    pub given_shares: Vec<GivenShare>,
    /// Whether the batch comes from the cluster endpoint.
    pub is_remote: bool,
    /// Whether its messages come from a bridged Redis, through this node or another.
    pub is_bridged: bool,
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

/// Another node's number of subscribers to a name, which is in the batch's text.
pub struct RemoteCount {
    pub target: Target,
    pub hash: NameHash,
    pub name: Span,
    pub subscribers: u32,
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

/// Work for the matching stage. Each job yields one of [`Matches::counts`].
#[derive(Clone, Copy, Debug)]
pub enum Job {
    /// Finds the subscribers of the run at this index of the steps.
    Route(u32, NameHash),
    /// This name and the next two are in the batch's text. A join or a leave yields this node's
    /// number of subscribers afterwards.
    Join(Target, NameHash, Span),
    Leave(Target, NameHash, Span),
    CountSubscribers(Kind, NameHash, Span),
    CountPatterns,
    /// An index into the plan's remote counts.
    SetRemote(usize),
    CoreQuery(usize),
}

/// Where a job, and later its count, is found.
#[derive(Clone, Copy, Debug, Default)]
pub struct JobId {
    pub part: u16,
    pub index: u32,
}

/// Work for the delivery stage, in the order of the commands.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Publish(PublishRun),
    /// A ready-made reply in the batch's text.
    Reply(ClientId, Span),
    /// Like `Reply`, for a script whose publishes have this ticket or later ones. It waits for
    /// NATS in their place.
    ScriptReply(ClientId, Span, Ticket),
    /// Keeps the pause at this index going while too much of the client's output waits for NATS.
    AwaitRelease(ClientId, usize),
    /// Replies with the number that a job found.
    Count(ClientId, JobId),
    /// Replies with the answer to the query at this index.
    CoreQuery(ClientId, Protocol, usize),
    /// The span is the name, in the batch's text.
    Join(ClientId, Kind, GroupId, Span),
    Leave(ClientId, Kind, GroupId, Span),
    /// Begins a watcher's listing, or begins it anew. The span is its pattern.
    BeginListing(ClientId, GroupId, Span),
    /// Follows the query for a slice of such a listing.
    WriteListingSlice,
    SetProtocol(ClientId, Protocol),
    /// These two take effect at this offset in the batch's monitor lines.
    StartMonitor(ClientId, usize),
    StopMonitor(ClientId, usize),
    /// The steps up to the next `EndExec` make one reply, which no push may split.
    BeginExec(ClientId),
    EndExec,
    /// The reply of the steps up to the next `EndCapture` goes to the capture at this index.
    BeginCapture(usize),
    EndCapture,
    /// Nothing more is written to this client.
    Seal(ClientId),
    /// No later step names this client.
    Retire(ClientId),
}

impl Step {
    #[inline]
    pub fn as_run(&self) -> Option<&PublishRun> {
        match self {
            Self::Publish(run) => Some(run),
            _ => None,
        }
    }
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

    pub fn matches(&self) -> impl Iterator<Item = &Matches> {
        self.plan.parts.iter().map(Part::matches)
    }

    /// The cores that must apply this batch, once it has been matched.
    pub fn destinations(&self) -> CoreSet {
        let mut cores = CoreSet::default();
        if self.origin != CoreId::BRIDGE {
            cores.insert(self.origin);
        }
        if let Some(endpoint) = self.plan.endpoint.or(self.plan.changes_to) {
            cores.insert(endpoint);
        }
        (0..self.plan.monitor_cores).for_each(|core| cores.insert(CoreId(core)));
        for matches in self.matches() {
            cores.insert_all(matches.destinations);
            if let Some(options) = &matches.options {
                cores.insert_all(options.destinations);
            }
        }
        cores
    }

    /// This node's number of subscribers after each join and leave, in order for each name.
    pub fn changes(&self) -> impl Iterator<Item = (Kind, &[u8], u64)> {
        let parts = self.plan.changes_to.map_or(&[][..], |_| &self.plan.parts);
        parts.iter().enumerate().flat_map(move |(index, part)| {
            let jobs = part.jobs.iter().zip(&part.matches().counts);
            jobs.filter_map(move |(job, &count)| match *job {
                // Every part has the changes to patterns.
                Job::Join(Target { kind, .. }, _, name)
                | Job::Leave(Target { kind, .. }, _, name)
                    if index == 0 || kind != Kind::Pattern =>
                {
                    Some((kind, name.of(&self.plan.text), count))
                }
                _ => None,
            })
        })
    }

    #[inline]
    pub fn count(&self, job: JobId) -> u64 {
        self.plan.parts[usize::from(job.part)].matches().counts[job.index as usize]
    }

    #[inline]
    pub fn run_at(&self, step: u32) -> &PublishRun {
        let run = self.plan.steps[step as usize].as_run();
        run.expect("jobs and pushes name only the steps of runs")
    }
}
