//! The origin's stage: turns commands into a batch's plan.

use std::mem;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use smallvec::SmallVec;

use super::query::CoreQuery;
use super::run::Requests;
use super::{Job, JobId, Part, Plan, Publish, Route, Step, prefetch};
use crate::ids::{ClientId, CoreId, GroupId, Kind, PerKind};
use crate::resp::{Protocol, Span, Writer, relabel};
use crate::routing::{
    Addition, Admission, NameHash, NameHasher, NameTable, Refusal, SubscriptionUsage, Target,
};
use crate::sync::Pause;

const FORESEEN_STEPS: usize = 1024;
const FORESEEN_TEXT_BYTES: usize = 32 << 10;

/// Who publishes, and how that is to be answered.
#[derive(Clone, Copy)]
pub struct Publisher {
    pub client: ClientId,
    pub is_answered: bool,
}

pub struct BatchBuilder {
    core: CoreId,
    endpoint: Option<CoreId>,
    hasher: NameHasher,
    /// This core's groups, with the number of members that each will have once
    /// the plan is applied. A key is a [`GroupId`]. It can be reused at once,
    /// because every later stage sees the leave before the next join.
    groups: PerKind<NameTable<u32>>,
    pub admission: Admission,
    plan: Plan,
    /// For each shard, its index among the plan's parts.
    part_of: Box<[Option<u16>]>,
    /// The capacity with which a part starts.
    foreseen_jobs: usize,
    has_published: bool,
}

impl BatchBuilder {
    pub fn new(
        core: CoreId,
        shards: usize,
        hasher: NameHasher,
        endpoint: Option<CoreId>,
        usage: Arc<SubscriptionUsage>,
    ) -> Self {
        Self {
            core,
            endpoint,
            hasher,
            groups: PerKind::default(),
            admission: Admission::new(usage, shards),
            plan: empty_plan(),
            part_of: vec![None; shards].into(),
            foreseen_jobs: 0,
            has_published: false,
        }
    }

    /// A measure of the work planned so far, which is 0 only if there is none.
    pub fn size(&self) -> usize {
        self.plan.steps.len() + self.plan.queries.len() + self.plan.pauses.len()
    }

    pub fn text_bytes(&self) -> usize {
        self.plan.text.len()
    }

    pub fn hasher(&self) -> &NameHasher {
        &self.hasher
    }

    pub fn core(&self) -> CoreId {
        self.core
    }

    /// Whether the batch will hold its credit until it is flushed, because of long replies or
    /// of something published since this was last asked.
    pub fn take_is_heavy(&mut self) -> bool {
        mem::take(&mut self.has_published) || self.plan.has_long_replies()
    }

    pub fn has_groups(&self) -> bool {
        Kind::ALL.iter().any(|&kind| !self.groups[kind].is_empty())
    }

    pub fn take(&mut self, now: Duration) -> Plan {
        self.plan.made_at = now;
        self.plan.is_remote = self.core.index() == self.part_of.len();
        self.admission.post();
        // The next batch is likely to be about as large, and growing copies.
        let mut next = empty_plan();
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

    /// Publishes requests, which become the messages.
    #[inline(always)]
    pub fn publish(&mut self, publisher: Publisher, input: &mut [u8], requests: Requests) {
        let Requests {
            kind,
            frames,
            channel,
            traffic,
        } = requests;
        let Publisher {
            client,
            is_answered,
        } = publisher;
        let hash = self.hasher.hash(channel.of(input));
        relabel(&mut input[frames.start..], kind);
        self.has_published = true;
        self.plan.endpoint = self.endpoint;
        let route = Route {
            kind,
            step: self.plan.steps.len() as u32,
            hash,
            channel,
            traffic,
        };
        let job = self.job(self.owner(hash), Job::Route(route));
        self.step(Step::Publish(Publish {
            client,
            is_answered,
            frames,
            messages: traffic.messages as u32,
            job,
        }));
    }

    /// Makes room for subscriptions to all of the names, which must then be joined, or to none.
    pub fn admit<'a>(
        &mut self,
        session_id: u64,
        kind: Kind,
        names: impl Iterator<Item = &'a [u8]> + Clone,
        is_member: impl Fn(GroupId) -> bool,
    ) -> Result<(), Refusal> {
        let look_up = |name: &[u8]| match self.groups[kind].find(self.hasher.hash(name), name) {
            Some(group) if is_member(GroupId(group)) => Addition::Nothing,
            Some(_) => Addition::Member,
            None => Addition::Group,
        };
        self.admission.admit(session_id, kind, names, look_up)
    }

    /// Subscribes the client, unless `is_new` says that it is in the name's group already.
    pub fn join(
        &mut self,
        client: ClientId,
        kind: Kind,
        name: &[u8],
        is_new: impl FnOnce(GroupId) -> bool,
    ) {
        let hash = self.hasher.hash(name);
        let group = GroupId(self.groups[kind].find_or_insert(hash, name));
        if !is_new(group) {
            return self.admission.add(kind, name, Addition::Nothing);
        }
        let members = self.groups[kind].value_mut(group.0);
        *members += 1;
        self.admission.add(kind, name, addition_of_member(*members));
        let name = append(&mut self.plan.text, name);
        self.change(kind, hash, Job::Join(self.target(kind, group), hash, name));
        self.step(Step::Join(client, kind, group, name));
    }

    /// Unsubscribes the client from a group that it is in.
    pub fn leave(&mut self, client: ClientId, kind: Kind, group: GroupId) {
        let groups = &mut self.groups[kind];
        let hash = self.hasher.hash(groups.name(group.0));
        let name = append(&mut self.plan.text, groups.name(group.0));
        let members = groups.value_mut(group.0);
        self.admission
            .remove(kind, name.of(&self.plan.text), addition_of_member(*members));
        *members -= 1;
        if *members == 0 {
            groups.remove(hash, group.0);
        }
        self.change(kind, hash, Job::Leave(self.target(kind, group), hash, name));
        self.step(Step::Leave(client, kind, group));
    }

    pub fn find_group(&self, kind: Kind, name: &[u8]) -> Option<GroupId> {
        self.groups[kind]
            .find(self.hasher.hash(name), name)
            .map(GroupId)
    }

    pub fn group_name(&self, kind: Kind, group: GroupId) -> &[u8] {
        self.groups[kind].name(group.0)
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
    pub fn survey(&mut self, survey: Box<dyn CoreQuery>, reply_to: Option<(ClientId, Protocol)>) {
        let index = self.plan.queries.len();
        self.plan.queries.push(survey);
        self.broadcast(Job::CoreQuery(index));
        if let Some((client, protocol)) = reply_to {
            self.step(Step::CoreQuery(client, protocol, index));
        }
    }

    /// Keeps a hold until every core has applied this batch and flushed what that made.
    pub fn keep(&mut self, hold: Arc<Pause>) {
        self.plan.pauses.push(hold);
    }

    pub fn set_protocol(&mut self, client: ClientId, protocol: Protocol) {
        self.step(Step::SetProtocol(client, protocol));
    }

    pub fn begin_exec(&mut self, client: ClientId) {
        self.step(Step::BeginExec(client));
    }

    pub fn end_exec(&mut self) {
        self.step(Step::EndExec);
    }

    /// Ends the client's output after what is planned so far.
    pub fn seal(&mut self, client: ClientId) {
        self.step(Step::Seal(client));
    }

    /// Frees a sealed client that has left all its groups.
    pub fn retire(&mut self, client: ClientId) {
        self.step(Step::Retire(client));
    }

    fn change(&mut self, kind: Kind, hash: NameHash, job: Job) {
        if kind == Kind::Pattern {
            self.broadcast(job);
        } else {
            self.job(self.owner(hash), job);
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
    fn step(&mut self, step: Step) {
        self.plan.steps.push(step);
    }

    #[inline]
    fn owner(&self, hash: NameHash) -> CoreId {
        hash.owner(self.part_of.len())
    }

    fn target(&self, kind: Kind, group: GroupId) -> Target {
        let core = self.core;
        Target { core, kind, group }
    }
}

fn addition_of_member(number: u32) -> Addition {
    if number == 1 {
        Addition::Group
    } else {
        Addition::Member
    }
}

fn empty_plan() -> Plan {
    Plan {
        made_at: Duration::ZERO,
        text: Vec::new(),
        steps: Vec::new(),
        queries: Vec::new(),
        pauses: Vec::new(),
        endpoint: None,
        is_remote: false,
        shards: SmallVec::new(),
        parts: Vec::new(),
    }
}

fn append(text: &mut Vec<u8>, bytes: &[u8]) -> Span {
    text.extend_from_slice(bytes);
    Span::new(text.len() - bytes.len(), text.len())
}
