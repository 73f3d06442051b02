//! The one table of settings, in a file per topic. Names and values are those of redis.conf,
//! where it has them.

pub mod access;
pub mod cluster;
mod general;
pub mod tls;

use std::path::Path;

use super::Config;
use super::value::BadValue;

/// The shapes of the values that no error may repeat.
const SECRET_SHAPE: &str = "PASSWORD";
const URLS_SHAPE: &str = "URL,...";

pub struct Setting {
    pub name: &'static str,
    /// What the value looks like. It ends in `...` if the value is a list of words.
    pub shape: &'static str,
    /// Whether CONFIG SET may change it.
    pub live: bool,
    pub help: &'static str,
    pub set: fn(&mut Config, &str) -> Result<(), BadValue>,
    /// Spells the value so that `set` reads it back.
    pub get: fn(&Config) -> String,
}

impl Setting {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        [
            general::SETTINGS,
            access::SETTINGS,
            tls::SETTINGS,
            cluster::SETTINGS,
        ]
        .into_iter()
        .flatten()
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|s| s.name.eq_ignore_ascii_case(name))
    }

    pub fn is_secret(&self) -> bool {
        [SECRET_SHAPE, URLS_SHAPE].contains(&self.shape)
    }

    pub fn takes_a_list(&self) -> bool {
        self.shape.ends_with("...")
    }
}

fn yes_or_no(on: bool) -> String {
    if on { "yes" } else { "no" }.into()
}

fn path_or_empty(path: Option<&Path>) -> String {
    path.map_or_else(String::new, |path| path.display().to_string())
}
