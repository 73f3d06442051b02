//! `--check-config`: what a start would refuse, found without opening a port or a connection.

use super::link::LinkThread;
use super::{StartError, listen, tls};
use crate::config::Config;

pub fn check(config: &Config) -> Vec<StartError> {
    let mut errors = Vec::from_iter(listen::check_ports(config).err());
    let binds = config.bind.iter().chain(&config.metrics_bind);
    errors.extend(binds.filter_map(|bind| listen::resolve(bind).err()));
    errors.extend(tls::check(&config.tls).into_iter().map(StartError::Tls));
    if config.is_linked() {
        let nats = &config.cluster;
        errors.extend(LinkThread::new().err());
        errors.extend(tls::check_nats(nats).into_iter().map(StartError::Tls));
        if let Some(path) = &nats.credentials_file
            && let Err(cause) = std::fs::File::open(path)
        {
            errors.push(StartError::Nats(format!("cannot use {path:?}: {cause}")));
        }
    }
    errors
}
