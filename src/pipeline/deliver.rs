//! The deliver stage: applies released batches, in ticket order, to one core's connections.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::Ledger;
use super::batch::{Batch, Publish, REFUSED, Step};
use super::block::Chunk;
use super::frames::{Framing, Run, Sharing};
use super::groups::{Groups, Members};
use super::outboxes::{Lane, Outboxes};
use crate::client::ClientId;
use crate::resp::{Protocol, Writer};
use crate::routing::{CoreId, Target};

/// A batch's fan-out can be gigabytes. When this much waits for the core, it writes first.
const MAX_UNFLUSHED_BYTES: usize = 64 << 20;
/// What a delivery takes in an outbox besides its bytes, at most.
const CHUNK_BYTES: usize = size_of::<Chunk>();
const REFUSAL: &[u8] = b"-ERR not published: too many patterns must be tried for the messages sent together with this one\r\n";

pub struct Delivery {
    core: CoreId,
    groups: Groups,
    pub outboxes: Outboxes,
    /// A batch that is applied in part. No later one may come between its slices.
    paused: Option<Cursor>,
    /// The pushes that the step at its cursor has made already.
    pushes_made: usize,
    /// The messages that the current slice has put in outboxes.
    deliveries: u64,
    /// The memory that messages have taken in outboxes since the start, and how much of that is flushed.
    staged_bytes: usize,
    flushed_bytes: usize,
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
    staged_bytes: usize,
}

struct Cursor {
    batch: Arc<Batch>,
    next_step: usize,
    /// The steps of an EXEC are answered before any of them takes effect.
    next_unanswered: usize,
}

impl Delivery {
    pub fn new(core: CoreId, ledger: Ledger) -> Self {
        Self {
            core,
            groups: Groups::default(),
            outboxes: Outboxes::new(ledger),
            paused: None,
            pushes_made: 0,
            deliveries: 0,
            staged_bytes: 0,
            flushed_bytes: 0,
            reply_lane: Lane::Replies,
            unflushed: VecDeque::new(),
        }
    }

    pub fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    pub fn is_paused(&self) -> bool {
        self.paused.is_some()
    }

    pub fn wants_batch(&self) -> bool {
        self.has_room() && !self.is_paused()
    }

    /// Applies as much as there is room for of a batch that it wanted, or of the paused one.
    /// Returns whether it did anything.
    pub fn apply(&mut self, next_batch: Option<Arc<Batch>>) -> bool {
        if !self.has_room() {
            return false;
        }
        let Some(mut cursor) = next_batch
            .map(|batch| self.begin(batch))
            .or(self.paused.take())
        else {
            return false;
        };
        let batch = Arc::clone(&cursor.batch);
        // Long replies queue and hold credit like pushes, or they could outrun their socket.
        let has_long_replies = batch.origin == self.core && batch.plan.has_long_replies();
        self.reply_lane = if has_long_replies {
            Lane::Pushes
        } else {
            Lane::Replies
        };
        self.apply_steps(&mut cursor);
        self.paused = Some(cursor).filter(|cursor| cursor.next_step < batch.plan.steps.len());
        let deliveries = std::mem::take(&mut self.deliveries);
        if has_long_replies || deliveries > 0 {
            let (mark, staged_bytes) = (self.outboxes.mark(), self.staged_bytes);
            self.unflushed.push_back(Unflushed {
                batch,
                mark,
                deliveries,
                staged_bytes,
            });
        }
        true
    }

    /// Lets go of the oldest batch if it is flushed, and gives its time and its deliveries.
    #[inline]
    pub fn pop_flushed(&mut self) -> Option<(Duration, u64)> {
        if !self.outboxes.has_flushed(self.unflushed.front()?.mark) {
            return None;
        }
        let flushed = self.unflushed.pop_front()?;
        self.flushed_bytes = flushed.staged_bytes;
        Some((flushed.batch.plan.made_at, flushed.deliveries))
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.staged_bytes - self.flushed_bytes < MAX_UNFLUSHED_BYTES
    }

    fn begin(&self, batch: Arc<Batch>) -> Cursor {
        for answers in batch.answers() {
            answers
                .targets
                .iter()
                .for_each(|&target| self.groups.warm(target));
        }
        Cursor {
            batch,
            next_step: 0,
            next_unanswered: 0,
        }
    }

    /// A command's reply precedes the messages that it causes, and an EXEC is one command.
    fn apply_steps(&mut self, cursor: &mut Cursor) {
        let (batch, mut index) = (&*cursor.batch, cursor.next_step);
        let (steps, is_own) = (&*batch.plan.steps, batch.origin == self.core);
        while let Some(step) = steps.get(index)
            && self.has_room()
        {
            match step {
                Step::Publish(publish) if !is_own => self.fan_out(batch, publish),
                _ if !is_own => {}
                Step::BeginExec => {
                    let exec = steps[index..]
                        .iter()
                        .take_while(|step| !matches!(step, Step::EndExec));
                    cursor.next_unanswered = index + exec.clone().count();
                    exec.for_each(|step| self.answer(batch, step));
                }
                _ => {
                    if index >= cursor.next_unanswered {
                        self.answer(batch, step);
                        cursor.next_unanswered = index + 1;
                    }
                    self.take_effect(batch, step);
                }
            }
            index += usize::from(self.pushes_made == 0);
        }
        cursor.next_step = index;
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
                match count {
                    REFUSED => out.extend_from_slice(REFUSAL),
                    _ => _ = Writer::new(out, Protocol::Resp2).integer(count),
                }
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
        let mut index = 0;
        let is_done =
            if run.messages() > 1 && local.clone().count() > 1 && self.overlap(local.clone()) {
                // Whoever gets a message twice must get both before the next message.
                run.split()
                    .all(|message| self.push_to_each(&message, local.clone(), &mut index))
            } else {
                self.push_to_each(run, local, &mut index)
            };
        if is_done {
            self.pushes_made = 0;
        }
    }

    /// `index` counts the step's pushes. Returns whether there was room for all.
    fn push_to_each(
        &mut self,
        run: &Run,
        targets: impl Iterator<Item = Target>,
        index: &mut usize,
    ) -> bool {
        for target in targets {
            if *index == self.pushes_made {
                if !self.has_room() {
                    return false;
                }
                self.push(run, target);
                self.pushes_made += 1;
            }
            *index += 1;
        }
        true
    }

    #[inline(always)]
    fn push(&mut self, run: &Run, target: Target) {
        let framing = Framing::new(run, self.groups.pmessage_head(target));
        let members = self.groups.members(target);
        self.deliveries += (run.messages() * members.len()) as u64;
        self.staged_bytes += framing.staged_bytes(members.len()) + members.len() * CHUNK_BYTES;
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
