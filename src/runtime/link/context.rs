//! What the link's tasks share: NATS, the cluster endpoint, the log, and a way to wait for each
//! other. The tasks run on one thread, and none keeps a borrow across a wait.

use std::cell::{Ref, RefCell};
use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, Subject};
use tokio::sync::{OwnedMutexGuard, mpsc};

use super::{LinkThread, presence::Presence, queries::PeerQueries, send::SendQueue};
use super::{consumer::OwnConsumer, health::Health, setup::KnownStream};
use super::{snapshots::Snapshots, view::SharedView};
use crate::catalog::Clearance;
use crate::cluster::protocol::PeerControl;
use crate::cluster::{ClusterEndpoint, Link, NodeId, Status};
use crate::log::RateLimiter;
use crate::pipeline::{CoreView, core_query};
use crate::runtime::waker::TaskWaker;
use crate::server::Server;
use crate::sync::Doorbell;

const QUEUED_CONTROL_MESSAGES: usize = 1 << 16;
/// The same warning is logged at most this often.
const WARNING_PERIOD: Duration = Duration::from_secs(60);

/// Keeps the next list of subscribers from being made until this one is written.
pub type ListingGuard = Option<OwnedMutexGuard<()>>;
pub type QueuedControl = (Subject, PeerControl, ListingGuard);

pub struct LinkContext {
    pub server: Arc<Server>,
    pub client: Client,
    pub stream: KnownStream,
    pub consumer: OwnConsumer,
    pub health: Health,
    pub send_queue: SendQueue,
    pub presence: Presence,
    pub queries: PeerQueries,
    pub snapshots: Snapshots,
    pub view: SharedView,
    endpoint: RefCell<ClusterEndpoint>,
    control_queue: mpsc::Sender<QueuedControl>,
    warnings: RefCell<HashMap<String, RateLimiter>>,
    doorbell: Arc<Doorbell>,
    waker: Arc<TaskWaker>,
}

impl LinkContext {
    pub fn new(
        server: &Arc<Server>,
        client: Client,
        endpoint: ClusterEndpoint,
        thread: &LinkThread,
    ) -> (Self, mpsc::Receiver<QueuedControl>) {
        let (control_queue, outgoing) = mpsc::channel(QUEUED_CONTROL_MESSAGES);
        let link = Self {
            server: Arc::clone(server),
            client,
            stream: KnownStream::default(),
            consumer: OwnConsumer::default(),
            health: Health::default(),
            send_queue: SendQueue::default(),
            presence: Presence::default(),
            queries: PeerQueries::default(),
            snapshots: Snapshots::default(),
            view: SharedView::new(server.run_id),
            endpoint: endpoint.into(),
            control_queue,
            warnings: RefCell::default(),
            doorbell: Arc::clone(&thread.doorbell),
            waker: Arc::clone(&thread.waker),
        };
        (link, outgoing)
    }

    pub fn now(&self) -> Duration {
        self.server.now()
    }

    /// The link, as the cores see it.
    pub fn shared(&self) -> &Link {
        self.server.link.get().expect("`start` sets it")
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        self.shared().status()
    }

    pub fn segment_subject(&self) -> String {
        format!("corecast.{}.parcels", self.server.config().cluster.name)
    }

    /// The subject of control messages for one node, or for all.
    pub fn control_subject(&self, to: Option<NodeId>) -> Subject {
        let suffix = to.map(|node| format!(".{node}")).unwrap_or_default();
        let config = self.server.config();
        format!("corecast.{}.notes{suffix}", config.cluster.name).into()
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// Whoever makes `is_over` true must [`wake`](Self::wake) the others, or ring the doorbell.
    pub async fn until(&self, is_over: impl Fn() -> bool) {
        self.waker.until(&self.doorbell, is_over).await;
    }

    pub fn wake(&self) {
        self.waker.wake_all();
    }

    /// Gives read access to the endpoint. Only [`submit`](Self::submit) changes it.
    pub fn endpoint(&self) -> Ref<'_, ClusterEndpoint> {
        self.endpoint.borrow()
    }

    /// Waits for credit, and then lets `add` submit one batch while no connection moves.
    pub async fn submit<T>(
        &self,
        kind: Clearance,
        add: impl FnOnce(&mut ClusterEndpoint) -> T,
    ) -> T {
        self.until(|| self.endpoint().has_credit(kind)).await;
        let _no_moves = self.server.lock_out_link();
        add(&mut self.endpoint.borrow_mut())
    }

    /// Runs `ask` on every core, in the order of batches.
    pub async fn query_all_cores<T: Send + 'static>(
        &self,
        ask: impl Fn(CoreView) -> T + Send + Sync + 'static,
    ) -> Vec<T> {
        self.query_and_merge(ask, |cores| cores).await
    }

    /// The same, but `merge` sees the results before the link takes any later batch.
    pub async fn query_and_merge<T: Send + 'static, U: Send + 'static>(
        &self,
        ask: impl Fn(CoreView) -> T + Send + Sync + 'static,
        merge: impl Fn(Vec<T>) -> U + Send + Sync + 'static,
    ) -> U {
        let (answer, mut answered) = mpsc::channel(1);
        let query = core_query(ask, move |cores, _| _ = answer.try_send(merge(cores)));
        let add = |endpoint: &mut ClusterEndpoint| endpoint.query(query, self.now());
        self.submit(Clearance::Queries, add).await;
        answered.recv().await.expect("the endpoint answers")
    }

    /// Sends to one node, or to all. A late control message is useless, so none awaits a reconnect.
    pub fn send_control(&self, to: Option<NodeId>, message: PeerControl, guard: ListingGuard) {
        if self.is_connected() {
            let subject = self.control_subject(to);
            _ = self.control_queue.try_send((subject, message, guard));
        }
    }

    /// Logs a warning, unless the same one was logged in the last [`WARNING_PERIOD`].
    pub fn warn(&self, warning: impl Display) {
        let (now, text) = (self.now(), warning.to_string());
        let mut limiters = self.warnings.borrow_mut();
        limiters.retain(|_, limiter| {
            limiter.tick(now);
            !limiter.is_idle()
        });
        let new = RateLimiter::new(1, WARNING_PERIOD);
        if limiters.entry(text.clone()).or_insert(new).allows(now) {
            tracing::warn!("{}", text.escape_debug());
        }
    }
}
