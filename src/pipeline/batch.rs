//! The unit of work that crosses cores.
//!
//! The origin writes a batch and then freezes it. Each shard adds its own
//! [`Answers`], once, and home cores only read.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::core_set::CoreSet;
use super::credit::Loan;
use super::survey::Survey;
use super::{Block, Hold};
use crate::client::ClientId;
use crate::resp::{Protocol, Span};
use crate::routing::{CoreId, GroupId, Kind, NameHash, Target, Traffic};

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
    pub loan: Arc<Loan>,
}

/// What is to be done with the input.
pub struct Plan {
    /// When it was complete, in the process's uptime.
    pub made_at: Duration,
    /// Bytes that the origin made itself: replies, and the names in subscription changes.
    pub text: Vec<u8>,
    pub steps: Vec<Step>,
    pub surveys: Vec<Box<dyn Survey>>,
    /// Released when the batch is flushed.
    pub holds: Vec<Arc<Hold>>,
    /// The gate to other nodes, if there is one and this has something for it.
    pub gate: Option<CoreId>,
    /// One for each shard.
    pub parts: Box<[Part]>,
}

impl Plan {
    pub fn has_long_replies(&self) -> bool {
        self.text.len() >= LONG_REPLIES_BYTES || !self.surveys.is_empty()
    }
}

#[derive(Default)]
pub struct Part {
    pub jobs: Vec<Job>,
    pub answers: OnceLock<Answers>,
}

/// Work for the match stage. Each job gets one [`Outcome`].
#[derive(Clone, Copy, Debug)]
pub enum Job {
    Route(Route),
    /// This name and the next two are in the batch's text.
    Join(Target, NameHash, Span),
    Leave(Target, NameHash, Span),
    CountSubscribers(Kind, NameHash, Span),
    CountPatterns,
    Survey(usize),
}

/// Finds the subscribers for a [`Publish`].
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub kind: Kind,
    pub hash: NameHash,
    /// In the batch's input.
    pub channel: Span,
    pub traffic: Traffic,
}

/// Where a job, and later its outcome, is found.
#[derive(Clone, Copy, Debug)]
pub struct JobId {
    pub shard: CoreId,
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
    Survey(ClientId, Protocol, usize),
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

/// What one shard found for its jobs.
#[derive(Debug, Default)]
pub struct Answers {
    pub outcomes: Vec<Outcome>,
    pub targets: Vec<Target>,
    /// The members of `targets`, added up.
    pub subscribers: u64,
    /// The cores in `targets`.
    pub destinations: CoreSet,
}

impl Answers {
    #[inline]
    pub fn add(&mut self, target: Target) {
        self.destinations.insert(target.core);
        self.targets.push(target);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub count: u64,
    /// This job's range of [`Answers::targets`].
    pub targets: Span,
}

impl Batch {
    /// The shards that have jobs here.
    pub fn shards(&self) -> CoreSet {
        let parts = (0..).map(CoreId).zip(&self.plan.parts);
        let busy = parts.filter(|(_, part)| !part.jobs.is_empty());
        busy.map(|(shard, _)| shard).collect()
    }

    /// Whether it comes from the gate, which has no shard.
    pub fn is_remote(&self) -> bool {
        self.origin.index() == self.plan.parts.len()
    }

    pub fn answers(&self) -> impl Iterator<Item = &Answers> {
        self.plan.parts.iter().filter_map(|part| part.answers.get())
    }

    /// The cores that must apply this batch, once it has been matched.
    pub fn destinations(&self) -> CoreSet {
        let mut cores = CoreSet::default();
        cores.insert(self.origin);
        if let Some(gate) = self.plan.gate {
            cores.insert(gate);
        }
        for answers in self.answers() {
            cores.insert_all(answers.destinations);
        }
        cores
    }

    #[inline]
    pub fn outcome(&self, job: JobId) -> (u64, &[Target]) {
        let answers = self.plan.parts[job.shard.index()].answers.get();
        let answers = answers.expect("a batch is released only once it is matched");
        let Outcome { count, targets } = answers.outcomes[job.index as usize];
        (count, &answers.targets[targets.start..targets.end])
    }
}
