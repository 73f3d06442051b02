//! Parses one subscriber's input, and checks and times its deliveries. No sockets.
//!
//! Frames that match the template take the fast path. Anything else, including a frame that a read
//! cut short, goes to the general parser. Payloads are skipped as they arrive, never gathered.

use super::checker::Checker;
use super::recorder::Recorder;
use super::template::FrameTemplate;
use crate::protocol::{CRLF, Frame, ProtocolError};
use crate::stamp::{STAMP_BYTES, Stamp};

pub struct Subscriber {
    pub checker: Checker,
    /// The server has pinged and awaits a pong.
    pub pinged: bool,
    partial: Option<PartialDelivery>,
}

/// A delivery whose head has been read, but not its end.
struct PartialDelivery {
    stamp: Option<Stamp>,
    payload_bytes: usize,
    unread_bytes: usize,
}

impl Subscriber {
    pub fn new(checker: Checker) -> Self {
        Self {
            checker,
            pinged: false,
            partial: None,
        }
    }

    /// Reads deliveries, and returns the bytes used. The rest must be offered again, with more.
    pub fn handle_input(
        &mut self,
        input: &[u8],
        now_ns: u64,
        template: &FrameTemplate,
        recorder: &mut Recorder,
    ) -> Result<usize, ProtocolError> {
        let mut rest = input;
        loop {
            let progressed = if self.partial.is_some() {
                self.take_payload(&mut rest, now_ns, template, recorder)?
            } else {
                rest = self.take_expected(rest, now_ns, template, recorder);
                self.take_head(&mut rest, template)?
            };
            if !progressed {
                return Ok(input.len() - rest.len());
            }
        }
    }

    /// The fast path. Kept out of line so that its loop has the registers to itself.
    #[inline(never)]
    fn take_expected<'a>(
        &mut self,
        mut input: &'a [u8],
        now_ns: u64,
        template: &FrameTemplate,
        recorder: &mut Recorder,
    ) -> &'a [u8] {
        let (mut run_sent_ns, mut run_length) = (0, 0);
        while let Some(payload) = template.payload(input) {
            input = &input[template.frame_bytes..];
            let Some(stamp) = Stamp::decode(payload) else {
                self.checker.count_unstamped();
                continue;
            };
            if self.checker.check(stamp) {
                if stamp.sent_ns != run_sent_ns {
                    recorder.record(run_sent_ns, now_ns, run_length);
                    (run_sent_ns, run_length) = (stamp.sent_ns, 0);
                }
                run_length += 1;
            }
        }
        recorder.record(run_sent_ns, now_ns, run_length);
        input
    }

    /// Takes any frame, but of a delivery only the head. Returns false if it needs more bytes.
    fn take_head(
        &mut self,
        input: &mut &[u8],
        template: &FrameTemplate,
    ) -> Result<bool, ProtocolError> {
        if input.is_empty() {
            return Ok(false);
        }
        let Some((frame, length)) = template.protocol.parse(input)? else {
            return Ok(false);
        };
        let rest = &input[length..];
        match frame {
            Frame::Delivery { payload_bytes } => {
                let Some(start) = rest.get(..payload_bytes.min(STAMP_BYTES)) else {
                    return Ok(false);
                };
                self.partial = Some(PartialDelivery {
                    stamp: Stamp::decode(start),
                    payload_bytes,
                    unread_bytes: payload_bytes,
                });
            }
            Frame::Ping => self.pinged = true,
            Frame::Notice => {}
            Frame::Answer => return Err(ProtocolError::unexpected(input)),
        }
        *input = rest;
        Ok(true)
    }

    /// Skips what there is of the arriving payload. Returns false if it needs more bytes.
    fn take_payload(
        &mut self,
        input: &mut &[u8],
        now_ns: u64,
        template: &FrameTemplate,
        recorder: &mut Recorder,
    ) -> Result<bool, ProtocolError> {
        let Some(arrived) = self.partial.take_if(|partial| {
            let skipped = partial.unread_bytes.min(input.len());
            partial.unread_bytes -= skipped;
            *input = &input[skipped..];
            input.len() >= CRLF.len()
        }) else {
            return Ok(false);
        };
        let rest = input.strip_prefix(CRLF);
        *input = rest.ok_or_else(|| ProtocolError::unexpected(input))?;
        match arrived.stamp {
            _ if arrived.payload_bytes != template.payload_bytes => {
                self.checker.count_misdelivered()
            }
            None => self.checker.count_unstamped(),
            Some(stamp) => {
                let is_new = self.checker.check(stamp);
                recorder.record(stamp.sent_ns, now_ns, is_new.into());
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Protocol;
    use crate::report::Faults;
    use crate::topology::tests::topology;

    fn delivery(protocol: Protocol, sequence: u32, payload_bytes: usize) -> Vec<u8> {
        let [(subscription, channel), _] = topology("").opposite_names();
        let stamp = Stamp {
            stream: 0,
            sequence,
            sent_ns: 100 + u64::from(sequence / 4),
        };
        let mut payload = stamp.encode().to_vec();
        payload.resize(payload_bytes, b'\n');
        let head = protocol.delivery_head(&subscription, &channel, payload_bytes);
        [head.as_bytes(), &payload, CRLF].concat()
    }

    #[test]
    fn the_result_is_the_same_wherever_reads_end() {
        for protocol in [Protocol::Resp2, Protocol::Resp3, Protocol::Nats] {
            for payload_bytes in [0, 15, 16, 100] {
                let template = FrameTemplate::new(protocol, &topology(""), payload_bytes);
                let mut frames =
                    Vec::from_iter((0..8).map(|n| delivery(protocol, n, payload_bytes)));
                frames.insert(3, delivery(protocol, 3, payload_bytes + 1));
                let bytes = frames.concat();
                for read_bytes in 1..=bytes.len() {
                    let mut subscriber = Subscriber::new(Checker::new(&[0]));
                    let mut recorder = Recorder::new(0);
                    let mut input = Vec::new();
                    for read in bytes.chunks(read_bytes) {
                        input.extend(read);
                        let used = subscriber.handle_input(&input, 500, &template, &mut recorder);
                        input.drain(..used.unwrap());
                    }
                    let one_misdelivered = Faults {
                        misdelivered: 1,
                        ..Faults::default()
                    };
                    let timed = if payload_bytes < STAMP_BYTES { 0 } else { 4 };
                    assert_eq!(input, b"");
                    assert_eq!(subscriber.checker.received(), 8);
                    assert_eq!(subscriber.checker.faults(), one_misdelivered);
                    assert_eq!(recorder.histogram.len(), 2 * timed);
                    assert_eq!(recorder.histogram.count_at(399), timed);
                }
            }
        }
    }
}
