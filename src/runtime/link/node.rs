//! What the link's tasks share. They run on one thread, and none keeps a borrow across a wait.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, Subject};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};

use super::Bell;
use crate::catalog::Clearance;
use crate::cluster::{Backlog, ClusterEndpoint, NodeId, Note, Peers, Status};
use crate::pipeline::{CoreView, CreditPermit, core_query};
use crate::routing::QueryResult;
use crate::server::Server;

/// A parcel that takes longer than this to be stored means that the link is down, not slow.
pub const STORE_PATIENCE: Duration = Duration::from_secs(1);
const WAITING_NOTES: usize = 1 << 16;
/// A lasting trouble is logged this often.
const REMINDER: Duration = Duration::from_secs(60);

/// Kept until a listing for another node has been written.
pub type Turn = Option<OwnedMutexGuard<()>>;
pub type Notes = mpsc::Receiver<(Subject, Note, Turn)>;

pub struct Node {
    pub server: Arc<Server>,
    pub client: Client,
    pub gate: RefCell<ClusterEndpoint>,
    pub backlog: RefCell<Backlog<Arc<CreditPermit>>>,
    pub peers: RefCell<Peers>,
    /// When the parcel that is on its way was first sent.
    pub sending_since: Cell<Option<Duration>>,
    pub is_reading: Cell<bool>,
    pub position: Cell<u64>,
    /// Our own parcels count too.
    pub read_bytes: Cell<u64>,
    pub is_heartbeat_due: Cell<bool>,
    /// Where the answers to each of our queries go.
    pub inquiries: RefCell<HashMap<u64, mpsc::UnboundedSender<(NodeId, QueryResult)>>>,
    pub listing: Arc<Mutex<()>>,
    notes: mpsc::Sender<(Subject, Note, Turn)>,
    troubles: RefCell<HashMap<String, Duration>>,
    bell: Bell,
}

impl Node {
    pub fn new(
        server: Arc<Server>,
        gate: ClusterEndpoint,
        client: Client,
        bell: Bell,
    ) -> (Rc<Self>, Notes) {
        let (notes, queue) = mpsc::channel(WAITING_NOTES);
        let node = Self {
            backlog: Backlog::new(server.run_id).into(),
            server,
            client,
            gate: gate.into(),
            peers: RefCell::default(),
            sending_since: Cell::default(),
            is_reading: Cell::default(),
            position: Cell::default(),
            read_bytes: Cell::default(),
            is_heartbeat_due: Cell::default(),
            inquiries: RefCell::default(),
            listing: Arc::default(),
            notes,
            troubles: RefCell::default(),
            bell,
        };
        (Rc::new(node), queue)
    }

    pub fn now(&self) -> Duration {
        self.server.host.uptime()
    }

    pub fn status(&self) -> MutexGuard<'_, Status> {
        self.server
            .link
            .get()
            .expect("it is set before the thread starts")
            .status()
    }

    /// `topic` is `parcels`, `notes`, or `notes.` and a node's id.
    pub fn subject(&self, topic: impl Display) -> Subject {
        format!("corecast.{}.{topic}", self.server.config().cluster.name).into()
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    pub fn can_send(&self) -> bool {
        let is_overdue = |since| self.now() - since > STORE_PATIENCE;
        self.is_connected() && !self.sending_since.get().is_some_and(is_overdue)
    }

    /// Whoever makes `is_over` true must [`wake`](Self::wake) the others, or ring the doorbell.
    pub async fn until(&self, is_over: impl Fn() -> bool) {
        while !is_over() {
            let woken = self.bell.ringer.0.notified();
            self.bell.doorbell.arm();
            if !is_over() {
                woken.await;
            }
        }
    }

    pub fn wake(&self) {
        self.bell.ringer.0.notify_waiters();
    }

    /// Runs `ask` on every core, in the order of batches.
    pub async fn survey<T: Send + 'static>(
        &self,
        ask: impl Fn(CoreView) -> T + Send + Sync + 'static,
    ) -> Vec<T> {
        self.until(|| self.gate.borrow().has_credit(Clearance::Queries))
            .await;
        let (answer, mut answered) = mpsc::channel(1);
        let survey = core_query(ask, move |cores, _| _ = answer.try_send(cores));
        {
            let _no_moves = self.server.lock_out_link();
            self.gate.borrow_mut().survey(survey, self.now());
        }
        answered.recv().await.expect("the gate answers its surveys")
    }

    pub fn tell_all(&self, note: Note) {
        self.tell_on(self.subject("notes"), note, None);
    }

    pub fn tell(&self, node: NodeId, note: Note, turn: Turn) {
        self.tell_on(self.subject(format_args!("notes.{node}")), note, turn);
    }

    /// A note that is late is worth nothing, so none waits for a connection.
    fn tell_on(&self, subject: Subject, note: Note, turn: Turn) {
        if self.is_connected() {
            _ = self.notes.try_send((subject, note, turn));
        }
    }

    /// Logs what goes wrong, but not again and again.
    pub fn complain(&self, trouble: impl Display) {
        let (now, mut troubles) = (self.now(), self.troubles.borrow_mut());
        troubles.retain(|_, &mut logged_at| now - logged_at < REMINDER);
        troubles
            .entry(trouble.to_string())
            .or_insert_with_key(|text| {
                tracing::warn!("{}", text.escape_debug());
                now
            });
    }
}
