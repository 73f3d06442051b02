//! The model's part for subscriptions with an option.
//!
//! Their frames have no set place among a connection's others, and the broker chooses a group's
//! member. So they are taken out of each connection's bytes, and checked here.

use std::collections::{BTreeMap, BTreeSet};

use crate::common::bulk;
use crate::model::{Name, matches};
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
            if !matches!(output, [b'*' | b'>'] | [b'*' | b'>', b'4', ..]) {
                rest.push(*marker);
                output = after;
                continue;
            }
            let begins = |head: &[u8]| after.starts_with(head) || is_cut && head.starts_with(after);
            let Some((name, head)) = heads.iter().find(|(_, head)| begins(head)) else {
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
    watches: BTreeMap<(Client, Name), Vec<Period>>,
}

/// A watch from a PSUBSCRIBE to the next, or to its end. Its listing shows any one of the states.
struct Period {
    /// The matching channels that have a subscriber, after each command that has changed them.
    states: Vec<BTreeSet<Name>>,
    is_over: bool,
    /// Whether the command that made the last state also ended the watch.
    may_miss_last: bool,
}

impl OptionModel {
    pub fn publish(&mut self, group: Name, channel: Name, payload: &[u8], members: Vec<Client>) {
        let message = (channel.into(), payload.into());
        self.groups
            .entry(group)
            .or_default()
            .push((message, members));
    }

    pub fn begin_watch(&mut self, client: Client, pattern: Name) {
        let periods = self.watches.entry((client, pattern)).or_default();
        periods.iter_mut().for_each(|period| period.is_over = true);
        periods.push(Period {
            states: Vec::new(),
            is_over: false,
            may_miss_last: false,
        });
    }

    /// Call after each command, with the channels that have a subscriber.
    pub fn review(&mut self, channels: &BTreeSet<Name>, has: impl Fn(Client, Name) -> bool) {
        for (&(client, pattern), periods) in &mut self.watches {
            let glob = pattern.strip_suffix("[]watch").unwrap();
            for period in periods.iter_mut().filter(|it| !it.is_over) {
                let state = channels.iter().copied().filter(|it| matches(glob, it));
                let state = BTreeSet::from_iter(state);
                period.is_over = !has(client, pattern);
                if period.states.last() != Some(&state) {
                    period.states.push(state);
                    period.may_miss_last = period.is_over;
                }
            }
        }
    }

    /// `received` is indexed by client.
    pub fn check(&self, received: &[Received]) {
        for (client, received) in received.iter().enumerate() {
            for &name in received.messages.keys() {
                let is_due =
                    self.groups.contains_key(name) || self.watches.contains_key(&(client, name));
                assert!(is_due, "nothing was due for {name}");
            }
        }
        for (&(client, pattern), periods) in &self.watches {
            let is_right = is_watch_right(pattern, periods, &received[client]);
            assert!(is_right, "client {client} has wrong events of {pattern}");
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

/// Each reset begins the frames of a later period. Only one that is over may have had none.
fn is_watch_right(pattern: Name, periods: &[Period], received: &Received) -> bool {
    let reset: Message = (pattern.into(), "reset".into());
    let mut parts = Vec::from_iter(received.of(pattern).split(|it| *it == reset));
    let (mut periods, mut is_cut) = (periods.iter().rev(), received.is_cut);
    let is_open = periods.clone().next().is_some_and(|it| !it.is_over);
    if is_open && !is_cut {
        let last = parts.pop().filter(|_| !parts.is_empty());
        if !last.is_some_and(|frames| periods.next().unwrap().explains(frames, false)) {
            return false;
        }
    }
    parts[0].is_empty()
        && parts[1..].iter().rev().all(|frames| {
            let is_cut = std::mem::take(&mut is_cut);
            periods.any(|period| period.explains(frames, is_cut))
        })
}

impl Period {
    fn explains(&self, frames: &[Message], is_cut: bool) -> bool {
        (0..self.states.len()).any(|listed| {
            let (mut frames, mut before) = (frames, &BTreeSet::new());
            for (index, state) in self.states.iter().enumerate().skip(listed) {
                let event = |it: &Name| (Vec::from(*it), vec![b'0' + u8::from(state.contains(it))]);
                let mut due = BTreeSet::from_iter(state.symmetric_difference(before).map(event));
                let own = frames.split_off(..due.len().min(frames.len())).unwrap();
                let may_miss = is_cut || self.may_miss_last && index + 1 == self.states.len();
                if !own.iter().all(|it| due.remove(it)) || !(due.is_empty() || may_miss) {
                    return false;
                }
                before = state;
            }
            frames.is_empty()
        })
    }
}
