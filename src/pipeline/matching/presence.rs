//! Tells the watchers when a channel gains its first subscriber or loses its last.

use crate::ids::{Kind, Ticket};
use crate::pipeline::batch::{Batch, Content, Job, OptionPushes, Presence, Step};
use crate::resp::Span;
use crate::routing::{NameHash, OptionRoutes};

/// The channel whose subscribers a job changes, if it does.
pub fn changed_channel(job: &Job, batch: &Batch) -> Option<(NameHash, Span)> {
    let (target, hash, name) = match *job {
        Job::Join(target, hash, name) | Job::Leave(target, hash, name) => (target, hash, name),
        Job::SetRemote(index) => {
            let count = &batch.plan.remote_counts[index];
            (count.target, count.hash, count.name)
        }
        _ => return None,
    };
    (target.kind == Kind::Channel).then_some((hash, name))
}

/// Remembers how far it has looked through a batch's steps, since jobs come in their order.
#[derive(Default)]
pub struct Announcer {
    ticket: Ticket,
    change_step: usize,
    /// The first step after the command of which that change is a part.
    command_end: usize,
}

impl Announcer {
    pub fn announce(
        &mut self,
        presence: Presence,
        routes: &OptionRoutes,
        batch: &Batch,
        out: &mut Option<Box<OptionPushes>>,
    ) {
        routes.for_each_watch(presence.channel.of(&batch.plan.text), |key| {
            for &(target, _) in routes.get(key).groups() {
                if target.core.is_local() {
                    let step = self.last_step(batch, presence.channel);
                    let out = out.get_or_insert_default();
                    out.add(step, target, Content::Presence(presence));
                }
            }
        });
    }

    /// The step after which a change is announced. The client that made it may be a watcher too,
    /// and must first get all acks of its command.
    fn last_step(&mut self, batch: &Batch, channel: Span) -> u32 {
        if batch.plan.is_remote {
            return u32::MAX;
        } else if self.ticket != batch.ticket {
            (self.ticket, self.change_step, self.command_end) = (batch.ticket, 0, 0);
        }
        let steps = &batch.plan.steps;
        let change = |step: &Step| match *step {
            Step::Join(client, Kind::Channel, _, name)
            | Step::Leave(client, Kind::Channel, _, name) => Some((client, name)),
            _ => None,
        };
        let client = loop {
            match change(&steps[self.change_step]) {
                Some((client, name)) if name == channel => break client,
                _ => self.change_step += 1,
            }
        };
        if self.command_end <= self.change_step {
            let goes_on = |step: &&Step| match **step {
                Step::Reply(other, _) => other == client,
                _ => change(step).is_some_and(|(other, _)| other == client),
            };
            let rest = steps[self.change_step..].iter();
            self.command_end = self.change_step + rest.take_while(goes_on).count();
        }
        self.command_end as u32 - 1
    }
}
