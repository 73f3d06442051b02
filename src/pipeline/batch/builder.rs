//! Collects what a core's commands want done, as the plan of its next batch.

use std::mem;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::query::CoreQuery;
use super::run::PublishRun;
use super::{Job, JobId, Part, Plan, RemoteCount, Step, prefetch};
use crate::ids::{ClientId, CoreId, GroupId, Kind, Ticket};
use crate::resp::{Protocol, Span, Writer, relabel};
use crate::routing::{NameHash, NameHasher, NamedGroup, Target};
use crate::sync::Pause;

const FORESEEN_STEPS: usize = 1024;
const FORESEEN_TEXT_BYTES: usize = 32 << 10;

pub struct BatchBuilder {
    core: CoreId,
    endpoint: Option<CoreId>,
    hasher: NameHasher,
    plan: Plan,
    /// For each shard, its index among the plan's parts.
    part_of: Box<[Option<u16>]>,
    /// The capacity with which a part starts.
    foreseen_jobs: usize,
    has_published: bool,
}

impl BatchBuilder {
    pub fn new(core: CoreId, shards: usize, hasher: NameHasher, endpoint: Option<CoreId>) -> Self {
        Self {
            core,
            endpoint,
            hasher,
            plan: Plan::default(),
            part_of: vec![None; shards].into(),
            foreseen_jobs: 0,
            has_published: false,
        }
    }

    /// A measure of the work planned so far, which is 0 only if there is none.
    pub fn size(&self) -> usize {
        let plan = &self.plan;
        plan.steps.len() + plan.queries.len() + plan.pauses.len() + plan.monitor_lines.len().min(1)
    }

    pub fn text_bytes(&self) -> usize {
        self.plan.text.len() + self.plan.monitor_lines.len()
    }

    pub fn monitor_lines(&mut self) -> &mut Vec<u8> {
        &mut self.plan.monitor_lines
    }

    pub fn hasher(&self) -> &NameHasher {
        &self.hasher
    }

    pub fn core(&self) -> CoreId {
        self.core
    }

    /// Whether the batch will keep its credit until it is flushed, because of long replies or
    /// of something published since this was last asked.
    pub fn take_is_heavy(&mut self) -> bool {
        mem::take(&mut self.has_published) || self.plan.has_long_replies()
    }

    pub fn take(&mut self, now: Duration) -> Plan {
        self.plan.made_at = now;
        self.plan.is_remote = self.core.index() == self.part_of.len();
        if !self.plan.monitor_lines.is_empty() {
            self.plan.monitor_cores = self.part_of.len() as u16;
        }
        // The next batch is likely to be about as large, and growing copies.
        let mut next = Plan::default();
        next.steps
            .reserve(self.plan.steps.len().min(FORESEEN_STEPS));
        prefetch::for_writing(&mut next.steps);
        next.text
            .reserve(self.plan.text.len().min(FORESEEN_TEXT_BYTES));
        next.parts.reserve_exact(self.plan.parts.len());
        let jobs: usize = self.plan.parts.iter().map(|part| part.jobs.len()).sum();
        // Shares vary, so half of the parts would outgrow the mean.
        let mean_jobs = jobs / self.plan.parts.len().max(1);
        self.foreseen_jobs = (mean_jobs + mean_jobs / 4).min(FORESEEN_STEPS);
        for shard in &self.plan.shards {
            self.part_of[shard.index()] = None;
        }
        mem::replace(&mut self.plan, next)
    }

    pub fn reply(&mut self, client: ClientId, protocol: Protocol, write: impl FnOnce(&mut Writer)) {
        let start = self.plan.text.len();
        write(&mut Writer::new(&mut self.plan.text, protocol));
        let end = self.plan.text.len();
        match self.plan.steps.last_mut() {
            Some(Step::Reply(same, text)) if *same == client && text.end == start => text.end = end,
            _ => self.step(Step::Reply(client, Span::new(start, end))),
        }
    }

    /// See [`Step::ScriptReply`].
    pub fn script_reply(&mut self, client: ClientId, reply: &[u8], first_ticket: Ticket) {
        let text = append(&mut self.plan.text, reply);
        self.step(Step::ScriptReply(client, text, first_ticket));
    }

    /// Turns a run's first request into its message too, and publishes them all.
    #[inline(always)]
    pub fn publish(&mut self, input: &mut [u8], run: PublishRun) {
        let hash = self.hasher.hash(run.channel.of(input));
        relabel(&mut input[run.frames.start..], run.kind);
        self.has_published = true;
        self.plan.endpoint = self.endpoint;
        let step = self.plan.steps.len() as u32;
        let job = self.job(self.owner(hash), Job::Route(step, hash));
        self.step(Step::Publish(PublishRun { job, ..run }));
    }

    pub fn join(&mut self, client: ClientId, group: NamedGroup) {
        let name = self.change(&group, Job::Join);
        self.step(Step::Join(client, group.kind, group.id, name));
    }

    pub fn leave(&mut self, client: ClientId, group: NamedGroup) {
        let name = self.change(&group, Job::Leave);
        self.step(Step::Leave(client, group.kind, group.id, name));
    }

    pub fn begin_listing(&mut self, client: ClientId, group: GroupId, pattern: &[u8]) {
        let pattern = append(&mut self.plan.text, pattern);
        self.step(Step::BeginListing(client, group, pattern));
    }

    /// Keeps the changes so far from the other nodes. Only for those that another batch cancels.
    pub fn hide_changes(&mut self) {
        self.plan.changes_to = None;
    }

    /// Sets the size of a remote group.
    pub fn set_remote(&mut self, target: Target, name: &[u8], subscribers: u32) {
        let (hash, index) = (self.hasher.hash(name), self.plan.remote_counts.len());
        self.plan.remote_counts.push(RemoteCount {
            target,
            hash,
            name: append(&mut self.plan.text, name),
            subscribers,
        });
        self.job_for_name(target.kind, hash, Job::SetRemote(index));
    }

    pub fn count_subscribers(&mut self, client: ClientId, kind: Kind, channel: &[u8]) {
        let hash = self.hasher.hash(channel);
        let channel = append(&mut self.plan.text, channel);
        let job = self.job(self.owner(hash), Job::CountSubscribers(kind, hash, channel));
        self.step(Step::Count(client, job));
    }

    pub fn count_patterns(&mut self, client: ClientId) {
        let job = self.job(self.core, Job::CountPatterns);
        self.step(Step::Count(client, job));
    }

    /// Asks every core, and sends the answer to a client if one is given.
    pub fn query(&mut self, query: Box<dyn CoreQuery>, reply_to: Option<(ClientId, Protocol)>) {
        let index = self.plan.queries.len();
        self.plan.queries.push(query);
        self.broadcast(Job::CoreQuery(index));
        if let Some((client, protocol)) = reply_to {
            self.step(Step::CoreQuery(client, protocol, index));
        }
    }

    /// The reply that is planned until [`end_capture`](Self::end_capture) goes to `reply`, and
    /// not to its client.
    pub fn begin_capture(&mut self, reply: Arc<OnceLock<Vec<u8>>>) {
        self.step(Step::BeginCapture(self.plan.captures.len()));
        self.plan.captures.push(reply);
    }

    pub fn end_capture(&mut self) {
        self.step(Step::EndCapture);
    }

    /// Keeps a pause going until every core has applied this batch and flushed what that made.
    pub fn keep(&mut self, pause: Arc<Pause>) {
        self.plan.pauses.push(pause);
    }

    /// See [`Step::AwaitRelease`].
    pub fn await_release(&mut self, client: ClientId, pause: Arc<Pause>) {
        self.step(Step::AwaitRelease(client, self.plan.pauses.len()));
        self.keep(pause);
    }

    /// For a step that needs no job. The methods above plan the others.
    #[inline]
    pub fn step(&mut self, step: Step) {
        self.plan.steps.push(step);
    }

    /// Tells the shards that know the group's name, and returns where that is in the text.
    fn change(&mut self, group: &NamedGroup, job: fn(Target, NameHash, Span) -> Job) -> Span {
        let name = append(&mut self.plan.text, group.name);
        let target = Target {
            core: self.core,
            kind: group.kind,
            group: group.id,
        };
        self.plan.changes_to = self.endpoint;
        self.job_for_name(group.kind, group.hash, job(target, group.hash, name));
        name
    }

    fn job_for_name(&mut self, kind: Kind, hash: NameHash, job: Job) {
        match kind {
            Kind::Pattern => self.broadcast(job),
            _ => _ = self.job(self.owner(hash), job),
        }
    }

    fn broadcast(&mut self, job: Job) {
        for shard in 0..self.part_of.len() as u16 {
            self.job(CoreId(shard), job);
        }
    }

    #[inline]
    fn job(&mut self, shard: CoreId, job: Job) -> JobId {
        let part = self.part_of[shard.index()].unwrap_or_else(|| self.add_part(shard));
        let jobs = &mut self.plan.parts[usize::from(part)].jobs;
        let index = jobs.len() as u32;
        jobs.push(job);
        JobId { part, index }
    }

    #[cold]
    fn add_part(&mut self, shard: CoreId) -> u16 {
        let part = self.plan.parts.len() as u16;
        self.part_of[shard.index()] = Some(part);
        self.plan.shards.push(shard);
        let mut jobs = Vec::with_capacity(self.foreseen_jobs);
        prefetch::for_writing(&mut jobs);
        self.plan.parts.push(Part {
            jobs,
            matches: OnceLock::new(),
        });
        part
    }

    #[inline]
    fn owner(&self, hash: NameHash) -> CoreId {
        hash.owner(self.part_of.len())
    }
}

fn append(text: &mut Vec<u8>, bytes: &[u8]) -> Span {
    text.extend_from_slice(bytes);
    Span::new(text.len() - bytes.len(), text.len())
}
