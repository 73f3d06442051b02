//! The commands that a user may run, as rows of the command table.

use std::fmt::{self, Display, Formatter};

use super::{BadRule, foreign};
use crate::catalog::COMMANDS;
use crate::catalog::{Category, Command};

const _: () = assert!(COMMANDS.len() <= u128::BITS as usize);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Commands {
    /// A bit for each row.
    allowed: u128,
    /// The rules since the last one about `@all`, for ACL LIST: whether each allows, and its name.
    rules: Vec<(bool, String)>,
}

impl Commands {
    pub fn all(are_allowed: bool) -> Self {
        Self {
            allowed: if are_allowed { u128::MAX } else { 0 },
            rules: vec![(are_allowed, "@all".into())],
        }
    }

    #[inline]
    pub fn allow(&self, command: &Command) -> bool {
        self.allowed & bit(command) != 0
    }

    /// `name` is a command, `command|subcommand` or `@category`, in lower case.
    pub fn set(&mut self, name: &str, is_allowed: bool) -> Result<(), BadRule> {
        if name == "@all" {
            *self = Self::all(is_allowed);
            return Ok(());
        }
        let rows = rows(name)?;
        self.allowed = self.allowed & !rows | if is_allowed { rows } else { 0 };
        let is_overridden = |earlier: &str| earlier == name || parent(earlier) == name;
        self.rules.retain(|(_, earlier)| !is_overridden(earlier));
        self.rules.push((is_allowed, name.into()));
        Ok(())
    }
}

impl Display for Commands {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.rules.iter().try_for_each(|(is_allowed, name)| {
            write!(f, " {}{name}", if *is_allowed { '+' } else { '-' })
        })
    }
}

/// A name that Redis lacks too is an error: `-pubish` must not leave PUBLISH allowed.
fn rows(name: &str) -> Result<u128, BadRule> {
    let find = |name: &str| Command::find_by_full_name(name.as_bytes());
    if let Some(name) = name.strip_prefix('@') {
        return match Category::find(name.as_bytes()) {
            Some(category) => Ok(category.commands().map(bit).sum()),
            None if foreign::is_module_category(name) => Ok(0),
            None => Err(BadRule::UnknownCategory),
        };
    }
    match (find(name), find(parent(name))) {
        (Some(command), _) => Ok(bit(command) + command.children().map(bit).sum::<u128>()),
        (None, _) if foreign::is_scripting(parent(name)) => Ok(0),
        (None, Some(command)) if command.children().next().is_none() => Err(BadRule::Argument),
        (None, Some(_)) if foreign::is_command(name) => Ok(0),
        (None, None) if foreign::is_command(parent(name)) => Ok(0),
        (None, _) => Err(BadRule::UnknownCommand),
    }
}

fn parent(name: &str) -> &str {
    name.split_once('|').map_or(name, |(parent, _)| parent)
}

#[inline]
fn bit(command: &Command) -> u128 {
    1 << command.index()
}
