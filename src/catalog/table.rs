//! The one table of commands. It drives dispatch, arity, what a subscriber may send,
//! ACL categories, COMMAND, every HELP, and INFO's commandstats.

use super::{Command, Traits};

/// A row is the id, the name, the arity, the usage, the traits and the summary.
macro_rules! commands {
    ($($id:ident $name:literal $arity:literal $usage:literal [$($trait:ident)*] $summary:literal;)*) => {
        /// Names a row, so that `command::handlers` can say what it does.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum CommandId { $($id),* }

        pub static COMMANDS: &[Command] = &[$(Command {
            id: CommandId::$id,
            name: $name,
            arity: $arity,
            usage: $usage,
            traits: Traits::empty()$(.union(Traits::$trait))*,
            summary: $summary,
        }),*];
    };
}

// The rows are searched in order, so the busiest come first.
commands! {
    Publish "publish" 3 "channel message" [PUBSUB FAST PUBLISH]
        "Send a message to a channel's subscribers, and count the deliveries.";
    Spublish "spublish" 3 "shardchannel message" [PUBSUB FAST FIRST_KEY PUBLISH]
        "Like PUBLISH, for a shard channel.";
    Subscribe "subscribe" -2 "channel..." [PUBSUB SUBSCRIBED SLICED JOINS]
        "Receive the messages of channels.";
    Psubscribe "psubscribe" -2 "pattern..." [PUBSUB SUBSCRIBED SLICED JOINS]
        "Receive the messages of all channels that match a pattern.";
    Ssubscribe "ssubscribe" -2 "shardchannel..." [PUBSUB SUBSCRIBED ALL_KEYS SLICED JOINS]
        "Like SUBSCRIBE, for shard channels.";
    Unsubscribe "unsubscribe" -1 "[channel...]" [PUBSUB SUBSCRIBED SLICED]
        "Leave these channels, or all.";
    Punsubscribe "punsubscribe" -1 "[pattern...]" [PUBSUB SUBSCRIBED SLICED]
        "Leave these patterns, or all.";
    Sunsubscribe "sunsubscribe" -1 "[shardchannel...]" [PUBSUB SUBSCRIBED ALL_KEYS SLICED]
        "Leave these shard channels, or all.";

    Ping "ping" -1 "[message]" [CONNECTION FAST SUBSCRIBED]
        "Check that the broker answers.";
    Multi "multi" 1 "" [TRANSACTION FAST UNQUEUED]
        "Queue the commands that follow.";
    Exec "exec" 1 "" [TRANSACTION UNQUEUED]
        "Run the queued commands, with no other between them.";
    Discard "discard" 1 "" [TRANSACTION FAST UNQUEUED]
        "Forget the queued commands.";
    Hello "hello" -1 "[protover] [option...]" [CONNECTION FAST NO_AUTH]
        "Choose the protocol version, and describe the broker.";
    Auth "auth" -2 "[username] password" [CONNECTION FAST NO_AUTH]
        "Log in.";
    Select "select" 2 "index" [CONNECTION FAST]
        "Choose a database, which makes no difference to channels.";
    Echo "echo" 2 "message" [CONNECTION FAST]
        "Repeat a message.";
    Reset "reset" 1 "" [CONNECTION FAST NO_AUTH SUBSCRIBED UNQUEUED SLICED]
        "Make the connection like a new one.";
    Quit "quit" -1 "" [CONNECTION FAST NO_AUTH SUBSCRIBED UNQUEUED]
        "Close the connection after all earlier replies.";

    Eval "eval" -3 "script numkeys [argument...]" [SCRIPTING NO_MULTI MANY_ARGUMENTS]
        "Run a Lua script that publishes or queries.";
    Evalsha "evalsha" -3 "sha1 numkeys [argument...]" [SCRIPTING NO_MULTI MANY_ARGUMENTS]
        "Like EVAL, for a cached script.";
    EvalRo "eval_ro" -3 "script numkeys [argument...]" [SCRIPTING NO_MULTI MANY_ARGUMENTS]
        "Like EVAL, but the script may not publish.";
    EvalshaRo "evalsha_ro" -3 "sha1 numkeys [argument...]" [SCRIPTING NO_MULTI MANY_ARGUMENTS]
        "Like EVAL_RO, for a cached script.";
    Script "script" -2 "" []
        "Look at or change the cache of scripts.";
    ScriptLoad "script|load" 3 "script" [SCRIPTING NO_MULTI]
        "Cache a script, and give its SHA-1.";
    ScriptExists "script|exists" -3 "sha1..." [SCRIPTING]
        "Say which of these scripts are cached.";
    ScriptFlush "script|flush" -2 "[mode]" [SCRIPTING]
        "Empty the cache.";
    ScriptHelp "script|help" 2 "" [SCRIPTING REPORT]
        "Show this text.";

    Pubsub "pubsub" -2 "" []
        "Ask about channels and subscribers.";
    PubsubNumsub "pubsub|numsub" -2 "[channel...]" [PUBSUB QUERY ALL_NODES MANY_ARGUMENTS]
        "Count each channel's subscribers. Patterns are left out.";
    PubsubShardnumsub "pubsub|shardnumsub" -2 "[shardchannel...]" [PUBSUB QUERY ALL_NODES MANY_ARGUMENTS]
        "Like NUMSUB, for shard channels.";
    PubsubNumpat "pubsub|numpat" 2 "" [PUBSUB QUERY ALL_NODES]
        "Count the distinct patterns that have a subscriber.";
    PubsubChannels "pubsub|channels" -2 "[glob]" [PUBSUB REPORT QUERY ALL_NODES LISTING]
        "List the channels that have a subscriber.";
    PubsubShardchannels "pubsub|shardchannels" -2 "[glob]" [PUBSUB REPORT QUERY ALL_NODES LISTING]
        "Like CHANNELS, for shard channels.";
    // These tell of other clients, so a rule for `@pubsub` does not grant them.
    PubsubPatterns "pubsub|patterns" -2 "[glob]" [REPORT ADMIN QUERY ALL_NODES LISTING]
        "List the patterns, each with its number of subscribers.";
    PubsubSubscribers "pubsub|subscribers" 3 "channel" [REPORT ADMIN QUERY ALL_NODES LISTING]
        "Say who receives a channel, by which subscription, and with what backlog.";
    PubsubTop "pubsub|top" -2 "[count]" [REPORT ADMIN QUERY ALL_NODES LISTING]
        "List the channels with the most recent messages, ten by default.";
    PubsubSlowest "pubsub|slowest" -2 "[count]" [REPORT ADMIN QUERY LISTING]
        "List the subscribers with the largest backlogs, ten by default.";
    PubsubHelp "pubsub|help" 2 "" [REPORT]
        "Show this text.";

    Client "client" -2 "" []
        "Look at or change connections.";
    ClientSetname "client|setname" 3 "name" [CONNECTION]
        "Name this connection.";
    ClientSetinfo "client|setinfo" 4 "attribute value" [CONNECTION]
        "Record this client's LIB-NAME or LIB-VER.";
    ClientGetname "client|getname" 2 "" [CONNECTION REPORT]
        "Give this connection's name.";
    ClientId "client|id" 2 "" [CONNECTION]
        "Give this connection's id.";
    ClientReply "client|reply" 3 "mode" [CONNECTION NO_MULTI]
        "Turn replies ON or OFF, or SKIP the next.";
    ClientInfo "client|info" 2 "" [CONNECTION REPORT]
        "Describe this connection.";
    ClientList "client|list" -2 "[filter...]" [CONNECTION ADMIN REPORT QUERY MANY_ARGUMENTS LISTING]
        "Describe all connections, or those of a TYPE, or those with some IDs.";
    ClientKill "client|kill" -3 "filter..." [CONNECTION ADMIN NO_MULTI QUERY]
        "Close the connection from ip:port, or those that fit ID, TYPE, USER, ADDR, LADDR, MAXAGE and SKIPME.";
    ClientNoEvict "client|no-evict" 3 "mode" [CONNECTION ADMIN]
        "When ON, make this connection the last to go if maxmemory-clients is used up.";
    ClientNoTouch "client|no-touch" 3 "mode" [CONNECTION]
        "Accept ON or OFF; there are no keys to touch.";
    ClientTracking "client|tracking" -3 "mode [option...]" [CONNECTION]
        "Accept ON or OFF; there are no keys to invalidate.";
    ClientTrackinginfo "client|trackinginfo" 2 "" [CONNECTION REPORT]
        "Give the options of CLIENT TRACKING.";
    ClientGetredir "client|getredir" 2 "" [CONNECTION]
        "Give the id that CLIENT TRACKING redirects to.";
    ClientCaching "client|caching" 3 "mode" [CONNECTION]
        "Accept YES or NO; there are no keys to cache.";
    ClientCapa "client|capa" -3 "capability..." [CONNECTION]
        "Accept a client's capabilities, none of which matters here.";
    ClientHelp "client|help" 2 "" [CONNECTION REPORT]
        "Show this text.";

    Info "info" -1 "[section...]" [REPORT DANGEROUS QUERY]
        "Report the broker's state and counters.";
    Time "time" 1 "" [FAST]
        "Give the time in seconds and microseconds.";
    Role "role" 1 "" [FAST ADMIN]
        "Say that this is a master without replicas.";
    Shutdown "shutdown" -1 "[option...]" [ADMIN NO_MULTI]
        "Deliver what has been published, and stop the broker.";
    Config "config" -2 "" []
        "Read or change settings.";
    ConfigGet "config|get" -3 "glob..." [ADMIN REPORT]
        "Give the settings whose names match.";
    ConfigSet "config|set" -4 "name value [more...]" [ADMIN]
        "Change settings, all of them or none.";
    ConfigResetstat "config|resetstat" 2 "" [ADMIN REPORT]
        "Set INFO's counters to zero.";
    ConfigHelp "config|help" 2 "" [REPORT]
        "Show this text.";

    Monitor "monitor" 1 "" [ADMIN NO_MULTI]
        "Receive a line for each command that any client runs.";
    Dbsize "dbsize" 1 "" [FAST READS_KEYSPACE]
        "Count the keys, of which there are none.";
    Slowlog "slowlog" -2 "" []
        "Look at the commands that took long.";
    SlowlogGet "slowlog|get" -2 "[count]" [ADMIN REPORT]
        "Give the latest slow commands: ten by default, and all for -1.";
    SlowlogLen "slowlog|len" 2 "" [ADMIN]
        "Count the slow commands that are kept.";
    SlowlogReset "slowlog|reset" 2 "" [ADMIN]
        "Forget the slow commands.";
    SlowlogHelp "slowlog|help" 2 "" [REPORT]
        "Show this text.";
    Latency "latency" -2 "" []
        "Answer monitoring agents. No latency events are recorded.";
    LatencyLatest "latency|latest" 2 "" [ADMIN]
        "List the latest events, of which there are none.";
    LatencyHistory "latency|history" 3 "event" [ADMIN]
        "List an event's samples, of which there are none.";
    LatencyHistogram "latency|histogram" -2 "[command...]" [ADMIN]
        "List the commands' histograms, of which there are none.";
    LatencyReset "latency|reset" -2 "[event...]" [ADMIN]
        "Forget the events, of which there are none.";
    LatencyHelp "latency|help" 2 "" [REPORT]
        "Show this text.";

    Acl "acl" -2 "" []
        "Look at or reload the users.";
    AclWhoami "acl|whoami" 2 "" []
        "Name this connection's user.";
    AclUsers "acl|users" 2 "" [ADMIN REPORT]
        "Name all users.";
    AclList "acl|list" 2 "" [ADMIN REPORT]
        "Give all users with their rules.";
    AclCat "acl|cat" -2 "[category]" [REPORT]
        "Name the categories, or the commands in one.";
    AclLoad "acl|load" 2 "" [ADMIN NO_MULTI]
        "Read the ACL file again, and disconnect those who have lost their user or a channel.";
    AclLog "acl|log" -2 "[count]" [ADMIN REPORT]
        "Give the latest failed logins and refusals, ten by default, or RESET them.";
    AclHelp "acl|help" 2 "" [REPORT]
        "Show this text.";

    Command "command" -1 "" [CONNECTION REPORT]
        "Describe the commands.";
    CommandCount "command|count" 2 "" [CONNECTION]
        "Count the commands.";
    CommandInfo "command|info" -2 "[command...]" [CONNECTION REPORT]
        "Give the arity, flags and key positions of commands.";
    CommandList "command|list" -2 "[filter...]" [CONNECTION REPORT]
        "Name all commands, or FILTERBY a PATTERN, an ACLCAT or a MODULE.";
    CommandDocs "command|docs" -2 "[command...]" [CONNECTION REPORT]
        "Give the summary and the arguments of commands.";
    CommandGetkeys "command|getkeys" -3 "command [argument...]" [CONNECTION]
        "Find the keys in a request, which never has any.";
    CommandHelp "command|help" 2 "" [CONNECTION REPORT]
        "Show this text.";

    Cluster "cluster" -2 "" []
        "Describe the cluster.";
    ClusterInfo "cluster|info" 2 "" [CLUSTER]
        "Report the cluster's state.";
    ClusterSlots "cluster|slots" 2 "" [CLUSTER]
        "List the ranges of slots with their nodes.";
    ClusterShards "cluster|shards" 2 "" [CLUSTER]
        "List the cluster's shards with their slots and nodes.";
    ClusterNodes "cluster|nodes" 2 "" [CLUSTER]
        "List the nodes, one to a line.";
    ClusterMyid "cluster|myid" 2 "" [CLUSTER]
        "Give this node's id.";
    ClusterKeyslot "cluster|keyslot" 3 "name" [CLUSTER]
        "Give the slot of a shard channel.";
    ClusterHelp "cluster|help" 2 "" [CLUSTER REPORT]
        "Show this text.";
    Readonly "readonly" 1 "" [CONNECTION FAST CLUSTER]
        "Accepted for cluster clients; there are no replicas.";
    Readwrite "readwrite" 1 "" [CONNECTION FAST CLUSTER]
        "Undo READONLY.";
}
