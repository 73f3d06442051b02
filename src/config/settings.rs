//! The one table of settings. Names and values are those of redis.conf, where it has them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZero;
use std::ops::RangeInclusive;

use super::{BindAddress, Config};
use crate::pipeline::MAX_CORES;

pub struct Setting {
    pub name: &'static str,
    pub value_hint: &'static str,
    pub default: &'static str,
    pub help: &'static str,
    /// On failure, says what was expected.
    pub apply: fn(&mut Config, &[&str]) -> Result<(), String>,
}

pub static SETTINGS: &[Setting] = &[
    Setting {
        name: "bind",
        value_hint: "ADDRESS...",
        default: "127.0.0.1 -::1",
        help: "IP addresses to listen on. * and ::* stand for all of IPv4 and of IPv6.\n\
               An address with a leading - is skipped if the machine does not have it.",
        apply: |config, words| {
            let addresses: Option<Vec<_>> = words.iter().map(|word| bind_address(word)).collect();
            config.bind = addresses
                .filter(|addresses| !addresses.is_empty())
                .ok_or("one or more IP addresses")?;
            Ok(())
        },
    },
    Setting {
        name: "port",
        value_hint: "PORT",
        default: "6379",
        help: "TCP port to listen on.",
        apply: |config, words| {
            config.port = number(words, 1..=u16::MAX.into())? as u16;
            Ok(())
        },
    },
    Setting {
        name: "shards",
        value_hint: "COUNT",
        default: "auto",
        help: "Threads, each pinned to a CPU and owning a share of the channels.\n\
               auto is the number of CPUs that the process may use.",
        apply: |config, words| {
            config.shards = match words {
                [word] if word.eq_ignore_ascii_case("auto") => None,
                _ => NonZero::new(number(words, 1..=MAX_CORES).map_err(|n| n + ", or auto")?),
            };
            Ok(())
        },
    },
];

fn number(words: &[&str], range: RangeInclusive<usize>) -> Result<usize, String> {
    let number = match words {
        [word] => word.parse().ok().filter(|number| range.contains(number)),
        _ => None,
    };
    number.ok_or_else(|| format!("a number from {} to {}", range.start(), range.end()))
}

fn bind_address(word: &str) -> Option<BindAddress> {
    let address = word.strip_prefix('-');
    let ip: IpAddr = match address.unwrap_or(word) {
        "*" => Ipv4Addr::UNSPECIFIED.into(),
        "::*" => Ipv6Addr::UNSPECIFIED.into(),
        literal => literal.parse().ok()?,
    };
    let optional = address.is_some();
    Some(BindAddress { ip, optional })
}
