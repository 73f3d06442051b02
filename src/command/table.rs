//! The one table of commands. It drives dispatch, arity, and what a subscriber may send.

use super::{Arguments, Context, Error, connection, pubsub, transaction};
use crate::routing::Kind::{self, Channel, Pattern, ShardChannel};

use Action::{Exec, Publish, Quit, Run, Subcommands};
use Arity::{AtLeast, Exactly};

pub struct Command {
    /// In lower case. A subcommand's is `parent|child`, as in Redis's errors.
    pub name: &'static str,
    pub arity: Arity,
    pub action: Action,
    /// Allowed to a RESP2 connection that has subscriptions.
    pub in_subscribed_mode: bool,
    /// Runs at once after MULTI, instead of being queued.
    pub skips_queue: bool,
}

/// The number of words in a request, with the command's name.
#[derive(Clone, Copy)]
pub enum Arity {
    Exactly(usize),
    AtLeast(usize),
}

pub enum Action {
    Run(fn(&mut Context, Arguments) -> Result<(), Error>),
    Subcommands(&'static [Command]),
    // The dispatcher does these itself: they change the input or stop reading it.
    Publish(Kind),
    Exec,
    Quit,
}

/// Searched in order, so the busiest come first.
#[rustfmt::skip]
static COMMANDS: &[Command] = &[
    command("publish",      Exactly(3), Publish(Channel)),
    command("spublish",     Exactly(3), Publish(ShardChannel)),
    command("subscribe",    AtLeast(2), Run(|cx, args| pubsub::subscribe(cx, args, Channel))).for_subscribers(),
    command("psubscribe",   AtLeast(2), Run(|cx, args| pubsub::subscribe(cx, args, Pattern))).for_subscribers(),
    command("ssubscribe",   AtLeast(2), Run(|cx, args| pubsub::subscribe(cx, args, ShardChannel))).for_subscribers(),
    command("unsubscribe",  AtLeast(1), Run(|cx, args| pubsub::unsubscribe(cx, args, Channel))).for_subscribers(),
    command("punsubscribe", AtLeast(1), Run(|cx, args| pubsub::unsubscribe(cx, args, Pattern))).for_subscribers(),
    command("sunsubscribe", AtLeast(1), Run(|cx, args| pubsub::unsubscribe(cx, args, ShardChannel))).for_subscribers(),
    command("ping",         AtLeast(1), Run(connection::ping)).for_subscribers(),
    command("multi",        Exactly(1), Run(transaction::multi)).never_queued(),
    command("exec",         Exactly(1), Exec).never_queued(),
    command("discard",      Exactly(1), Run(transaction::discard)).never_queued(),
    command("pubsub",       AtLeast(2), Subcommands(PUBSUB)),
    command("client",       AtLeast(2), Subcommands(CLIENT)),
    command("hello",        AtLeast(1), Run(connection::hello)),
    command("auth",         AtLeast(2), Run(connection::auth)),
    command("select",       Exactly(2), Run(connection::select)),
    command("echo",         Exactly(2), Run(connection::echo)),
    command("reset",        Exactly(1), Run(connection::reset)).for_subscribers().never_queued(),
    command("quit",         AtLeast(1), Quit).for_subscribers().never_queued(),
];

#[rustfmt::skip]
static PUBSUB: &[Command] = &[
    command("pubsub|numsub",        AtLeast(2), Run(|cx, args| pubsub::numsub(cx, args, Channel))),
    command("pubsub|shardnumsub",   AtLeast(2), Run(|cx, args| pubsub::numsub(cx, args, ShardChannel))),
    command("pubsub|channels",      AtLeast(2), Run(|cx, args| pubsub::channels(cx, args, Channel))),
    command("pubsub|shardchannels", AtLeast(2), Run(|cx, args| pubsub::channels(cx, args, ShardChannel))),
    command("pubsub|numpat",        Exactly(2), Run(pubsub::numpat)),
    command("pubsub|help",          Exactly(2), Run(pubsub::help)),
];

static CLIENT: &[Command] = &[command(
    "client|setname",
    Exactly(3),
    Run(connection::client_setname),
)];

const fn command(name: &'static str, arity: Arity, action: Action) -> Command {
    Command {
        name,
        arity,
        action,
        in_subscribed_mode: false,
        skips_queue: false,
    }
}

impl Command {
    const fn for_subscribers(mut self) -> Self {
        self.in_subscribed_mode = true;
        self
    }

    const fn never_queued(mut self) -> Self {
        self.skips_queue = true;
        self
    }

    #[inline]
    pub fn find(name: &[u8]) -> Option<&'static Self> {
        find_in(COMMANDS, 0, name)
    }

    pub fn find_child(&self, children: &'static [Self], name: &[u8]) -> Option<&'static Self> {
        find_in(children, self.name.len() + 1, name)
    }

    #[inline]
    pub fn accepts(&self, words: usize) -> bool {
        match self.arity {
            Exactly(count) => words == count,
            AtLeast(count) => words >= count,
        }
    }
}

#[inline]
fn find_in(table: &'static [Command], skip: usize, name: &[u8]) -> Option<&'static Command> {
    let is_named = |command: &&Command| command.name.as_bytes()[skip..].eq_ignore_ascii_case(name);
    table.iter().find(is_named)
}
