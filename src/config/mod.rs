//! What the operator has asked for. One table of settings feeds the flags and `--help`.

mod flags;
mod settings;

use std::net::IpAddr;
use std::num::NonZero;

pub use flags::{FlagError, Invocation, help};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub bind: Vec<BindAddress>,
    pub port: u16,
    /// `None` stands for one per CPU that the process may use.
    pub shards: Option<NonZero<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BindAddress {
    pub ip: IpAddr,
    /// Skipped if the machine does not have this address.
    pub optional: bool,
}

impl Default for Config {
    fn default() -> Self {
        let mut config = Self {
            bind: Vec::new(),
            port: 0,
            shards: None,
        };
        for setting in settings::SETTINGS {
            let words: Vec<_> = setting.default.split(' ').collect();
            (setting.apply)(&mut config, &words).expect("every default is valid");
        }
        config
    }
}
