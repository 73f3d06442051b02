//! The delivery stage's part in subscriptions with an option.

use super::{Cursor, Delivery};
use crate::ids::{ClientId, GroupId};
use crate::output::Outboxes;
use crate::pipeline::batch::Content;
use crate::routing::{OptionPattern, PatternOption};

impl Delivery {
    /// Whether [`on_flushed`](Self::on_flushed) has anything to do.
    #[inline]
    pub fn follows_backlogs(&self) -> bool {
        !self.queue_groups.is_empty()
    }

    /// Call after a write to a client's socket, which may have begun or ended a backlog.
    #[inline(never)]
    pub fn on_flushed(&mut self, client: ClientId, outboxes: &Outboxes) {
        let is_blocked = is_blocked(client, outboxes);
        self.queue_groups.set_blocked(client, is_blocked);
    }

    pub(super) fn join_option(
        &mut self,
        client: ClientId,
        group: GroupId,
        pattern: &[u8],
        outboxes: &Outboxes,
    ) {
        if OptionPattern::option_of(pattern) == Some(PatternOption::Group) {
            let is_blocked = is_blocked(client, outboxes);
            self.queue_groups.join(client, group, pattern, is_blocked);
        }
    }

    pub(super) fn leave_option(&mut self, client: ClientId, group: GroupId) {
        self.queue_groups.leave(client, group);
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
        };
        self.fan_out.count(deliveries, bytes);
    }
}

fn is_blocked(client: ClientId, outboxes: &Outboxes) -> bool {
    outboxes.slow_consumer(client).is_some()
}
