//! PUBSUB across nodes: asks the peers for this node's clients, and answers the peers' queries.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::context::LinkContext;
use crate::cluster::protocol::PeerControl;
use crate::cluster::{NodeId, PendingQuery};
use crate::routing::{Query, QueryResult};

/// A node that takes longer is left out of the result.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct PeerQueries {
    /// For each of this node's queries: the peers still to answer, and the result so far.
    pending: RefCell<HashMap<u64, (HashSet<NodeId>, QueryResult)>>,
    listing: Arc<Mutex<()>>,
}

pub async fn run(link: Rc<LinkContext>, mut queue: mpsc::UnboundedReceiver<PendingQuery>) {
    let mut number = 0;
    while let Some(pending) = queue.recv().await {
        number += 1;
        spawn_local(ask(Rc::clone(&link), number, pending));
    }
}

/// The client's connection stays paused until this returns.
async fn ask(link: Rc<LinkContext>, number: u64, (asked, _pause): PendingQuery) {
    let (pending, peers) = (&link.queries.pending, link.presence.peers().ids().collect());
    let unanswered = (peers, QueryResult::default());
    pending.borrow_mut().insert(number, unanswered);
    let is_answered = || pending.borrow()[&number].0.is_empty();
    if !is_answered() && link.is_connected() {
        link.send_control(None, PeerControl::Query(number, asked.query.clone()), None);
        _ = timeout(ANSWER_TIMEOUT, link.until(is_answered)).await;
    }
    let (awaited, all) = pending.borrow_mut().remove(&number).unwrap_or_default();
    if !awaited.is_empty() {
        link.status().unanswered_queries += 1;
        link.warn("a PUBSUB answer leaves out a node that did not reply in time");
    }
    _ = asked.from_peers.set(all);
}

pub fn on_answer(link: &LinkContext, number: u64, sender: NodeId, result: QueryResult) {
    if let Some((awaited, all)) = link.queries.pending.borrow_mut().get_mut(&number) {
        awaited.remove(&sender);
        *all = std::mem::take(all).merge(result);
        link.wake();
    }
}

pub async fn answer(link: Rc<LinkContext>, asker: NodeId, number: u64, query: Query) {
    // A listing can be huge, so one is made at a time, and none that would come too late.
    let mut guard = None;
    if let Query::Channels(..) = query {
        let lock = Arc::clone(&link.queries.listing).lock_owned();
        let Ok(locked) = timeout(ANSWER_TIMEOUT, lock).await else {
            return;
        };
        guard = Some(locked);
    }
    let hasher = link.endpoint().hasher().clone();
    let cores = link.query_all_cores(move |core| query.ask(core.routes, &hasher, |_| true));
    let results = cores.await.into_iter();
    let result = results.fold(QueryResult::default(), QueryResult::merge);
    link.send_control(Some(asker), PeerControl::Answer(number, result), guard);
}
