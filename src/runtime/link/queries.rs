//! PUBSUB across nodes: asking the others for our clients, and answering them.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::node::Node;
use crate::cluster::{NodeId, Note, Request};
use crate::routing::{Query, QueryResult};

/// A node that takes longer is left out of the answer.
const ANSWER_WAIT: Duration = Duration::from_secs(1);

pub async fn ask_for_clients(node: Rc<Node>, mut requests: mpsc::UnboundedReceiver<Request>) {
    let mut number = 0;
    while let Some((inquiry, hold)) = requests.recv().await {
        number += 1;
        let node = Rc::clone(&node);
        spawn_local(async move {
            _ = inquiry
                .from_peers
                .set(ask(&node, number, inquiry.query.clone()).await);
            drop(hold);
        });
    }
}

async fn ask(node: &Node, number: u64, query: Query) -> QueryResult {
    let mut awaited: HashSet<_> = node
        .peers
        .borrow()
        .heartbeats()
        .map(|peer| peer.member.id)
        .collect();
    let mut all = QueryResult::default();
    if !awaited.is_empty() && node.is_connected() {
        let (answers, mut answered) = mpsc::unbounded_channel();
        node.inquiries.borrow_mut().insert(number, answers);
        node.tell_all(Note::Query(number, query));
        let gather = async {
            while !awaited.is_empty()
                && let Some((sender, findings)) = answered.recv().await
            {
                awaited.remove(&sender);
                all = std::mem::take(&mut all).merge(findings);
            }
        };
        _ = timeout(ANSWER_WAIT, gather).await;
        node.inquiries.borrow_mut().remove(&number);
    }
    if !awaited.is_empty() {
        node.status().unanswered_queries += 1;
        node.complain("a PUBSUB answer leaves out a node that did not reply in time");
    }
    all
}

pub async fn answer(node: Rc<Node>, asker: NodeId, number: u64, query: Query) {
    // A listing can be huge, so one is made at a time, and none that would come too late.
    let turn = match query {
        Query::Subscribers(..) => None,
        Query::Channels(..) => {
            match timeout(ANSWER_WAIT, Arc::clone(&node.listing).lock_owned()).await {
                Ok(turn) => Some(turn),
                Err(_) => return,
            }
        }
    };
    let hasher = node.gate.borrow().hasher().clone();
    let cores = node
        .survey(move |core| query.ask(core.routes, &hasher, |_| true))
        .await;
    let findings = cores
        .into_iter()
        .fold(QueryResult::default(), QueryResult::merge);
    node.tell(asker, Note::Answer(number, findings), turn);
}
