//! Encodes and parses RESP2 and RESP3, as far as a Pub/Sub client needs them.

use super::frame::{CRLF, Frame, Parsed, ProtocolError, Request, parse_length, split_line};
use super::subscription::{Subscription, TopicKind};

pub const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
pub const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";

/// Authenticates if there is a password, and then sends the `opening` command.
pub fn handshake(opening: &[&str], user: Option<&str>, password: Option<&str>) -> Request {
    let mut commands = Vec::new();
    if password.is_some() {
        let words = [Some("AUTH"), user, password];
        commands.push(command(&Vec::from_iter(words.into_iter().flatten())));
    }
    commands.push(command(opening));
    request(&commands)
}

pub fn subscribe(subscriptions: &[Subscription]) -> Request {
    let commands = subscriptions.iter().map(|subscription| {
        let (kind, name) = kind_and_name(subscription);
        let verb = match kind {
            TopicKind::Channel => "SUBSCRIBE",
            TopicKind::ShardChannel => "SSUBSCRIBE",
            TopicKind::Pattern => "PSUBSCRIBE",
        };
        command(&[verb, &name])
    });
    request(&Vec::from_iter(commands))
}

/// In corecast, a queue group is a pattern with an option.
fn kind_and_name(subscription: &Subscription) -> (TopicKind, String) {
    let name = &subscription.name;
    match subscription.group {
        Some(group) => (TopicKind::Pattern, format!("{name}[]group={group}")),
        None => (subscription.kind, name.clone()),
    }
}

pub fn publish_head(kind: TopicKind, name_bytes: usize, payload_bytes: usize) -> [String; 2] {
    let verb = match kind {
        TopicKind::ShardChannel => "SPUBLISH",
        TopicKind::Channel | TopicKind::Pattern => "PUBLISH",
    };
    [
        format!("*3\r\n{}${name_bytes}\r\n", bulks(&[verb])),
        format!("\r\n${payload_bytes}\r\n"),
    ]
}

pub fn delivery_head(
    marker: char,
    subscription: &Subscription,
    channel: &str,
    payload_bytes: usize,
) -> String {
    let (kind, name) = kind_and_name(subscription);
    let words: &[&str] = match kind {
        TopicKind::Channel => &["message", channel],
        TopicKind::ShardChannel => &["smessage", channel],
        TopicKind::Pattern => &["pmessage", &name, channel],
    };
    let elements = words.len() + 1;
    format!("{marker}{elements}\r\n{}${payload_bytes}\r\n", bulks(words))
}

fn request(commands: &[String]) -> Request {
    Request {
        bytes: commands.concat().into_bytes(),
        answers: commands.len(),
    }
}

fn command(words: &[&str]) -> String {
    format!("*{}\r\n{}", words.len(), bulks(words))
}

fn bulks(words: &[&str]) -> String {
    let bulk = |word: &&str| format!("${}\r\n{word}\r\n", word.len());
    words.iter().map(bulk).collect()
}

/// Walks one value. Nesting only adds to the count of elements to come, so there is no recursion.
pub fn parse(input: &[u8]) -> Parsed {
    let mut rest = input;
    let mut elements_left = 1;
    let mut is_delivery = false;
    for position in 0.. {
        let Some((line, after_line)) = split_line(rest) else {
            return Ok(None);
        };
        rest = after_line;
        elements_left -= 1;
        let length = |digits| parse_length(digits).ok_or_else(|| ProtocolError::unexpected(line));
        match line {
            [b'-', text @ ..] => return Err(ProtocolError::refused(text)),
            [b':' | b'+' | b'_' | b',' | b'#' | b'(', ..] | b"$-1" | b"*-1" => {}
            [b'*' | b'>' | b'~', digits @ ..] => elements_left += length(digits)?,
            [b'%', digits @ ..] => elements_left += 2 * length(digits)?,
            [b'$', digits @ ..] if is_delivery && elements_left == 0 => {
                let payload_bytes = length(digits)?;
                let frame = Frame::Delivery { payload_bytes };
                return Ok(Some((frame, input.len() - rest.len())));
            }
            [b'$' | b'=', digits @ ..] => {
                let Some((bulk, after)) = rest.split_at_checked(length(digits)? + CRLF.len())
                else {
                    return Ok(None);
                };
                is_delivery |= position == 1
                    && matches!(bulk, b"message\r\n" | b"pmessage\r\n" | b"smessage\r\n");
                rest = after;
            }
            _ => return Err(ProtocolError::unexpected(line)),
        }
        if elements_left == 0 {
            break;
        }
    }
    Ok(Some((Frame::Answer, input.len() - rest.len())))
}
