//! Puts a published run into the outboxes of this core's subscribers.

use rustc_hash::FxHashSet;

use super::cohorts::Cohorts;
use super::framing::{Framing, Messages, SHARE_BODY_BYTES, Sharing};
use super::members::{GroupMembers, Members};
use super::pieces::Piece;
use crate::output::{Chunk, Lane, Outboxes};
use crate::pipeline::batch::{Batch, Match};
use crate::routing::{CACHED_NAMES, Target};

/// A batch's fan-out can be gigabytes. When this much waits for the core, it writes first.
const MAX_UNFLUSHED_BYTES: usize = 64 << 20;
/// With a small budget, the limit is this part of it. Unflushed bytes are not charged to it.
const BUDGET_PARTS: usize = 16;

pub struct FanOut {
    pub groups: GroupMembers,
    cohorts: Cohorts,
    /// The pushes that are made already, of a run that has run out of room.
    pushes_made: usize,
    room_bytes: usize,
    pub made: PushTotals,
    pub flushed: PushTotals,
}

/// The pushes that a core has made since its start.
#[derive(Clone, Copy, Default)]
pub struct PushTotals {
    pub deliveries: u64,
    /// About what they have taken in memory.
    bytes: usize,
}

impl FanOut {
    pub fn new() -> Self {
        Self {
            groups: GroupMembers::default(),
            cohorts: Cohorts::default(),
            pushes_made: 0,
            room_bytes: MAX_UNFLUSHED_BYTES,
            made: PushTotals::default(),
            flushed: PushTotals::default(),
        }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.made.bytes - self.flushed.bytes < self.room_bytes
    }

    pub fn fit_to_budget(&mut self, budget_bytes: usize) {
        self.room_bytes = (budget_bytes / BUDGET_PARTS).clamp(1, MAX_UNFLUSHED_BYTES);
    }

    /// Counts pushes that were made elsewhere.
    pub fn count(&mut self, deliveries: u64, bytes: usize) {
        self.made.deliveries += deliveries;
        self.made.bytes += bytes;
    }

    /// Loads the groups that a batch reaches, so that their cache misses overlap.
    pub fn warm(&self, pushes: &[Match]) {
        if self.groups.len() > CACHED_NAMES {
            pushes.iter().for_each(|push| self.groups.warm(push.target));
        }
    }

    /// Nothing else may be written to a subscriber, and no group may change, before
    /// [`end_stretch`](Self::end_stretch).
    pub fn begin_stretch(&mut self, pushes: &[Match], outboxes: &Outboxes) {
        let targets = pushes.iter().map(|push| push.target);
        self.cohorts.form(targets, &self.groups, outboxes);
    }

    #[inline]
    pub fn end_stretch(&mut self, outboxes: &mut Outboxes) {
        if self.cohorts.are_formed() {
            self.made.bytes += self.cohorts.dissolve(outboxes);
        }
    }

    /// Makes the pushes of the steps before `end` for as long as there is room, and returns the
    /// number of those whose step it has finished.
    #[inline(never)]
    pub fn publish_each(
        &mut self,
        batch: &Batch,
        pushes: &[Match],
        end: usize,
        outboxes: &mut Outboxes,
    ) -> usize {
        let mut rest = pushes;
        while let [first, others @ ..] = rest
            && (first.step as usize) < end
            && self.has_room()
        {
            let run = batch.run_at(first.step);
            let run = Messages::new(&batch.input, run.frames, run.traffic.messages as usize);
            if others.first().is_none_or(|next| next.step != first.step) {
                self.push(&run, first.target, outboxes);
                rest = others;
            } else {
                rest = self.push_to_several(&run, rest, outboxes);
            }
        }
        pushes.len() - rest.len()
    }

    /// Makes the pushes of the first step. Returns the rest, or all if it has run out of room.
    #[inline(never)]
    fn push_to_several<'a>(
        &mut self,
        run: &Messages,
        pushes: &'a [Match],
        outboxes: &mut Outboxes,
    ) -> &'a [Match] {
        let alike = pushes.iter().take_while(|push| push.step == pushes[0].step);
        let (own, rest) = pushes.split_at(alike.count());
        let targets = own.iter().map(|push| push.target);
        // Whoever gets a message twice must get both before the next message.
        let must_split = run.messages() > 1 && self.overlap(targets.clone());
        let mut index = 0;
        let mut push_to_each = |run: &Messages| {
            for target in targets.clone() {
                if index == self.pushes_made {
                    if !self.has_room() {
                        return false;
                    }
                    self.push(run, target, outboxes);
                    self.pushes_made += 1;
                }
                index += 1;
            }
            true
        };
        let is_done = match must_split {
            true => run.split().all(|message| push_to_each(&message)),
            false => push_to_each(run),
        };
        if !is_done {
            return pushes;
        }
        self.pushes_made = 0;
        rest
    }

    #[inline(never)]
    pub fn push_piece(&mut self, piece: Piece, batch: &Batch, outboxes: &mut Outboxes) {
        let (frames, messages) = (piece.share.frames, piece.share.messages as usize);
        let run = Messages::new(&batch.input, frames, messages);
        let Some(client) = piece.member else {
            return self.push(&run, piece.target, outboxes);
        };
        let framing = Framing::new(&run, self.groups.pmessage_head(piece.target));
        self.made.deliveries += messages as u64;
        self.made.bytes += framing.copied_bytes();
        outboxes.append(client, Lane::Pushes, |outbox| {
            match frames.len() < SHARE_BODY_BYTES * messages {
                true => framing.copy_to(outbox),
                false => Sharing::new(framing).append_to(outbox),
            }
        });
    }

    #[inline(always)]
    fn push(&mut self, run: &Messages, target: Target, outboxes: &mut Outboxes) {
        let framing = Framing::new(run, self.groups.pmessage_head(target));
        let members = self.groups.members(target);
        self.made.deliveries += (run.messages() * members.len()) as u64;
        if self.cohorts.are_formed() {
            self.made.bytes += self.cohorts.push(framing, target, outboxes);
        } else if let (Members::Few(Some(client)), true) = (&members, framing.is_short()) {
            self.made.bytes += framing.copied_bytes();
            outboxes.append(
                *client,
                Lane::Pushes,
                #[inline(always)]
                |outbox| framing.copy_to(outbox),
            );
        } else if !framing.is_short() || outboxes.has_slow_consumers() {
            self.made.bytes += framing.copied_bytes() + members.len() * size_of::<Chunk>();
            share(framing, members, outboxes);
        } else {
            self.made.bytes += framing.copied_bytes() * members.len();
            for client in members {
                outboxes.append(
                    client,
                    Lane::Pushes,
                    #[inline(always)]
                    |outbox| framing.copy_to(outbox),
                );
            }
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
