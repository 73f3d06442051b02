//! Subscribing and unsubscribing.

use super::many_arguments::{MAX_LIST, MAX_REQUEST_BYTES, NAME_COST, SLICE_NAMES};
use super::{ALLOWANCE, Arguments, Context, Error, MAX_CHANNEL_BYTES, MAX_PATTERN_BYTES};
use crate::ids::Kind;
use crate::routing::OptionPattern;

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
    if kind == Kind::Pattern {
        for name in names {
            OptionPattern::parse(name).map_err(Error::BadOption)?;
        }
    }
    let (id, joined) = (cx.session.identity.id, cx.session.subscriptions.of(kind));
    let is_member = |group| joined.contains(&group);
    let admitted = cx.core.groups.admit(id, kind, names, is_member);
    admitted.map_err(Error::Refused)?;
    for name in names {
        let subscriptions = &mut cx.session.subscriptions;
        cx.core.join(cx.client, subscriptions, kind, name);
        if kind == Kind::Pattern && OptionPattern::is_watch(name) {
            let group = cx.core.groups.find(kind, name).expect("it has a member");
            cx.core.batch.begin_listing(cx.client, group, name);
        }
        ack(cx, join_verb(kind), Some(name), kind);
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
        return unsubscribe_all(cx, verb, kind);
    }
    for name in names {
        if let Some(group) = cx.core.groups.find(kind, name)
            && cx.session.subscriptions.remove(kind, group)
        {
            cx.core.leave(cx.client, kind, group);
        }
        ack(cx, verb, Some(name), kind);
    }
    Ok(())
}

fn unsubscribe_all(cx: &mut Context, verb: &str, kind: Kind) -> Result<(), Error> {
    match cx.session.subscriptions.of(kind).len() {
        0 => ack(cx, verb, None, kind),
        _ if cx.session.transaction.is_executing() && is_too_much_at_once(cx, kind) => {
            return Err(Error::TooManyToLeaveInExec);
        }
        _ => leave_all(cx, kind, Some(verb)),
    }
    Ok(())
}

fn is_too_much_at_once(cx: &Context, kind: Kind) -> bool {
    let groups = cx.session.subscriptions.of(kind);
    let lengths = groups
        .iter()
        .map(|&group| cx.core.groups.name(kind, group).len());
    groups.len() > MAX_LIST || lengths.sum::<usize>() > MAX_REQUEST_BYTES
}

/// Leaves one slice of the connection's subscriptions of a kind, and acks each if given a verb.
pub fn leave_all(cx: &mut Context, kind: Kind, verb: Option<&str>) {
    let (mut left, text_limit) = (0, cx.core.batch.text_bytes() + ALLOWANCE);
    while let Some(&group) = cx.session.subscriptions.of(kind).first() {
        let is_slice_over = left == SLICE_NAMES || cx.core.batch.text_bytes() > text_limit;
        if is_slice_over && !cx.session.transaction.is_executing() {
            cx.has_more_to_leave = true;
            break;
        }
        let name = verb.map(|_| cx.core.groups.name(kind, group).to_vec());
        cx.session.subscriptions.remove(kind, group);
        cx.core.leave(cx.client, kind, group);
        if let Some(verb) = verb {
            ack(cx, verb, name.as_deref(), kind);
        }
        left += 1;
    }
    cx.cost += left * NAME_COST;
}

fn ack(cx: &mut Context, verb: &str, name: Option<&[u8]>, kind: Kind) {
    let count = cx.session.subscriptions.count(kind);
    cx.push(|out| {
        out.push(3).bulk(verb);
        match name {
            Some(name) => out.bulk(name),
            None => out.null(),
        };
        out.integer(count as u64)
    });
}
