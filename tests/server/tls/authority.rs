//! Makes certificates, and brokers and clients that use them.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tempfile::TempDir;

use super::client::Client;
use crate::broker::{Broker, free_port};

const FILES: &str = "--tls-cert-file leaf.crt --tls-key-file leaf.key --tls-ca-cert-file ca.crt";

/// A folder with `ca.crt`, and with `leaf.crt` and `leaf.key`, which serve both sides. The leaf is
/// signed by an intermediate authority, which follows it in its file.
pub struct Authority(TempDir);

impl Authority {
    pub fn new() -> Self {
        let key = || KeyPair::generate().unwrap();
        let issuer = |name: &str| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, name);
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params
        };
        let root = CertifiedIssuer::self_signed(issuer("root"), key()).unwrap();
        let middle = CertifiedIssuer::signed_by(issuer("middle"), key(), &root).unwrap();
        let (leaf, leaf_key) = (CertificateParams::new(["localhost".into()]).unwrap(), key());
        let leaf = leaf.signed_by(&leaf_key, &middle).unwrap();
        let authority = Self(tempfile::tempdir().unwrap());
        authority.write("ca.crt", root.pem());
        authority.write("leaf.crt", leaf.pem() + &middle.pem());
        authority.write("leaf.key", leaf_key.serialize_pem());
        authority
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// The files are named relative to `dir`.
    pub fn configure(&self, command: &mut Command, flags: &str) {
        let port = free_port();
        let flags = format!("--shards 2 --bind 127.0.0.1 --tls-port {port} {FILES} {flags}");
        command
            .args(flags.split_whitespace())
            .arg("--dir")
            .arg(self.0.path());
    }

    pub fn broker(&self, flags: &str) -> Broker {
        Broker::start_with(|command| self.configure(command, flags))
    }

    /// Trusts this authority, and shows the leaf of `identity`.
    pub fn client_config(
        &self,
        identity: Option<&Self>,
        versions: &[&'static SupportedProtocolVersion],
    ) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(self.path("ca.crt")).unwrap())
            .unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_protocol_versions(versions);
        let builder = builder.unwrap().with_root_certificates(roots);
        let Some(identity) = identity else {
            return builder.with_no_client_auth();
        };
        let chain = CertificateDer::pem_file_iter(identity.path("leaf.crt")).unwrap();
        let key = PrivateKeyDer::from_pem_file(identity.path("leaf.key")).unwrap();
        builder
            .with_client_auth_cert(chain.map(Result::unwrap).collect(), key)
            .unwrap()
    }

    pub fn connect(&self, broker: &Broker) -> Client {
        Client::new(broker, self.client_config(Some(self), rustls::ALL_VERSIONS))
    }

    pub fn subscriber(&self, broker: &Broker) -> Client {
        let mut subscriber = self.connect(broker);
        subscriber.converse("SUBSCRIBE a", "*3|$9|subscribe|$1|a|:1|");
        subscriber
    }
}

/// A connection to the TLS port that has sent nothing.
pub fn dial(broker: &Broker) -> TcpStream {
    let (addresses, _) = broker.first_line.split_once(" (TLS)").unwrap();
    let port: u16 = addresses.rsplit(':').next().unwrap().parse().unwrap();
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap()
}
