//! The thread that joins this node to others over NATS. It reaches the cores only through the
//! cluster endpoint. Its tasks share one [`LinkContext`], and each module owns its own state:
//!
//! ```text
//!  connect --- the connection, and when to move to another server
//!  send ------ endpoint --> backlog --> one segment at a time, until JetStream has stored it
//!  receive --- stream --> origins --> row --> endpoint; after a gap, disconnects the subscribers
//!  presence -- heartbeats, the live peers, and the transport of all control messages
//!  health ---- probes the stream, and says whether the link is up
//!  snapshots - this node's counts of subscribers --> backlog
//!  view ------ the other nodes' counts --> endpoint, and whether they are whole
//!  queries --- connections that wait for the view, and PUBSUB SUBSCRIBERS
//! ```

mod connect;
mod consumer;
mod context;
mod flaws;
mod health;
mod login;
mod presence;
mod queries;
mod receive;
mod row;
mod scan;
mod send;
mod setup;
mod snapshots;
mod stream;
#[cfg(test)]
mod tests;
mod view;

use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use futures_lite::FutureExt;
use tokio::runtime::Builder;
use tokio::sync::mpsc;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::StartError;
use super::waker::TaskWaker;
use crate::cluster::protocol::PeerControl;
use crate::cluster::{ClusterEndpoint, Link};
use crate::server::Server;
use crate::sync::Doorbell;
use context::LinkContext;

/// How long the start waits for NATS, so that the first clients do not find the node alone.
const JOIN_TIMEOUT: Duration = Duration::from_secs(1);
/// The time that the other nodes get to answer our first heartbeat.
const GREETING_WAIT: Duration = Duration::from_millis(50);
/// How long clients are kept waiting for a whole view, if NATS is there.
const VIEW_TIMEOUT: Duration = Duration::from_secs(5);
const FLUSH_TIMEOUT: Duration = Duration::from_millis(200);

/// The main thread's handle on the link.
pub struct LinkThread {
    pub doorbell: Arc<Doorbell>,
    waker: Arc<TaskWaker>,
    /// Gets a message when the wait for NATS is over, and one when that for the view is.
    progress: Receiver<()>,
    /// The first request makes the link leave. Each later one is answered as `is_flushed` is.
    requests: Option<mpsc::UnboundedSender<Sender<bool>>>,
}

impl LinkThread {
    /// Fails only in a build without the link.
    pub fn new() -> Result<Self, StartError> {
        let waker = Arc::<TaskWaker>::default();
        let doorbell = Arc::new(Doorbell::new(Arc::clone(&waker).into()));
        Ok(Self {
            doorbell,
            waker,
            progress: crossbeam_channel::never(),
            requests: None,
        })
    }

    /// Fails only for settings that cannot work. NATS itself may come later.
    pub fn start(
        &mut self,
        server: &Arc<Server>,
        endpoint: ClusterEndpoint,
    ) -> Result<(), StartError> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let connected = runtime.block_on(connect::client(server));
        let (client, events) = connected.map_err(StartError::Nats)?;
        let (ask, client_queries) = mpsc::unbounded_channel();
        assert!(server.link.set(Link::new(ask)).is_ok(), "there is one link");
        let (request, mut requests) = mpsc::unbounded_channel();
        self.requests = Some(request);
        let report;
        (report, self.progress) = crossbeam_channel::bounded(2);
        let (link, outgoing) = LinkContext::new(server, client, endpoint, self);
        let run = move || {
            LocalSet::new().block_on(&runtime, async {
                let link = Rc::new(link);
                spawn_local(snapshots::run(Rc::clone(&link)));
                spawn_local(view::follow_state(Rc::clone(&link)));
                spawn_local(view::sweep(Rc::clone(&link)));
                spawn_local(connect::watch(Rc::clone(&link), events));
                spawn_local(send::collect(Rc::clone(&link)));
                spawn_local(send::run(Rc::clone(&link)));
                spawn_local(presence::exchange(Rc::clone(&link), outgoing));
                spawn_local(queries::run(Rc::clone(&link), client_queries));
                let serve = async {
                    _ = timeout(JOIN_TIMEOUT, link.until(|| link.status().is_up)).await;
                    sleep(GREETING_WAIT).await;
                    _ = report.send(());
                    let is_over =
                        || link.shared().is_view_whole(link.now()) || !link.is_connected();
                    _ = timeout(VIEW_TIMEOUT, link.until(is_over)).await;
                    _ = report.send(());
                    requests.recv().await;
                };
                let (read, beat) = (receive::run(&link), presence::beat(&link));
                serve.or(read).or(beat).or(health::run(&link)).await;
                link.send_control(None, PeerControl::Goodbye, None);
                consumer::delete(&link).await;
                while let Some(answer) = requests.recv().await {
                    _ = timeout(FLUSH_TIMEOUT, link.client.flush()).await;
                    _ = answer.send(send::is_flushed(&link));
                }
            })
        };
        thread::Builder::new().name("link".into()).spawn(run)?;
        _ = self.progress.recv();
        Ok(())
    }

    /// Call after `start`, once the cores run: they hold the view.
    pub fn await_view(&self) {
        _ = self.progress.recv();
    }

    /// Takes nothing more from the other nodes, and tells them so.
    pub fn leave(&self) {
        self.request();
    }

    /// Whether NATS has stored all that the cores have handed over. Call after `leave`.
    pub fn is_flushed(&self) -> bool {
        self.request().recv().unwrap_or(false)
    }

    fn request(&self) -> Receiver<bool> {
        let (answer, answered) = crossbeam_channel::bounded(1);
        _ = self.requests.as_ref().map(|requests| requests.send(answer));
        answered
    }
}
