//! The thread that bridges this broker to a Redis or Valkey. It runs only while there is a
//! `bridge-url`, and reaches the cores as the link does, through an endpoint.
//!
//! ```text
//!  carrier ----- connects again and again, passes messages both ways, and acts on a gap
//!  connection -- TCP, TLS and the login
//!  election ---- makes one node of a cluster the carrier
//! ```

mod carrier;
mod connection;
mod election;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::runtime::Builder;
use tokio::sync::watch;

use super::waker::TaskWaker;
use crate::bridge::{State, Status};
use crate::cluster::ClusterEndpoint;
use crate::config::BridgeConfig;
use crate::pipeline::Wiring;
use crate::server::Server;
use crate::sync::Doorbell;
use carrier::Carrier;

/// How long the start waits for the server, so that the first clients' messages cross.
const START_TIMEOUT: Duration = Duration::from_secs(1);
const START_POLL: Duration = Duration::from_millis(5);

/// The handle through which the main thread and CONFIG SET start and stop the thread.
pub struct BridgeThread {
    server: Arc<Server>,
    waker: Arc<TaskWaker>,
    /// A thread that a pinned core starts would otherwise share that core's CPU.
    cpus: CpuSet,
    wanted: watch::Sender<Wanted>,
    /// Whether the start has stopped waiting for the server, and so lets clients in.
    has_started: AtomicBool,
    /// The thread has this while it runs.
    endpoint: Mutex<Option<ClusterEndpoint>>,
}

#[derive(Clone, Default)]
struct Wanted {
    settings: BridgeConfig,
    is_stopping: bool,
}

impl Wanted {
    fn is_bridge(&self) -> bool {
        self.settings.url.is_some() && !self.is_stopping
    }
}

impl BridgeThread {
    /// `wiring` is that of any core.
    pub fn new(server: &Arc<Server>, wiring: &Wiring) -> io::Result<Arc<Self>> {
        let waker = Arc::<TaskWaker>::default();
        let doorbell = Arc::new(Doorbell::new(Arc::clone(&waker).into()));
        Ok(Arc::new(Self {
            server: Arc::clone(server),
            waker,
            cpus: sched_getaffinity(None)?,
            wanted: watch::Sender::default(),
            has_started: AtomicBool::new(false),
            endpoint: Mutex::new(Some(ClusterEndpoint::for_bridge(wiring, doorbell))),
        }))
    }

    /// Follows the settings from now on. Call before the cores run.
    pub fn start(self: &Arc<Self>) {
        let this = Arc::clone(self);
        let follow = Box::new(move || this.follow_config(false));
        self.server.bridge.on_reconfigure.get_or_init(|| follow);
        self.follow_config(true);
        let deadline = Instant::now() + START_TIMEOUT;
        let is_trying = |status: &Status| status.state == State::Down && status.error.is_empty();
        while is_trying(&self.server.bridge.status()) && Instant::now() < deadline {
            thread::sleep(START_POLL);
        }
        self.has_started.store(true, Ordering::SeqCst);
    }

    /// Ends the bridge for good, and tells whether all that was on its way has crossed by now.
    pub fn stop(&self) -> bool {
        self.wanted.send_modify(|wanted| wanted.is_stopping = true);
        self.endpoint()
            .as_ref()
            .is_some_and(|idle| !idle.rings().has_batches_in_flight())
    }

    fn follow_config(self: &Arc<Self>, is_start: bool) {
        let endpoint = self.endpoint();
        let settings = self.server.config().bridge.clone();
        self.wanted.send_if_modified(|wanted| {
            mem::replace(&mut wanted.settings, settings.clone()) != settings
        });
        if !self.wanted.borrow().is_bridge() || endpoint.is_none() {
            return;
        }
        let this = Arc::clone(self);
        let spawned = Builder::new_current_thread()
            .enable_all()
            .build()
            .and_then(|runtime| {
                thread::Builder::new().name("bridge".into()).spawn(move || {
                    _ = sched_setaffinity(None, &this.cpus);
                    runtime.block_on(this.run(is_start));
                })
            });
        let mut status = self.server.bridge.status();
        (status.state, status.error) = (State::Down, String::new());
        if let Err(error) = spawned {
            status.error = format!("cannot start the bridge: {error}");
            tracing::error!("{}; set bridge-url again", status.error);
        }
    }

    async fn run(&self, mut is_start: bool) {
        // Of two threads that were started at once, one finds no endpoint.
        let mut taken = self.endpoint().take();
        while let Some(mut endpoint) = taken.take() {
            Carrier::new(self, &mut endpoint, is_start).run().await;
            is_start = false;
            let mut idle = self.endpoint();
            if self.wanted.borrow().is_bridge() {
                taken = Some(endpoint);
            } else {
                self.server.bridge.status().state = State::None;
                *idle = Some(endpoint);
            }
        }
    }

    fn endpoint(&self) -> MutexGuard<'_, Option<ClusterEndpoint>> {
        self.endpoint.lock().expect("a panic ends the process")
    }
}
