//! PUBSUB and its subcommands.

use super::listings::{self, Meter};
use super::{Arguments, Context, Error, MAX_CHANNEL_BYTES, MAX_PATTERN_BYTES, pubsub};
use crate::catalog::{Command, CommandId};
use crate::ids::Kind;
use crate::pipeline::CoreView;
use crate::resp::{Protocol, Writer};
use crate::routing::Glob;

/// What a name or a map takes in a listing, besides the text in it.
const NAME_BYTES: usize = 16;
pub const MAP_BYTES: usize = 192;

#[derive(Clone, Copy)]
pub enum Topic {
    Subscribers,
    Channels,
}

impl Topic {
    /// Gives `None` unless the command is a query that covers all nodes.
    pub fn of(command: &Command) -> Option<Self> {
        match command.id {
            CommandId::PubsubNumsub | CommandId::PubsubShardnumsub => Some(Self::Subscribers),
            CommandId::PubsubChannels | CommandId::PubsubShardchannels => Some(Self::Channels),
            _ => None,
        }
    }
}

pub fn numsub(cx: &mut Context, channels: Arguments, kind: Kind) -> Result<(), Error> {
    if cx.is_answered() {
        cx.reply(|out| out.array(2 * channels.len()));
        for channel in channels {
            cx.reply(|out| out.bulk(channel));
            cx.core.batch.count_subscribers(cx.client, kind, channel);
        }
    }
    Ok(())
}

pub fn numpat(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    if cx.is_answered() {
        cx.core.batch.count_patterns(cx.client);
    }
    Ok(())
}

pub fn channels(cx: &mut Context, arguments: Arguments, kind: Kind) -> Result<(), Error> {
    let is_wanted = Glob::filter(glob(arguments)?);
    let ask = move |core: CoreView, has_room: Meter| {
        let mut listing = Listing::default();
        for name in core
            .routes
            .channel_names(kind)
            .filter(|name| is_wanted(name))
            .take_while(|name| has_room(NAME_BYTES + name.len()))
        {
            listing.add(1).bulk(name);
        }
        listing
    };
    listings::query_cores(cx, ask, Listing::join);
    Ok(())
}

pub fn patterns(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    let (is_wanted, replica) = (Glob::filter(glob(arguments)?), cx.core.batch.core());
    let ask = move |core: CoreView, has_room: Meter| {
        let mut listing = Listing::default();
        if core.id == replica {
            core.routes.for_each_pattern(|pattern, subscribers| {
                if is_wanted(pattern) && has_room(2 * NAME_BYTES + pattern.len()) {
                    listing.add(2).bulk(pattern).integer(subscribers);
                }
            });
        }
        listing
    };
    listings::query_cores(cx, ask, Listing::join);
    Ok(())
}

/// One subscription by which a client would receive a channel's messages.
struct Receiver {
    id: u64,
    kind: Kind,
    subscription: Vec<u8>,
    address: String,
    name: Box<str>,
    backlog_bytes: usize,
}

pub fn subscribers(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    let channel = arguments.word(0).to_vec();
    if channel.len() > MAX_CHANNEL_BYTES {
        return Err(Error::ChannelTooLong);
    }
    let ask = move |core: CoreView, has_room: Meter| {
        let mut groups = Vec::new();
        for kind in [Kind::Channel, Kind::ShardChannel] {
            let group = core.groups.find(kind, &channel);
            groups.extend(group.map(|group| (kind, group, &*channel)));
        }
        core.routes.for_each_pattern(|pattern, _| {
            let group = core.groups.find(Kind::Pattern, pattern);
            let group = group.filter(|_| Glob::new(pattern).matches(&channel));
            groups.extend(group.map(|group| (Kind::Pattern, group, pattern)));
        });
        let mut receivers = Vec::new();
        for (_, client) in core.clients.iter() {
            let session = client.session;
            let own = groups
                .iter()
                .filter(|(kind, group, _)| session.subscriptions.of(*kind).contains(group))
                .take_while(|(.., name)| has_room(MAP_BYTES + name.len() + session.name.len()));
            receivers.extend(own.map(|&(kind, _, subscription)| Receiver {
                id: session.identity.id,
                kind,
                subscription: subscription.into(),
                address: session.identity.peer.to_string(),
                name: session.name.clone(),
                backlog_bytes: client.backlog_bytes,
            }));
        }
        receivers
    };
    listings::query_cores(cx, ask, |cores, out| {
        let mut receivers: Vec<_> = cores.iter().flatten().collect();
        receivers
            .sort_by_key(|receiver| (receiver.id, receiver.kind as u8, &receiver.subscription));
        out.array(receivers.len());
        for receiver in receivers {
            out.map(6);
            out.bulk("id").integer(receiver.id);
            out.bulk("addr").bulk(&receiver.address);
            out.bulk("name").bulk(&*receiver.name);
            out.bulk("via").bulk(pubsub::join_verb(receiver.kind));
            out.bulk("subscription").bulk(&receiver.subscription);
            out.bulk("backlog").integer(receiver.backlog_bytes as u64);
        }
    });
    // The query sees each connection's latest state, so the caller's must not run ahead.
    cx.wait_for_core_queries();
    Ok(())
}

/// One core's share of an array, encoded where the names are at hand.
#[derive(Default)]
struct Listing {
    elements: usize,
    encoded: Vec<u8>,
}

impl Listing {
    fn add(&mut self, elements: usize) -> Writer<'_> {
        self.elements += elements;
        Writer::new(&mut self.encoded, Protocol::Resp2)
    }

    fn join(listings: Vec<Self>, out: &mut Writer) {
        out.array(listings.iter().map(|listing| listing.elements).sum());
        out.reserve(listings.iter().map(|listing| listing.encoded.len()).sum());
        for listing in listings {
            out.encoded(&listing.encoded);
        }
    }
}

pub fn glob<'a>(arguments: Arguments<'a>) -> Result<Option<&'a [u8]>, Error> {
    match arguments.optional("pubsub")? {
        Some(glob) if glob.len() > MAX_PATTERN_BYTES => Err(Error::PatternTooLong),
        glob => Ok(glob),
    }
}
