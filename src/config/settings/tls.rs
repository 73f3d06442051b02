//! TLS towards clients.

use std::path::PathBuf;

use itertools::Itertools;

use super::{Setting, path_or_empty};
use crate::config::value::{BadValue, integer, keyword, path};

/// Each field is the setting of the same name, after `tls-`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsConfig {
    /// 0 stands for no TLS.
    pub port: u16,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub ca_cert_file: Option<PathBuf>,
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
    /// It need not, but one that it shows must be valid.
    Optional,
}

impl AuthClients {
    const NAMES: [(&str, Self); 3] = [
        ("yes", Self::Yes),
        ("no", Self::No),
        ("optional", Self::Optional),
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsVersion {
    V1_2,
    V1_3,
}

impl TlsVersion {
    const NAMES: [(&str, Self); 2] = [("TLSv1.2", Self::V1_2), ("TLSv1.3", Self::V1_3)];
}

pub static SETTINGS: &[Setting] = &[
    Setting {
        name: "tls-port",
        shape: "PORT",
        live: false,
        help: "The port for TLS, on each `bind` address. 0 turns TLS off.",
        set: |config, text| integer(text, 0..=u16::MAX).map(|v| config.tls.port = v),
        get: |config| config.tls.port.to_string(),
    },
    Setting {
        name: "tls-cert-file",
        shape: "PATH",
        live: false,
        help: "The broker's certificate and then any intermediate ones, in PEM. SIGHUP reads \
               this file and the next two again.",
        set: |config, text| path(text).map(|v| config.tls.cert_file = v),
        get: |config| path_or_empty(config.tls.cert_file.as_deref()),
    },
    Setting {
        name: "tls-key-file",
        shape: "PATH",
        live: false,
        help: "The certificate's private key, in PEM and not encrypted.",
        set: |config, text| path(text).map(|v| config.tls.key_file = v),
        get: |config| path_or_empty(config.tls.key_file.as_deref()),
    },
    Setting {
        name: "tls-ca-cert-file",
        shape: "PATH",
        live: false,
        help: "The authorities that sign clients' certificates, in PEM.",
        set: |config, text| path(text).map(|v| config.tls.ca_cert_file = v),
        get: |config| path_or_empty(config.tls.ca_cert_file.as_deref()),
    },
    Setting {
        name: "tls-auth-clients",
        shape: "yes/no/optional",
        live: false,
        help: "Whether a TLS client must show a certificate. With `optional`, one that it shows \
               must be valid.",
        set: |config, text| {
            let choice = keyword(text, &AuthClients::NAMES).ok_or(BadValue::AuthClients);
            choice.map(|v| config.tls.auth_clients = v)
        },
        get: |config| {
            AuthClients::NAMES[config.tls.auth_clients as usize]
                .0
                .into()
        },
    },
    Setting {
        name: "tls-protocols",
        shape: "VERSION...",
        live: false,
        help: "`TLSv1.2`, `TLSv1.3` or both. Empty stands for both.",
        set: |config, text| versions(text).map(|v| config.tls.protocols = v),
        get: |config| {
            let versions = config.tls.protocols.iter();
            versions.map(|&v| TlsVersion::NAMES[v as usize].0).join(" ")
        },
    },
];

fn versions(text: &str) -> Result<Vec<TlsVersion>, BadValue> {
    let version = |word| keyword(word, &TlsVersion::NAMES).ok_or(BadValue::TlsVersion);
    text.split_whitespace().map(version).collect()
}
