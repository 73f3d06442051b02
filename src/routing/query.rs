//! The PUBSUB questions that cover all nodes.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Glob, NameHasher, Routes};
use crate::ids::Kind;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Query {
    Subscribers(Kind, Vec<Bytes>),
    /// Those that match a glob, or all.
    Channels(Kind, Option<Bytes>),
}

/// What some cores or nodes have found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueryResult {
    /// In the order of the query's channels.
    pub subscribers: Vec<u64>,
    /// Several nodes may name the same one.
    pub channels: Vec<Bytes>,
}

/// A client's query, on its way to the other nodes and back.
#[derive(Debug)]
pub struct PeerQuery {
    pub query: Query,
    pub from_peers: OnceLock<QueryResult>,
}

impl PeerQuery {
    pub fn new(query: Query) -> Arc<Self> {
        let from_peers = OnceLock::new();
        Arc::new(Self { query, from_peers })
    }

    /// The memory that it keeps.
    pub fn bytes(&self) -> usize {
        let asked = match &self.query {
            Query::Subscribers(_, channels) => channels.iter().map(entry_bytes).sum(),
            Query::Channels(..) => 0,
        };
        let found = self
            .from_peers
            .get()
            .map(|found| found.channels.iter().map(entry_bytes).sum());
        asked + found.unwrap_or(0)
    }
}

/// What a name takes in a query or in its result.
fn entry_bytes(name: impl AsRef<[u8]>) -> usize {
    2 * size_of::<Bytes>() + name.as_ref().len()
}

impl Query {
    /// Stops a listing when `has_room` refuses the bytes of an entry.
    pub fn ask(
        &self,
        routes: &Routes,
        hasher: &NameHasher,
        mut has_room: impl FnMut(usize) -> bool,
    ) -> QueryResult {
        let mut result = QueryResult::default();
        match self {
            Self::Subscribers(kind, channels) => {
                let count = |name: &Bytes| routes.subscribers(*kind, hasher.hash(name), name);
                result.subscribers = channels.iter().map(count).collect();
            }
            Self::Channels(kind, glob) => {
                let is_wanted = Glob::filter(glob.as_deref());
                let wanted = routes
                    .channel_names(*kind)
                    .filter(|name| is_wanted(name))
                    .take_while(|name| has_room(entry_bytes(name)));
                result.channels = wanted.map(Bytes::copy_from_slice).collect();
            }
        }
        result
    }
}

impl QueryResult {
    pub fn merge(mut self, other: Self) -> Self {
        self.subscribers
            .resize(self.subscribers.len().max(other.subscribers.len()), 0);
        for (total, count) in self.subscribers.iter_mut().zip(other.subscribers) {
            *total = total.saturating_add(count);
        }
        self.channels.extend(other.channels);
        self
    }
}
