//! Turns requests into bytes and bytes into frames, in any of the wire protocols. No sockets.

mod frame;
mod nats;
mod resp;
mod subscription;

use serde::Serialize;

pub use self::frame::{CRLF, Frame, Parsed, ProtocolError, Request};
pub use self::resp::{EXEC, MULTI};
pub use self::subscription::{Subscription, TopicKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Resp2,
    Resp3,
    Nats,
}

/// What a publisher has been sent.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Replies {
    pub answers: usize,
    pub pinged: bool,
    pub length: usize,
}

impl Protocol {
    pub(crate) fn default_port(self) -> u16 {
        match self {
            Self::Resp2 | Self::Resp3 => 6379,
            Self::Nats => 4222,
        }
    }

    pub(crate) fn handshake(self, user: Option<&str>, password: Option<&str>) -> Request {
        match self {
            Self::Resp2 => resp::handshake(&["PING"], user, password),
            Self::Resp3 => resp::handshake(&["HELLO", "3"], user, password),
            Self::Nats => nats::handshake(user, password),
        }
    }

    pub(crate) fn subscribe(self, subscriptions: &[Subscription]) -> Request {
        match self {
            Self::Resp2 | Self::Resp3 => resp::subscribe(subscriptions),
            Self::Nats => nats::subscribe(subscriptions),
        }
    }

    /// A publish up to its payload, as the text before and after the channel's name.
    pub(crate) fn publish_head(
        self,
        kind: TopicKind,
        name_bytes: usize,
        payload_bytes: usize,
    ) -> [String; 2] {
        match self {
            Self::Resp2 | Self::Resp3 => resp::publish_head(kind, name_bytes, payload_bytes),
            Self::Nats => nats::publish_head(payload_bytes),
        }
    }

    /// What a server is expected to send before a delivery's payload.
    pub(crate) fn delivery_head(
        self,
        subscription: &Subscription,
        channel: &str,
        payload_bytes: usize,
    ) -> String {
        match self {
            Self::Resp2 => resp::delivery_head('*', subscription, channel, payload_bytes),
            Self::Resp3 => resp::delivery_head('>', subscription, channel, payload_bytes),
            Self::Nats => nats::delivery_head(subscription, channel, payload_bytes),
        }
    }

    /// Where publishes draw no answer, a request whose answer stands for all those before it.
    pub(crate) fn receipt_request(self) -> Option<&'static [u8]> {
        (self == Self::Nats).then_some(nats::PING)
    }

    /// The response to [`Frame::Ping`].
    pub(crate) fn pong(self) -> &'static [u8] {
        match self {
            Self::Resp2 | Self::Resp3 => b"",
            Self::Nats => nats::PONG,
        }
    }

    pub(crate) fn parse(self, input: &[u8]) -> Parsed {
        match self {
            Self::Resp2 | Self::Resp3 => resp::parse(input),
            Self::Nats => nats::parse(input),
        }
    }

    /// Reads all whole frames from a connection on which no delivery is due.
    pub(crate) fn parse_replies(self, input: &[u8]) -> Result<Replies, ProtocolError> {
        let mut replies = Replies::default();
        while let Some((frame, length)) = self.parse(&input[replies.length..])? {
            let rest = &input[replies.length..];
            let copies = match frame {
                Frame::Delivery { .. } => return Err(ProtocolError::unexpected(rest)),
                Frame::Answer => {
                    let copies = leading_copies(rest, length);
                    replies.answers += copies;
                    copies
                }
                Frame::Ping => {
                    replies.pinged = true;
                    1
                }
                Frame::Notice => 1,
            };
            replies.length += copies * length;
        }
        Ok(replies)
    }
}

/// Counts how often the first `length` bytes repeat. A pipeline's answers are mostly identical,
/// and comparing the input with itself, shifted by one answer, reads many of them per instruction.
fn leading_copies(input: &[u8], length: usize) -> usize {
    const BLOCK_BYTES: usize = 32;
    let (blocks, _) = input.as_chunks::<BLOCK_BYTES>();
    let (shifted, _) = input[length..].as_chunks::<BLOCK_BYTES>();
    let equal = blocks.iter().zip(shifted).take_while(|(a, b)| a == b);
    1 + equal.count() * BLOCK_BYTES / length
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_parses(protocol: Protocol, input: &str, frame: Frame) {
        let input = input.as_bytes();
        for cut in 0..input.len() {
            assert_eq!(protocol.parse(&input[..cut]), Ok(None), "cut at {cut}");
        }
        assert_eq!(protocol.parse(input), Ok(Some((frame, input.len()))));
    }

    #[test]
    fn resp_frames_parse_once_whole() {
        let message = "*3\r\n$7\r\nmessage\r\n$1\r\na\r\n$12\r\n";
        let pmessage = ">4\r\n$8\r\npmessage\r\n$2\r\na*\r\n$1\r\na\r\n$0\r\n";
        let hello = "%2\r\n$5\r\nproto\r\n:3\r\n$7\r\nmodules\r\n*1\r\n%1\r\n+a\r\n_\r\n";
        let ack = "*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n";
        let delivery = |payload_bytes| Frame::Delivery { payload_bytes };
        assert_parses(Protocol::Resp2, message, delivery(12));
        assert_parses(Protocol::Resp3, pmessage, delivery(0));
        assert_parses(Protocol::Resp3, hello, Frame::Answer);
        assert_parses(Protocol::Resp2, ack, Frame::Answer);
    }

    #[test]
    fn nats_frames_parse_once_whole() {
        let delivery = Frame::Delivery { payload_bytes: 5 };
        assert_parses(Protocol::Nats, "MSG a.b 7 inbox 5\r\n", delivery);
        assert_parses(Protocol::Nats, "INFO {\"a\": 1}\r\n", Frame::Notice);
        assert_parses(Protocol::Nats, "PING\r\n", Frame::Ping);
        assert_parses(Protocol::Nats, "PONG\r\n", Frame::Answer);
    }

    #[test]
    fn runs_of_answers_are_counted_exactly() {
        for run in 0..100 {
            let whole = ":1\r\n".repeat(run) + &":100\r\n".repeat(run) + ":1\r\n";
            let replies = Protocol::Resp2.parse_replies(format!("{whole}:1\r").as_bytes());
            let expected = Replies {
                answers: 2 * run + 1,
                pinged: false,
                length: whole.len(),
            };
            assert_eq!(replies, Ok(expected));
        }
    }

    #[test]
    fn an_error_among_answers_is_found() {
        let input = ":1\r\n".repeat(50) + "-NOPERM no\r\n" + &":1\r\n".repeat(50);
        assert_eq!(
            Protocol::Resp2.parse_replies(input.as_bytes()),
            Err(ProtocolError::Refused("NOPERM no".into()))
        );
    }
}
