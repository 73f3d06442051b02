//! The one table of commands. It drives dispatch, arity, what a subscriber may send,
//! ACL categories, COMMAND, every HELP, and INFO's commandstats.

use super::pubsub_queries as queries;
use super::pubsub_queries::Topic::{Channels, Subscribers};
use super::spec::Action::{Ask, Exec, Parent, Publish, Quit, Run, Subscribe};
use super::spec::{Command, Traits};
use super::{acl, client, cluster, connection, describe, permission, pubsub, server, transaction};
use crate::routing::Kind::{Channel, Pattern, ShardChannel};

macro_rules! commands {
    ($($name:literal $arity:literal $usage:literal [$($trait:ident)*] $action:expr, $summary:literal;)*) => {
        &[$(Command {
            name: $name,
            arity: $arity,
            usage: $usage,
            traits: Traits::empty()$(.union(Traits::$trait))*,
            action: $action,
            summary: $summary,
        }),*]
    };
}

pub static PUBLISH: &Command = &COMMANDS[0];
pub static SPUBLISH: &Command = &COMMANDS[1];

/// Searched in order, so the busiest come first.
pub static COMMANDS: &[Command] = commands! {
    "publish" 3 "channel message" [PUBSUB FAST PUBLISH] Publish(Channel),
        "Send a message to a channel's subscribers, and count the deliveries.";
    "spublish" 3 "shardchannel message" [PUBSUB FAST FIRST_KEY PUBLISH] Publish(ShardChannel),
        "Like PUBLISH, for a shard channel.";
    "subscribe" -2 "channel..." [PUBSUB SUBSCRIBED SLICED] Subscribe(Channel),
        "Receive the messages of channels.";
    "psubscribe" -2 "pattern..." [PUBSUB SUBSCRIBED SLICED] Subscribe(Pattern),
        "Receive the messages of all channels that match a pattern.";
    "ssubscribe" -2 "shardchannel..." [PUBSUB SUBSCRIBED ALL_KEYS SLICED] Subscribe(ShardChannel),
        "Like SUBSCRIBE, for shard channels.";
    "unsubscribe" -1 "[channel...]" [PUBSUB SUBSCRIBED SLICED]
        Run(|cx, args| pubsub::unsubscribe(cx, args, Channel)),
        "Leave these channels, or all.";
    "punsubscribe" -1 "[pattern...]" [PUBSUB SUBSCRIBED SLICED]
        Run(|cx, args| pubsub::unsubscribe(cx, args, Pattern)),
        "Leave these patterns, or all.";
    "sunsubscribe" -1 "[shardchannel...]" [PUBSUB SUBSCRIBED ALL_KEYS SLICED]
        Run(|cx, args| pubsub::unsubscribe(cx, args, ShardChannel)),
        "Leave these shard channels, or all.";

    "ping" -1 "[message]" [CONNECTION FAST SUBSCRIBED] Run(connection::ping),
        "Check that the broker answers.";
    "multi" 1 "" [TRANSACTION FAST UNQUEUED] Run(transaction::multi),
        "Queue the commands that follow.";
    "exec" 1 "" [TRANSACTION UNQUEUED] Exec,
        "Run the queued commands, with no other between them.";
    "discard" 1 "" [TRANSACTION FAST UNQUEUED] Run(transaction::discard),
        "Forget the queued commands.";
    "hello" -1 "[protover] [option...]" [CONNECTION FAST NO_AUTH] Run(connection::hello),
        "Choose the protocol version, and describe the broker.";
    "auth" -2 "[username] password" [CONNECTION FAST NO_AUTH] Run(permission::auth),
        "Log in.";
    "select" 2 "index" [CONNECTION FAST] Run(connection::select),
        "Choose a database, which makes no difference to channels.";
    "echo" 2 "message" [CONNECTION FAST] Run(connection::echo),
        "Repeat a message.";
    "reset" 1 "" [CONNECTION FAST NO_AUTH SUBSCRIBED UNQUEUED SLICED] Run(connection::reset),
        "Make the connection like a new one.";
    "quit" -1 "" [CONNECTION FAST NO_AUTH SUBSCRIBED UNQUEUED] Quit,
        "Close the connection after all earlier replies.";

    "pubsub" -2 "" [] Parent(None),
        "Ask about channels and subscribers.";
    "pubsub|numsub" -2 "[channel...]" [PUBSUB QUERY LIST] Ask(Subscribers, Channel),
        "Count each channel's subscribers. Patterns are left out.";
    "pubsub|shardnumsub" -2 "[shardchannel...]" [PUBSUB QUERY LIST] Ask(Subscribers, ShardChannel),
        "Like NUMSUB, for shard channels.";
    "pubsub|numpat" 2 "" [PUBSUB QUERY] Run(queries::numpat),
        "Count the distinct patterns that have a subscriber.";
    "pubsub|channels" -2 "[glob]" [PUBSUB REPORT QUERY LISTING] Ask(Channels, Channel),
        "List the channels that have a subscriber.";
    "pubsub|shardchannels" -2 "[glob]" [PUBSUB REPORT QUERY LISTING] Ask(Channels, ShardChannel),
        "Like CHANNELS, for shard channels.";
    // These tell of other clients, so a rule for `@pubsub` does not grant them.
    "pubsub|patterns" -2 "[glob]" [REPORT ADMIN QUERY LISTING] Run(queries::patterns),
        "List the patterns, each with its number of subscribers.";
    "pubsub|subscribers" 3 "channel" [REPORT ADMIN QUERY LISTING] Run(queries::subscribers),
        "Say who receives a channel, by which subscription, and with what backlog.";
    "pubsub|top" -2 "[count]" [REPORT ADMIN QUERY LISTING] Run(queries::top),
        "List the subscribed channels with the most messages, ten by default.";
    "pubsub|help" 2 "" [REPORT] Run(|cx, _| describe::help(cx, "pubsub")),
        "Show this text.";

    "client" -2 "" [] Parent(None),
        "Look at or change connections.";
    "client|setname" 3 "name" [CONNECTION] Run(client::setname),
        "Name this connection.";
    "client|setinfo" 4 "attribute value" [CONNECTION] Run(client::setinfo),
        "Record this client's LIB-NAME or LIB-VER.";
    "client|getname" 2 "" [CONNECTION REPORT] Run(client::getname),
        "Give this connection's name.";
    "client|id" 2 "" [CONNECTION] Run(client::id),
        "Give this connection's id.";
    "client|reply" 3 "mode" [CONNECTION NO_MULTI] Run(client::reply),
        "Turn replies ON or OFF, or SKIP the next.";
    "client|info" 2 "" [CONNECTION REPORT] Run(client::info),
        "Describe this connection.";
    "client|list" -2 "[filter...]" [CONNECTION ADMIN REPORT QUERY LIST LISTING] Run(client::list),
        "Describe all connections, or those of a TYPE, or those with some IDs.";
    "client|kill" -3 "filter..." [CONNECTION ADMIN NO_MULTI QUERY] Run(client::kill),
        "Close the connection from ip:port, or those that fit ID, TYPE, USER, ADDR, LADDR, MAXAGE and SKIPME.";
    "client|help" 2 "" [CONNECTION REPORT] Run(|cx, _| describe::help(cx, "client")),
        "Show this text.";

    "info" -1 "[section...]" [REPORT DANGEROUS QUERY] Run(server::info),
        "Report the broker's state and counters.";
    "time" 1 "" [FAST] Run(server::time),
        "Give the time in seconds and microseconds.";
    "role" 1 "" [FAST ADMIN] Run(server::role),
        "Say that this is a master without replicas.";
    "shutdown" -1 "[option...]" [ADMIN NO_MULTI] Run(server::shutdown),
        "Deliver what has been published, and stop the broker.";
    "config" -2 "" [] Parent(None),
        "Read or change settings.";
    "config|get" -3 "glob..." [ADMIN REPORT] Run(server::config_get),
        "Give the settings whose names match.";
    "config|set" -4 "name value [more...]" [ADMIN] Run(server::config_set),
        "Change settings, all of them or none.";
    "config|resetstat" 2 "" [ADMIN REPORT] Run(server::config_resetstat),
        "Set INFO's counters to zero.";
    "config|help" 2 "" [REPORT] Run(|cx, _| describe::help(cx, "config")),
        "Show this text.";

    "acl" -2 "" [] Parent(None),
        "Look at or reload the users.";
    "acl|whoami" 2 "" [] Run(acl::whoami),
        "Name this connection's user.";
    "acl|users" 2 "" [ADMIN REPORT] Run(acl::users),
        "Name all users.";
    "acl|list" 2 "" [ADMIN REPORT] Run(acl::list),
        "Give all users with their rules.";
    "acl|cat" -2 "[category]" [REPORT] Run(acl::cat),
        "Name the categories, or the commands in one.";
    "acl|load" 2 "" [ADMIN NO_MULTI] Run(acl::load),
        "Read the ACL file again, and disconnect those who have lost their user or a channel.";
    "acl|help" 2 "" [REPORT] Run(|cx, _| describe::help(cx, "acl")),
        "Show this text.";

    "command" -1 "" [CONNECTION REPORT] Parent(Some(describe::all)),
        "Describe the commands.";
    "command|count" 2 "" [CONNECTION] Run(describe::count),
        "Count the commands.";
    "command|info" -2 "[command...]" [CONNECTION REPORT] Run(describe::info),
        "Give the arity, flags and key positions of commands.";
    "command|list" -2 "[filter...]" [CONNECTION REPORT] Run(describe::list),
        "Name all commands, or FILTERBY a PATTERN, an ACLCAT or a MODULE.";
    "command|docs" -2 "[command...]" [CONNECTION REPORT] Run(describe::docs),
        "Give the summary and the arguments of commands.";
    "command|getkeys" -3 "command [argument...]" [CONNECTION] Run(describe::getkeys),
        "Find the keys in a request, which never has any.";
    "command|help" 2 "" [CONNECTION REPORT] Run(|cx, _| describe::help(cx, "command")),
        "Show this text.";

    "cluster" -2 "" [] Parent(None),
        "Describe the cluster.";
    "cluster|info" 2 "" [CLUSTER] Run(cluster::info),
        "Report the cluster's state.";
    "cluster|slots" 2 "" [CLUSTER] Run(cluster::slots),
        "List the ranges of slots with their nodes.";
    "cluster|shards" 2 "" [CLUSTER] Run(cluster::shards),
        "List the cluster's shards with their slots and nodes.";
    "cluster|nodes" 2 "" [CLUSTER] Run(cluster::nodes),
        "List the nodes, one to a line.";
    "cluster|myid" 2 "" [CLUSTER] Run(cluster::myid),
        "Give this node's id.";
    "cluster|keyslot" 3 "name" [CLUSTER] Run(cluster::keyslot),
        "Give the slot of a shard channel.";
    "cluster|help" 2 "" [CLUSTER REPORT] Run(|cx, _| describe::help(cx, "cluster")),
        "Show this text.";
    "readonly" 1 "" [CONNECTION FAST CLUSTER] Run(cluster::accept),
        "Accepted for cluster clients; there are no replicas.";
    "readwrite" 1 "" [CONNECTION FAST CLUSTER] Run(cluster::accept),
        "Undo READONLY.";
};
