//! The model's part for subscriptions with an option.
//!
//! Their frames have no set place among a connection's others, and the broker chooses a group's
//! member. So they are taken out of each connection's bytes, and checked here.

use std::collections::BTreeMap;

use crate::common::bulk;
use crate::model::Name;
use crate::rig::Client;

/// A frame's channel and payload.
type Message = (Vec<u8>, Vec<u8>);

/// What one connection has received for its options, by pattern.
#[derive(Default)]
pub struct Received {
    messages: BTreeMap<Name, Vec<Message>>,
    is_cut: bool,
}

impl Received {
    /// Also returns the bytes that are left.
    pub fn take(mut output: &[u8], patterns: &[Name], is_cut: bool) -> (Self, Vec<u8>) {
        let head = |&name: &Name| {
            (
                name,
                [b"4\r\n".into(), bulk("pmessage"), bulk(name)].concat(),
            )
        };
        let heads = Vec::from_iter(patterns.iter().filter(|it| it.contains("[]")).map(head));
        let (mut messages, mut rest) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        while let [marker, after @ ..] = output {
            let begins = |head: &[u8]| after.starts_with(head) || is_cut && head.starts_with(after);
            let is_frame = b"*>".contains(marker);
            let Some((name, head)) = heads.iter().find(|(_, head)| is_frame && begins(head)) else {
                rest.push(*marker);
                output = after;
                continue;
            };
            output = after.get(head.len()..).unwrap_or_default();
            let Some(message) = take_bulk(&mut output).zip(take_bulk(&mut output)) else {
                assert!(is_cut, "a frame for {name} is incomplete");
                break;
            };
            messages.entry(*name).or_default().push(message);
        }
        (Self { messages, is_cut }, rest)
    }

    fn of(&self, pattern: Name) -> &[Message] {
        self.messages.get(pattern).map_or(&[], Vec::as_slice)
    }
}

fn take_bulk(input: &mut &[u8]) -> Option<Vec<u8>> {
    let line = input.iter().position(|&byte| byte == b'\n')?;
    let length: usize = str::from_utf8(&input[1..line - 1])
        .unwrap()
        .parse()
        .unwrap();
    let (contents, rest) = input[line + 1..].split_at_checked(length + 2)?;
    *input = rest;
    Some(contents[..length].into())
}

#[derive(Default)]
pub struct OptionModel {
    /// Each queue group's messages, with its members at the time.
    groups: BTreeMap<Name, Vec<(Message, Vec<Client>)>>,
}

impl OptionModel {
    pub fn publish(&mut self, group: Name, channel: Name, payload: &[u8], members: Vec<Client>) {
        let message = (channel.into(), payload.into());
        self.groups
            .entry(group)
            .or_default()
            .push((message, members));
    }

    /// `received` is indexed by client.
    pub fn check(&self, received: &[Received]) {
        for name in received.iter().flat_map(|it| it.messages.keys()) {
            assert!(self.groups.contains_key(name), "nothing was due for {name}");
        }
        for (group, published) in &self.groups {
            check_group(group, published, received);
        }
    }
}

fn check_group(group: Name, published: &[(Message, Vec<Client>)], received: &[Received]) {
    // Empty payloads are alike, so each message has a least, a most and an actual count.
    let mut counts = BTreeMap::<_, [usize; 3]>::new();
    for (message, members) in published {
        let [least, most, _] = counts.entry(message).or_default();
        *least += usize::from(members.iter().all(|&it| !received[it].is_cut));
        *most += 1;
    }
    for (client, received) in received.iter().enumerate() {
        let mut due = published.iter().filter(|it| it.1.contains(&client));
        for message in received.of(group) {
            let is_due = due.any(|it| it.0 == *message);
            assert!(
                is_due,
                "client {client} has a stray or late message of {group}"
            );
            counts.entry(message).or_default()[2] += 1;
        }
    }
    for [least, most, actual] in counts.into_values() {
        assert!(
            (least..=most).contains(&actual),
            "{group} got a message {actual} times"
        );
    }
}
