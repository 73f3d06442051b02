//! Works out the sizes of a load's frames, so that a bare sender can move the same bytes.

use anyhow::Result;

use super::plan::Plan;
use crate::options::Workload;
use crate::protocol::{CRLF, Protocol};

/// One message of a load, in RESP2 and outside a transaction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Traffic {
    pub publish_bytes: usize,
    pub answer_bytes: usize,
    pub delivery_bytes: usize,
    /// The subscribers for each message. Where audiences differ in size, that of the largest.
    pub fanout: usize,
    pub window_messages: usize,
}

impl Traffic {
    pub fn of(workload: &Workload) -> Result<Self> {
        let plan = Plan::new(Protocol::Resp2, workload)?;
        let head_bytes = plan.publish_head().concat().len() + plan.channels.name_bytes;
        let fanout = plan.topology.audience_size(0);
        Ok(Self {
            publish_bytes: head_bytes + workload.payload_bytes + CRLF.len(),
            answer_bytes: format!(":{fanout}\r\n").len(),
            delivery_bytes: plan.template.frame_bytes,
            fanout,
            window_messages: workload.window_messages(),
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn the_sizes_are_those_of_the_frames() {
        let options = "loadgen --subscribers 10 --patterns 1 --payload 2 --window 5";
        let expected = Traffic {
            publish_bytes: "*3\r\n$7\r\nPUBLISH\r\n$8\r\nload.0.0\r\n$2\r\nxx\r\n".len(),
            answer_bytes: ":10\r\n".len(),
            delivery_bytes:
                "*4\r\n$8\r\npmessage\r\n$8\r\nload.0.*\r\n$8\r\nload.0.0\r\n$2\r\nxx\r\n".len(),
            fanout: 10,
            window_messages: 5,
        };
        let workload = Workload::parse_from(options.split(' '));
        assert_eq!(Traffic::of(&workload).unwrap(), expected);
    }
}
