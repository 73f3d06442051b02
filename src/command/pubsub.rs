//! Subscribing and unsubscribing.

use super::{Arguments, Context, Error, MAX_CHANNEL_BYTES, MAX_PATTERN_BYTES};
use crate::routing::Kind;

const MAX_SUBSCRIPTIONS: usize = 1 << 24;

pub fn join_verb(kind: Kind) -> &'static str {
    match kind {
        Kind::Channel => "subscribe",
        Kind::Pattern => "psubscribe",
        Kind::ShardChannel => "ssubscribe",
    }
}

pub fn subscribe(cx: &mut Context, names: Arguments, kind: Kind) -> Result<(), Error> {
    let longest_bytes = names.map(<[u8]>::len).max().unwrap_or(0);
    if kind == Kind::ShardChannel && cx.session.transaction.is_executing() {
        return Err(Error::ShardSubscribeInExec);
    } else if kind == Kind::Pattern && longest_bytes > MAX_PATTERN_BYTES {
        return Err(Error::PatternTooLong);
    } else if longest_bytes > MAX_CHANNEL_BYTES {
        return Err(Error::ChannelTooLong);
    } else if cx.session.subscriptions.len() + names.len() > MAX_SUBSCRIPTIONS {
        return Err(Error::TooManySubscriptions);
    }
    for name in names {
        let subscriptions = &mut cx.session.subscriptions;
        cx.core.batch.join(cx.client, kind, name, |group| {
            subscriptions.insert(kind, group)
        });
        let count = subscriptions.count(kind);
        ack(cx, join_verb(kind), Some(name), count);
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
        if let Some(group) = cx.core.batch.find_group(kind, name)
            && cx.session.subscriptions.remove(kind, group)
        {
            cx.core.batch.leave(cx.client, kind, group);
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
        let name = cx.core.batch.group_name(kind, group).to_vec();
        cx.core.batch.leave(cx.client, kind, group);
        count -= 1;
        ack(cx, verb, Some(&name), count);
    }
}

fn ack(cx: &mut Context, verb: &str, name: Option<&[u8]>, count: usize) {
    cx.push(|out| {
        out.push(3).bulk(verb);
        match name {
            Some(name) => out.bulk(name),
            None => out.null(),
        };
        out.integer(count as u64)
    });
}
