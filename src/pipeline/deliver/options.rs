//! The delivery stage's part in subscriptions with an option.

use rustc_hash::FxHashSet;

use super::pieces::Piece;
use super::watchers::write_event;
use super::{Cursor, Delivery};
use crate::ids::{ClientId, GroupId};
use crate::output::Outboxes;
use crate::pipeline::batch::{BatchBuilder, Content, OptionPush, Presence, Share};
use crate::routing::{OptionPattern, Target};

impl Delivery {
    /// Whether [`on_flushed`](Self::on_flushed) has anything to do.
    #[inline]
    pub fn follows_backlogs(&self) -> bool {
        !(self.queue_groups.is_empty() && self.watchers.is_empty())
    }

    /// Call after a write to a client's socket, which may have begun or ended a backlog.
    #[inline(never)]
    pub fn on_flushed(&mut self, client: ClientId, outboxes: &Outboxes) {
        let is_blocked = is_blocked(client, outboxes);
        self.queue_groups.set_blocked(client, is_blocked);
        self.watchers.set_blocked(client, is_blocked);
    }

    /// Call whenever a batch has been applied or a backlog may have ended.
    #[inline]
    pub fn continue_listings(
        &mut self,
        batch: &mut BatchBuilder,
        awaits_acks: impl Fn(ClientId) -> bool,
    ) {
        if !self.watchers.is_empty() {
            self.watchers.plan_slice(batch, awaits_acks);
        }
    }

    /// Whether the client has a watch whose listing is unfinished.
    pub fn is_listing(&self, client: ClientId) -> bool {
        self.watchers.is_listing(client)
    }

    pub(super) fn begin_listing(
        &mut self,
        client: ClientId,
        group: GroupId,
        pattern: &[u8],
        outboxes: &Outboxes,
    ) {
        let is_blocked = is_blocked(client, outboxes);
        self.watchers.set_blocked(client, is_blocked);
        self.watchers.begin(client, group, pattern, is_blocked);
    }

    pub(super) fn join_option(
        &mut self,
        client: ClientId,
        group: GroupId,
        pattern: &[u8],
        outboxes: &Outboxes,
    ) {
        if OptionPattern::is_group(pattern) {
            let is_blocked = is_blocked(client, outboxes);
            self.queue_groups.join(client, group, pattern, is_blocked);
        }
    }

    pub(super) fn leave_option(&mut self, client: ClientId, group: GroupId) {
        self.queue_groups.leave(client, group);
        self.watchers.end(client, group);
    }

    /// Makes the cursor's next push for an option.
    #[inline(never)]
    pub(super) fn push_for_option(&mut self, cursor: &mut Cursor, outboxes: &mut Outboxes) {
        if let Some(piece) = cursor.pieces.pop(&cursor.batch.input) {
            return self.fan_out.push_piece(piece, &cursor.batch, outboxes);
        }
        let OptionPush {
            step,
            target,
            content,
        } = cursor.option_pushes[0];
        let batch = &*cursor.batch;
        let is_alone = || {
            cursor.option_pushes.get(1).is_none_or(|it| it.step != step)
                && (cursor.pushes(self.core).first()).is_none_or(|it| it.step != step)
        };
        match content {
            Content::Share(_) if cursor.has_several_messages(step) && !is_alone() => {
                return self.cut_into_pieces(step, cursor);
            }
            Content::Share(share) => {
                let push = |piece| self.fan_out.push_piece(piece, batch, outboxes);
                self.queue_groups.split(target, share, &batch.input, push);
            }
            Content::Presence(presence) => {
                self.announce(target, presence, &batch.plan.text, outboxes);
            }
        }
        cursor.option_pushes.pop_front();
    }

    /// Takes all shares of a run. If a member gets that run through two subscriptions, this takes
    /// the run's other pushes too.
    fn cut_into_pieces(&mut self, step: u32, cursor: &mut Cursor) {
        let (mut seen, mut overlap) = (FxHashSet::default(), false);
        while let Some(&push) = cursor.option_pushes.front().filter(|it| it.step == step)
            && let Content::Share(share) = push.content
        {
            cursor.option_pushes.pop_front();
            let add = |piece: Piece| {
                overlap |= !seen.insert(piece.member);
                cursor.pieces.add(piece);
            };
            (self.queue_groups).split(push.target, share, &cursor.batch.input, add);
        }
        let others = cursor.pushes(self.core).iter();
        let others = others.take_while(|it| it.step == step);
        let mut members = others.flat_map(|it| self.fan_out.groups.members(it.target));
        overlap = overlap || members.any(|client| seen.contains(&Some(client)));
        cursor.pieces.are_interleaved = overlap;
        while overlap
            && let Some(&push) = cursor.pushes(self.core).first()
            && push.step == step
        {
            cursor.next_push += 1;
            cursor.pieces.add(Piece {
                target: push.target,
                member: None,
                share: Share::whole(cursor.batch.run_at(step)),
            });
        }
    }

    fn announce(
        &mut self,
        watch: Target,
        presence: Presence,
        text: &[u8],
        outboxes: &mut Outboxes,
    ) {
        let head = self.fan_out.groups.pmessage_head(watch);
        let head = head.expect("a push follows its join");
        let payload = if presence.has_subscriber { "1" } else { "0" };
        let (mut frames, mut bytes) = (0, 0);
        for client in self.fan_out.groups.members(watch) {
            if self.watchers.has_passed(client, watch.group, &presence) {
                frames += 1;
                bytes += write_event(client, head, presence.channel.of(text), payload, outboxes);
            }
        }
        self.fan_out.count(frames, bytes);
    }
}

fn is_blocked(client: ClientId, outboxes: &Outboxes) -> bool {
    outboxes.slow_consumer(client).is_some()
}
