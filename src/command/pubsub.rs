//! Subscribing, unsubscribing, and the PUBSUB queries.

use super::error::Quote;
use super::{Arguments, Context, Error};
use crate::client::Transaction;
use crate::routing::Kind;

const HELP: &[&str] = &[
    "PUBSUB <subcommand> [<argument> ...], with one of:",
    "CHANNELS [<glob>]",
    "    List the channels that have a subscriber, or those of them that match <glob>.",
    "NUMSUB [<channel> ...]",
    "    Count each channel's subscribers. Patterns are left out.",
    "NUMPAT",
    "    Count the distinct patterns that have a subscriber.",
    "SHARDCHANNELS [<glob>]",
    "    Like CHANNELS, for shard channels.",
    "SHARDNUMSUB [<channel> ...]",
    "    Like NUMSUB, for shard channels.",
    "HELP",
    "    Show this text.",
];

pub fn subscribe(cx: &mut Context, names: Arguments, kind: Kind) -> Result<(), Error> {
    let verb = match kind {
        Kind::Channel => "subscribe",
        Kind::Pattern => "psubscribe",
        Kind::ShardChannel if matches!(cx.session.transaction, Transaction::Executing) => {
            return Err(Error::ShardSubscribeInExec);
        }
        Kind::ShardChannel => "ssubscribe",
    };
    for name in names {
        let subscriptions = &mut cx.session.subscriptions;
        cx.batch.join(cx.client, kind, name, |group| {
            subscriptions.insert(kind, group)
        });
        let count = subscriptions.count(kind);
        ack(cx, verb, Some(name), count);
    }
    Ok(())
}

pub fn unsubscribe(cx: &mut Context, names: Arguments, kind: Kind) -> Result<(), Error> {
    let verb = match kind {
        Kind::Channel => "unsubscribe",
        Kind::Pattern => "punsubscribe",
        Kind::ShardChannel => "sunsubscribe",
    };
    if names.len() == 0 {
        unsubscribe_all(cx, verb, kind);
    }
    for name in names {
        if let Some(group) = cx.batch.find_group(kind, name)
            && cx.session.subscriptions.remove(kind, group)
        {
            cx.batch.leave(cx.client, kind, group);
        }
        ack(cx, verb, Some(name), cx.session.subscriptions.count(kind));
    }
    Ok(())
}

fn unsubscribe_all(cx: &mut Context, verb: &str, kind: Kind) {
    let mut count = cx.session.subscriptions.count(kind);
    let groups = cx.session.subscriptions.take(kind);
    if groups.is_empty() {
        ack(cx, verb, None, count);
    }
    for group in groups {
        let name = cx.batch.group_name(kind, group).to_vec();
        cx.batch.leave(cx.client, kind, group);
        count -= 1;
        ack(cx, verb, Some(&name), count);
    }
}

fn ack(cx: &mut Context, verb: &str, name: Option<&[u8]>, count: usize) {
    cx.reply(|out| {
        out.push(3).bulk(verb);
        match name {
            Some(name) => out.bulk(name),
            None => out.null(),
        };
        out.integer(count as u64)
    });
}

pub fn numsub(cx: &mut Context, arguments: Arguments, kind: Kind) -> Result<(), Error> {
    let channels = arguments.skip(1);
    cx.reply(|out| out.array(2 * channels.len()));
    for channel in channels {
        cx.reply(|out| out.bulk(channel));
        cx.batch.count_subscribers(cx.client, kind, channel);
    }
    Ok(())
}

pub fn channels(cx: &mut Context, mut arguments: Arguments, kind: Kind) -> Result<(), Error> {
    if arguments.len() > 2 {
        let (parent, name) = ("pubsub", Quote::new(arguments.get(0)));
        return Err(Error::SubcommandSyntax { parent, name });
    }
    cx.batch.list_channels(cx.client, kind, arguments.nth(1));
    Ok(())
}

pub fn numpat(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    cx.batch.count_patterns(cx.client);
    Ok(())
}

pub fn help(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    cx.reply(|out| {
        HELP.iter()
            .fold(out.array(HELP.len()), |out, line| out.status(line))
    });
    Ok(())
}
