//! The unit in which publishes are parsed, matched and delivered.

use super::JobId;
use crate::ids::{ClientId, Kind};
use crate::resp::{Span, parse_payload, relabel};
use crate::routing::{Traffic, same_name};

/// A *run* is adjacent publishes of one client to one channel. Its spans are in the batch's input.
#[derive(Clone, Copy, Debug)]
pub struct PublishRun {
    pub client: ClientId,
    /// False under CLIENT REPLY OFF.
    pub is_answered: bool,
    pub kind: Kind,
    /// The requests, which are relabelled in place as the messages.
    pub frames: Span,
    pub channel: Span,
    pub traffic: Traffic,
    /// Finds the run's subscribers. It is set when the run joins a batch.
    pub job: JobId,
}

impl PublishRun {
    /// The one request at `start`, which has these two arguments.
    #[inline(always)]
    pub fn new(
        (client, is_answered): (ClientId, bool),
        kind: Kind,
        start: usize,
        [channel, payload]: [Span; 2],
    ) -> Self {
        Self {
            client,
            is_answered,
            kind,
            frames: Span::new(start, payload.end + 2),
            channel,
            traffic: Traffic::of_one(payload.len()),
            job: JobId::default(),
        }
    }

    /// Takes in the next request, if it is whole and only its payload differs. One comparison
    /// with the first then stands for all parsing and checking. So the first keeps its label
    /// until the builder has the run.
    #[inline(always)]
    pub fn extend(&mut self, input: &mut [u8]) -> bool {
        let (head, start) = (
            &input[self.frames.start..self.channel.end + 2],
            self.frames.end,
        );
        if let Some(next_head) = input.get(start..start + head.len())
            && same_name(next_head, head)
            && let Some(payload) = parse_payload(input, start + head.len())
        {
            relabel(&mut input[start..], self.kind);
            self.frames.end = payload.end + 2;
            self.traffic += Traffic::of_one(payload.len());
            return true;
        }
        false
    }
}
