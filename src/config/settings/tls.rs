//! TLS towards clients.

use super::Setting;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsConfig {}

pub static SETTINGS: &[Setting] = &[];
