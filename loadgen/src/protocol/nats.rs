//! Encodes and parses the NATS client protocol, without headers.

use serde_json::json;

use super::frame::{Frame, Parsed, ProtocolError, Request, parse_length, split_line};
use super::subscription::Subscription;

pub const PING: &[u8] = b"PING\r\n";
pub const PONG: &[u8] = b"PONG\r\n";

pub fn handshake(user: Option<&str>, password: Option<&str>) -> Request {
    let mut options = json!({ "verbose": false, "pedantic": false });
    match (user, password) {
        (Some(user), Some(password)) => {
            options["user"] = user.into();
            options["pass"] = password.into();
        }
        (None, Some(token)) => options["auth_token"] = token.into(),
        (_, None) => {}
    }
    confirmed(format!("CONNECT {options}\r\n"))
}

pub fn subscribe(subscriptions: &[Subscription]) -> Request {
    let line = |it: &Subscription| match it.group {
        Some(group) => format!("SUB {} {group} {}\r\n", it.name, it.id),
        None => format!("SUB {} {}\r\n", it.name, it.id),
    };
    confirmed(subscriptions.iter().map(line).collect())
}

/// NATS is silent on success, but works in order, so a PONG confirms all that went before.
fn confirmed(lines: String) -> Request {
    Request {
        bytes: [lines.as_bytes(), PING].concat(),
        answers: 1,
    }
}

pub fn publish_head(payload_bytes: usize) -> [String; 2] {
    ["PUB ".into(), format!(" {payload_bytes}\r\n")]
}

pub fn delivery_head(subscription: &Subscription, channel: &str, payload_bytes: usize) -> String {
    format!("MSG {channel} {} {payload_bytes}\r\n", subscription.id)
}

pub fn parse(input: &[u8]) -> Parsed {
    let Some((line, rest)) = split_line(input) else {
        return Ok(None);
    };
    let mut words = line.split(u8::is_ascii_whitespace);
    let frame = match words.next().unwrap_or_default() {
        b"MSG" => match words.next_back().and_then(parse_length) {
            Some(payload_bytes) => Frame::Delivery { payload_bytes },
            None => return Err(ProtocolError::unexpected(line)),
        },
        b"PONG" => Frame::Answer,
        b"PING" => Frame::Ping,
        b"INFO" | b"+OK" => Frame::Notice,
        b"-ERR" => return Err(ProtocolError::refused(&line[1..])),
        _ => return Err(ProtocolError::unexpected(line)),
    };
    Ok(Some((frame, input.len() - rest.len())))
}
