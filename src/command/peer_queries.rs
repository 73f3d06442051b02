//! The PUBSUB queries that cover all nodes, so that behind a load balancer they pass for one.
//!
//! The connection waits for the other nodes first. This node's part then takes its place in the
//! order like any query's. Inside MULTI the others are asked when the command is queued.

use std::sync::Arc;

use bytes::Bytes;

use super::listings::{self, Meter};
use super::pubsub_queries::{self, Topic};
use super::{Arguments, Context, Error, Wait};
use crate::ids::Kind;
use crate::pipeline::CoreView;
use crate::resp::Writer;
use crate::routing::{PeerQuery, Query, QueryResult};
use crate::session::Transaction;

pub fn ask(cx: &mut Context, arguments: Arguments, topic: Topic, kind: Kind) -> Result<(), Error> {
    if !covers_all_nodes(cx) {
        return match topic {
            Topic::Subscribers => pubsub_queries::numsub(cx, arguments, kind),
            Topic::Channels => pubsub_queries::channels(cx, arguments, kind),
        };
    }
    let query = query(arguments, topic, kind)?;
    // Some queued commands may have been refused since.
    match cx
        .queued_peer_queries
        .find(|peer_query| peer_query.query == query)
    {
        Some(peer_query) => reply(cx, peer_query),
        None => _ = ask_peers(cx, query, Wait::Peers),
    }
    Ok(())
}

pub fn ask_ahead(cx: &mut Context, arguments: Arguments, topic: Topic, kind: Kind) {
    if covers_all_nodes(cx)
        && let Ok(query) = query(arguments, topic, kind)
    {
        let peer_query = ask_peers(cx, query, |_| Wait::QueuedPeerQuery);
        if let Transaction::Queuing(queue) = &mut cx.session.transaction {
            queue.peer_queries.push(peer_query);
        }
    }
}

/// Has the budget charged for what the other nodes have answered to a queued query.
pub fn count_queued(cx: &mut Context) {
    if let Transaction::Queuing(queue) = &mut cx.session.transaction {
        queue.peer_query_bytes += queue
            .peer_queries
            .last()
            .map_or(0, |peer_query| peer_query.bytes());
    }
}

pub fn reply(cx: &mut Context, peer_query: Arc<PeerQuery>) {
    let (asked, hasher) = (Arc::clone(&peer_query), cx.core.batch.hasher().clone());
    let is_listing = matches!(peer_query.query, Query::Channels(..));
    let answer = move |cores, out: &mut Writer| write_result(&peer_query, cores, out);
    if is_listing {
        let ask =
            move |core: CoreView, has_room: Meter| asked.query.ask(core.routes, &hasher, has_room);
        listings::query_cores(cx, ask, answer);
    } else {
        cx.query_cores(
            move |core| asked.query.ask(core.routes, &hasher, |_| true),
            answer,
        );
    }
}

fn write_result(peer_query: &PeerQuery, cores: Vec<QueryResult>, out: &mut Writer) {
    let from_peers = peer_query.from_peers.get().cloned().unwrap_or_default();
    let mut all = cores.into_iter().fold(from_peers, QueryResult::merge);
    if let Query::Subscribers(_, channels) = &peer_query.query {
        out.array(2 * channels.len());
        for (channel, count) in channels.iter().zip(all.subscribers) {
            out.bulk(channel).integer(count);
        }
    } else {
        all.channels.sort_unstable();
        all.channels.dedup();
        out.array(all.channels.len());
        all.channels
            .iter()
            .for_each(|channel| _ = out.bulk(channel));
    }
}

/// Cluster clients ask each node themselves.
fn covers_all_nodes(cx: &Context) -> bool {
    let server = &cx.core.server;
    server.link.get().is_some() && !server.config().cluster_enabled
}

fn query(arguments: Arguments, topic: Topic, kind: Kind) -> Result<Query, Error> {
    Ok(match topic {
        Topic::Subscribers => {
            Query::Subscribers(kind, arguments.map(Bytes::copy_from_slice).collect())
        }
        Topic::Channels => Query::Channels(
            kind,
            pubsub_queries::glob(arguments)?.map(Bytes::copy_from_slice),
        ),
    })
}

fn ask_peers(cx: &mut Context, query: Query, wait: fn(Arc<PeerQuery>) -> Wait) -> Arc<PeerQuery> {
    let peer_query = PeerQuery::new(query);
    let pause = cx.pause(wait(Arc::clone(&peer_query)));
    let link = cx.core.server.link.get().expect("the node has a link");
    link.ask_peers(Arc::clone(&peer_query), pause);
    peer_query
}
