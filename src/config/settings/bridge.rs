//! The bridge to a Redis or Valkey, which clients move from or back to.

use std::fmt;
use std::path::PathBuf;

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::{Setting, URL_SHAPE};
use crate::config::value::{BadValue, path, path_or_empty};

const DEFAULT_PORT: u16 = 6379;
/// Each message is tried against the patterns one by one.
const MAX_PATTERNS: usize = 64;
const MAX_PATTERN_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BridgeConfig {
    pub url: Option<BridgeUrl>,
    /// At least one, and no two are equal.
    pub patterns: Vec<String>,
    pub ca_cert_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl Default for BridgeConfig {
    fn default() -> Self {
        Self {
            url: None,
            patterns: vec!["*".into()],
            ca_cert_file: None,
            cert_file: None,
            key_file: None,
        }
    }
}

/// Displays without its login.
#[derive(Clone, PartialEq, Eq)]
pub struct BridgeUrl {
    pub uses_tls: bool,
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
    /// A user and a password.
    pub login: Option<[Vec<u8>; 2]>,
}

impl fmt::Display for BridgeUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, port, .. } = self;
        let scheme = if self.uses_tls { "rediss" } else { "redis" };
        match host.contains(':') {
            true => write!(f, "{scheme}://[{host}]:{port}"),
            false => write!(f, "{scheme}://{host}:{port}"),
        }
    }
}

impl fmt::Debug for BridgeUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub static SETTINGS: &[Setting] = table! {
    /// Passes messages to and from this Redis or Valkey. The URL starts with `redis://` or
    /// `rediss://`, and may hold `user:password@` or `:password@`, which CONFIG GET leaves out.
    Live("bridge-url", URL_SHAPE) =>
        field!(bridge.url, url, |url: &Option<BridgeUrl>| url.iter().join("")),

    /// Only channels that match one of these patterns cross the bridge. Empty stands for `*`.
    Live("bridge-patterns", "PATTERN...") =>
        field!(bridge.patterns, patterns, |patterns: &[String]| patterns.join(" ")),

    /// The authorities that `rediss://` trusts instead of the system's.
    Fixed("bridge-ca-cert-file", "PATH") => field!(bridge.ca_cert_file, path, path_or_empty),

    /// The certificate that `rediss://` shows to the server.
    Fixed("bridge-cert-file", "PATH") => field!(bridge.cert_file, path, path_or_empty),

    /// The key of `bridge-cert-file`.
    Fixed("bridge-key-file", "PATH") => field!(bridge.key_file, path, path_or_empty),
};

fn url(text: &str) -> Result<Option<BridgeUrl>, BadValue> {
    match text {
        "" => Ok(None),
        _ => parse_url(text).map(Some).ok_or(BadValue::BridgeUrl),
    }
}

fn parse_url(text: &str) -> Option<BridgeUrl> {
    let url = Url::parse(text).ok()?;
    // Pub/Sub ignores the database. Anything else after the host may be part of a password that
    // was not percent-encoded, whose start would then be shown as the host or the port.
    let mut database = url.path().trim_start_matches('/').bytes();
    let is_plain = database.all(|byte| byte.is_ascii_digit()) && !text.contains(['?', '#']);
    if !is_plain || !matches!(url.scheme(), "redis" | "rediss") {
        return None;
    }
    let login = match (url.username(), url.password()) {
        ("", None) => None,
        // As in redis-cli, a lone word is the password.
        ("", Some(password)) | (password, None) => Some(["default", password]),
        (user, Some(password)) => Some([user, password]),
    };
    Some(BridgeUrl {
        uses_tls: url.scheme() == "rediss",
        host: match url.host()? {
            Host::Ipv6(ip) => ip.to_string(),
            host => host.to_string(),
        },
        port: url.port().unwrap_or(DEFAULT_PORT),
        login: login.map(|words| words.map(|word| percent_decode_str(word).collect())),
    })
}

fn patterns(text: &str) -> Result<Vec<String>, BadValue> {
    let words = text.split_whitespace().unique().take(MAX_PATTERNS + 1);
    let patterns = Vec::from_iter(words.map(String::from));
    let is_long = |pattern: &String| pattern.len() > MAX_PATTERN_BYTES;
    match patterns.len() {
        0 => Ok(BridgeConfig::default().patterns),
        1..=MAX_PATTERNS if !patterns.iter().any(is_long) => Ok(patterns),
        _ => Err(BadValue::BridgePatterns(MAX_PATTERNS, MAX_PATTERN_BYTES)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_its_login_and_is_shown_without_it() {
        for (text, shown, login) in [
            ("redis://old", "redis://old:6379", None),
            (
                "redis://:p%40@old:1/2",
                "redis://old:1",
                Some(["default", "p@"]),
            ),
            (
                "redis://word@old/",
                "redis://old:6379",
                Some(["default", "word"]),
            ),
            ("rediss://u:p@[::1]:2", "rediss://[::1]:2", Some(["u", "p"])),
        ] {
            let url = parse_url(text).unwrap();
            assert_eq!(format!("{url} {url:?}"), format!("{shown} {shown}"));
            assert_eq!(url.login, login.map(|words| words.map(Vec::from)));
        }
    }

    #[test]
    fn other_urls_are_refused() {
        for text in [
            "old:1",
            "http://old",
            "redis://",
            "redis://u:1/x@old",
            "redis://u:1#@old",
        ] {
            assert_eq!(url(text), Err(BadValue::BridgeUrl), "{text}");
        }
    }

    #[test]
    fn patterns_are_distinct_and_bounded() {
        assert_eq!(patterns("a* b a*").unwrap(), ["a*", "b"]);
        assert_eq!(patterns("").unwrap(), ["*"]);
        assert!(patterns(&(0..=MAX_PATTERNS).join(" ")).is_err());
        assert!(patterns(&"a".repeat(MAX_PATTERN_BYTES + 1)).is_err());
    }
}
