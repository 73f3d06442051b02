//! The deliver stage: applies released batches, in ticket order, to one core's connections.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::Ledger;
use super::batch::{Batch, Publish, Step};
use super::frames::{Framing, Run, Sharing};
use super::groups::{Groups, Members};
use super::outboxes::{Lane, Outboxes};
use crate::client::ClientId;
use crate::resp::{Protocol, Writer};
use crate::routing::{CoreId, Target};

pub struct Delivery {
    core: CoreId,
    groups: Groups,
    pub outboxes: Outboxes,
    /// The messages that the current batch has put in outboxes.
    deliveries: u64,
    /// The lane for the current batch's replies.
    reply_lane: Lane,
    /// Applied batches, each kept until its pushes have been offered to their
    /// sockets. That holds back their credit, so when this core is the
    /// bottleneck the publishers slow down and no backlog builds up.
    unflushed: VecDeque<Unflushed>,
}

struct Unflushed {
    batch: Arc<Batch>,
    mark: u64,
    deliveries: u64,
}

impl Delivery {
    pub fn new(core: CoreId, ledger: Ledger) -> Self {
        Self {
            core,
            groups: Groups::default(),
            outboxes: Outboxes::new(ledger),
            deliveries: 0,
            reply_lane: Lane::Replies,
            unflushed: VecDeque::new(),
        }
    }

    pub fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    pub fn apply(&mut self, batch: Arc<Batch>) {
        for answers in batch.answers() {
            answers
                .targets
                .iter()
                .for_each(|&target| self.groups.warm(target));
        }
        // Long replies queue and hold credit like pushes, or they could outrun their socket.
        let has_long_replies = batch.origin == self.core && batch.plan.has_long_replies();
        if batch.origin == self.core {
            self.reply_lane = if has_long_replies {
                Lane::Pushes
            } else {
                Lane::Replies
            };
            self.apply_own(&batch);
        } else {
            for step in &batch.plan.steps {
                if let Step::Publish(publish) = step {
                    self.fan_out(&batch, publish);
                }
            }
        }
        let (mark, deliveries) = (self.outboxes.mark(), std::mem::take(&mut self.deliveries));
        if has_long_replies || deliveries > 0 {
            self.unflushed.push_back(Unflushed {
                batch,
                mark,
                deliveries,
            });
        }
    }

    /// Lets go of the oldest batch if it is flushed, and gives its time and its deliveries.
    #[inline]
    pub fn pop_flushed(&mut self) -> Option<(Duration, u64)> {
        if !self.outboxes.has_flushed(self.unflushed.front()?.mark) {
            return None;
        }
        let flushed = self.unflushed.pop_front()?;
        Some((flushed.batch.plan.made_at, flushed.deliveries))
    }

    /// A command's reply precedes the messages that it causes, and an EXEC is one command.
    fn apply_own(&mut self, batch: &Batch) {
        let mut steps = batch.plan.steps.iter();
        while let Some(step) = steps.next() {
            if let Step::BeginExec = step {
                let in_exec = |step: &&Step| !matches!(step, Step::EndExec);
                for step in steps.clone().take_while(in_exec) {
                    self.answer(batch, step);
                }
                for step in steps.by_ref().take_while(in_exec) {
                    self.take_effect(batch, step);
                }
            } else {
                self.answer(batch, step);
                self.take_effect(batch, step);
            }
        }
    }

    #[inline(always)]
    fn answer(&mut self, batch: &Batch, step: &Step) {
        match *step {
            Step::Publish(run) if run.is_answered => {
                self.count(run.client, batch.outcome(run.job).0, run.messages)
            }
            Step::Count(client, job) => self.count(client, batch.outcome(job).0, 1),
            Step::Reply(client, text) => self.reply(client, |out| {
                out.extend_from_slice(text.of(&batch.plan.text));
            }),
            Step::Survey(client, protocol, index) => self.reply(client, |out| {
                batch.plan.surveys[index].answer(&mut Writer::new(out, protocol));
            }),
            _ => {}
        }
    }

    #[inline(always)]
    fn take_effect(&mut self, batch: &Batch, step: &Step) {
        match *step {
            Step::Publish(ref publish) => self.fan_out(batch, publish),
            Step::Join(client, kind, group, name) => {
                self.groups
                    .join(client, kind, group, name.of(&batch.plan.text));
                self.outboxes.count_subscription(client, 1);
            }
            Step::Leave(client, kind, group) => {
                self.groups.leave(client, kind, group);
                self.outboxes.count_subscription(client, -1);
            }
            Step::SetProtocol(client, protocol) => self.outboxes.set_protocol(client, protocol),
            Step::Seal(client) => self.outboxes.seal(client),
            Step::Retire(client) => self.outboxes.retire(client),
            _ => {}
        }
    }

    #[inline(always)]
    fn reply(&mut self, client: ClientId, write: impl FnOnce(&mut Vec<u8>)) {
        self.outboxes.append(
            client,
            self.reply_lane,
            #[inline(always)]
            |outbox| write(outbox.tail()),
        );
    }

    #[inline(always)]
    fn count(&mut self, client: ClientId, count: u64, times: u32) {
        self.reply(
            client,
            #[inline(always)]
            |out| {
                let start = out.len();
                Writer::new(out, Protocol::Resp2).integer(count);
                let total_bytes = (out.len() - start) * times as usize;
                while out.len() - start < total_bytes {
                    let written_bytes = out.len() - start;
                    out.extend_from_within(
                        start..start + written_bytes.min(total_bytes - written_bytes),
                    );
                }
            },
        );
    }

    #[inline(always)]
    fn fan_out(&mut self, batch: &Batch, publish: &Publish) {
        let run = Run::new(&batch.input, publish.frames, publish.messages as usize);
        match batch.outcome(publish.job).1 {
            [target] if target.core == self.core => self.push(&run, *target),
            [] | [_] => {}
            targets => self.fan_out_to_several(&run, targets),
        }
    }

    #[inline(never)]
    fn fan_out_to_several(&mut self, run: &Run, targets: &[Target]) {
        let core = self.core;
        let local = targets.iter().copied().filter(|target| target.core == core);
        if run.messages() > 1 && local.clone().count() > 1 && self.overlap(local.clone()) {
            // Whoever gets a message twice must get both before the next message.
            for message in run.split() {
                local.clone().for_each(|target| self.push(&message, target));
            }
        } else {
            local.for_each(|target| self.push(run, target));
        }
    }

    #[inline(always)]
    fn push(&mut self, run: &Run, target: Target) {
        let framing = Framing::new(run, self.groups.pmessage_head(target));
        let members = self.groups.members(target);
        self.deliveries += (run.messages() * members.len()) as u64;
        if !framing.is_short()
            || matches!(members, Members::Many(_)) && self.outboxes.has_laggards()
        {
            return share(framing, members, &mut self.outboxes);
        }
        for client in members {
            self.outboxes.append(
                client,
                Lane::Pushes,
                #[inline(always)]
                |outbox| framing.copy_to(outbox),
            );
        }
    }

    /// Whether some client is in more than one of the groups.
    fn overlap(&self, targets: impl Iterator<Item = Target>) -> bool {
        let mut seen = FxHashSet::default();
        let mut members = targets.flat_map(|target| self.groups.members(target));
        !members.all(|client| seen.insert(client))
    }
}

#[inline(never)]
fn share(framing: Framing, members: Members, outboxes: &mut Outboxes) {
    let mut sharing = Sharing::new(framing);
    for client in members {
        outboxes.append(client, Lane::Pushes, |outbox| sharing.append_to(outbox));
    }
}
