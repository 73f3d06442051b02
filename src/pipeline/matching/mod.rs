//! The matching stage: runs one shard's jobs against tables that no other core touches.
//!
//! It changes only the shard's routes, and adds its [`Matches`] to the batch.

mod presence;
mod shares;

use super::batch::{Batch, CoreQuery, Job, Match, Matches, OptionPushes, Presence, prefetch};
use crate::counters::Counters;
use crate::ids::{CoreId, Kind};
use crate::resp::Span;
use crate::routing::{QueueStates, Routes, Sample};
use presence::Announcer;
use shares::Splitter;

/// Has a query look at the whole core, of which the shard knows only these two parts.
pub type AskCore<'a> = &'a mut dyn FnMut(&dyn CoreQuery, &Routes, &mut Counters);

pub struct Shard {
    id: CoreId,
    routes: Routes,
    splitter: Splitter,
    announcer: Announcer,
    /// Those of the batch that is being matched.
    option_pushes: Option<Box<OptionPushes>>,
}

impl Shard {
    pub fn new(
        id: CoreId,
        shards: usize,
        queue_states: QueueStates,
        cluster_enabled: bool,
    ) -> Self {
        let mut routes = Routes::default();
        routes.options.counts_own_node_only = cluster_enabled;
        Self {
            id,
            routes,
            splitter: Splitter::new(queue_states, shards),
            announcer: Announcer::default(),
            option_pushes: None,
        }
    }

    pub fn routes(&self) -> &Routes {
        &self.routes
    }

    pub fn run_jobs(&mut self, batch: &Batch, counters: &mut Counters, ask: AskCore) {
        let (part, input): (_, &[u8]) = (batch.part_of(self.id), &batch.input);
        let mut counts = Vec::with_capacity(part.jobs.len());
        let mut pushes = Vec::with_capacity(part.jobs.len());
        let mut subscribers = 0;
        let runs = part.jobs.iter().filter_map(|job| match *job {
            Job::Route(step, hash) => Some((batch.run_at(step), hash)),
            _ => None,
        });
        if batch.origin != self.id {
            // A name may be empty, but a CRLF follows it.
            let names = runs.clone().map(|(run, _)| run.channel);
            prefetch::for_reading(input, names.map(|name| Span::new(name.start, name.end + 1)));
            prefetch::for_writing(&mut counts);
            prefetch::for_writing(&mut pushes);
        }
        let channels = runs.map(|(run, hash)| (run.kind, hash, run.channel.of(input)));
        self.routes.warm(channels);
        for job in &part.jobs {
            let Job::Route(step, hash) = *job else {
                counts.push(self.run_other(job, batch, counters, ask));
                continue;
            };
            let run = batch.run_at(step);
            let (channel, add) = (run.channel.of(input), |target| {
                pushes.push(Match { step, target })
            });
            let count = self.routes.route(run.kind, hash, channel, run.traffic, add);
            counters.publishes += run.traffic.messages;
            counters.deliveries += run.traffic.messages * count.local;
            subscribers += count.local;
            let mut receivers = count.total();
            if self.routes.options.has_queue_groups() {
                receivers += self.splitter.add_run(&self.routes.options, batch, step);
            }
            counts.push(receivers);
        }
        self.split_shares(batch, counters);
        let sample_at = |index: usize| {
            let Job::Route(step, hash) = part.jobs[index] else {
                return None;
            };
            let run = batch.run_at(step);
            Some(Sample {
                kind: run.kind,
                hash,
                name: run.channel.of(input),
                traffic: run.traffic,
                receivers: counts[index],
            })
        };
        let recent = &mut self.routes.recent;
        recent.sample(batch.plan.made_at, part.jobs.len(), sample_at);
        let mut matches = Matches::new(counts, pushes, subscribers);
        if let Some(mut options) = self.option_pushes.take() {
            options.sort();
            matches.options = Some(options);
        }
        let stored = part.matches.set(matches);
        stored.expect("a shard sees a batch once");
    }

    #[inline]
    fn split_shares(&mut self, batch: &Batch, counters: &mut Counters) {
        if self.splitter.has_pending() {
            let out = self.option_pushes.get_or_insert_default();
            counters.deliveries += self.splitter.split(&mut self.routes.options, batch, out);
        }
    }

    /// Kept out of the loop over publishes, which then fits its registers.
    #[inline(never)]
    fn run_other(
        &mut self,
        job: &Job,
        batch: &Batch,
        counters: &mut Counters,
        ask: AskCore,
    ) -> u64 {
        self.split_shares(batch, counters);
        let watched =
            (self.routes.options.has_watches()).then(|| presence::changed_channel(job, batch));
        let Some((hash, channel)) = watched.flatten() else {
            return self.run_job(job, batch, counters, ask);
        };
        let find = |routes: &Routes| {
            (routes.table(Kind::Channel)).find(hash, channel.of(&batch.plan.text))
        };
        let before = find(&self.routes);
        let count = self.run_job(job, batch, counters, ask);
        if let Some(key) = before.xor(find(&self.routes)) {
            let presence = Presence {
                channel,
                has_subscriber: before.is_none(),
                shard: self.id,
                key,
            };
            let (routes, out) = (&self.routes.options, &mut self.option_pushes);
            self.announcer.announce(presence, routes, batch, out);
        }
        count
    }

    fn run_job(&mut self, job: &Job, batch: &Batch, counters: &mut Counters, ask: AskCore) -> u64 {
        let (routes, text) = (&mut self.routes, &*batch.plan.text);
        match *job {
            Job::Route(..) => unreachable!("publishes are routed by the caller"),
            Job::Join(target, hash, name) => return routes.join(hash, name.of(text), target),
            Job::Leave(target, hash, name) => return routes.leave(hash, name.of(text), target),
            Job::SetRemote(index) => {
                let it = &batch.plan.remote_counts[index];
                routes.set_remote(it.hash, it.name.of(text), it.target, it.subscribers);
            }
            Job::CountSubscribers(kind, hash, channel) => {
                return routes.subscribers(kind, hash, channel.of(text));
            }
            Job::CountPatterns => return routes.pattern_count() as u64,
            Job::CoreQuery(index) => ask(&*batch.plan.queries[index], routes, counters),
        }
        0
    }
}
