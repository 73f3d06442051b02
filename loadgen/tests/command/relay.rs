//! Further ways into the mock server: another port, TLS, and a Unix socket.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, thread};

use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use crate::mock::Mock;

/// One thread serves both directions, so neither read may wait for long.
const READ_TIMEOUT: Option<Duration> = Some(Duration::from_millis(1));

pub struct Relay {
    pub port: u16,
    connections: Arc<AtomicUsize>,
}

impl Relay {
    pub fn plain(mock: &Mock) -> Self {
        Self::start(mock, |socket| socket)
    }

    /// Writes `cert.pem` and `key.pem`, which serve as the server's, the client's and the
    /// authority's. They name `localhost`.
    pub fn tls(mock: &Mock, folder: &Path) -> Self {
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        fs::write(folder.join("cert.pem"), made.cert.pem()).unwrap();
        fs::write(folder.join("key.pem"), made.signing_key.serialize_pem()).unwrap();
        let mut authorities = RootCertStore::empty();
        authorities.add(made.cert.der().clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier =
            WebPkiClientVerifier::builder_with_provider(authorities.into(), provider.clone())
                .build();
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier.unwrap())
            .with_single_cert(vec![made.cert.into()], made.signing_key.into());
        let config = Arc::new(config.unwrap());
        Self::start(mock, move |socket| {
            StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket)
        })
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    fn start<S: Read + Write + Send + 'static>(
        mock: &Mock,
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, mock_port) = (listener.local_addr().unwrap().port(), mock.port);
        let connections = Arc::new(AtomicUsize::new(0));
        let count = connections.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                count.fetch_add(1, Ordering::SeqCst);
                socket.set_read_timeout(READ_TIMEOUT).unwrap();
                relay(wrap(socket), mock_port);
            }
        });
        Self { port, connections }
    }
}

pub fn relay_unix_socket(mock: &Mock, path: &Path) {
    let (listener, mock_port) = (UnixListener::bind(path).unwrap(), mock.port);
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            socket.set_read_timeout(READ_TIMEOUT).unwrap();
            relay(socket, mock_port);
        }
    });
}

fn relay(mut client: impl Read + Write + Send + 'static, mock_port: u16) {
    let mut server = TcpStream::connect(("127.0.0.1", mock_port)).unwrap();
    server.set_read_timeout(READ_TIMEOUT).unwrap();
    thread::spawn(
        move || while pass_on(&mut client, &mut server) && pass_on(&mut server, &mut client) {},
    );
}

/// Returns whether both ends are still open.
fn pass_on(from: &mut impl Read, to: &mut impl Write) -> bool {
    let is_wait = |error: io::Error| error.kind() == ErrorKind::WouldBlock;
    // During a TLS handshake a flush reads too, so it can time out.
    io::copy(&mut (from as &mut dyn Read), to).is_err_and(is_wait)
        && to.flush().err().is_none_or(is_wait)
}
