//! Reads and spells the plain kinds of value: numbers, sizes, switches and names.

use std::num::NonZero;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use crate::ids::MAX_CORES;
use crate::resp::parse_integer;

/// Redis keeps most numbers in a C `int`.
pub const MAX_INT: u32 = i32::MAX.cast_unsigned();
const MAX_HOST_BYTES: usize = 255;

const UNITS: [(&str, usize); 8] = [
    ("", 1),
    ("b", 1),
    ("k", 1_000),
    ("kb", 1 << 10),
    ("m", 1_000_000),
    ("mb", 1 << 20),
    ("g", 1_000_000_000),
    ("gb", 1 << 30),
];

/// What is wrong with a value. Clients see these words, so they are Redis's where it has any.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadValue {
    #[error("argument couldn't be parsed into an integer")]
    Integer,
    #[error("argument must be between {0} and {1} inclusive")]
    Range(String, String),
    #[error("argument must be 'yes' or 'no'")]
    Switch,
    #[error("argument must be 'auto', 'yes' or 'no'")]
    AutoOrSwitch,
    #[error("argument must be 'stored' or 'local'")]
    NatsAck,
    #[error("argument must be a memory value")]
    Memory,
    #[error("argument must be a memory or percent value")]
    Budget,
    #[error("percentage argument must be less or equal to 100")]
    Percent,
    #[error("argument(s) must be one of the following: debug, verbose, notice, warning, nothing")]
    LogLevel,
    #[error("Wrong number of arguments in buffer limit configuration.")]
    LimitCount,
    #[error("Invalid client class specified in buffer limit configuration.")]
    LimitClass,
    #[error("Error in hard, soft or soft_seconds setting in buffer limit configuration.")]
    LimitNumber,
    #[error("Hostnames may only contain alphanumeric characters, hyphens or dots")]
    HostName,
    #[error("Hostnames must be less than 256 characters")]
    HostLength,
    #[error("arguments must be IP addresses, host names, * or ::*")]
    Address,
    #[error("arguments must be IP addresses, or networks such as 10.0.0.0/24")]
    Network,
    #[error("argument must be an octal mode from 0 to 777")]
    Mode,
    #[error("argument must be auto or a number from 1 to {MAX_CORES}")]
    Shards,
    #[error("argument must be a path in UTF-8")]
    Path,
    #[error("argument must be UTF-8 of at most 16 KiB")]
    Password,
    #[error("argument(s) must be one of the following: allchannels, resetchannels")]
    DefaultChannels,
    #[error("argument(s) must be one of the following: no, yes, optional")]
    AuthClients,
    #[error("arguments must be TLSv1.2 or TLSv1.3; older versions are not supported")]
    TlsVersion,
    #[error("arguments must be like nats://host:4222 or tls://user:password@host:4222")]
    NatsUrl,
    #[error("argument must be like redis://host:6379 or rediss://user:password@host:6379")]
    BridgeUrl,
    #[error("arguments must be at most {0} patterns of up to {1} bytes")]
    BridgePatterns(usize, usize),
    #[error("argument must be 1 to 64 letters, digits, '-' and '_'")]
    ClusterName,
}

pub fn integer<T>(text: &str, range: RangeInclusive<T>) -> Result<T, BadValue>
where
    T: TryFrom<i64> + PartialOrd + ToString,
{
    let number = parse_integer(text.as_bytes()).ok_or(BadValue::Integer)?;
    within(number.try_into().ok(), range)
}

pub fn port(text: &str) -> Result<u16, BadValue> {
    integer(text, 0..=u16::MAX)
}

pub fn seconds(text: &str) -> Result<Duration, BadValue> {
    Ok(Duration::from_secs(integer(text, 0..=MAX_INT)?.into()))
}

pub fn memory(text: &str, range: RangeInclusive<usize>) -> Result<usize, BadValue> {
    within(Some(bytes(text).ok_or(BadValue::Memory)?), range)
}

/// A count with an optional unit, such as `512mb`.
pub fn bytes(text: &str) -> Option<usize> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let count: usize = text.strip_suffix(unit)?.parse().ok()?;
    count.checked_mul(keyword(unit, &UNITS)?)
}

pub fn switch(text: &str) -> Result<bool, BadValue> {
    keyword(text, &[("yes", true), ("no", false)]).ok_or(BadValue::Switch)
}

pub fn yes_or_no(is_on: &bool) -> &'static str {
    if *is_on { "yes" } else { "no" }
}

pub fn auto_or_switch(text: &str) -> Result<Option<bool>, BadValue> {
    let choices = [("auto", None), ("yes", Some(true)), ("no", Some(false))];
    keyword(text, &choices).ok_or(BadValue::AutoOrSwitch)
}

pub fn keyword<T: Copy>(text: &str, choices: &[(&str, T)]) -> Option<T> {
    let mut choices = choices.iter();
    choices.find_map(|(word, meaning)| word.eq_ignore_ascii_case(text).then_some(*meaning))
}

pub fn mode(text: &str) -> Result<u32, BadValue> {
    let mode = u32::from_str_radix(text, 8).ok();
    mode.filter(|&mode| mode <= 0o777).ok_or(BadValue::Mode)
}

pub fn shards(text: &str) -> Result<Option<NonZero<usize>>, BadValue> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(None);
    }
    let count = integer(text, 1..=MAX_CORES).map_err(|_| BadValue::Shards)?;
    Ok(NonZero::new(count))
}

pub fn path(text: &str) -> Result<Option<PathBuf>, BadValue> {
    // With its undecodable bytes replaced, the path would name some other file.
    if text.contains([char::REPLACEMENT_CHARACTER, '\0']) {
        return Err(BadValue::Path);
    }
    Ok((!text.is_empty()).then(|| text.into()))
}

pub fn path_or_empty(path: &Option<PathBuf>) -> String {
    path.clone().unwrap_or_default().display().to_string()
}

/// An IP address or a host name.
pub fn host(text: &str) -> Result<Option<String>, BadValue> {
    let fits_a_name = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
    if text.len() > MAX_HOST_BYTES {
        return Err(BadValue::HostLength);
    }
    if !text.chars().all(fits_a_name) && text.parse::<std::net::IpAddr>().is_err() {
        return Err(BadValue::HostName);
    }
    Ok((!text.is_empty()).then(|| text.into()))
}

fn within<T>(number: Option<T>, range: RangeInclusive<T>) -> Result<T, BadValue>
where
    T: PartialOrd + ToString,
{
    let number = number.filter(|number| range.contains(number));
    number.ok_or_else(|| BadValue::Range(range.start().to_string(), range.end().to_string()))
}
