//! What the broker shows to clients and asks of them, from the settings and their files.

use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CipherSuite, RootCertStore, ServerConfig, version};

use super::failures::is_version_1;
use super::pem::{self, PemError};
use crate::config::{AuthClients, ClusterConfig, TlsConfig, TlsVersion};

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("tls-port needs a {0}")]
    Unset(&'static str),
    #[error(
        "tls-port needs a tls-ca-cert-file or tls-ca-cert-dir to check clients' certificates, or tls-auth-clients no"
    )]
    NoAuthority,
    #[error("nats-cert-file and nats-key-file go together")]
    HalfIdentity,
    #[error("{0} {1:?} {2}")]
    File(&'static str, PathBuf, BadFile),
}

#[derive(Debug, thiserror::Error)]
pub enum BadFile {
    #[error(transparent)]
    Pem(#[from] PemError),
    #[error("holds a certificate that cannot be used: {0}")]
    Certificate(rustls::Error),
    #[error(
        "holds a key that is damaged or of an unsupported kind; use RSA of 2048 to 4096 bits, \
         ECDSA on P-256 or P-384, or Ed25519"
    )]
    Key,
    #[error("does not match the first certificate in {0:?}")]
    Mismatch(PathBuf),
}

pub struct Credentials {
    settings: TlsConfig,
    current: RwLock<Arc<ServerConfig>>,
}

impl Credentials {
    /// Returns `None` if TLS is off.
    pub fn load(settings: &TlsConfig) -> Result<Option<Arc<Self>>, CredentialsError> {
        if settings.port == 0 {
            return Ok(None);
        }
        Ok(Some(Arc::new(Self {
            current: RwLock::new(server_config(settings)?),
            settings: settings.clone(),
        })))
    }

    /// Reads the files again, for the handshakes to come. It takes all of them or none.
    pub fn reload(&self) {
        match server_config(&self.settings) {
            Ok(config) => {
                *self.current.write().expect("a panic ends the process") = config;
                tracing::info!("reloaded the TLS certificates");
            }
            Err(error) => tracing::warn!("keeping the old TLS certificates: {error}"),
        }
    }

    pub(super) fn current(&self) -> Arc<ServerConfig> {
        Arc::clone(&self.current.read().expect("a panic ends the process"))
    }
}

/// Every fault that [`Credentials::load`] could stop at.
pub fn check(settings: &TlsConfig) -> Vec<CredentialsError> {
    if settings.port == 0 {
        return Vec::new();
    }
    let provider = Arc::new(provider());
    let mut errors = Vec::from_iter(certified_key(settings, &provider).err());
    // The key is read only after a sound certificate.
    if let [
        CredentialsError::Unset("tls-cert-file") | CredentialsError::File("tls-cert-file", ..),
    ] = errors[..]
    {
        errors.extend(
            read("tls-key-file", &settings.key_file, |path| {
                Ok(pem::private_key(path)?)
            })
            .err(),
        );
    }
    errors.extend(client_verifier(settings, provider).err());
    errors
}

/// The faults in the files for TLS towards NATS.
pub fn check_nats(settings: &ClusterConfig) -> Vec<CredentialsError> {
    let certificates = |path: &Path| Ok(pem::certificates(path).map(drop)?);
    let outcomes = [
        read("nats-ca-cert-file", &settings.ca_cert_file, certificates),
        read("nats-cert-file", &settings.cert_file, certificates),
        read("nats-key-file", &settings.key_file, |path| {
            Ok(pem::private_key(path).map(drop)?)
        }),
    ];
    let errors = outcomes.into_iter().filter_map(Result::err);
    let is_half = settings.cert_file.is_some() != settings.key_file.is_some();
    errors
        .filter(|error| !matches!(error, CredentialsError::Unset(_)))
        .chain(is_half.then_some(CredentialsError::HalfIdentity))
        .collect()
}

fn server_config(settings: &TlsConfig) -> Result<Arc<ServerConfig>, CredentialsError> {
    let provider = Arc::new(provider());
    let versions = Vec::from_iter(settings.protocols.iter().map(|version| match version {
        TlsVersion::V1_2 => &version::TLS12,
        TlsVersion::V1_3 => &version::TLS13,
    }));
    let versions = match &versions[..] {
        [] => rustls::ALL_VERSIONS,
        chosen => chosen,
    };
    let identity = SingleCertAndKey::from(certified_key(settings, &provider)?);
    let mut config = ServerConfig::builder_with_provider(Arc::clone(&provider))
        .with_protocol_versions(versions)
        .expect("there are suites for each version")
        .with_client_cert_verifier(client_verifier(settings, provider)?)
        .with_cert_resolver(Arc::new(identity));
    config.ignore_client_order = true;
    // Pub/Sub connections are long, so resuming one would save little.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

fn provider() -> CryptoProvider {
    let preferred = [
        // A message is encrypted once per subscriber, so the cheapest cipher is preferred.
        if has_aes_instructions() {
            CipherSuite::TLS13_AES_128_GCM_SHA256
        } else {
            CipherSuite::TLS13_CHACHA20_POLY1305_SHA256
        },
        // TLS 1.2 cannot change keys, so rustls ends an AES-GCM connection after 2^24 records.
        CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
        CipherSuite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
    ];
    let mut provider = aws_lc_rs::default_provider();
    let suites = &mut provider.cipher_suites;
    suites.sort_by_key(|suite| !preferred.contains(&suite.suite()));
    provider
}

fn has_aes_instructions() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::is_x86_feature_detected!("aes");
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("aes");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    false
}

fn certified_key(
    settings: &TlsConfig,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, CredentialsError> {
    let chain = read("tls-cert-file", &settings.cert_file, |path| {
        let chain = pem::certificates(path)?;
        match ParsedCertificate::try_from(&chain[0]) {
            // Redis's own recipe makes version 1, and it is for clients to accept it or not.
            Err(error) if !is_version_1(&error) => Err(BadFile::Certificate(error)),
            _ => Ok(chain),
        }
    })?;
    read("tls-key-file", &settings.key_file, |path| {
        let key = provider
            .key_provider
            .load_private_key(pem::private_key(path)?);
        let key = key.map_err(|_| BadFile::Key)?;
        // `CertifiedKey::keys_match` cannot read version 1.
        let public_key = key.public_key().ok_or(BadFile::Key)?;
        if memchr::memmem::find(&chain[0], &public_key).is_none() {
            return Err(BadFile::Mismatch(
                settings.cert_file.clone().unwrap_or_default(),
            ));
        }
        Ok(CertifiedKey::new(chain, key))
    })
}

fn client_verifier(
    settings: &TlsConfig,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, CredentialsError> {
    if settings.auth_clients == AuthClients::No {
        return Ok(WebPkiClientVerifier::no_client_auth());
    }
    let authorities = authorities(settings)?;
    // The authorities go unnamed: the list can outgrow a handshake, and some clients
    // withhold a certificate whose direct issuer is not on it.
    let mut verifier = WebPkiClientVerifier::builder_with_provider(authorities.into(), provider)
        .clear_root_hint_subjects();
    if settings.auth_clients == AuthClients::Optional {
        verifier = verifier.allow_unauthenticated();
    }
    Ok(verifier.build().expect("there is an authority"))
}

fn authorities(settings: &TlsConfig) -> Result<RootCertStore, CredentialsError> {
    let mut authorities = RootCertStore::empty();
    let mut trust = |path: &Path| {
        let mut certificates = pem::certificates(path)?.into_iter();
        certificates.try_for_each(|one| authorities.add(one).map_err(BadFile::Certificate))
    };
    let has_file = settings.ca_cert_file.is_some();
    if has_file {
        read("tls-ca-cert-file", &settings.ca_cert_file, &mut trust)?;
    }
    if settings.ca_cert_dir.is_some() {
        let list = |dir: &Path| Ok(pem::authority_files(dir, !has_file)?);
        for path in read("tls-ca-cert-dir", &settings.ca_cert_dir, list)? {
            match read("tls-ca-cert-dir", &Some(path), &mut trust) {
                Err(CredentialsError::File(.., BadFile::Pem(PemError::NoCertificate))) => {}
                outcome => outcome?,
            }
        }
    }
    match authorities.is_empty() {
        true => Err(CredentialsError::NoAuthority),
        false => Ok(authorities),
    }
}

/// Names the setting and its file in any error.
fn read<T>(
    setting: &'static str,
    path: &Option<PathBuf>,
    reader: impl FnOnce(&Path) -> Result<T, BadFile>,
) -> Result<T, CredentialsError> {
    let path = path.as_ref().ok_or(CredentialsError::Unset(setting))?;
    reader(path).map_err(|cause| CredentialsError::File(setting, path.clone(), cause))
}
