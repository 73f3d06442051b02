//! The delivery stage's part in subscriptions with an option.

use super::watchers::write_event;
use super::{Cursor, Delivery};
use crate::ids::{ClientId, GroupId};
use crate::output::Outboxes;
use crate::pipeline::batch::{BatchBuilder, Content};
use crate::routing::OptionPattern;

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
        let push = cursor.option_pushes.pop_front().expect("one is due");
        let (batch, group) = (&*cursor.batch, push.target.group);
        let head = self.fan_out.groups.pmessage_head(push.target);
        let head = head.expect("a push follows its join");
        let (deliveries, bytes) = match push.content {
            Content::Share(share) => {
                let bytes = self.queue_groups.push(group, head, share, batch, outboxes);
                (share.messages.into(), bytes)
            }
            Content::Presence(presence) => {
                let channel = presence.channel.of(&batch.plan.text);
                let payload = if presence.has_subscriber { "1" } else { "0" };
                let members = self.fan_out.groups.members(push.target);
                let told = members.filter(|&it| self.watchers.has_passed(it, group, &presence));
                told.fold((0, 0), |(frames, bytes), client| {
                    (
                        frames + 1,
                        bytes + write_event(client, head, channel, payload, outboxes),
                    )
                })
            }
        };
        self.fan_out.count(deliveries, bytes);
    }
}

fn is_blocked(client: ClientId, outboxes: &Outboxes) -> bool {
    outboxes.slow_consumer(client).is_some()
}
