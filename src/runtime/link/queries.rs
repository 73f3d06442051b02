//! Keeps the connections that wait for the view or for the peers, and answers the peers' queries.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Mutex, mpsc};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::context::LinkContext;
use crate::cluster::protocol::{PeerControl, View};
use crate::cluster::receivers::{self, PeerQuery, Receiver};
use crate::cluster::{NodeId, PendingQuery, ViewState};

/// Long enough for a peer that has died to leave the view.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// About a quarter of a million subscribers.
const MOST_ANSWER_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct PeerQueries {
    /// For each of this node's queries, what has come so far. `None` is a refusal.
    answers: RefCell<HashMap<u64, Answers>>,
    listing: Arc<Mutex<()>>,
}

type Answers = HashMap<NodeId, Option<Vec<Receiver>>>;

pub async fn run(link: Rc<LinkContext>, mut queue: mpsc::UnboundedReceiver<PendingQuery>) {
    let mut number = 0;
    while let Some((query, pause)) = queue.recv().await {
        number += 1;
        let link = Rc::clone(&link);
        spawn_local(async move {
            match query {
                Some(query) => ask(&link, number, &query).await,
                None => await_view(&link).await,
            }
            drop(pause);
        });
    }
}

async fn await_view(link: &LinkContext) {
    let state = || link.shared().view_state(link.now());
    while let ViewState::Awaited(most) = state() {
        let is_over = || !matches!(state(), ViewState::Awaited(_));
        _ = timeout(most, link.until(is_over)).await;
    }
}

async fn ask(link: &LinkContext, number: u64, query: &PeerQuery) {
    let (answers, asked) = (&link.queries.answers, link.view.read(View::nodes));
    let live = || (asked.iter()).filter(|&&peer| link.view.read(|view| view.contains(peer)));
    answers.borrow_mut().insert(number, Answers::new());
    let is_answered = || {
        let answers = &answers.borrow()[&number];
        live().all(|peer| answers.contains_key(peer))
    };
    if !is_answered() {
        let message = PeerControl::Query(number, query.channel.clone());
        link.send_control(None, message, None);
        _ = timeout(ANSWER_TIMEOUT, link.until(is_answered)).await;
    }
    let mut answers = answers.borrow_mut().remove(&number).unwrap_or_default();
    let answer_of = |peer: &NodeId| Some((*peer, answers.remove(peer)??));
    match live().map(answer_of).collect() {
        Some(all) => _ = query.answers.set(all),
        None => link.status().unanswered_queries += 1,
    }
}

pub fn on_answer(link: &LinkContext, number: u64, sender: NodeId, rows: Option<Vec<Receiver>>) {
    if let Some(answers) = link.queries.answers.borrow_mut().get_mut(&number) {
        answers.insert(sender, rows);
        link.wake();
    }
}

pub async fn answer(link: Rc<LinkContext>, asker: NodeId, number: u64, channel: Bytes) {
    // A list can be huge, so one is made at a time, and none that would come too late.
    let lock = Arc::clone(&link.queries.listing).lock_owned();
    let Ok(guard) = timeout(ANSWER_TIMEOUT, lock).await else {
        return;
    };
    let total_bytes = AtomicUsize::new(0);
    let cores = link.query_all_cores(move |core| {
        let has_room = |bytes| total_bytes.fetch_add(bytes, Relaxed) + bytes <= MOST_ANSWER_BYTES;
        let rows = receivers::find(core, &channel, has_room);
        has_room(0).then_some(rows)
    });
    let parts: Option<Vec<_>> = cores.await.into_iter().collect();
    let rows = parts.map(|parts| parts.into_iter().flatten().collect());
    link.send_control(Some(asker), PeerControl::Answer(number, rows), Some(guard));
}
