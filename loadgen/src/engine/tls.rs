//! Implements the client's side of TLS: whom to trust, what to show, and one connection's records.

use std::cell::RefCell;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use socket2::Socket;

use super::socket::Received;
use crate::options::TlsOptions;

/// A read may complete a record that an earlier one began, and so yield this much more.
pub const RECORD_BYTES: usize = 16 * 1024;
const WRITE_BYTES: usize = 16 * RECORD_BYTES;

thread_local! {
    /// A read buffer for the thread, because rustls would read from the socket 4 KiB at a time.
    static CIPHERTEXT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Starts sessions with one server.
pub struct Connector {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Connector {
    pub fn new(options: &TlsOptions, host: &str) -> Result<Self> {
        let name = options.sni.as_deref().unwrap_or(host).to_owned();
        let name = ServerName::try_from(name).context("the server's name is not valid for TLS")?;
        let verifier: Arc<dyn ServerCertVerifier> = match &options.cacert {
            _ if options.insecure => Arc::new(NoVerification),
            Some(path) => verifier(path).with_context(|| format!("--cacert {}", path.display()))?,
            None => bail!("--tls needs --cacert, or --insecure"),
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous();
        let builder = builder.with_custom_certificate_verifier(verifier);
        let mut config = match options.cert.as_ref().zip(options.key.as_ref()) {
            Some((cert, key)) => {
                let chain =
                    certificates(cert).with_context(|| format!("--cert {}", cert.display()))?;
                let key = PrivateKeyDer::from_pem_file(key).with_context(|| {
                    format!("--key {} gives no unencrypted PEM key", key.display())
                })?;
                let config = builder.with_client_auth_cert(chain, key);
                config.context("cannot use --cert with --key")?
            }
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        let config = Arc::new(config);
        Ok(Self { config, name })
    }

    /// Shakes hands over a blocking socket.
    pub fn connect(&self, mut socket: &Socket) -> io::Result<Session> {
        let connection = ClientConnection::new(Arc::clone(&self.config), self.name.clone());
        let mut connection = connection.map_err(io::Error::other)?;
        connection.set_buffer_limit(None);
        while connection.is_handshaking() {
            connection.complete_io(&mut socket)?;
        }
        Ok(Session {
            connection,
            unreported_bytes: 0,
        })
    }
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn verifier(path: &Path) -> Result<Arc<WebPkiServerVerifier>> {
    let mut authorities = RootCertStore::empty();
    for certificate in certificates(path)? {
        authorities.add(certificate)?;
    }
    Ok(WebPkiServerVerifier::builder_with_provider(authorities.into(), provider()).build()?)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_file_iter(path)?.collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "no PEM certificate in it");
    Ok(certificates)
}

pub struct Session {
    connection: ClientConnection,
    /// Input that is encrypted but not yet reported as taken, because the socket took only part.
    unreported_bytes: usize,
}

impl Session {
    /// Reads once and decrypts. `buffer` must be longer than a record.
    pub fn read(&mut self, socket: &Socket, buffer: &mut [u8]) -> io::Result<Received> {
        CIPHERTEXT.with_borrow_mut(|ciphertext| {
            let wanted_bytes = buffer.len() - RECORD_BYTES;
            ciphertext.resize(wanted_bytes.max(ciphertext.len()), 0);
            let read = Received::read(socket, &mut ciphertext[..wanted_bytes])?;
            let (mut records, mut length) = (&ciphertext[..read.length], 0);
            // rustls takes nothing after close_notify, and the socket's own end follows that.
            while !records.is_empty() && self.connection.read_tls(&mut records)? > 0 {
                let state = self.connection.process_new_packets();
                let end = length + state.map_err(io::Error::other)?.plaintext_bytes_to_read();
                self.connection
                    .reader()
                    .read_exact(&mut buffer[length..end])?;
                length = end;
            }
            Ok(Received { length, ..read })
        })
    }

    /// Encrypts and writes, and returns the bytes taken. The rest must be offered again.
    pub fn write(&mut self, mut socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
        let mut taken_bytes = 0;
        while taken_bytes < bytes.len() {
            if self.unreported_bytes == 0 {
                let rest = &bytes[taken_bytes..];
                self.unreported_bytes = self
                    .connection
                    .writer()
                    .write(&rest[..rest.len().min(WRITE_BYTES)])?;
                if self.unreported_bytes == 0 {
                    return Err(ErrorKind::WriteZero.into());
                }
            }
            while self.connection.wants_write() {
                match self.connection.write_tls(&mut socket) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(taken_bytes),
                    written => written?,
                };
            }
            taken_bytes += std::mem::take(&mut self.unreported_bytes);
        }
        Ok(taken_bytes)
    }
}

/// The verifier for `--insecure`. It does not parse the certificate, so X.509 version 1 passes too.
#[derive(Debug)]
struct NoVerification;

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for NoVerification {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Signed {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Signed {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
