//! Keeps the other nodes' counts in the shards, and tells the cores whether they are whole.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::context::LinkContext;
use super::scan::Scan;
use crate::catalog::Clearance;
use crate::cluster::NodeId;
use crate::cluster::protocol::{StreamCursor, View, record::Record};
use crate::ids::Kind;
use crate::pipeline::BatchBuilder;
use crate::routing::{OptionPattern, Target};

pub struct SharedView(RefCell<View>);

impl SharedView {
    pub fn new(own: NodeId) -> Self {
        Self(View::new(own).into())
    }

    pub fn read<T>(&self, read: impl FnOnce(&View) -> T) -> T {
        read(&self.0.borrow())
    }
}

/// Changes the view, and tells the cores. With `cluster-enabled` it has only queue groups, and no
/// query waits for those.
pub fn update(link: &LinkContext, change: impl FnOnce(&mut View)) {
    let (shared, now, is_up) = (link.shared(), link.now(), link.status().is_up);
    let mut view = link.view.0.borrow_mut();
    let wanted_before = view.wanted_snapshots().len();
    change(&mut view);
    if view.wanted_snapshots().len() > wanted_before {
        link.presence.request_heartbeat();
    }
    let was_whole = shared.is_view_whole(now);
    let whole_until = match link.server.config().cluster_enabled {
        true => Some(Duration::MAX),
        false => view.whole_until().filter(|_| is_up),
    };
    shared.set_view_whole_until(whole_until, now);
    if view.needs_sweep() || shared.is_view_whole(now) && !was_whole {
        link.wake();
    }
}

/// Call whenever the stream has answered, once all that it has brought is dealt with.
pub fn on_contact(link: &LinkContext, cursor: &StreamCursor) {
    update(link, |view| {
        if cursor.is_since_joining(1) {
            view.on_whole_stream();
        }
        view.on_contact(cursor.position(), link.now());
    });
}

/// A view is whole only while the link is up.
pub async fn follow_state(link: Rc<LinkContext>) {
    update(&link, |_| ());
    loop {
        link.until(|| link.status().is_up).await;
        link.shared().renew_view_wait(link.now());
        update(&link, |_| ());
        // After an outage, the peers wait to hear this.
        link.presence.request_heartbeat();
        link.until(|| !link.status().is_up).await;
        update(&link, View::end_contact);
    }
}

/// Plans what a record says. The cores are told at the next update, when the batch has its ticket.
pub fn take_record(link: &LinkContext, origin: NodeId, record: Record, batch: &mut BatchBuilder) {
    let keeps_all = !link.server.config().cluster_enabled;
    let set = |target: Target, name: &_, subscribers| {
        if keeps_all || target.kind == Kind::Pattern && OptionPattern::is_group(name) {
            batch.set_remote(target, name, subscribers);
        }
    };
    let mut view = link.view.0.borrow_mut();
    view.on_record(origin, record, link.now(), set);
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
