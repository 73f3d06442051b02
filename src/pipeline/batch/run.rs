//! Finds the runs in a pipeline of publishes.

use crate::ids::Kind;
use crate::resp::{Span, parse_payload, relabel};
use crate::routing::{Traffic, same_name};

/// Adjacent requests that publish to one channel, on their way to becoming its messages.
pub struct Requests {
    pub kind: Kind,
    pub frames: Span,
    pub channel: Span,
    pub traffic: Traffic,
}

impl Requests {
    /// The one request at `start`, which has these two arguments.
    #[inline(always)]
    pub fn new(kind: Kind, start: usize, [channel, payload]: [Span; 2]) -> Self {
        Self {
            kind,
            frames: Span::new(start, payload.end + 2),
            channel,
            traffic: Traffic::of_one(payload.len()),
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
