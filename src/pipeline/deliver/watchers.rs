//! Gives each new watcher its first listing, a slice at a time and as fast as its socket takes it.
//!
//! A slice is a query on all cores, so it has a place in the order. A change to a channel is
//! announced to a watcher only if its listing has passed that channel. Otherwise a later slice
//! shows the result, and so nothing is missed or repeated.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use crate::ids::{ClientId, GroupId};
use crate::output::{Lane, Outboxes};
use crate::pipeline::batch::{BatchBuilder, CoreView, Presence, Step, core_query};
use crate::resp::{Writer, write_pmessage_head};
use crate::routing::{ChannelList, OptionPattern};

/// All shards together read about this much for one slice, which is some thousand names.
const SLICE_BYTES: usize = 128 << 10;

/// A client's index, and its group.
type Key = (u32, GroupId);

/// A core's watchers whose listing is unfinished.
pub struct Watchers {
    shards: usize,
    listings: BTreeMap<Key, Listing>,
    /// Those whose client has no backlog.
    ready: BTreeSet<Key>,
    /// Clients take turns, so that one with many watches delays only itself.
    next_client: u32,
    /// A core has one slice on its way at a time, which bounds the work of any number of watchers.
    slice: Option<Slice>,
}

struct Listing {
    pattern: Arc<[u8]>,
    /// Where each shard goes on. Empty until the first slice has been written.
    cursors: Vec<u32>,
}

struct Slice {
    /// `None` once the listing has ended or begun anew.
    key: Option<Key>,
    /// Indexed by shard.
    parts: Arc<Mutex<Vec<ChannelList>>>,
}

impl Watchers {
    pub fn new(shards: usize) -> Self {
        Self {
            shards,
            listings: BTreeMap::new(),
            ready: BTreeSet::new(),
            next_client: 0,
            slice: None,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.listings.is_empty()
    }

    pub fn is_listing(&self, client: ClientId) -> bool {
        self.listings.range(keys_of(client)).next().is_some()
    }

    pub fn begin(&mut self, client: ClientId, group: GroupId, pattern: &[u8], is_blocked: bool) {
        self.end(client, group);
        let (pattern, cursors) = (pattern.into(), Vec::new());
        let key = (client.0, group);
        self.listings.insert(key, Listing { pattern, cursors });
        self.ready.extend((!is_blocked).then_some(key));
    }

    pub fn end(&mut self, client: ClientId, group: GroupId) {
        let key = (client.0, group);
        self.listings.remove(&key);
        self.ready.remove(&key);
        if let Some(slice) = &mut self.slice {
            slice.key.take_if(|it| *it == key);
        }
    }

    pub fn set_blocked(&mut self, client: ClientId, is_blocked: bool) {
        let own = self.listings.range(keys_of(client)).map(|(&key, _)| key);
        // A client's listings are all ready or all not, so one tells whether this is news.
        if own
            .clone()
            .next()
            .is_some_and(|key| self.ready.contains(&key) == is_blocked)
        {
            for key in own {
                _ = if is_blocked {
                    self.ready.remove(&key)
                } else {
                    self.ready.insert(key)
                };
            }
        }
    }

    /// Whether a watcher must be told of a change.
    pub fn has_passed(&self, client: ClientId, group: GroupId, presence: &Presence) -> bool {
        self.listings.get(&(client.0, group)).is_none_or(|listing| {
            let cursor = listing.cursors.get(presence.shard.index());
            cursor.is_some_and(|&cursor| presence.key < cursor)
        })
    }

    /// Plans the next listing's next slice, unless one is on its way.
    #[inline(never)]
    pub fn plan_slice(&mut self, batch: &mut BatchBuilder, awaits_acks: impl Fn(ClientId) -> bool) {
        let mut later = self.ready.range((self.next_client, GroupId(0))..);
        let (None, Some(&key)) = (&self.slice, later.next().or(self.ready.first())) else {
            return;
        };
        self.next_client = key.0 + 1;
        if awaits_acks(ClientId(key.0)) {
            // The rest of its command makes another batch, after which this is called again.
            return;
        }
        let (listing, shards) = (&self.listings[&key], self.shards);
        let (pattern, cursors) = (Arc::clone(&listing.pattern), listing.cursors.clone());
        let parts = Arc::new(Mutex::new(vec![ChannelList::default(); shards]));
        let found = Arc::clone(&parts);
        let ask = move |core: CoreView| {
            let watch = OptionPattern::of(&pattern).expect("it has the option");
            let cursor = cursors.get(core.id.index()).copied().unwrap_or(0);
            let part = (core.routes).list_channels(
                watch,
                core.groups.hasher(),
                cursor,
                SLICE_BYTES / shards,
            );
            found.lock().expect("a panic ends the process")[core.id.index()] = part;
        };
        batch.query(core_query(ask, |_, _| {}), None);
        batch.step(Step::WriteListingSlice);
        let key = Some(key);
        self.slice = Some(Slice { key, parts });
    }

    /// Writes the slice that has come back. Returns the number of its frames, and their bytes.
    pub fn write_slice(&mut self, outboxes: &mut Outboxes) -> (u64, usize) {
        let slice = self.slice.take().expect("its step follows its planning");
        let Some(key) = slice.key else {
            return (0, 0);
        };
        let listing = self.listings.get_mut(&key).expect("it has not ended");
        let parts = slice.parts.lock().expect("a panic ends the process");
        let (client, mut head) = (ClientId(key.0), Vec::new());
        write_pmessage_head(&mut head, &listing.pattern);
        let reset = (listing.cursors.is_empty()).then_some((&*listing.pattern, "reset"));
        let channels = parts.iter().flat_map(ChannelList::names);
        let (mut frames, mut bytes) = (0, 0);
        for (channel, payload) in reset.into_iter().chain(channels.map(|it| (it, "1"))) {
            bytes += write_event(client, &head, channel, payload, outboxes);
            frames += 1;
        }
        listing.cursors = parts.iter().map(|part| part.next).collect();
        if listing.cursors.iter().all(|&it| it == ChannelList::END) {
            self.end(client, key.1);
        }
        (frames, bytes)
    }
}

/// Returns about the frame's length.
pub fn write_event(
    client: ClientId,
    head: &[u8],
    channel: &[u8],
    payload: &str,
    outboxes: &mut Outboxes,
) -> usize {
    outboxes.append(client, Lane::Pushes, |outbox| {
        let protocol = outbox.protocol;
        let out = outbox.tail();
        out.push(protocol.push_marker());
        let mut out = Writer::new(out, protocol);
        out.encoded(&head[1..]).bulk(channel).bulk(payload);
    });
    head.len() + channel.len() + ChannelList::FRAMING_BYTES
}

fn keys_of(client: ClientId) -> std::ops::RangeInclusive<Key> {
    (client.0, GroupId(0))..=(client.0, GroupId(u32::MAX))
}
