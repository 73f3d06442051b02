//! Redis's ACL categories. Rules, ACL CAT and COMMAND all take their members from the table.

use super::{Command, Traits};
use crate::catalog::COMMANDS;

/// In Redis's order. Those about keys have no members here.
const NAMES: &str = "keyspace read write set sortedset list hash string array bitmap hyperloglog \
    geo stream pubsub admin fast slow blocking dangerous connection transaction scripting";

#[derive(Clone, Copy)]
pub struct Category {
    pub name: &'static str,
}

impl Category {
    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.split(' ').map(|name| Self { name })
    }

    pub fn find(name: &[u8]) -> Option<Self> {
        Self::all().find(|category| category.name.as_bytes().eq_ignore_ascii_case(name))
    }

    pub fn commands(self) -> impl Iterator<Item = &'static Command> {
        COMMANDS.iter().filter(move |command| self.has(command))
    }

    pub fn has(self, command: &Command) -> bool {
        match self.name {
            "keyspace" | "read" => command.is(Traits::READS_KEYSPACE),
            "pubsub" => command.is(Traits::PUBSUB),
            "admin" => command.is(Traits::ADMIN),
            "fast" => command.is(Traits::FAST),
            "slow" => !command.is(Traits::FAST),
            "dangerous" => command.is(Traits::ADMIN | Traits::DANGEROUS),
            "connection" => command.is(Traits::CONNECTION),
            "transaction" => command.is(Traits::TRANSACTION),
            "scripting" => command.is(Traits::SCRIPTING),
            _ => false,
        }
    }
}
