//! Why a configuration cannot be used, and where. Each message is one line.
//!
//! Text from the operator is quoted and escaped. Only the value of a setting that is no secret is
//! ever repeated, since that of any other directive may be a password.

use std::fmt::{self, Display, Formatter};
use std::io;
use std::path::PathBuf;

use super::value::BadValue;
use crate::access::BadUser;

pub const MAX_INCLUDE_DEPTH: usize = 16;
/// These two limits count every reading of a file, so repeated includes cannot multiply the work.
pub const MAX_FILES: usize = 1024;
pub const MAX_TOTAL_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub struct ConfigError {
    location: Location,
    problem: Problem,
}

#[derive(Clone, Debug, Default)]
pub enum Location {
    #[default]
    CommandLine,
    Line(PathBuf, usize),
    /// The problem is with no one directive.
    Whole,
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
    #[error("{0}: {1}")]
    SecretValue(&'static str, BadValue),
    #[error(transparent)]
    User(#[from] BadUser),
    #[error("an earlier line gives this user other rules")]
    DuplicateUser,
    #[error(
        "the default user has nopass, so requirepass would keep nobody out; remove one of them"
    )]
    PasswordOverridden,
    #[error("user lines and aclfile cannot be used together; move the line to that file")]
    UsersInTwoPlaces,
    #[error("a line of an ACL file must begin with the word user, or with # for a comment")]
    NotAUser,
    #[error(
        "anybody could get in and do anything, as nothing restricts the default user any more; if that is meant, declare it with nopass"
    )]
    LeftOpen,
    #[error("{0:?} is not a regular file, so it cannot be read again")]
    Irregular(PathBuf),
    #[error("{0} needs a value")]
    NoValue(&'static str),
    #[error("{0} takes one value; quote one that has spaces, and put a comment on its own line")]
    ManyValues(&'static str),
    #[error(
        "rename-command takes the present name of a command, and then its new name or \"\" to hide it"
    )]
    Rename,
    #[error("rename-command gives a name that another command has")]
    NameTaken,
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
    pub(super) fn new(location: Location, problem: Problem) -> Self {
        Self { location, problem }
    }

    /// Sets the location, unless the error already has one inside an included file.
    pub(super) fn at(mut self, location: &Location) -> Self {
        if let Location::CommandLine = self.location {
            self.location = location.clone();
        }
        self
    }
}

impl From<Problem> for ConfigError {
    fn from(problem: Problem) -> Self {
        Self::new(Location::CommandLine, problem)
    }
}

impl Display for ConfigError {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.location {
            Location::Line(file, number) => write!(f, "{file:?}, line {number}: {}", self.problem),
            Location::CommandLine => write!(f, "command line: {}", self.problem),
            Location::Whole => self.problem.fmt(f),
        }
    }
}

impl std::error::Error for ConfigError {}
