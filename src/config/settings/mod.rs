//! The one table of settings, in a file per topic. Names and values are those of redis.conf,
//! where it has them. A setting reads and writes its field of [`Config`], and touches nothing else.

/// A row is `Mutability(name, shape) => accessors`. The comment above it is the setting's help
/// text, which `--help` and docs/configuration.md show.
macro_rules! table {
    ($($(#[doc = $help:literal])+ $mutability:ident($name:expr, $shape:expr) => $value:expr,)+) => {
        &[$(Setting {
            name: $name,
            shape: $shape,
            mutability: super::Mutability::$mutability,
            help: concat!($($help),+).trim_ascii_start(),
            value: $value,
        }),+]
    };
}

/// The [`Accessors`] of one field of [`Config`], from a function that parses its value and one
/// that spells it. Without the second, the value is spelled as it displays.
macro_rules! field {
    ($($field:ident).+, $parse:expr) => {
        field!($($field).+, $parse, std::convert::identity)
    };
    ($($field:ident).+, $parse:expr, $spell:expr) => {
        super::Accessors {
            set: |config, text| $parse(text).map(|value| config.$($field).+ = value),
            get: |config| $spell(&config.$($field).+).to_string(),
        }
    };
}

pub mod access;
pub mod bridge;
pub mod cluster;
mod general;
pub mod sentinel;
pub mod tls;

use super::Config;
use super::value::BadValue;

/// The shapes of the values that no error may repeat.
const SECRET_SHAPE: &str = "PASSWORD";
const URL_SHAPE: &str = "URL";
const URLS_SHAPE: &str = "URL,...";

pub struct Setting {
    pub name: &'static str,
    /// What the value looks like. It ends in `...` if the value is a list of words.
    pub shape: &'static str,
    pub mutability: Mutability,
    pub help: &'static str,
    pub value: Accessors,
}

/// Whether CONFIG SET may change a setting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mutability {
    Fixed,
    Live,
}

pub struct Accessors {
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
            sentinel::SETTINGS,
            bridge::SETTINGS,
            cluster::SETTINGS,
        ]
        .into_iter()
        .flatten()
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|s| s.name.eq_ignore_ascii_case(name))
    }

    pub fn is_live(&self) -> bool {
        self.mutability == Mutability::Live
    }

    pub fn is_password(&self) -> bool {
        self.shape == SECRET_SHAPE
    }

    pub fn is_secret(&self) -> bool {
        [SECRET_SHAPE, URL_SHAPE, URLS_SHAPE].contains(&self.shape)
    }

    pub fn takes_a_list(&self) -> bool {
        self.shape.ends_with("...")
    }
}
