//! What all cores share outside the pipeline: the live configuration, and facts about the process.

pub(crate) mod diagnostics;
mod exposition;
pub(crate) mod info;
pub(crate) mod metrics;
mod reload;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, RwLock};
use std::time::Duration;

use crate::bridge::Bridge;
use crate::cluster::{Link, Member, NodeId};
use crate::config::{Config, MemoryBudget, SetError};
use crate::routing;
use crate::script;
use crate::sync::Watermark;

use diagnostics::Diagnostics;
pub(crate) use reload::LoadFailure;
use reload::Reloads;

/// Clients choose features by version, so we name the Redis whose Pub/Sub we match.
pub const REDIS_VERSION: &str = "7.2.0";

/// The machine and its clocks, which a test can replace.
pub trait Host: Send + Sync {
    /// Never goes back.
    fn uptime(&self) -> Duration;
    fn unix_time(&self) -> Duration;
    fn usage(&self) -> ProcessUsage;
    fn operating_system(&self) -> String;
    /// Does what SIGTERM does.
    fn request_stop(&self);
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessUsage {
    pub anonymous_bytes: u64,
    pub resident_bytes: u64,
    pub peak_resident_bytes: u64,
    pub user_time: Duration,
    pub system_time: Duration,
}

/// How the cores' threads run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Threading {
    pub uses_executor: bool,
    pub is_pinned: bool,
}

pub struct Server {
    pub(crate) host: Box<dyn Host>,
    pub(crate) run_id: NodeId,
    /// Set before any core starts, if there are other nodes.
    pub(crate) link: OnceLock<Link>,
    pub watermark: Arc<Watermark>,
    pub(crate) bridge: Bridge,
    /// Set before any core starts.
    pub(crate) threading: OnceLock<Threading>,
    /// How many threads drive the cores at present.
    pub(crate) active_threads: Arc<AtomicUsize>,
    /// The connections of all cores, those that are closing included.
    pub(crate) connections: AtomicUsize,
    link_lock: Mutex<()>,
    /// The memory available to the process.
    pub(crate) memory_bytes: usize,
    pub(crate) subscriptions: Arc<routing::SubscriptionUsage>,
    pub(crate) diagnostics: Diagnostics,
    pub(crate) scripts: script::Cache,
    config: RwLock<Arc<Config>>,
    /// Lets a core see that its copy of the configuration is current without taking the lock.
    /// Raised under the lock, so whoever sees it and then locks finds that change.
    config_version: AtomicU64,
    reloads: Reloads,
    rejected_connections: AtomicU64,
}

impl Server {
    pub fn new(config: Config, host: impl Host + 'static, memory_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            host: Box::new(host),
            run_id: NodeId::random(),
            link: OnceLock::new(),
            watermark: Arc::default(),
            bridge: Bridge::default(),
            threading: OnceLock::new(),
            active_threads: Arc::new(AtomicUsize::new(1)),
            connections: AtomicUsize::new(0),
            link_lock: Mutex::new(()),
            memory_bytes,
            subscriptions: Arc::default(),
            diagnostics: Diagnostics::default(),
            scripts: script::Cache::default(),
            reloads: Reloads::new(config.access.clone()),
            config: RwLock::new(Arc::new(config)),
            config_version: AtomicU64::new(0),
            rejected_connections: AtomicU64::new(0),
        })
    }

    pub(crate) fn now(&self) -> Duration {
        self.host.uptime()
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        Arc::clone(&self.config.read().expect("a panic ends the process"))
    }

    pub(crate) fn config_version(&self) -> u64 {
        self.config_version.load(Ordering::Acquire)
    }

    pub(crate) fn reconfigure(&self, pairs: &[(&[u8], &[u8])]) -> Result<(), SetError> {
        self.change_config(|config| {
            config.set(pairs)?;
            crate::log::set_level(config.loglevel);
            Ok(())
        })?;
        self.bridge.on_reconfigure.get().inspect(|follow| follow());
        Ok(())
    }

    fn change_config<T>(&self, change: impl FnOnce(&mut Config) -> T) -> T {
        let mut config = self.config.write().expect("a panic ends the process");
        let outcome = change(Arc::make_mut(&mut config));
        self.config_version.fetch_add(1, Ordering::Release);
        outcome
    }

    /// `maxmemory-clients`, in bytes.
    pub(crate) fn budget_bytes(&self) -> usize {
        let default_bytes = (self.memory_bytes / 4).min(1 << 30);
        self.in_bytes(self.config().maxmemory_clients, default_bytes)
    }

    /// `maxmemory-subscriptions`, in bytes.
    pub(crate) fn subscription_limit_bytes(&self) -> usize {
        self.in_bytes(self.config().maxmemory_subscriptions, self.memory_bytes / 2)
    }

    fn in_bytes(&self, limit: MemoryBudget, default_bytes: usize) -> usize {
        match limit {
            MemoryBudget::Auto => default_bytes,
            MemoryBudget::Bytes(bytes) => bytes,
            MemoryBudget::Percent(percent) => self.memory_bytes / 100 * usize::from(percent),
        }
    }

    /// The link and the bridge take this for each batch, so whoever else has it keeps those out.
    pub(crate) fn lock_out_link(&self) -> MutexGuard<'_, ()> {
        self.link_lock.lock().expect("a panic ends the process")
    }

    /// This node at `host`, unless the operator announces something else.
    pub(crate) fn member(&self, host: String) -> Member {
        let config = self.config();
        let announced = |port| match config.cluster_announce_port {
            0 => port,
            announced => announced,
        };
        Member {
            id: self.run_id,
            host: config.cluster_announce_ip.clone().unwrap_or(host),
            port: announced(config.port),
            tls_port: announced(config.tls.port),
        }
    }

    pub(crate) fn mode(&self) -> &'static str {
        if self.config().cluster_enabled {
            "cluster"
        } else {
            "standalone"
        }
    }

    pub(crate) fn count_rejected_connection(&self) {
        self.rejected_connections.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn rejected_connections(&self) -> u64 {
        self.rejected_connections.load(Ordering::Relaxed)
    }

    pub(crate) fn reset_counters(&self) {
        self.rejected_connections.store(0, Ordering::Relaxed);
    }
}
