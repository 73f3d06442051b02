//! Serves `/metrics`, `/healthz` and `/readyz`, off the data path. It only asks the cores for
//! reports.
//!
//! ```text
//!  metrics-http -- refresh request --> metrics-refresh -- control message --> each core
//!               <----- snapshot -----                  <------ report ------
//! ```
//!
//! A request is answered from a snapshot begun after it arrived, so it never sees stale figures.
//! All waiting requests share that snapshot, so their number makes no difference to the cores.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{future, io, thread};

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};

use super::StartError;
use super::control::ControlChannel;
use super::listen::{self, Listener};
use crate::config::Config;
use crate::server::Server;
use crate::server::metrics::{self, Figures};

/// The limit per address. Further connections wait in the kernel's queue, and hold no descriptor.
const MAX_CONNECTIONS: usize = 16;
const LISTEN_BACKLOG: i32 = 128;
/// Tokio's epoll and wakers, and a file of /proc.
const RUNTIME_FILES: usize = 8;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// Long enough to wait out two refreshes with a stuck core.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a storm of connections, or a failing `accept`, from taking a CPU from the cores.
const ACCEPT_PAUSE: Duration = Duration::from_millis(5);
/// The least time between refreshes, since a report walks all of a core's connections.
const REFRESH_INTERVAL: Duration = Duration::from_millis(250);

const STOPPING: &str = "shutting down\n";

type Response = hyper::Response<Full<Bytes>>;

pub struct Endpoint {
    server: Arc<Server>,
    /// Has room for one request, which stands for any number.
    refresh_requests: Sender<()>,
    snapshots: watch::Receiver<Snapshot>,
    /// Relaxed is enough: no other data depends on this flag.
    is_stopping: AtomicBool,
}

#[derive(Clone, Default)]
struct Snapshot {
    begun: Option<Instant>,
    metrics: Bytes,
    stuck_shards: Vec<usize>,
}

/// The most descriptors that the endpoint holds at once.
pub fn files_needed(config: &Config) -> u64 {
    match config.metrics_port {
        0 => 0,
        _ => (RUNTIME_FILES + config.metrics_bind.len() * (1 + MAX_CONNECTIONS)) as u64,
    }
}

impl Endpoint {
    /// Starts nothing unless `metrics-port` is set.
    pub fn start(
        server: &Arc<Server>,
        cores: &ControlChannel,
    ) -> Result<Option<Arc<Self>>, StartError> {
        let config = server.config();
        if config.metrics_port == 0 {
            return Ok(None);
        }
        let flags = ["--metrics-bind", "--metrics-port"];
        let listeners = listen::bind_tcp(
            &config.metrics_bind,
            config.metrics_port,
            LISTEN_BACKLOG,
            flags,
        )?;
        if listeners.is_empty() {
            return Err(StartError::NoMetricsAddress);
        }

        let (refresh_requests, requests) = crossbeam_channel::bounded(1);
        let (results, snapshots) = watch::channel(Snapshot::default());
        let (figures, cores) = (Figures::new(Arc::clone(server)), cores.clone());
        thread::Builder::new()
            .name("metrics-refresh".into())
            .spawn(move || refresh_on_demand(&cores, figures, &requests, &results))?;
        let endpoint = Arc::new(Self {
            server: Arc::clone(server),
            refresh_requests,
            snapshots,
            is_stopping: AtomicBool::new(false),
        });
        endpoint.spawn_http(listeners)?;
        Ok(Some(endpoint))
    }

    /// From here on `/healthz` and `/readyz` fail. `/metrics` goes on until the process ends.
    pub fn announce_shutdown(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    fn spawn_http(self: &Arc<Self>, listeners: Vec<Listener>) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        for listener in listeners {
            let _context = runtime.enter();
            let listener = TcpListener::from_std(listener.socket.into())?;
            runtime.spawn(Arc::clone(self).accept(listener));
        }
        thread::Builder::new()
            .name("metrics-http".into())
            .spawn(move || runtime.block_on(future::pending::<()>()))
            .map(drop)
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let endpoint = Arc::clone(&self);
                    tokio::spawn(async move {
                        endpoint.serve(stream).await;
                        drop(permit);
                    });
                }
                Err(error) => tracing::debug!("cannot accept on the metrics port: {error}"),
            }
            tokio::time::sleep(ACCEPT_PAUSE).await;
        }
    }

    /// One request a connection, so that no client holds a permit between scrapes.
    async fn serve(&self, stream: TcpStream) {
        let service =
            service_fn(|request| async move { Ok::<_, Infallible>(self.answer(request).await) });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_REQUEST_BYTES)
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service);
        // A failure concerns only the peer, whom hyper has told if it could.
        _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
    }

    async fn answer(&self, request: Request<Incoming>) -> Response {
        match (request.method(), request.uri().path()) {
            (&Method::GET | &Method::HEAD, "/metrics") => {
                let mut response = text(StatusCode::OK, self.next_snapshot().await.metrics);
                let format = HeaderValue::from_static(metrics::CONTENT_TYPE);
                response.headers_mut().insert(CONTENT_TYPE, format);
                response
            }
            (&Method::GET | &Method::HEAD, "/healthz") => self.health().await,
            (&Method::GET | &Method::HEAD, "/readyz") => self.readiness().await,
            (_, "/metrics" | "/healthz" | "/readyz") => {
                let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "use GET\n");
                response
                    .headers_mut()
                    .insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
                response
            }
            _ => text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n"),
        }
    }

    async fn health(&self) -> Response {
        let stuck_shards = self.next_snapshot().await.stuck_shards.into_iter();
        let mut faults: String = stuck_shards
            .map(|shard| format!("shard {shard} has stopped responding\n"))
            .collect();
        if self.is_stopping.load(Ordering::Relaxed) {
            faults += STOPPING;
        }
        if faults.is_empty() {
            text(StatusCode::OK, "ok\n")
        } else {
            text(StatusCode::SERVICE_UNAVAILABLE, faults)
        }
    }

    /// A node whose link is down is of no use to new clients, but a restart would not mend it.
    async fn readiness(&self) -> Response {
        let link = self.server.link.get();
        if self.is_stopping.load(Ordering::Relaxed) {
            return text(StatusCode::SERVICE_UNAVAILABLE, STOPPING);
        } else if link.is_some_and(|link| !link.status().is_up) {
            return text(StatusCode::SERVICE_UNAVAILABLE, "the link is down\n");
        }
        self.health().await
    }

    async fn next_snapshot(&self) -> Snapshot {
        let (asked, mut snapshots) = (Some(Instant::now()), self.snapshots.clone());
        _ = self.refresh_requests.try_send(());
        let snapshot = snapshots.wait_for(|snapshot| snapshot.begun >= asked).await;
        snapshot.expect("the refresh thread never ends").clone()
    }
}

fn refresh_on_demand(
    cores: &ControlChannel,
    mut figures: Figures,
    requests: &Receiver<()>,
    results: &watch::Sender<Snapshot>,
) {
    for () in requests {
        let begun = Some(Instant::now());
        figures.update(cores.ask(|core| core.engine.report()));
        results.send_replace(Snapshot {
            begun,
            metrics: figures.render().into(),
            stuck_shards: figures.stuck_shards().collect(),
        });
        thread::sleep(REFRESH_INTERVAL);
    }
}

fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}
