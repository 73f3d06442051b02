//! TLS towards clients.

use std::path::PathBuf;

use itertools::Itertools;

use super::Setting;
use crate::config::value::{BadValue, keyword, path, path_or_empty, port};

/// Each field is the setting of the same name, after `tls-`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsConfig {
    /// 0 stands for no TLS.
    pub port: u16,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub ca_cert_file: Option<PathBuf>,
    pub ca_cert_dir: Option<PathBuf>,
    pub auth_clients: AuthClients,
    /// Empty stands for all.
    pub protocols: Vec<TlsVersion>,
}

/// Whether a client must show a certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AuthClients {
    #[default]
    Yes,
    No,
    /// A client may show none, but one that it shows must be valid.
    Optional,
}

impl AuthClients {
    const NAMES: [(&str, Self); 3] = [
        ("yes", Self::Yes),
        ("no", Self::No),
        ("optional", Self::Optional),
    ];

    fn parse(text: &str) -> Result<Self, BadValue> {
        keyword(text, &Self::NAMES).ok_or(BadValue::AuthClients)
    }

    fn name(&self) -> &'static str {
        Self::NAMES[*self as usize].0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsVersion {
    V1_2,
    V1_3,
}

impl TlsVersion {
    const NAMES: [(&str, Self); 2] = [("TLSv1.2", Self::V1_2), ("TLSv1.3", Self::V1_3)];
}

pub static SETTINGS: &[Setting] = table! {
    /// The port for TLS, on each `bind` address. 0 turns TLS off.
    Fixed("tls-port", "PORT") => field!(tls.port, port),

    /// The broker's certificate and then any intermediate ones, in PEM. SIGHUP reads this file and
    /// the next three again.
    Fixed("tls-cert-file", "PATH") => field!(tls.cert_file, path, path_or_empty),

    /// The certificate's private key, in PEM and not encrypted.
    Fixed("tls-key-file", "PATH") => field!(tls.key_file, path, path_or_empty),

    /// The authorities that sign clients' certificates, in PEM.
    Fixed("tls-ca-cert-file", "PATH") => field!(tls.ca_cert_file, path, path_or_empty),

    /// A directory of such authorities, as `openssl rehash` leaves it.
    Fixed("tls-ca-cert-dir", "PATH") => field!(tls.ca_cert_dir, path, path_or_empty),

    /// Whether a TLS client must show a certificate. With `optional`, one that it shows must be
    /// valid.
    Fixed("tls-auth-clients", "yes/no/optional") =>
        field!(tls.auth_clients, AuthClients::parse, AuthClients::name),

    /// `TLSv1.2`, `TLSv1.3` or both. Empty stands for both.
    Fixed("tls-protocols", "VERSION...") => field!(tls.protocols, versions, version_names),
};

fn versions(text: &str) -> Result<Vec<TlsVersion>, BadValue> {
    let version = |word| keyword(word, &TlsVersion::NAMES).ok_or(BadValue::TlsVersion);
    text.split_whitespace().map(version).collect()
}

fn version_names(versions: &[TlsVersion]) -> String {
    let name = |&version: &TlsVersion| TlsVersion::NAMES[version as usize].0;
    versions.iter().map(name).join(" ")
}
