//! Threads, sockets and the clock. No other module has any, except for the log's writer.
//!
//! ```text
//!  main ---- starts the others, binds, and then acts on signals
//!  workers - one for each core, of which as many are active as the load needs. Each runs an event
//!            loop over its share of the cores. Core 0 also accepts, for the core with the fewest.
//!
//!  off the data path: log, acl-load, and if asked for: TLS handshakes, metrics, sentinel, watchdog
//!  link ---- with --nats-url, one more origin and destination of batches
//!  bridge -- while there is a bridge-url, another
//! ```

mod acceptor;
#[cfg(target_env = "gnu")]
mod allocator;
mod balance;
mod bridge;
mod check;
mod control;
pub(crate) mod core;
mod daemon;
mod error;
pub(crate) mod event_loop;
mod host;
#[cfg_attr(not(feature = "nats"), path = "link/disabled.rs")]
mod link;
mod listen;
mod metrics;
mod poller;
mod proxy;
mod scaler;
mod sentinel;
mod socket;
mod tcp;
mod threads;
mod tls;
mod waker;
mod worker;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread::{self, available_parallelism};
use std::{fs, io};

use rustix::process::{Resource, getrlimit, setrlimit};

use crate::cluster::ClusterEndpoint;
use crate::config::Config;
use crate::engine::Engine;
use crate::ids::MAX_CORES;
use crate::pipeline::{Limits, Wiring};
use crate::routing::NameHasher;
use crate::server::{Server, Threading};

pub use check::check;
pub use daemon::Daemon;
pub use error::StartError;

use self::core::Core;
use acceptor::{AcceptQueue, Acceptor};
use bridge::BridgeThread;
use control::{Control, ControlChannel};
use link::LinkThread;
use poller::Poller;
use sentinel::Sentinel;
use threads::WorkerThreads;
use tls::{Credentials, Handshakes};

/// The files that the broker opens besides its clients, and those that each core opens.
const OWN_FILES: u64 = 32;
const FILES_PER_CORE: u64 = 9;

/// Runs the broker until SIGTERM, SIGINT or SHUTDOWN. The exit code is a failure if publishes were
/// answered that will never reach the other nodes.
pub fn serve(config: &Config, daemon: Option<Daemon>) -> Result<ExitCode, StartError> {
    abort_on_panic();
    #[cfg(target_env = "gnu")]
    allocator::keep_returning_memory()?;
    raise_limit(Resource::Nofile);
    raise_limit(Resource::Memlock);
    let mut link = config.is_linked().then(LinkThread::new).transpose()?;
    let shards = config.shards.map_or_else(available_parallelism, Ok)?.get();
    let shards = shards.min(MAX_CORES - usize::from(link.is_some()));
    let wanted_clients = config.maxclients;
    listen::check_ports(config)?;
    let config = &fit_to_file_limit(&listen::resolve_all(config)?, shards)?;
    let credentials = Credentials::load(&config.tls)?;
    let mut control = Control::new()?;
    let server = Server::new(config.clone(), host::Linux::new(), host::memory_bytes());
    let threads = spawn_workers(&server, shards)?;
    let executor_failure = threads.executor_failure.clone();
    let mut cores = ControlChannel::default();
    let (engines, queues, (endpoint, bridge)) =
        build_cores(&server, shards, link.as_ref(), &mut cores)?;
    start_acl_loader(Arc::clone(&server))?;
    let metrics = metrics::Endpoint::start(&server, &cores)?;
    let handshakes = credentials.clone().map(Handshakes::start).transpose()?;
    let listeners = listen::bind_all(config)?;
    if let Some((link, endpoint)) = link.as_mut().zip(endpoint) {
        link.start(&server, endpoint)?;
    }
    bridge.start();
    let addresses: Vec<_> = listeners.iter().map(listen::Listener::name).collect();
    let pidfile = config.pidfile.as_deref().filter(|path| write_pidfile(path));
    let sentinel = Sentinel::start(&server)?;
    let acceptor = Acceptor::new(
        Arc::clone(&server),
        listeners,
        queues,
        handshakes,
        sentinel.clone(),
    );
    threads.start(Arc::clone(&server), engines);
    link.as_ref().inspect(|link| link.await_view());
    cores.ask_first(|core| core.listen(acceptor))?;
    log_start(&addresses, shards, executor_failure);
    if config.maxclients < wanted_clients {
        tracing::info!(
            "maxclients is {}, as the limit on open files allows; raise it with `ulimit -Hn` or LimitNOFILE=",
            config.maxclients
        );
    }
    daemon.map(Daemon::release_starter).transpose()?;

    control.run(&cores, || {
        if let Some(credentials) = &credentials {
            credentials.reload();
        }
        server.reload_users(std::env::args_os().skip(1));
        // A sleeping core would not disconnect anybody until it woke.
        cores.all(|_| true);
    })?;
    // By the end of the drain, the path may be a successor's.
    _ = config.unixsocket.as_ref().map(fs::remove_file);
    sentinel.inspect(|sentinel| sentinel.announce_shutdown());
    if let Some(metrics) = metrics {
        metrics.announce_shutdown();
    }
    let is_flushed = control.drain(
        &cores,
        link.as_ref(),
        &bridge,
        server.config().shutdown_timeout,
    );
    _ = pidfile.map(fs::remove_file);
    Ok(match is_flushed || config.holds_replies() {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    })
}

fn log_start(addresses: &[String], shards: usize, executor_failure: Option<String>) {
    let (version, addresses) = (env!("CARGO_PKG_VERSION"), addresses.join(" and "));
    let plural = if shards == 1 { "" } else { "s" };
    tracing::info!("corecast {version} is listening on {addresses} with {shards} shard{plural}");
    if let Some(cause) = executor_failure {
        tracing::info!("running on plain threads, because glommio cannot use io_uring: {cause}");
    }
}

fn spawn_workers(server: &Server, shards: usize) -> io::Result<WorkerThreads> {
    let (config, cpus) = (server.config(), host::allowed_cpus()?);
    let mut threads = WorkerThreads::default();
    // With CPUs to spare, pinning would crowd every broker on a machine onto the first ones.
    let is_pinned = config.pin_shards.unwrap_or(shards >= cpus.len());
    for (number, &cpu) in (0..shards).zip(cpus.iter().cycle()) {
        threads.spawn(format!("core-{number}"), is_pinned.then_some(cpu))?;
    }
    // For the same reason, a thread that drives all cores alone may run anywhere.
    if is_pinned && config.pin_shards.is_none() && config.elastic_threads && shards > 1 {
        threads.spawn("core-all".into(), None)?;
    }
    server.threading.get_or_init(|| Threading {
        uses_executor: threads.executor_failure.is_none(),
        is_pinned,
    });
    Ok(threads)
}

/// The link's endpoint, if there is a link, and the bridge, which holds its own.
type Endpoints = (Option<ClusterEndpoint>, Arc<BridgeThread>);

/// Makes the cores and the endpoints, with rings between all of them.
fn build_cores(
    server: &Arc<Server>,
    shards: usize,
    link: Option<&LinkThread>,
    control: &mut ControlChannel,
) -> io::Result<(Vec<Core>, Vec<AcceptQueue>, Endpoints)> {
    let pollers = Poller::for_each_core(shards, &server.active_threads)?;
    let mut doorbells = Vec::from_iter(pollers.iter().map(|poller| Arc::clone(&poller.doorbell)));
    doorbells.extend(link.map(|link| Arc::clone(&link.doorbell)));
    let mut wirings = Wiring::mesh(&doorbells, &NameHasher::default(), Limits::default());
    let endpoint = link.map(|_| ClusterEndpoint::split_off(&mut wirings));
    let bridge = BridgeThread::new(server, &wirings[0])?;
    let build = |(poller, wiring): (Poller, Wiring)| {
        let (queue, accepted) = AcceptQueue::new(Arc::clone(&poller.doorbell));
        let core = Core {
            engine: Engine::new(wiring, Arc::clone(server)),
            control_messages: control.add(Arc::clone(&poller.doorbell)),
            poller,
            accepted,
            acceptor: None,
            connection_count: queue.connection_count(),
        };
        (core, queue)
    };
    let (cores, queues) = pollers.into_iter().zip(wirings).map(build).unzip();
    Ok((cores, queues, (endpoint, bridge)))
}

/// The loader runs without an ACL file too, because a reload may name one.
fn start_acl_loader(server: Arc<Server>) -> io::Result<()> {
    let serve = move || loop {
        server.serve_acl_loads();
    };
    let thread = thread::Builder::new().name("acl-load".into());
    thread.spawn(serve).map(drop)
}

/// As in Redis, a failure does not stop the broker. Returns whether there is a file to remove.
fn write_pidfile(path: &Path) -> bool {
    fs::write(path, format!("{}\n", std::process::id()))
        .inspect_err(|error| tracing::warn!("cannot write the pidfile {path:?}: {error}"))
        .is_ok()
}

/// Lowers `maxclients` to what the limit on open files allows.
fn fit_to_file_limit(config: &Config, shards: usize) -> Result<Config, StartError> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let own_files = OWN_FILES + FILES_PER_CORE * shards as u64 + metrics::files_needed(config);
    let fitting = limit.saturating_sub(own_files + sentinel::files_needed(config)) as usize;
    if fitting == 0 {
        return Err(StartError::FileLimit(limit));
    }
    Ok(Config {
        maxclients: config.maxclients.min(fitting),
        ..config.clone()
    })
}

/// A panic would end one core, and the others would wait for it for ever.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

fn raise_limit(resource: Resource) {
    let mut limit = getrlimit(resource);
    limit.current = limit.maximum;
    // If the old limit is too low, whatever runs into it says so.
    _ = setrlimit(resource, limit);
}
