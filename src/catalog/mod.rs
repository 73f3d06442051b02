//! What is known of each command without running it: its name, its arity, and who may send it.
//!
//! The ACL rules and the dispatcher both read this. A new command is a row in `table.rs`, and an
//! arm in `command/handlers.rs`.

mod category;
mod renames;
mod table;

pub use category::Category;
pub use renames::Renames;
pub use table::{COMMANDS, CommandId};

use crate::ids::Kind;

pub struct Command {
    pub id: CommandId,
    /// In lower case. A subcommand's is `parent|child`, as in Redis's errors.
    pub name: &'static str,
    /// As in Redis: the words in a request, the name included, and negative for "at least".
    pub arity: i8,
    pub traits: Traits,
    /// The arguments: `[name]` is optional and `name...` repeats.
    pub usage: &'static str,
    pub summary: &'static str,
}

/// Which commands a batch may contain, by what they wait for at the pipeline's fence.
/// Each level includes those before it, and has credit of its
/// own, so that a flood at one level shuts out no other.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clearance {
    /// Those that do not wait at the fence, such as subscription changes.
    #[default]
    Unfenced,
    Queries,
    Publishes,
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct Traits: u32 {
        /// Allowed to a RESP2 connection that has subscriptions.
        const SUBSCRIBED = 1;
        /// Runs at once after MULTI, instead of being queued.
        const UNQUEUED = 1 << 1;
        const NO_MULTI = 1 << 2;
        /// Its answer can be far longer than its request.
        const REPORT = 1 << 3;
        const CLUSTER = 1 << 4;
        /// Cluster clients route by its first argument, or by all of them.
        const FIRST_KEY = 1 << 5;
        const ALL_KEYS = 1 << 6;
        /// Allowed to every user, and before logging in.
        const NO_AUTH = 1 << 7;
        /// Its answer depends on other connections' subscriptions.
        const QUERY = 1 << 8;
        const PUBLISH = 1 << 9;
        /// Its answer grows with the number of clients or subscriptions.
        const LISTING = 1 << 10;
        /// It takes many more arguments than other commands.
        const MANY_ARGUMENTS = 1 << 11;
        /// It changes any number of subscriptions, a slice at a time.
        const SLICED = 1 << 12;
        /// Its arguments are names that the user must have a right to.
        const JOINS = 1 << 13;
        /// Its answer covers the subscriptions of all nodes.
        const ALL_NODES = 1 << 14;
        // The rest decide its ACL categories, and its flags in COMMAND's answers.
        const FAST = 1 << 15;
        const READS_KEYSPACE = 1 << 16;
        const TRANSACTION = 1 << 17;
        const ADMIN = 1 << 18;
        /// Every ADMIN command is, without saying so.
        const DANGEROUS = 1 << 19;
        const PUBSUB = 1 << 20;
        const CONNECTION = 1 << 21;
        const SCRIPTING = 1 << 22;
    }
}

impl CommandId {
    pub fn command(self) -> &'static Command {
        &COMMANDS[self as usize]
    }
}

impl Command {
    #[inline]
    pub fn find(name: &[u8]) -> Option<&'static Self> {
        Self::find_by_full_name(name).filter(|command| command.parent().is_none())
    }

    #[inline]
    pub fn find_by_full_name(name: &[u8]) -> Option<&'static Self> {
        COMMANDS
            .iter()
            .find(|command| command.name.as_bytes().eq_ignore_ascii_case(name))
    }

    pub fn top_level() -> impl Iterator<Item = &'static Self> + Clone {
        COMMANDS.iter().filter(|command| command.parent().is_none())
    }

    /// They follow their parent in the table.
    pub fn children(&self) -> impl Iterator<Item = &'static Self> + Clone + use<> {
        let name = self.name;
        let is_child = move |command: &&Self| command.parent() == Some(name);
        COMMANDS[self.index() + 1..].iter().take_while(is_child)
    }

    pub fn find_child(&self, name: &[u8]) -> Option<&'static Self> {
        let own_part = self.name.len() + 1..;
        self.children()
            .find(|child| child.name.as_bytes()[own_part.clone()].eq_ignore_ascii_case(name))
    }

    pub fn parent(&self) -> Option<&'static str> {
        let bar = self.name.bytes().position(|byte| byte == b'|')?;
        Some(&self.name[..bar])
    }

    #[inline]
    pub fn index(&self) -> usize {
        self.id as usize
    }

    /// The namespace of the channels or patterns that it takes.
    #[inline]
    pub fn kind(&self) -> Kind {
        use CommandId::*;
        match self.id {
            Psubscribe | Punsubscribe => Kind::Pattern,
            Spublish | Ssubscribe | Sunsubscribe | PubsubShardnumsub | PubsubShardchannels => {
                Kind::ShardChannel
            }
            _ => Kind::Channel,
        }
    }

    #[inline]
    pub fn is(&self, traits: Traits) -> bool {
        self.traits.intersects(traits)
    }

    #[inline]
    pub fn clearance(&self) -> Clearance {
        match (self.is(Traits::PUBLISH), self.is(Traits::QUERY)) {
            (true, _) => Clearance::Publishes,
            (_, true) => Clearance::Queries,
            _ => Clearance::Unfenced,
        }
    }

    #[inline]
    pub fn accepts(&self, words: usize) -> bool {
        let least = usize::from(self.arity.unsigned_abs());
        words == least || (self.arity < 0 && words > least)
    }
}
