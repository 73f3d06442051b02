//! The connection to NATS, which the client library makes again whenever it breaks.

use std::fs::File;
use std::future::ready;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_nats::{Client, ConnectOptions, Event, ReconnectToServer};
use percent_encoding::percent_decode_str;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::node::Node;
use crate::runtime::StartError;
use crate::server::Server;

/// The library pings a silent server this often, and gives up instead of a third ping.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RECONNECT_STEP: Duration = Duration::from_millis(50);
const MAX_RECONNECT_STEPS: usize = 10;
/// Longer than an election, which another server would not shorten.
const SERVER_PATIENCE: Duration = Duration::from_secs(12);
const SERVER_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub async fn client(server: &Server) -> Result<(Client, mpsc::Receiver<Event>), StartError> {
    let config = server.config();
    let settings = &config.cluster;
    let (events, event_queue) = mpsc::channel(64);
    let turn = AtomicUsize::new(fastrand::u16(..).into());
    let mut options = ConnectOptions::new()
        .name(format!("corecast {}", server.run_id))
        .no_echo()
        .retry_on_initial_connect()
        .ping_interval(PING_INTERVAL)
        .connection_timeout(CONNECT_TIMEOUT)
        .reconnect_delay_callback(|tries| {
            RECONNECT_STEP * tries.saturating_sub(1).min(MAX_RECONNECT_STEPS) as u32
        })
        // In turn, since the library would go back to a server that is reachable but useless.
        .reconnect_to_server_callback(move |servers, _| {
            let next = servers.get(turn.fetch_add(1, Ordering::Relaxed) % servers.len().max(1));
            ready(next.map(|server| ReconnectToServer {
                addr: server.addr.clone(),
                delay: None,
            }))
        })
        .event_callback(move |event| ready(_ = events.try_send(event)));

    // The library leaves the credentials in a URL to its caller.
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = settings
        .urls
        .iter()
        .find_map(|url| Some((url.username()?, url.password())));
    options = match login {
        Some((user, Some(password))) => options.user_and_password(decoded(user), decoded(password)),
        Some((token, None)) => options.token(decoded(token)),
        None => options,
    };

    // It reads the files for TLS at each attempt, which is late to learn of a wrong path.
    let tls_files = [
        &settings.ca_cert_file,
        &settings.cert_file,
        &settings.key_file,
    ];
    for path in tls_files.into_iter().flatten() {
        File::open(path)
            .map_err(|cause| StartError::Nats(format!("cannot read {path:?}: {cause}")))?;
        options = options.require_tls(true);
    }
    if let Some(path) = &settings.ca_cert_file {
        options = options.add_root_certificates(path.clone());
    }
    options = match (&settings.cert_file, &settings.key_file) {
        (Some(cert), Some(key)) => options.add_client_certificate(cert.clone(), key.clone()),
        (None, None) => options,
        _ => {
            return Err(StartError::Nats(
                "nats-cert-file and nats-key-file go together".into(),
            ));
        }
    };
    if let Some(path) = &settings.credentials_file {
        let loaded = options.credentials_file(path).await;
        options =
            loaded.map_err(|cause| StartError::Nats(format!("cannot use {path:?}: {cause}")))?;
    }
    let client = options.connect(&settings.urls[..]).await;
    Ok((
        client.map_err(|cause| StartError::Nats(cause.to_string()))?,
        event_queue,
    ))
}

pub async fn follow(node: Rc<Node>, mut events: mpsc::Receiver<Event>) {
    while let Some(event) = events.recv().await {
        match event {
            Event::Connected => node.is_heartbeat_due.set(true),
            Event::Disconnected => {
                node.is_reading.set(false);
                node.complain("lost the connection to NATS");
            }
            // The library reports a refused certificate as no more than an IO error.
            Event::ClientError(cause) => node.complain(format_args!(
                "cannot connect to NATS: {cause}; check its address, login and certificates"
            )),
            Event::ServerError(cause) => node.complain(format_args!("NATS reports: {cause}")),
            _ => {}
        }
        node.wake();
    }
}

/// A server that is cut off from the rest of its cluster still answers pings.
pub async fn leave_useless_servers(node: Rc<Node>) {
    let mut trusted_at = node.now();
    loop {
        sleep(SERVER_CHECK_INTERVAL).await;
        if node.is_reading.get() || !node.is_connected() {
            trusted_at = node.now();
        } else if node.now() - trusted_at > SERVER_PATIENCE {
            node.complain("leaving a NATS server through which the stream cannot be read");
            _ = node.client.force_reconnect().await;
            trusted_at = node.now();
        }
    }
}
