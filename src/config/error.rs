//! Why a configuration cannot be used, and where. Each message is one line.
//!
//! Text from the operator is quoted and escaped. Only a setting's value is ever repeated, since
//! that of any other directive may be a password.

use std::fmt::{self, Display, Formatter};
use std::io;
use std::path::PathBuf;

use super::loader::{MAX_FILES, MAX_INCLUDE_DEPTH, MAX_TOTAL_BYTES};
use super::value::BadValue;

#[derive(Debug)]
pub struct ConfigError {
    /// `None` stands for the command line.
    line: Option<(PathBuf, usize)>,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("unknown name {name:?}; the nearest is {nearest}, and --help lists the settings")]
    Unknown { name: String, nearest: &'static str },
    #[error("{name} is not supported: {reason}; remove it to start anyway")]
    Refused { name: String, reason: &'static str },
    #[error("{name} {value:?}: {cause}")]
    Value {
        name: &'static str,
        value: String,
        cause: BadValue,
    },
    #[error("{0} needs a value")]
    NoValue(&'static str),
    #[error("{0} takes one value; quote one that has spaces, and put a comment on its own line")]
    ManyValues(&'static str),
    #[error("a quote is left open, or is in the middle of a word")]
    Quotes,
    #[error("expected one file and then flags that begin with --; see --help")]
    StrayArgument,
    #[error("cannot read {0:?}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("include {0:?}: {1}")]
    Wildcard(String, &'static str),
    #[error("{0:?} includes itself")]
    Cycle(PathBuf),
    #[error("{0:?} is more than {MAX_INCLUDE_DEPTH} files deep")]
    TooDeep(PathBuf),
    #[error("{0:?} takes the configuration past {MAX_FILES} files")]
    TooMany(PathBuf),
    #[error("{0:?} takes the configuration past {limit} MiB", limit = MAX_TOTAL_BYTES >> 20)]
    TooLarge(PathBuf),
}

impl ConfigError {
    /// Keeps a place that is already known, which is inside an included file.
    pub(super) fn at(mut self, file: impl Into<PathBuf>, number: usize) -> Self {
        self.line.get_or_insert_with(|| (file.into(), number));
        self
    }
}

impl From<Problem> for ConfigError {
    fn from(problem: Problem) -> Self {
        Self {
            line: None,
            problem,
        }
    }
}

impl Display for ConfigError {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.line {
            Some((file, number)) => write!(f, "{file:?}, line {number}: {}", self.problem),
            None => write!(f, "command line: {}", self.problem),
        }
    }
}

impl std::error::Error for ConfigError {}
