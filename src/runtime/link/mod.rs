//! The thread that joins this node to others, over NATS. Its tasks share one [`Node`]:
//!
//! ```text
//!  send ------ gate --> backlog --> one parcel at a time, until JetStream has stored it
//!  receive --- stream --> origins --> gate; after a gap, cuts off the subscribers
//!  presence -- heartbeats, and notes from the other nodes
//!  queries --- PUBSUB, asked of them and answered for them
//! ```

mod connect;
mod node;
mod presence;
mod queries;
mod receive;
mod send;
mod stream;

use std::rc::Rc;
use std::sync::Arc;
use std::task::Wake;
use std::thread;
use std::time::Duration;

use crossbeam_channel::Sender;
use futures_lite::FutureExt;
use tokio::sync::{Notify, mpsc};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::StartError;
use crate::cluster::{ClusterEndpoint, Link, Note};
use crate::server::Server;
use crate::sync::Doorbell;
use node::Node;

/// So long the start waits for NATS, lest the first clients find the node alone.
const JOIN_WAIT: Duration = Duration::from_secs(1);
/// For the other nodes to answer our first heartbeat.
const GREETING_WAIT: Duration = Duration::from_millis(50);
const GOODBYE_WAIT: Duration = Duration::from_millis(200);

/// The link's doorbell. It wakes all tasks, and each looks whether its wait is over.
pub struct Bell {
    pub doorbell: Arc<Doorbell>,
    ringer: Arc<Ringer>,
}

#[derive(Default)]
struct Ringer(Notify);

impl Wake for Ringer {
    fn wake(self: Arc<Self>) {
        self.0.notify_waiters();
    }
}

impl Bell {
    pub fn new() -> Self {
        let ringer = Arc::<Ringer>::default();
        let doorbell = Arc::new(Doorbell::new(Arc::clone(&ringer).into()));
        Self { doorbell, ringer }
    }
}

/// The main thread's hold on the link.
pub struct Handle {
    leave: Arc<Notify>,
    /// Each asks whether all that the cores have handed over is stored in NATS.
    questions: mpsc::UnboundedSender<Sender<bool>>,
}

impl Handle {
    /// Fails only for settings that cannot work. NATS itself may come later.
    pub fn start(
        server: &Arc<Server>,
        gate: ClusterEndpoint,
        bell: Bell,
    ) -> Result<Self, StartError> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (client, events) = runtime.block_on(connect::client(server))?;
        let (link, requests) = Link::new();
        assert!(server.link.set(link).is_ok(), "there is one link");
        let (questions, mut asked) = mpsc::unbounded_channel::<Sender<bool>>();
        let (report_join, joined) = crossbeam_channel::bounded(1);
        let leave = Arc::new(Notify::new());
        let (server, told_to_leave) = (Arc::clone(server), Arc::clone(&leave));
        let run = move || {
            LocalSet::new().block_on(&runtime, async {
                let (node, notes) = Node::new(server, gate, client, bell);
                spawn_local(connect::follow(Rc::clone(&node), events));
                spawn_local(connect::leave_useless_servers(Rc::clone(&node)));
                spawn_local(send::collect(Rc::clone(&node)));
                spawn_local(send::run(Rc::clone(&node)));
                spawn_local(presence::exchange_notes(Rc::clone(&node), notes));
                spawn_local(queries::ask_for_clients(Rc::clone(&node), requests));
                let serve = async {
                    _ = timeout(JOIN_WAIT, node.until(|| node.is_reading.get())).await;
                    sleep(GREETING_WAIT).await;
                    _ = report_join.send(());
                    told_to_leave.notified().await;
                };
                serve
                    .or(receive::run(&node))
                    .or(presence::beat(&node))
                    .await;
                node.tell_all(Note::Goodbye);
                while let Some(answer) = asked.recv().await {
                    _ = timeout(GOODBYE_WAIT, node.client.flush()).await;
                    _ = answer.send(send::is_flushed(&node));
                }
            });
        };
        thread::Builder::new().name("link".into()).spawn(run)?;
        _ = joined.recv();
        Ok(Self { leave, questions })
    }

    /// Takes nothing more from the other nodes, and tells them.
    pub fn leave(&self) {
        self.leave.notify_one();
    }

    /// For a link that has left.
    pub fn is_flushed(&self) -> bool {
        let (answer, answered) = crossbeam_channel::bounded(1);
        _ = self.questions.send(answer);
        answered.recv().unwrap_or(false)
    }
}
