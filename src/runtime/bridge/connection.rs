//! Opens the connection to the server, logs in, and checks that the server can be bridged.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::bridge::{
    Failure, Frame, RESERVED_PREFIX, check_role, contains, parse_frame, write_request,
};
use crate::config::{BridgeConfig, BridgeUrl};
use crate::runtime::tls::pem;

/// A server that says nothing for this long is lost.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 1 << 20;

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub struct Connection {
    pub stream: Box<dyn Stream>,
    pub input: BytesMut,
}

impl Connection {
    pub async fn open(url: &BridgeUrl, settings: &BridgeConfig) -> Result<Self, Failure> {
        let connecting = timeout(SILENCE_TIMEOUT, connect(url, settings));
        let mut this = Self {
            stream: connecting.await.map_err(|_| Failure::Silent)??,
            input: BytesMut::new(),
        };
        this.log_in(url).await?;
        // Neither is needed, so the user may lack the right to either.
        this.send(&[
            &["CLIENT", "SETNAME", "corecast-bridge"],
            &["INFO", "server"],
        ])
        .await?;
        this.next_frame().await?;
        if contains(&this.next_frame().await?, "corecast_version:") {
            return Err(Failure::Unsupported(
                "it is corecast; join nodes with nats-url",
            ));
        }
        Ok(this)
    }

    async fn log_in(&mut self, url: &BridgeUrl) -> Result<(), Failure> {
        let (mut words, mut request) = (vec![&b"HELLO"[..], b"3"], Vec::new());
        if let Some([user, password]) = &url.login {
            words.extend([&b"AUTH"[..], user, password]);
        }
        write_request(&mut request, &words);
        self.write(&request).await?;
        let hello = self.next_frame().await?;
        // The error itself is not shown: that of an unknown command repeats the password.
        let reason = match &hello[..] {
            [b'%', ..] if !contains(&hello, "mode\r\n$10\r\nstandalone") => {
                "it is a Sentinel or part of a Redis Cluster"
            }
            [b'%', ..] => return check_role(&hello),
            _ if contains(&hello, "unknown command") || contains(&hello, "NOPROTO") => {
                "it does not speak RESP3"
            }
            _ => return Err(refusal(&hello)),
        };
        Err(Failure::Unsupported(reason))
    }

    /// Publishes an empty message, which the server's subscribers to `*` get. The server checks the
    /// command before the channel, so a refusal of the channel alone shows the right too.
    pub async fn check_right_to_publish(&mut self) -> Result<(), Failure> {
        let channel = format!("{RESERVED_PREFIX}check");
        self.send(&[&["PUBLISH", &channel, ""]]).await?;
        let reply = self.next_frame().await?;
        let lacks_only_channel = reply.starts_with(b"-NOPERM") && !contains(&reply, "'publish'");
        match reply.starts_with(b":") || lacks_only_channel {
            true => Ok(()),
            false => Err(refusal(&reply)),
        }
    }

    /// Sends the requests in one write.
    pub async fn send(&mut self, requests: &[&[&str]]) -> Result<(), Failure> {
        let mut bytes = Vec::new();
        requests
            .iter()
            .for_each(|words| write_request(&mut bytes, words));
        self.write(&bytes).await
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.stream.write_all(bytes).await?;
        Ok(self.stream.flush().await?)
    }

    /// The next reply or push, still encoded.
    pub async fn next_frame(&mut self) -> Result<Vec<u8>, Failure> {
        loop {
            if let Some((_, length)) = parse_frame(&self.input, MAX_REPLY_BYTES)? {
                let frame = self.input[..length].to_vec();
                self.input.advance(length);
                return Ok(frame);
            }
            let read = timeout(SILENCE_TIMEOUT, self.stream.read_buf(&mut self.input));
            if read.await.map_err(|_| Failure::Silent)?? == 0 {
                return Err(Failure::Closed);
            }
        }
    }
}

pub fn refusal(frame: &[u8]) -> Failure {
    match parse_frame(frame, MAX_REPLY_BYTES) {
        Ok(Some((Frame::Error(error), _))) => Failure::refused(error),
        _ => Failure::Malformed,
    }
}

async fn connect(url: &BridgeUrl, settings: &BridgeConfig) -> Result<Box<dyn Stream>, Failure> {
    let tls = url
        .uses_tls
        .then(|| tls_config(settings))
        .transpose()
        .map_err(Failure::Tls)?;
    let tcp = TcpStream::connect((&*url.host, url.port)).await?;
    tcp.set_nodelay(true)?;
    let Some(tls) = tls else {
        return Ok(Box::new(tcp));
    };
    let name = ServerName::try_from(url.host.clone());
    let name = name.map_err(|cause| Failure::Tls(cause.to_string()))?;
    Ok(Box::new(
        TlsConnector::from(Arc::new(tls)).connect(name, tcp).await?,
    ))
}

/// The files are read for each connection, which so takes up a renewed certificate.
fn tls_config(settings: &BridgeConfig) -> Result<ClientConfig, String> {
    let certificates = |path| pem::certificates(path).map_err(|cause| format!("{path:?} {cause}"));
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &settings.ca_cert_file {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|cause| cause.to_string())?
        .with_root_certificates(roots);
    match (&settings.cert_file, &settings.key_file) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(cert), Some(path)) => {
            let key = pem::private_key(path).map_err(|cause| format!("{path:?} {cause}"))?;
            let config = builder.with_client_auth_cert(certificates(cert)?, key);
            config.map_err(|cause| format!("cannot use {cert:?} with {path:?}: {cause}"))
        }
        _ => Err("bridge-cert-file and bridge-key-file go together".into()),
    }
}
