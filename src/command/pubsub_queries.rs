//! PUBSUB and its subcommands.

use super::listings::{self, Meter};
use super::{Arguments, Context, Error, MAX_PATTERN_BYTES};
use crate::ids::Kind;
use crate::pipeline::CoreView;
use crate::resp::{Protocol, Writer};
use crate::routing::Glob;

/// What a name or a map takes in a listing, besides the text in it.
const NAME_BYTES: usize = 16;
pub const MAP_BYTES: usize = 192;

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

fn glob<'a>(arguments: Arguments<'a>) -> Result<Option<&'a [u8]>, Error> {
    match arguments.optional("pubsub")? {
        Some(glob) if glob.len() > MAX_PATTERN_BYTES => Err(Error::PatternTooLong),
        glob => Ok(glob),
    }
}
