//! Writes the replies that a batch's steps stand for, or has them held until NATS has the batch.

use std::ops::RangeInclusive;

use crate::ids::{ClientId, Ticket};
use crate::output::{HeldReply, Lane, Outboxes};
use crate::pipeline::batch::{Batch, Step};
use crate::resp::{Protocol, Writer};

/// An outbox's limits are checked between appends.
const RUNS_AT_ONCE: usize = 1024;
/// A query's reply of this size keeps a buffer of its own, and counts as a listing until it is read.
const LISTING_BYTES: usize = 32 << 10;

pub struct Replies<'a> {
    pub outboxes: &'a mut Outboxes,
    pub lane: Lane,
    pub batch: &'a Batch,
}

impl Replies<'_> {
    /// Answers the first step and those that go with it, and returns their number.
    #[inline(never)]
    pub fn answer(mut self, steps: &[Step]) -> usize {
        match steps[0] {
            // It is one command, so no message may come between its parts. The `EndExec`
            // that stops this has no reply.
            Step::BeginExec(_) => {
                let mut answered = 1;
                while !matches!(steps[answered], Step::EndExec) {
                    answered += self.answer_alike(&steps[answered..]);
                }
                answered
            }
            Step::BeginCapture(index) => {
                let captured = capture(self.batch, index, steps);
                if self.outboxes.holds_replies() {
                    // The script goes on at once, and only its own reply waits.
                    for run in steps[..captured].iter().filter_map(Step::as_run) {
                        self.hold(run.client, self.own_ticket(), &[], 0);
                    }
                }
                captured
            }
            // It may receive its own message, which must precede its next reply.
            Step::Publish(run) if self.outboxes.is_subscribed(run.client) => {
                self.answer_alike(&steps[..1])
            }
            _ => self.answer_alike(steps),
        }
    }

    fn answer_alike(&mut self, steps: &[Step]) -> usize {
        let batch = self.batch;
        match steps[0] {
            Step::Publish(run) if self.outboxes.holds_replies() => {
                return self.hold_publishes(run.client, steps);
            }
            Step::Publish(run) if run.is_answered => {
                return self.answer_publishes(run.client, steps);
            }
            Step::Count(client, job) => {
                self.reply(client, |out| write_counts(out, batch.count(job), 1))
            }
            Step::Reply(client, text) => self.reply(client, |out| {
                out.extend_from_slice(text.of(&batch.plan.text));
            }),
            Step::ScriptReply(client, text, first_ticket) => {
                let tickets = first_ticket..=self.outboxes.last_held_ticket();
                self.hold(client, tickets, text.of(&batch.plan.text), 1);
            }
            Step::CoreQuery(client, protocol, index) => {
                let mut reply = Vec::new();
                batch.plan.queries[index].answer(&mut Writer::new(&mut reply, protocol));
                match reply.len() {
                    ..LISTING_BYTES => self.reply(client, |out| out.append(&mut reply)),
                    _ => self.outboxes.append_listing(client, reply),
                }
            }
            _ => {}
        }
        1
    }

    fn answer_publishes(&mut self, client: ClientId, steps: &[Step]) -> usize {
        let (batch, mut answered) = (self.batch, 0);
        let runs = steps.iter().take(RUNS_AT_ONCE).map_while(Step::as_run);
        self.reply(client, |out| {
            for run in runs.take_while(|run| run.client == client && run.is_answered) {
                write_counts(out, batch.count(run.job), run.traffic.messages);
                answered += 1;
            }
        });
        // A sealed client takes no bytes, but its step is dealt with.
        answered.max(1)
    }

    #[inline(never)]
    fn hold_publishes(&mut self, client: ClientId, steps: &[Step]) -> usize {
        let (batch, mut answered, mut text) = (self.batch, 0, Vec::new());
        let runs = steps.iter().take(RUNS_AT_ONCE).map_while(Step::as_run);
        for run in runs.take_while(|run| run.client == client) {
            text.clear();
            write_counts(&mut text, batch.count(run.job), 1);
            let times = u64::from(run.is_answered) * run.traffic.messages;
            self.hold(client, self.own_ticket(), &text, times);
            answered += 1;
        }
        answered
    }

    fn hold(&mut self, client: ClientId, tickets: RangeInclusive<Ticket>, text: &[u8], times: u64) {
        let reply = HeldReply {
            tickets,
            made_at: self.batch.plan.made_at,
            text: text.into(),
            times,
        };
        self.outboxes.hold(client, reply);
    }

    fn own_ticket(&self) -> RangeInclusive<Ticket> {
        self.batch.ticket..=self.batch.ticket
    }

    #[inline(always)]
    fn reply(&mut self, client: ClientId, write: impl FnOnce(&mut Vec<u8>)) {
        self.outboxes
            .append(client, self.lane, |outbox| write(outbox.tail()));
    }
}

/// Writes the reply to a script's call, and returns the number of its steps.
#[inline(never)]
fn capture(batch: &Batch, index: usize, steps: &[Step]) -> usize {
    let mut reply = Vec::new();
    let end = steps
        .iter()
        .position(|step| matches!(step, Step::EndCapture));
    let steps = &steps[..end.expect("a capture ends in its batch")];
    for step in steps {
        match *step {
            Step::Publish(run) => write_counts(&mut reply, batch.count(run.job), 1),
            Step::Count(_, job) => write_counts(&mut reply, batch.count(job), 1),
            Step::Reply(_, text) => reply.extend_from_slice(text.of(&batch.plan.text)),
            Step::CoreQuery(_, protocol, query) => {
                batch.plan.queries[query].answer(&mut Writer::new(&mut reply, protocol));
            }
            _ => {}
        }
    }
    _ = batch.plan.captures[index].set(reply);
    steps.len()
}

#[inline(always)]
fn write_counts(out: &mut Vec<u8>, count: u64, times: u64) {
    let start = out.len();
    Writer::new(out, Protocol::Resp2).integer(count);
    if times > 1 {
        let end = start + (out.len() - start) * times as usize;
        while out.len() < end {
            out.extend_from_within(start..out.len().min(start + end - out.len()));
        }
    }
}
