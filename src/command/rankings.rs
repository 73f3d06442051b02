//! PUBSUB TOP and PUBSUB SLOWEST.

use std::cmp::Reverse;
use std::time::Duration;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::listings::{self, Meter};
use super::pubsub_queries::MAP_BYTES;
use super::{Arguments, Context, Error, redaction};
use crate::ids::Kind;
use crate::pipeline::CoreView;
use crate::resp::parse_integer;
use crate::routing::{NameHasher, RecentTraffic, Routes, Traffic};

const DEFAULT_COUNT: usize = 10;

/// The busiest comes first in the derived order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Channel<Name> {
    recent_messages: Reverse<u64>,
    /// Since its first subscriber, or the recent traffic if it has none.
    traffic: Reverse<Traffic>,
    /// The start of the name, and the length of all of it.
    name: (Name, usize),
    is_sharded: bool,
    subscribers: u64,
    receivers: u64,
}

pub fn top(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    let (count, now, hasher) = (count(arguments)?, cx.now, cx.core.batch.hasher().clone());
    let ask = move |core: CoreView, has_room: Meter| {
        let is_estimated = core.routes.recent.is_estimated(now);
        let channels = busiest(core.routes, &hasher, now, count).into_iter();
        let fitting = channels.take_while(|it| has_room(2 * MAP_BYTES + it.name.0.len()));
        Vec::from_iter(fitting.map(|it| (it.into_owned(), is_estimated)))
    };
    let seconds = RecentTraffic::window(now).as_secs_f64().max(1.0);
    listings::query_cores(cx, ask, move |cores, out| {
        let channels = cores.into_iter().flatten().k_smallest(count);
        out.array(channels.len());
        for (channel, is_estimated) in channels {
            let (Reverse(recent), Reverse(traffic)) = (channel.recent_messages, channel.traffic);
            out.map(8).bulk(match channel.is_sharded {
                true => "shardchannel",
                false => "channel",
            });
            out.bulk(redaction::with_ellipsis(&channel.name.0, channel.name.1));
            out.bulk("subscribers").integer(channel.subscribers);
            out.bulk("messages").integer(traffic.messages);
            out.bulk("bytes").integer(traffic.bytes);
            out.bulk("receivers").integer(channel.receivers);
            out.bulk("recent").integer(recent);
            out.bulk("estimated").integer(is_estimated.into());
            out.bulk("rate").double(recent as f64 / seconds);
        }
    });
    Ok(())
}

/// Ranks a shard's subscribed channels together with those that have only had messages.
fn busiest<'a>(
    routes: &'a Routes,
    hasher: &NameHasher,
    now: Duration,
    count: usize,
) -> Vec<Channel<&'a [u8]>> {
    let recent = routes.recent.iter(now);
    let mut recent =
        FxHashMap::from_iter(recent.map(|(hash, it, sum)| ((it.kind, hash), (it, sum))));
    let subscribed = [Kind::Channel, Kind::ShardChannel]
        .into_iter()
        .flat_map(|kind| routes.table(kind).iter().map(move |entry| (kind, entry)));
    let subscribed = subscribed.map(|(kind, (name, channel))| {
        let sampled = recent.remove(&(kind, hasher.hash(name)));
        Channel {
            recent_messages: Reverse(sampled.map_or(0, |(_, sum)| sum.messages)),
            traffic: Reverse(channel.traffic),
            name: (name, name.len()),
            is_sharded: kind == Kind::ShardChannel,
            subscribers: channel.subscribers(),
            receivers: sampled.map_or(channel.subscribers(), |(it, _)| it.receivers),
        }
    });
    let subscribed = subscribed.k_smallest(count);
    let others = recent.into_values().map(|(it, sum)| Channel {
        recent_messages: Reverse(sum.messages),
        traffic: Reverse(sum),
        name: (&*it.name, it.name_bytes),
        is_sharded: it.kind == Kind::ShardChannel,
        subscribers: 0,
        receivers: it.receivers,
    });
    subscribed.chain(others).k_smallest(count).collect()
}

impl Channel<&[u8]> {
    fn into_owned(self) -> Channel<Vec<u8>> {
        Channel {
            recent_messages: self.recent_messages,
            traffic: self.traffic,
            name: (self.name.0.into(), self.name.1),
            is_sharded: self.is_sharded,
            subscribers: self.subscribers,
            receivers: self.receivers,
        }
    }
}

/// The slowest comes first in the derived order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Subscriber {
    backlog_bytes: Reverse<usize>,
    id: u64,
    address: String,
    name: Box<str>,
    subscriptions: usize,
}

pub fn slowest(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    let count = count(arguments)?;
    let ask = move |core: CoreView, has_room: Meter| {
        let clients = core.clients.iter().map(|(_, client)| client);
        let slowest = clients
            .filter(|it| it.backlog_bytes > 0 && !it.session.subscriptions.is_empty())
            .k_smallest_by_key(count, |it| {
                (Reverse(it.backlog_bytes), it.session.identity.id)
            })
            .take_while(|it| has_room(MAP_BYTES + it.session.name.len()));
        Vec::from_iter(slowest.map(|client| Subscriber {
            backlog_bytes: Reverse(client.backlog_bytes),
            id: client.session.identity.id,
            address: client.session.identity.peer.to_string(),
            name: client.session.name.clone(),
            subscriptions: client.session.subscriptions.len(),
        }))
    };
    listings::query_cores(cx, ask, move |cores, out| {
        let slowest = cores.into_iter().flatten().k_smallest(count);
        out.array(slowest.len());
        for it in slowest {
            out.map(5).bulk("id").integer(it.id);
            out.bulk("addr").bulk(it.address);
            out.bulk("name").bulk(&*it.name);
            out.bulk("subscriptions").integer(it.subscriptions as u64);
            out.bulk("backlog").integer(it.backlog_bytes.0 as u64);
        }
    });
    Ok(())
}

fn count(arguments: Arguments) -> Result<usize, Error> {
    let Some(count) = arguments.optional("pubsub")? else {
        return Ok(DEFAULT_COUNT);
    };
    let count = parse_integer(count).and_then(|count| count.try_into().ok());
    count.ok_or(Error::NotAnInteger)
}
