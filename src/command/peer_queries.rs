//! What PUBSUB needs in order to cover all nodes, so that behind a load balancer they pass for one.
//!
//! The shards hold the other nodes' counts, so most subcommands need only a whole view.
//! SUBSCRIBERS lists connections: it asks the other nodes first, and then this node's cores.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::listings::{self, Meter};
use super::{Arguments, Context, Error, Wait, pubsub};
use crate::cluster::receivers::{self, PeerQuery};
use crate::cluster::{Link, ViewState};
use crate::ids::CoreId;
use crate::pipeline::CoreView;
use crate::routing::MAX_CHANNEL_BYTES;

/// Gives `None` if PUBSUB covers only this node. Cluster clients ask each node themselves.
fn link<'a>(cx: &'a Context) -> Option<&'a Link> {
    let server = &cx.core.server;
    let link = server.link.get();
    link.filter(|_| !server.config().cluster_enabled)
}

/// The memory of all subscriptions that a listing covers, on their own nodes.
pub fn subscription_bytes(cx: &Context) -> usize {
    let remote_bytes = link(cx).map_or(0, |link| link.status().peer_subscription_bytes);
    // The caller multiplies this, so another node's figure needs a bound.
    cx.core.server.subscriptions.bytes() + remote_bytes.min(1 << 40) as usize
}

/// Whether the view may soon be whole again. The connection then waits for it.
pub fn must_await_view(cx: &mut Context) -> bool {
    let state = link(cx).map_or(ViewState::Whole, |it| it.view_state(cx.core.server.now()));
    cx.has_whole_view |= state == ViewState::Whole;
    if cx.has_whole_view || state == ViewState::Lacking || cx.session.transaction.is_executing() {
        return false;
    }
    let pause = cx.pause(Wait::View);
    link(cx).expect("it has a view").await_view(pause);
    true
}

/// Goes by what [`must_await_view`] has found. A second look could fail a query that has not waited.
pub fn check_view(cx: &Context) -> Result<(), Error> {
    match link(cx) {
        Some(link) if !cx.has_whole_view => {
            link.status().unanswered_queries += 1;
            Err(Error::ViewNotWhole)
        }
        _ => Ok(()),
    }
}

pub fn subscribers(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    if arguments.word(0).len() > MAX_CHANNEL_BYTES {
        return Err(Error::ChannelTooLong);
    }
    let query = Arc::new(PeerQuery {
        channel: Bytes::copy_from_slice(arguments.word(0)),
        answers: OnceLock::new(),
    });
    if link(cx).is_none() {
        list_subscribers(cx, query);
    } else if cx.session.transaction.is_executing() {
        return Err(Error::PeerQueryInExec);
    } else {
        let pause = cx.pause(Wait::Peers(Arc::clone(&query)));
        link(cx).expect("it has peers").ask_peers(query, pause);
    }
    Ok(())
}

pub fn on_answers(cx: &mut Context, query: Arc<PeerQuery>) {
    match query.answers.get() {
        Some(_) => list_subscribers(cx, query),
        None => cx.reply_error(&Error::PeerUnanswered),
    }
}

fn list_subscribers(cx: &mut Context, query: Arc<PeerQuery>) {
    let (asked, own_id) = (Arc::clone(&query), cx.core.server.run_id);
    let ask = move |core: CoreView, has_room: Meter| {
        let answers = asked.answers.get().filter(|_| core.id == CoreId(0));
        let remote = answers.into_iter().flatten().flat_map(|(_, rows)| rows);
        has_room(remote.map(receivers::Receiver::bytes).sum());
        receivers::find(core, &asked.channel, has_room)
    };
    listings::query_cores(cx, ask, move |cores, out| {
        let answers = query.answers.get();
        let remote = answers.into_iter().flatten().map(|(id, rows)| (*id, rows));
        let parts = cores.iter().map(|rows| (own_id, rows)).chain(remote);
        let rows = parts.flat_map(|(node, rows)| rows.iter().map(move |row| (node, row)));
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|&(node, it)| (node, it.id, it.kind as u8, &it.subscription));
        out.array(rows.len());
        for (node, receiver) in rows {
            out.map(6 + usize::from(answers.is_some()));
            out.bulk("id").integer(receiver.id);
            out.bulk("addr").bulk(&receiver.address);
            out.bulk("name").bulk(&*receiver.name);
            out.bulk("via").bulk(pubsub::join_verb(receiver.kind));
            out.bulk("subscription").bulk(&receiver.subscription);
            out.bulk("backlog").integer(receiver.backlog_bytes as u64);
            if answers.is_some() {
                out.bulk("node").bulk(node.to_string());
            }
        }
    });
    // The query sees each connection's latest state, so the caller's must not run ahead.
    cx.wait_for_core_queries();
}
