//! One user: how to log in, and what is allowed after that.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use indexmap::IndexSet;

use super::commands::Commands;
use super::password::PasswordHash;
use super::{Channels, Password};
use crate::catalog::{COMMANDS, Command, CommandId};

pub(crate) static WATCH_COMMAND: &Command = &COMMANDS[CommandId::PubsubChannels as usize];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub(super) name: String,
    pub(super) is_enabled: bool,
    pub(super) passwords: Passwords,
    pub(super) commands: Commands,
    pub(super) channels: Arc<Channels>,
    /// These two are only for ACL LIST.
    pub(super) key_rules: IndexSet<String>,
    pub(super) sanitizes_payload: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Passwords {
    /// Redis's `nopass`.
    Any,
    OneOf(IndexSet<PasswordHash>),
}

impl User {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn takes_any_password(&self) -> bool {
        self.passwords == Passwords::Any
    }

    /// Whether anybody can be this user.
    pub fn is_open(&self) -> bool {
        self.is_enabled && self.takes_any_password()
    }

    #[inline]
    pub(crate) fn may_run(&self, command: &Command) -> bool {
        self.commands.allow(command)
    }

    /// A watch shows what PUBSUB CHANNELS does, so it needs the right to that too.
    pub(crate) fn may_watch(&self) -> bool {
        self.may_run(WATCH_COMMAND)
    }

    #[inline]
    pub fn channels(&self) -> &Channels {
        &self.channels
    }

    pub fn has_passwords_of(&self, other: &Self) -> bool {
        self.passwords == other.passwords
    }

    pub fn with_passwords_of(&self, other: &Self) -> Self {
        let passwords = other.passwords.clone();
        Self {
            passwords,
            ..self.clone()
        }
    }

    /// What `requirepass` does to the default user.
    pub fn with_password(&self, password: Option<&Password>) -> Self {
        let only = |password: &Password| Passwords::OneOf([password.hash()].into());
        let passwords = password.map_or(Passwords::Any, only);
        Self {
            passwords,
            ..self.clone()
        }
    }

    pub(super) fn admits(&self, attempt: PasswordHash) -> bool {
        let is_right = match &self.passwords {
            Passwords::Any => true,
            Passwords::OneOf(hashes) => attempt.is_among(hashes),
        };
        is_right && self.is_enabled
    }
}

/// As ACL LIST spells it, which reads back as the same user.
impl Display for User {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let state = if self.is_enabled { "on" } else { "off" };
        write!(f, "user {} {state}", self.name)?;
        let skip = if self.sanitizes_payload { "" } else { "skip-" };
        match &self.passwords {
            Passwords::Any => write!(f, " nopass {skip}sanitize-payload")?,
            Passwords::OneOf(hashes) => {
                write!(f, " {skip}sanitize-payload")?;
                for hash in hashes {
                    write!(f, " #{}", hash.to_hex())?;
                }
            }
        }
        for rule in &self.key_rules {
            write!(f, " {rule}")?;
        }
        match self.channels() {
            Channels::All => f.write_str(" &*")?,
            Channels::Only(rules) => {
                f.write_str(" resetchannels")?;
                for pattern in rules.patterns() {
                    write!(f, " &{pattern}")?;
                }
            }
        }
        self.commands.fmt(f)
    }
}
