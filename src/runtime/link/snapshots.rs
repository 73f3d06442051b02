//! Tells the other nodes of this node's subscriptions: each change, and a snapshot on request.

use std::cell::RefCell;
use std::mem;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::sleep;

use super::context::LinkContext;
use super::scan::Scan;
use crate::cluster::Outgoing;
use crate::cluster::protocol::record::{self, CountWriter};
use crate::cluster::protocol::{Backlog, Recorder, add_to_slice};

/// After a snapshot, the next waits for as long as that one took, within these bounds.
const LEAST_REST: Duration = Duration::from_millis(100);
const MOST_REST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Snapshots {
    recorder: RefCell<Recorder>,
    /// A slice that has been read, and must go into the row before any later change.
    slice: Arc<Mutex<Vec<u8>>>,
}

impl Snapshots {
    pub fn request(&self) {
        self.recorder.borrow_mut().request_snapshot();
    }

    fn append_slice(&self, backlog: &mut Backlog) {
        let slice = mem::take(&mut *self.slice.lock().expect("a panic ends the process"));
        self.recorder.borrow_mut().add_slice(&slice, backlog);
    }
}

/// Appends the records that precede a batch's frames. Call for each batch, in ticket order.
pub fn append_records(link: &LinkContext, batch: &Outgoing, backlog: &mut Backlog) {
    link.snapshots.recorder.borrow_mut().begin_row(backlog);
    let mut changes = batch.changes().peekable();
    if changes.peek().is_some() {
        link.snapshots.append_slice(backlog);
        let mut recorder = link.snapshots.recorder.borrow_mut();
        recorder.record(changes, backlog, buffer_bytes(link));
    }
    batch.for_each_share(|core, pattern, ranges| {
        if let Some(node) = link.view.read(|view| view.node_at(core)) {
            backlog.append(&record::shares(node, pattern, &ranges));
        }
    });
    if batch.is_bridged() {
        backlog.append(&record::bridged(batch.runs().map(<[u8]>::len).sum()));
    }
}

pub fn has_caught_up(link: &LinkContext) -> bool {
    let (mut recorder, is_up) = (link.snapshots.recorder.borrow_mut(), link.status().is_up);
    recorder.has_caught_up(is_up, &link.send_queue.backlog())
}

fn buffer_bytes(link: &LinkContext) -> usize {
    link.server.config().cluster.buffer_bytes
}

pub async fn run(link: Rc<LinkContext>) {
    let (recorder, queue) = (&link.snapshots.recorder, &link.send_queue);
    // Before that there may be no stream, or one that keeps nothing without a consumer.
    link.until(|| link.presence.is_reading()).await;
    recorder.borrow_mut().begin_row(&mut queue.backlog_mut());
    link.wake();
    loop {
        let is_due = || recorder.borrow_mut().is_snapshot_due(&queue.backlog());
        link.until(is_due).await;
        let started = link.now();
        send_snapshot(&link).await;
        link.wake();
        sleep((link.now() - started).clamp(LEAST_REST, MOST_REST)).await;
    }
}

async fn send_snapshot(link: &LinkContext) {
    let (recorder, queue) = (&link.snapshots.recorder, &link.send_queue);
    let mut scan = Scan::new(link);
    (recorder.borrow_mut()).begin_snapshot(&mut queue.backlog_mut());
    while !scan.is_over() && !recorder.borrow().has_lapsed() {
        let has_room =
            || (recorder.borrow_mut()).has_room_for_slice(&queue.backlog(), buffer_bytes(link));
        link.until(has_room).await;
        let slice = Arc::clone(&link.snapshots.slice);
        let merge = move |parts: Vec<CountWriter>| {
            let mut slice = slice.lock().expect("a panic ends the process");
            parts.into_iter().for_each(|it| slice.extend(it.finish()));
        };
        scan.next(link, CountWriter::for_slice, add_to_slice, merge)
            .await;
        link.snapshots.append_slice(&mut queue.backlog_mut());
        link.wake();
    }
    recorder.borrow_mut().end_snapshot(&mut queue.backlog_mut());
}
