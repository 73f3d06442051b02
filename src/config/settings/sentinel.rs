//! The ports on which Sentinel clients find a node.

use super::Setting;
use crate::config::value::{BadValue, port, switch, yes_or_no};

/// Each field is the setting of the same name, after `sentinel-`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SentinelConfig {
    /// 0 stands for closed, here and in `tls_port`.
    pub port: u16,
    pub tls_port: u16,
    pub masters: Vec<String>,
    pub same_master: bool,
}

impl SentinelConfig {
    pub fn is_on(&self) -> bool {
        self.port != 0 || self.tls_port != 0
    }
}

impl Default for SentinelConfig {
    fn default() -> Self {
        Self {
            port: 0,
            tls_port: 0,
            masters: vec!["mymaster".into()],
            same_master: false,
        }
    }
}

pub static SETTINGS: &[Setting] = table! {
    /// Tells Sentinel clients where to connect, on this port of each `bind` address. It asks for no
    /// password, and carries no messages. 0 turns it off.
    Fixed("sentinel-port", "PORT") => field!(sentinel.port, port),

    /// Like `sentinel-port`, with TLS. Its clients are sent to `tls-port`.
    Fixed("sentinel-tls-port", "PORT") => field!(sentinel.tls_port, port),

    /// The names that SENTINEL MASTERS lists, where redis-py looks for its own. Other clients may
    /// ask for any name.
    Live("sentinel-masters", "NAME...") =>
        field!(sentinel.masters, names, |names: &[String]| names.join(" ")),

    /// Every node names the same master, instead of itself. Redisson needs this.
    Fixed("sentinel-same-master", "yes/no") => field!(sentinel.same_master, switch, yes_or_no),
};

fn names(text: &str) -> Result<Vec<String>, BadValue> {
    Ok(text.split_whitespace().map(String::from).collect())
}
