//! The commands that `rename-command` has hidden, or given another name.

use std::collections::BTreeMap;
use std::fmt;

use super::Command;

/// Each changed command's usual name, and its name now, which is empty if it is hidden.
/// A new name serves as a password, so nothing shows it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Renames(BTreeMap<&'static str, String>);

impl Renames {
    /// Returns false, and changes nothing, if some command has that name.
    pub fn rename(&mut self, command: &Command, name: &str) -> bool {
        let owner = self.find(name.as_bytes());
        let is_free = owner.is_none_or(|owner| owner.id == command.id);
        if is_free {
            self.0.insert(command.name, name.into());
        }
        is_free
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The command that a client gets by this name.
    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<&'static Command> {
        if self.is_empty() {
            return Command::find(name);
        }
        let is_called = |new: &str| !new.is_empty() && new.as_bytes().eq_ignore_ascii_case(name);
        match self.0.iter().find(|(_, new)| is_called(new)) {
            Some((usual, _)) => Command::find(usual.as_bytes()),
            None => Command::find(name).filter(|command| !self.affects(command)),
        }
    }

    /// Whether the command, or its parent, has lost its usual name.
    #[inline]
    pub fn affects(&self, command: &Command) -> bool {
        !self.is_empty() && (self.0).contains_key(command.parent().unwrap_or(command.name))
    }
}

impl fmt::Debug for Renames {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
