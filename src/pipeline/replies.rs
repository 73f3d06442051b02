//! Writes the replies that a batch's steps stand for.

use super::batch::{Batch, REFUSED, Step};
use super::outboxes::{Lane, Outboxes};
use crate::client::ClientId;
use crate::resp::{Protocol, Writer};
use crate::telemetry::Eviction;

const REFUSAL: &[u8] = b"-ERR not published: too many patterns must be tried for this message, \
    or for those sent together with it\r\n";

pub struct Replies<'a> {
    pub outboxes: &'a mut Outboxes,
    pub lane: Lane,
}

impl Replies<'_> {
    #[inline(always)]
    pub fn answer(&mut self, batch: &Batch, step: &Step) {
        match *step {
            Step::Publish(run) if run.is_answered => {
                self.count(run.client, batch.outcome(run.job).0, run.messages)
            }
            // It has asked for no errors, and must not take its messages for delivered.
            Step::Publish(run) if batch.outcome(run.job).0 == REFUSED => {
                self.outboxes.evict(run.client, Eviction::Patterns)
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
    fn reply(&mut self, client: ClientId, write: impl FnOnce(&mut Vec<u8>)) {
        self.outboxes.append(
            client,
            self.lane,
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
}
