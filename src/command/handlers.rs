//! Says which function runs each row of the [command table](crate::catalog).

use super::{
    Arguments, Context, Error, acl, client, client_options, cluster, connection, denials, describe,
    many_arguments, monitor, peer_queries, permission, pubsub, pubsub_queries, rankings, scripts,
    server, slow_log, transaction,
};
use crate::catalog::CommandId::{self, *};
use crate::catalog::{Command, Traits};

/// Runs a command that leaves the input as it is.
#[inline]
pub fn handle(cx: &mut Context, command: &Command, arguments: Arguments) -> Result<(), Error> {
    cx.cost += arguments.len() * many_arguments::NAME_COST;
    let kind = command.kind();
    if command.is(Traits::ALL_NODES) {
        peer_queries::check_view(cx)?;
    }
    let handler = match command.id {
        Subscribe | Psubscribe | Ssubscribe => return pubsub::subscribe(cx, arguments, kind),
        Unsubscribe | Punsubscribe | Sunsubscribe => {
            return pubsub::unsubscribe(cx, arguments, kind);
        }
        Eval | Evalsha | EvalRo | EvalshaRo => return scripts::eval(cx, command, arguments),
        ScriptHelp | PubsubHelp | ClientHelp | ConfigHelp | AclHelp | CommandHelp | ClusterHelp
        | SlowlogHelp | LatencyHelp => {
            return describe::help(cx, command.parent().expect("HELP is a subcommand"));
        }
        Script | Pubsub | Client | Config | Acl | Cluster | Slowlog | Latency => {
            return Err(Error::WrongArity(command.name));
        }
        PubsubNumsub | PubsubShardnumsub => return pubsub_queries::numsub(cx, arguments, kind),
        PubsubChannels | PubsubShardchannels => {
            return pubsub_queries::channels(cx, arguments, kind);
        }
        Publish | Spublish | Exec => {
            unreachable!("the dispatcher runs these, since they change the input")
        }
        Quit => connection::quit,
        CommandId::Command => describe::all,
        Ping => connection::ping,
        Multi => transaction::multi,
        Discard => transaction::discard,
        Hello => connection::hello,
        Auth => permission::auth,
        Select => connection::select,
        Echo => connection::echo,
        Reset => connection::reset,
        ScriptLoad => scripts::load,
        ScriptExists => scripts::exists,
        ScriptFlush => scripts::flush,
        PubsubNumpat => pubsub_queries::numpat,
        PubsubPatterns => pubsub_queries::patterns,
        PubsubSubscribers => peer_queries::subscribers,
        PubsubTop => rankings::top,
        PubsubSlowest => rankings::slowest,
        ClientSetname => client::setname,
        ClientSetinfo => client::setinfo,
        ClientGetname => client::getname,
        ClientId => client::id,
        ClientReply => client::reply,
        ClientInfo => client::info,
        ClientList => client::list,
        ClientKill => client::kill,
        ClientNoEvict => client_options::no_evict,
        ClientNoTouch => client_options::no_touch,
        ClientTracking => client_options::tracking,
        ClientTrackinginfo => client_options::trackinginfo,
        ClientGetredir => client_options::getredir,
        ClientCaching => client_options::caching,
        ClientCapa => client_options::capa,
        Info => server::info,
        Time => server::time,
        Role => server::role,
        Shutdown => server::shutdown,
        ConfigGet => server::config_get,
        ConfigSet => server::config_set,
        ConfigResetstat => server::config_resetstat,
        Monitor => monitor::start,
        Dbsize | LatencyReset => server::count_nothing,
        SlowlogGet => slow_log::get,
        SlowlogLen => slow_log::len,
        SlowlogReset => slow_log::reset,
        LatencyLatest | LatencyHistory => slow_log::latency_events,
        LatencyHistogram => slow_log::latency_histogram,
        AclWhoami => acl::whoami,
        AclUsers => acl::users,
        AclList => acl::list,
        AclCat => acl::cat,
        AclLoad => acl::load,
        AclLog => denials::acl_log,
        CommandCount => describe::count,
        CommandInfo => describe::info,
        CommandList => describe::list,
        CommandDocs => describe::docs,
        CommandGetkeys => describe::getkeys,
        ClusterInfo => cluster::info,
        ClusterSlots => cluster::slots,
        ClusterShards => cluster::shards,
        ClusterNodes => cluster::nodes,
        ClusterMyid => cluster::myid,
        ClusterKeyslot => cluster::keyslot,
        Readonly | Readwrite => cluster::accept,
    };
    handler(cx, arguments)
}
