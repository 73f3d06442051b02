//! Turns this broker's messages into PUBLISH requests, and the server's pushes into messages.
//!
//! The server pushes each of our requests back to us. That *echo* is next to the request's reply:
//! before it up to Redis 7.0, and after it since 7.2. So a push that equals our oldest unanswered
//! request is held until the next frame shows whether the reply follows. If it was in fact
//! somebody else's, the true echo takes its place, and is the same message in the same position.

use std::collections::VecDeque;
use std::mem;

use bytes::{Buf, BytesMut};

use super::{Failure, Frame, RESERVED_PREFIX, check_role, write_request};
use crate::resp::{MESSAGE_HEAD, PUBLISH_HEAD, SizeLimits, parse_bulk};
use crate::routing::Glob;

/// Echoes count against the server's output limit for subscribers, so few may be outstanding.
const WINDOW_BYTES: usize = 1 << 20;
/// The most that an echo has besides its pattern and its body.
const ECHO_FRAMING_BYTES: usize = 26;
const NO_ECHO: Failure = Failure::Unsupported("it does not push a message next to its reply");

/// What has come of the oldest unanswered request.
#[derive(Clone, Copy, Default, PartialEq)]
enum Arrived {
    #[default]
    Nothing,
    EqualPush,
    Reply,
}

/// The size of an unanswered request.
#[derive(Clone, Copy, Default)]
struct Lengths {
    body: usize,
    /// There is an echo for each pattern that matches.
    echoes: usize,
}

#[derive(Default)]
pub struct Relay {
    /// The patterns as of our latest request.
    requested: Vec<(String, Glob)>,
    /// The patterns as of the server's latest frame.
    subscribed: Vec<(Vec<u8>, Glob)>,
    /// The bodies of the requests whose reply or echo is missing, and the lengths of each.
    unanswered: BytesMut,
    lengths: VecDeque<Lengths>,
    echo_bytes: usize,
    arrived: Arrived,
    unanswered_pings: usize,
    /// Requests to write to the server.
    pub output: BytesMut,
    /// RESP2 `message` frames to publish here.
    pub incoming: Vec<u8>,
    pub sent_messages: u64,
    pub received_messages: u64,
}

impl Relay {
    /// Subscribes before it unsubscribes, so a channel under both lists misses nothing.
    pub fn set_patterns(&mut self, patterns: &[String]) {
        let new = patterns
            .iter()
            .map(|text| (text.clone(), Glob::new(text.as_bytes())));
        let old = mem::replace(&mut self.requested, new.collect());
        for pattern in patterns
            .iter()
            .filter(|&new| old.iter().all(|(old, _)| old != new))
        {
            self.request(&["PSUBSCRIBE", pattern]);
        }
        for (pattern, _) in old.iter().filter(|(old, _)| !patterns.contains(old)) {
            self.request(&["PUNSUBSCRIBE", pattern]);
        }
    }

    pub fn ping(&mut self) {
        self.unanswered_pings += 1;
        self.request(&["PING"]);
    }

    /// A primary can become a replica at any time. Unlike ROLE, HELLO needs no right.
    pub fn ask_for_role(&mut self) {
        self.request(&["HELLO", "3"]);
    }

    /// Whether the server has answered all that came before the latest ping.
    pub fn has_pong(&self) -> bool {
        self.unanswered_pings == 0
    }

    /// Gives back the memory of a burst, if that is over.
    pub fn free_idle_buffers(&mut self) {
        if self.output.is_empty() && self.lengths.is_empty() {
            (self.output, self.unanswered, self.lengths) = Default::default();
        }
    }

    pub fn has_room(&self) -> bool {
        self.echo_bytes < WINDOW_BYTES
    }

    pub fn unanswered_bytes(&self) -> usize {
        self.unanswered.len()
    }

    pub fn unanswered_messages(&self) -> usize {
        self.lengths.len()
    }

    /// Takes a run of whole RESP2 frames to one channel. Shard channels do not cross.
    pub fn send(&mut self, mut run: &[u8]) {
        let bulk = |input, start| parse_bulk(input, start, SizeLimits::NONE.bulk_bytes).ok()?;
        let first = run.strip_prefix(MESSAGE_HEAD).unwrap_or_default();
        let Some(channel) = bulk(first, 0).filter(|channel| can_cross(channel.of(first))) else {
            return;
        };
        let (mut echoes, mut head_bytes) = (0, 0);
        for (pattern, glob) in &self.requested {
            if glob.matches(channel.of(first)) {
                echoes += 1;
                head_bytes += ECHO_FRAMING_BYTES + pattern.len();
            }
        }
        if echoes == 0 {
            return;
        }
        while let Some(rest) = run.strip_prefix(MESSAGE_HEAD)
            && let Some(payload) = bulk(rest, channel.end + 2)
        {
            let body;
            (body, run) = rest.split_at(payload.end + 2);
            self.output.extend_from_slice(PUBLISH_HEAD);
            self.output.extend_from_slice(body);
            self.unanswered.extend_from_slice(body);
            let lengths = Lengths {
                body: body.len(),
                echoes: head_bytes + echoes * body.len(),
            };
            self.echo_bytes += lengths.echoes;
            self.lengths.push_back(lengths);
        }
    }

    pub fn handle(&mut self, frame: Frame) -> Result<(), Failure> {
        match frame {
            Frame::Message {
                pattern,
                channel,
                body,
            } if self.is_first_copy(pattern, channel) => {
                return self.handle_push(body);
            }
            Frame::Integer => match self.arrived {
                Arrived::EqualPush => self.settle_oldest(),
                Arrived::Nothing if !self.lengths.is_empty() => self.arrived = Arrived::Reply,
                _ => return Err(NO_ECHO),
            },
            Frame::Subscribed(pattern) => {
                self.subscribed.push((pattern.into(), Glob::new(pattern)));
            }
            Frame::Unsubscribed(pattern) => self.subscribed.retain(|(other, _)| other != pattern),
            Frame::Error(text) => return Err(Failure::refused(text)),
            Frame::Other(b"+PONG\r\n") if self.arrived == Arrived::Reply => return Err(NO_ECHO),
            Frame::Other(b"+PONG\r\n") => {
                self.unanswered_pings = self.unanswered_pings.saturating_sub(1);
            }
            Frame::Other(hello @ [b'%', ..]) => return check_role(hello),
            Frame::Message { .. } | Frame::Other(_) => {}
        }
        Ok(())
    }

    /// The server pushes a message once for each pattern that matches. This is true of one copy.
    fn is_first_copy(&self, pattern: &[u8], channel: &[u8]) -> bool {
        let mut earlier = self
            .subscribed
            .iter()
            .take_while(|(other, _)| other != pattern);
        can_cross(channel) && !earlier.any(|(_, glob)| glob.matches(channel))
    }

    fn handle_push(&mut self, body: &[u8]) -> Result<(), Failure> {
        let oldest = &self.unanswered[..self.lengths.front().map_or(0, |oldest| oldest.body)];
        let is_equal = body == oldest;
        let mut receive = |body| {
            self.incoming.extend_from_slice(MESSAGE_HEAD);
            self.incoming.extend_from_slice(body);
            self.received_messages += 1;
        };
        match (self.arrived, is_equal) {
            (Arrived::Nothing, false) | (Arrived::EqualPush, true) => receive(body),
            (Arrived::Nothing, true) => self.arrived = Arrived::EqualPush,
            (Arrived::EqualPush, false) => {
                receive(oldest);
                receive(body);
                self.arrived = Arrived::Nothing;
            }
            (Arrived::Reply, true) => self.settle_oldest(),
            (Arrived::Reply, false) => return Err(NO_ECHO),
        }
        Ok(())
    }

    fn settle_oldest(&mut self) {
        let oldest = self.lengths.pop_front().unwrap_or_default();
        self.unanswered.advance(oldest.body);
        self.echo_bytes -= oldest.echoes;
        self.arrived = Arrived::Nothing;
        self.sent_messages += 1;
    }

    fn request(&mut self, words: &[&str]) {
        let mut request = Vec::new();
        write_request(&mut request, words);
        self.output.extend_from_slice(&request);
    }
}

/// Servers differ in which patterns match the empty name, so its echo could not be foreseen.
fn can_cross(channel: &[u8]) -> bool {
    !channel.is_empty() && !channel.starts_with(RESERVED_PREFIX.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(payload: u8) -> Vec<u8> {
        [MESSAGE_HEAD, b"$2\r\nab\r\n$1\r\n", &[payload], b"\r\n"].concat()
    }

    fn push(relay: &mut Relay, payload: u8) -> Result<(), Failure> {
        let (channel, body) = (b"ab", &message(payload)[MESSAGE_HEAD.len()..]);
        let mut copies = [b"*b", b"a*"].into_iter();
        copies.try_for_each(|pattern| {
            relay.handle(Frame::Message {
                pattern,
                channel,
                body,
            })
        })
    }

    fn having_sent(payloads: &[u8]) -> Relay {
        let mut relay = Relay::default();
        relay.set_patterns(&["a*".into(), "*b".into()]);
        relay.handle(Frame::Subscribed(b"a*")).unwrap();
        relay.handle(Frame::Subscribed(b"*b")).unwrap();
        relay.send(&Vec::from_iter(payloads.iter().copied().flat_map(message)));
        relay
    }

    #[test]
    fn only_others_messages_come_in_whichever_side_of_the_reply_the_echo_is() {
        // Each of six messages is ours or not, and has one of two payloads.
        for (history, is_echo_first) in itertools::iproduct!(0..1 << 12, [true, false]) {
            let events = (0..6).map(|n| (history >> n & 1 == 1, (history >> (n + 6) & 1) as u8));
            let payloads = |wanted| events.clone().filter(move |e| e.0 == wanted).map(|e| e.1);
            let mut relay = having_sent(&Vec::from_iter(payloads(true)));
            for (is_ours, payload) in events.clone() {
                if is_ours && !is_echo_first {
                    relay.handle(Frame::Integer).unwrap();
                }
                push(&mut relay, payload).unwrap();
                if is_ours && is_echo_first {
                    relay.handle(Frame::Integer).unwrap();
                }
            }
            assert_eq!(
                relay.incoming,
                Vec::from_iter(payloads(false).flat_map(message))
            );
            assert_eq!((relay.unanswered_bytes(), relay.echo_bytes), (0, 0));
        }
    }

    #[test]
    fn a_server_whose_echo_is_elsewhere_is_refused() {
        let answered = || {
            let mut relay = having_sent(b"12");
            relay.handle(Frame::Integer).unwrap();
            relay
        };
        assert!(push(&mut answered(), b'3').is_err());
        assert!(answered().handle(Frame::Integer).is_err());
        assert!(answered().handle(Frame::Other(b"+PONG\r\n")).is_err());
    }

    #[test]
    fn there_is_no_room_while_a_window_is_unanswered() {
        assert!(having_sent(b"1").has_room());
        assert!(!having_sent(&[0; WINDOW_BYTES / 8]).has_room());
    }

    #[test]
    fn each_matching_pattern_takes_its_share_of_the_window() {
        let has_room = |patterns: [&str; 2]| {
            let mut relay = Relay::default();
            relay.set_patterns(&patterns.map(String::from));
            relay.send(&message(0).repeat(WINDOW_BYTES / 64));
            relay.has_room()
        };
        assert!(has_room(["a*", "x*"]));
        assert!(!has_room(["a*", "*b"]));
    }
}
