//! The connection to NATS, which the client library makes again whenever it breaks.

use std::fs::File;
use std::future::ready;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_nats::{Client, ConnectOptions, Event, ReconnectToServer};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::context::LinkContext;
use super::login::Login;
use crate::server::Server;

/// The library pings a silent server this often, and gives up instead of a third ping.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RECONNECT_STEP: Duration = Duration::from_millis(50);
const MAX_RECONNECT_STEPS: usize = 10;
/// How long a server may fail to deliver the stream. An election takes less, on any server.
const SERVER_TIMEOUT: Duration = Duration::from_secs(12);
const SERVER_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub async fn client(server: &Server) -> Result<(Client, mpsc::Receiver<Event>), String> {
    let config = server.config();
    let settings = &config.cluster;
    let (events, event_queue) = mpsc::channel(64);
    let attempt = AtomicUsize::new(fastrand::u16(..).into());
    let login = Login::new(&config)?;
    let mut options = ConnectOptions::with_auth_callback(move |nonce| ready(login.answer(&nonce)))
        .name(format!("corecast {}", server.run_id))
        .no_echo()
        .retry_on_initial_connect()
        .ping_interval(PING_INTERVAL)
        .connection_timeout(CONNECT_TIMEOUT)
        .reconnect_delay_callback(|tries| {
            RECONNECT_STEP * tries.saturating_sub(1).min(MAX_RECONNECT_STEPS) as u32
        })
        // Servers are tried in rotation. The library would go back to a reachable but useless one.
        .reconnect_to_server_callback(move |servers, _| {
            let next = servers.get(attempt.fetch_add(1, Ordering::Relaxed) % servers.len().max(1));
            ready(next.map(|server| ReconnectToServer {
                addr: server.addr.clone(),
                delay: None,
            }))
        })
        .event_callback(move |event| ready(_ = events.try_send(event)));

    // The library opens the TLS files only when it connects, which is late to report a wrong path.
    let (cert, key) = (&settings.cert_file, &settings.key_file);
    for path in [&settings.ca_cert_file, cert, key].into_iter().flatten() {
        File::open(path).map_err(|cause| format!("cannot read {path:?}: {cause}"))?;
        options = options.require_tls(true);
    }
    if let Some(path) = &settings.ca_cert_file {
        options = options.add_root_certificates(path.clone());
    }
    options = match (cert, key) {
        (Some(cert), Some(key)) => options.add_client_certificate(cert.clone(), key.clone()),
        (None, None) => options,
        _ => return Err("nats-cert-file and nats-key-file go together".into()),
    };
    let client = options.connect(&settings.urls[..]).await;
    Ok((client.map_err(|cause| cause.to_string())?, event_queue))
}

/// Acts on the library's events, and leaves a server that is cut off from the rest of its cluster.
/// The library would not, since such a server still answers pings.
pub async fn watch(link: Rc<LinkContext>, mut events: mpsc::Receiver<Event>) {
    let mut trusted_at = link.now();
    loop {
        match timeout(SERVER_CHECK_INTERVAL, events.recv()).await {
            Ok(Some(event)) => handle(&link, event),
            Ok(None) => return,
            Err(_) => {}
        }
        if link.presence.is_reading() || !link.is_connected() {
            trusted_at = link.now();
        } else if link.now() - trusted_at > SERVER_TIMEOUT {
            link.warn("leaving a NATS server through which the stream cannot be read");
            _ = link.client.force_reconnect().await;
            trusted_at = link.now();
        }
    }
}

fn handle(link: &LinkContext, event: Event) {
    match event {
        Event::Connected => link.presence.request_heartbeat(),
        Event::Disconnected => {
            link.presence.set_reading(false);
            link.warn("lost the connection to NATS");
        }
        // The library reports a refused certificate as no more than an IO error.
        Event::ClientError(cause) => link.warn(format_args!(
            "cannot connect to NATS: {cause}; check its address, login and certificates"
        )),
        Event::ServerError(cause) => link.warn(format_args!("NATS reports: {cause}")),
        _ => {}
    }
    link.wake();
}
