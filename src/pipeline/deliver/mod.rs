//! The delivery stage: applies matched batches, in ticket order, to one core's outboxes.
//!
//! It owns the members of that core's groups, and touches no socket.

mod cohorts;
mod fan_out;
mod framing;
mod members;
mod options;
mod pieces;
mod queue_groups;
mod replies;
mod watchers;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::batch::{Batch, Step, prefetch};
use crate::ids::{ClientId, CoreId, Kind};
use crate::output::{Chunk, Lane, Outboxes};
use crate::pipeline::batch::{CreditPermit, Match, OptionPush, PublishRun};
use crate::routing::QueueStates;
use crate::sync::Pause;
use fan_out::FanOut;
use fan_out::PushTotals;
use framing::SHARE_BODY_BYTES;
use pieces::Pieces;
use queue_groups::QueueGroups;
use replies::Replies;
use watchers::Watchers;

/// A shorter stretch cannot repay its cohorts.
const LEAST_STRETCH_STEPS: usize = 4;
/// About one read. Lack of room ends a stretch, and the next must not look through all of a huge EXEC.
const MOST_STRETCH_STEPS: usize = 8192;

pub struct Delivery {
    core: CoreId,
    fan_out: FanOut,
    queue_groups: QueueGroups,
    watchers: Watchers,
    /// Each monitor, and where its part of the current batch's lines starts.
    monitors: Vec<(ClientId, usize)>,
    /// A batch that is applied in part. No later one may come between its slices.
    unfinished: Option<Cursor>,
    /// The lane for the current batch's replies.
    reply_lane: Lane,
    unflushed: VecDeque<AppliedBatch>,
}

/// What is kept of a batch until its pushes have been offered to the sockets. That keeps its
/// credit, so when this core is the bottleneck the publishers slow down and no backlog builds up.
/// Its buffers are not kept: the next batch gets them while they are still in the cache.
struct AppliedBatch {
    _credit: Arc<CreditPermit>,
    _pauses: Vec<Arc<Pause>>,
    made_at: Duration,
    mark: u64,
    /// These include the batch's own pushes.
    totals: PushTotals,
}

struct Cursor {
    batch: Arc<Batch>,
    is_wide: bool,
    next_step: usize,
    /// Several steps may be answered before the first of them takes effect.
    next_unanswered: usize,
    /// This core's pushes, unless one shard has found them all.
    merged: Vec<Match>,
    next_push: usize,
    /// Those that have yet to be made.
    option_pushes: VecDeque<OptionPush>,
    /// What is left of the run at `next_step`. It precedes everything else.
    pieces: Pieces,
}

impl Cursor {
    fn new(batch: Arc<Batch>, core: CoreId) -> Self {
        let merged = match batch.plan.parts.len() {
            0 | 1 => Vec::new(),
            _ => batch.merge_pushes(core),
        };
        Self {
            is_wide: cohorts::is_wide(&batch),
            option_pushes: batch.merge_option_pushes(core).into(),
            pieces: Pieces::default(),
            batch,
            next_step: 0,
            next_unanswered: 0,
            merged,
            next_push: 0,
        }
    }

    fn is_finished(&self) -> bool {
        self.next_step >= self.batch.plan.steps.len() && self.option_pushes.is_empty()
    }

    /// How many steps come before the next push for an option, or before the batch's end.
    fn step_limit(&self) -> usize {
        let steps = &self.batch.plan.steps;
        match self.option_pushes.front() {
            _ if !self.pieces.is_empty() => self.next_step,
            None => steps.len(),
            // Such a run's publisher is no subscriber, so its reply need not come first.
            Some(push) if self.has_several_messages(push.step) => push.step as usize,
            Some(push) => steps.len().min(push.step as usize + 1),
        }
    }

    fn has_several_messages(&self, step: u32) -> bool {
        let run = self
            .batch
            .plan
            .steps
            .get(step as usize)
            .and_then(Step::as_run);
        run.is_some_and(|run| run.traffic.messages > 1)
    }

    /// Those that `core` has yet to make, in the order of their steps.
    #[inline]
    fn pushes(&self, core: CoreId) -> &[Match] {
        let all = match &*self.batch.plan.parts {
            [part] => part.matches().pushes_to(core),
            _ => &self.merged,
        };
        &all[self.next_push..]
    }
}

impl Delivery {
    pub fn new(core: CoreId, cores: usize, queue_states: QueueStates) -> Self {
        Self {
            core,
            fan_out: FanOut::new(),
            queue_groups: QueueGroups::new(core, cores, queue_states),
            watchers: Watchers::new(cores),
            monitors: Vec::new(),
            unfinished: None,
            reply_lane: Lane::Replies,
            unflushed: VecDeque::new(),
        }
    }

    pub fn fit_to_budget(&mut self, budget_bytes: usize) {
        self.fan_out.fit_to_budget(budget_bytes);
    }

    pub fn has_groups(&self) -> bool {
        self.fan_out.groups.len() > 0
    }

    pub fn is_in_mid_batch(&self) -> bool {
        self.unfinished.is_some()
    }

    pub fn wants_batch(&self) -> bool {
        self.fan_out.has_room() && !self.is_in_mid_batch()
    }

    /// When the oldest batch was made whose pushes have yet to be flushed.
    pub fn unflushed_since(&self) -> Option<Duration> {
        self.unflushed.front().map(|oldest| oldest.made_at)
    }

    /// Applies as much as there is room for of a batch that it wanted, or of the unfinished one.
    /// Returns whether it did anything.
    pub fn apply(&mut self, next_batch: Option<Arc<Batch>>, outboxes: &mut Outboxes) -> bool {
        let fresh = next_batch
            .map(|batch| Cursor::new(batch, self.core))
            .inspect(|cursor| self.warm(cursor));
        let Some(mut cursor) =
            fresh.or_else(|| self.unfinished.take_if(|_| self.fan_out.has_room()))
        else {
            return false;
        };
        // Long replies queue and keep credit like pushes, or they could outrun their socket.
        let has_long_replies =
            cursor.batch.origin == self.core && cursor.batch.plan.has_long_replies();
        self.reply_lane = if has_long_replies {
            Lane::Pushes
        } else {
            Lane::Replies
        };
        let before = self.fan_out.made;
        while !cursor.is_finished() && self.fan_out.has_room() {
            let limit = cursor.step_limit();
            if cursor.next_step >= limit {
                self.push_for_option(&mut cursor, outboxes);
                continue;
            }
            let end = if cursor.is_wide {
                self.begin_stretch(&cursor, outboxes)
            } else {
                limit
            };
            if cursor.batch.origin == self.core {
                self.apply_own_steps(&mut cursor, end, outboxes);
            } else {
                self.publish_until(&mut cursor, end, outboxes);
            }
            self.fan_out.end_stretch(outboxes);
        }
        let totals = self.fan_out.made;
        let has_shown = cursor.is_finished() && self.show(&cursor.batch, outboxes);
        if has_long_replies || has_shown || totals.deliveries > before.deliveries {
            self.unflushed.push_back(AppliedBatch {
                _credit: Arc::clone(&cursor.batch.credit),
                _pauses: cursor.batch.plan.pauses.clone(),
                made_at: cursor.batch.plan.made_at,
                mark: outboxes.mark(),
                totals,
            });
        }
        self.unfinished = (!cursor.is_finished()).then_some(cursor);
        true
    }

    /// Lets go of the oldest batch if it is flushed, and gives its time and its deliveries.
    #[inline]
    pub fn pop_flushed(&mut self, outboxes: &Outboxes) -> Option<(Duration, u64)> {
        if !outboxes.has_flushed(self.unflushed.front()?.mark) {
            return None;
        }
        let AppliedBatch {
            made_at, totals, ..
        } = self.unflushed.pop_front()?;
        let before = std::mem::replace(&mut self.fan_out.flushed, totals);
        Some((made_at, totals.deliveries - before.deliveries))
    }

    /// Gives a batch's lines to this core's monitors, and returns whether there were both.
    fn show(&mut self, batch: &Batch, outboxes: &mut Outboxes) -> bool {
        if self.monitors.is_empty() || batch.plan.monitor_lines.is_empty() {
            return false;
        }
        let lines = Chunk::new(batch.plan.monitor_lines.clone());
        for (client, start) in &mut self.monitors {
            let mut own = lines.clone();
            own.span.start = std::mem::take(start);
            if !own.span.is_empty() {
                outboxes.append(*client, Lane::Pushes, |outbox| outbox.share(own));
            }
        }
        true
    }

    fn warm(&self, cursor: &Cursor) {
        let (batch, pushes) = (&cursor.batch, cursor.pushes(self.core));
        if batch.origin != self.core {
            let frames = pushes.iter().map(|push| batch.run_at(push.step).frames);
            prefetch::for_reading(&batch.input, frames);
        }
        self.fan_out.warm(pushes);
    }

    /// A *stretch* is steps that give subscribers nothing but short runs. Returns where the one
    /// at the cursor ends, or the next step if there is none.
    fn begin_stretch(&mut self, cursor: &Cursor, outboxes: &Outboxes) -> usize {
        let (batch, start) = (&*cursor.batch, cursor.next_step);
        let pushes = cursor.pushes(self.core);
        let before = |end| &pushes[..pushes.partition_point(|push| (push.step as usize) < end)];
        let is_short = |run: &PublishRun| run.frames.len() < SHARE_BODY_BYTES;
        let limit = cursor.step_limit().min(start + MOST_STRETCH_STEPS);
        let end = if batch.origin == self.core {
            let is_bystander = |client| !outboxes.is_subscribed(client);
            let fits = |step: &&Step| match **step {
                Step::Publish(run) => is_short(&run) && is_bystander(run.client),
                Step::Reply(client, _)
                | Step::ScriptReply(client, ..)
                | Step::Count(client, _)
                | Step::BeginExec(client) => is_bystander(client),
                Step::EndExec | Step::BeginCapture(_) | Step::EndCapture => true,
                _ => false,
            };
            let steps = &batch.plan.steps[start..limit];
            start + steps.iter().take_while(fits).count()
        } else {
            let is_long = |push: &&Match| !is_short(batch.run_at(push.step));
            let first_long = before(limit).iter().find(is_long);
            first_long.map_or(limit, |push| push.step as usize)
        };
        if end - start >= LEAST_STRETCH_STEPS {
            self.fan_out.begin_stretch(before(end), outboxes);
        }
        end.max(start + 1)
    }

    /// A command's reply precedes the messages that it causes.
    fn apply_own_steps(&mut self, cursor: &mut Cursor, end: usize, outboxes: &mut Outboxes) {
        while cursor.next_step < end && self.fan_out.has_room() {
            let (batch, index) = (&*cursor.batch, cursor.next_step);
            let steps = &*batch.plan.steps;
            if index >= cursor.next_unanswered {
                let replies = Replies {
                    outboxes,
                    lane: self.reply_lane,
                    batch,
                };
                cursor.next_unanswered = index + replies.answer(&steps[index..]);
            }
            if let Step::Publish(_) = steps[index] {
                let limit = end.min(index + MOST_STRETCH_STEPS);
                let answered = &steps[index..limit.min(cursor.next_unanswered)];
                let publishes = answered.iter().map_while(Step::as_run).count();
                self.publish_until(cursor, index + publishes, outboxes);
            } else {
                self.change_connection(batch, &steps[index], outboxes);
                cursor.next_step += 1;
            }
        }
    }

    /// Looks only at the steps that reach this core, and stops before `end` if room runs out.
    fn publish_until(&mut self, cursor: &mut Cursor, end: usize, outboxes: &mut Outboxes) {
        let (batch, pushes) = (&*cursor.batch, cursor.pushes(self.core));
        let finished = (self.fan_out).publish_each(batch, pushes, end, outboxes);
        let next = pushes.get(finished);
        cursor.next_step = next.map_or(end, |push| end.min(push.step as usize));
        cursor.next_push += finished;
    }

    fn change_connection(&mut self, batch: &Batch, step: &Step, outboxes: &mut Outboxes) {
        match *step {
            Step::Join(client, kind, group, name) => {
                let name = name.of(&batch.plan.text);
                self.fan_out.groups.join(client, kind, group, name);
                if kind == Kind::Pattern {
                    self.join_option(client, group, name, outboxes);
                }
                outboxes.count_subscription(client, 1);
            }
            Step::Leave(client, kind, group, _) => {
                self.fan_out.groups.leave(client, kind, group);
                if kind == Kind::Pattern {
                    self.leave_option(client, group);
                }
                outboxes.count_subscription(client, -1);
            }
            Step::BeginListing(client, group, pattern) => {
                self.begin_listing(client, group, pattern.of(&batch.plan.text), outboxes);
            }
            Step::WriteListingSlice => {
                let (frames, bytes) = self.watchers.write_slice(outboxes);
                self.fan_out.count(frames, bytes);
            }
            Step::SetProtocol(client, protocol) => outboxes.set_protocol(client, protocol),
            Step::StartMonitor(client, start) => self.monitors.push((client, start)),
            Step::StopMonitor(client, end) => {
                for (_, start) in self.monitors.extract_if(.., |(other, _)| *other == client) {
                    let lines = &batch.plan.monitor_lines[start..end];
                    outboxes.append(client, Lane::Pushes, |outbox| outbox.tail().extend(lines));
                }
            }
            Step::AwaitRelease(client, pause) => {
                outboxes.keep_while_hold_is_full(client, &batch.plan.pauses[pause]);
            }
            Step::Seal(client) => outboxes.seal(client),
            Step::Retire(client) => outboxes.retire(client),
            _ => {}
        }
    }
}
