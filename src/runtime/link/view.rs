//! Keeps the other nodes' counts in the shards, and tells the cores whether they are whole.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::context::LinkContext;
use super::scan::Scan;
use crate::catalog::Clearance;
use crate::cluster::NodeId;
use crate::cluster::protocol::{View, record::Record};
use crate::pipeline::BatchBuilder;

pub struct SharedView {
    view: RefCell<View>,
    was_up: Cell<bool>,
}

impl SharedView {
    pub fn new(own: NodeId) -> Self {
        let (view, was_up) = (View::new(own).into(), false.into());
        Self { view, was_up }
    }

    pub fn read<T>(&self, read: impl FnOnce(&View) -> T) -> T {
        read(&self.view.borrow())
    }
}

/// Changes the view, and tells the cores. With `cluster-enabled` no view is kept, and they lack nothing.
pub fn update(link: &LinkContext, change: impl FnOnce(&mut View)) {
    let (shared, now) = (link.shared(), link.now());
    if link.server.config().cluster_enabled {
        return shared.set_view_whole_until(Some(Duration::MAX), now);
    }
    let (mut view, is_up) = (link.view.view.borrow_mut(), link.status().is_up);
    match (link.view.was_up.replace(is_up), is_up) {
        (true, false) => view.end_contact(),
        // The peers wait to hear this.
        (false, true) => link.presence.request_heartbeat(),
        _ => {}
    }
    change(&mut view);
    let was_whole = shared.is_view_whole(now);
    shared.set_view_whole_until(view.whole_until().filter(|_| is_up), now);
    if view.needs_sweep() || shared.is_view_whole(now) && !was_whole {
        link.wake();
    }
}

/// Plans what a record says. The cores are told at the next update, when the batch has its ticket.
pub fn take_record(link: &LinkContext, origin: NodeId, record: Record, batch: &mut BatchBuilder) {
    if !link.server.config().cluster_enabled {
        let set = |target, name: &_, subscribers| batch.set_remote(target, name, subscribers);
        let mut view = link.view.view.borrow_mut();
        view.on_record(origin, record, link.now(), set);
    }
}

/// Removes the groups of nodes that are gone, and those that a snapshot has not renewed.
pub async fn sweep(link: Rc<LinkContext>) {
    loop {
        link.until(|| link.view.read(View::needs_sweep)).await;
        let sweep = Arc::new(link.view.read(View::begin_sweep));
        let mut scan = Scan::new(&link);
        while !scan.is_over() {
            let sweep = Arc::clone(&sweep);
            let add = move |list: &mut _, _, name: &_, groups: &_| {
                sweep.add_stale(list, name, groups);
            };
            for stale in scan.next(&link, Vec::new, add, |parts| parts).await {
                if !stale.is_empty() {
                    let forget =
                        link.submit(Clearance::Publishes, |to| to.forget(&stale, link.now()));
                    forget.await;
                }
            }
        }
        update(&link, |view| view.end_sweep(&sweep));
    }
}
