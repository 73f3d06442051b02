//! `--check-config`: what a start would refuse, found without opening a port or a connection.

use std::fs;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::Path;

use itertools::Itertools;

use super::link::LinkThread;
use super::tls::{CredentialsError, pem};
use super::{StartError, listen, tls};
use crate::config::{BindAddress, BridgeConfig, Config};

pub fn check(config: &Config) -> Vec<StartError> {
    let mut errors = Vec::from_iter(listen::check_ports(config).err());
    let binds = config.bind.iter().chain(&config.metrics_bind);
    errors.extend(binds.filter_map(|bind| listen::resolve(bind).err()));
    errors.extend(check_metrics_port(config));
    errors.extend(config.unixsocket.as_deref().and_then(check_socket_folder));
    errors.extend(check_bridge_files(&config.bridge));
    errors.extend(tls::check(&config.tls).into_iter().map(StartError::Tls));
    if config.is_linked() {
        let nats = &config.cluster;
        errors.extend(LinkThread::new().err());
        errors.extend(tls::check_nats(nats).into_iter().map(StartError::Tls));
        if let Some(path) = &nats.credentials_file
            && let Err(cause) = fs::File::open(path)
        {
            errors.push(StartError::Nats(format!("cannot use {path:?}: {cause}")));
        }
    }
    errors
}

/// The metrics may have the number of another port, as long as they are on other addresses.
fn check_metrics_port(config: &Config) -> Option<StartError> {
    let mut ports = listen::client_ports(config).into_iter();
    let (name, port) = ports.find(|&(_, port)| port != 0 && port == config.metrics_port)?;
    let ips = |binds: &[BindAddress]| -> Vec<IpAddr> {
        let resolved = binds.iter().filter_map(|bind| listen::resolve(bind).ok()?);
        resolved.filter_map(|bind| bind.ip()).collect()
    };
    let overlap = |(a, b): (IpAddr, IpAddr)| {
        a == b || a.is_ipv4() == b.is_ipv4() && (a.is_unspecified() || b.is_unspecified())
    };
    let mut pairs = ips(&config.bind)
        .into_iter()
        .cartesian_product(ips(&config.metrics_bind));
    pairs
        .any(overlap)
        .then_some(StartError::SharedPort(name, "metrics-port", port))
}

fn check_socket_folder(path: &Path) -> Option<StartError> {
    let cause = match fs::metadata(Path::new(".").join(path.parent()?)) {
        Ok(folder) if folder.is_dir() => return None,
        Ok(_) => ErrorKind::NotADirectory.into(),
        Err(cause) => cause,
    };
    let path = path.into();
    Some(StartError::UnixSocket { path, cause })
}

/// A start does not read these, but the bridge could never connect.
fn check_bridge_files(bridge: &BridgeConfig) -> impl Iterator<Item = StartError> {
    let certificates: fn(&Path) -> _ = |path| pem::certificates(path).err();
    let files = [
        ("bridge-ca-cert-file", &bridge.ca_cert_file, certificates),
        ("bridge-cert-file", &bridge.cert_file, certificates),
        ("bridge-key-file", &bridge.key_file, |path| {
            pem::private_key(path).err()
        }),
    ];
    files.into_iter().filter_map(|(name, path, fault)| {
        let path = path.as_deref()?;
        Some(CredentialsError::File(name, path.into(), fault(path)?.into()).into())
    })
}
