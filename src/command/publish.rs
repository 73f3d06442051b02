//! PUBLISH and SPUBLISH: one at a time like any command, and whole pipelines by a short cut.

use super::table::{PUBLISH, SPUBLISH};
use super::{ALLOWANCE, Context, Error, MAX_CHANNEL_BYTES, Workspace};
use crate::access::Channels;
use crate::client::{ReplyMode, Session};
use crate::pipeline::{Publisher, Requests};
use crate::resp::{self, PUBLISH_HEAD, SPUBLISH_HEAD, Span};
use crate::routing::Kind;

#[inline]
pub fn one(
    cx: &mut Context,
    kind: Kind,
    input: &mut [u8],
    request: Span,
    words: [Span; 2],
) -> Result<(), Error> {
    if words[0].len() > MAX_CHANNEL_BYTES {
        return Err(Error::ChannelTooLong);
    }
    let publisher = publisher(cx);
    cx.cost += price(cx.core, kind, words[0].of(input));
    cx.core
        .batch
        .publish(publisher, input, Requests::new(kind, request.start, words));
    Ok(())
}

/// Runs publishes for as long as they come and are allowed, and returns where they end.
#[inline]
pub fn pipeline(cx: &mut Context, input: &mut [u8], start: usize) -> usize {
    let starts_with = |head| resp::parse_publish(head, input, start).is_some();
    if !may_take_short_cut(cx.session) {
        start
    } else if starts_with(PUBLISH_HEAD) {
        pipeline_of::<false>(cx, input, start)
    } else if starts_with(SPUBLISH_HEAD) {
        pipeline_of::<true>(cx, input, start)
    } else {
        start
    }
}

/// Whether nothing can queue or mute a publish, and only the user's rules can refuse one.
/// A subscriber makes no runs, because each of its own messages follows its own reply.
#[inline]
fn may_take_short_cut(session: &Session) -> bool {
    !session.transaction.is_open()
        && !matches!(session.replies, ReplyMode::Skip(_))
        && session.subscriptions.is_empty()
}

fn pipeline_of<const IS_SHARDED: bool>(cx: &mut Context, input: &mut [u8], start: usize) -> usize {
    let command = if IS_SHARDED { SPUBLISH } else { PUBLISH };
    cx.time(Some(command));
    let Some(user) = cx.session.login.user().filter(|user| user.may_run(command)) else {
        return start;
    };
    // A transaction cannot be paused.
    let allowance = match cx.session.transaction.is_executing() {
        true => usize::MAX,
        false => ALLOWANCE.saturating_sub(cx.cost),
    };
    let (publisher, core) = (publisher(cx), &mut *cx.core);
    let Taken { end, calls, cost } = match user.channels() {
        Channels::All => {
            run_while::<IS_SHARDED>(|_, _| true, publisher, core, allowance, input, start)
        }
        Channels::Only(rules) => {
            run_while::<IS_SHARDED>(rules.checker(), publisher, core, allowance, input, start)
        }
    };
    cx.cost += cost;
    if calls > 0 {
        cx.session.set_last_command(command.name);
        cx.core.counters.command(command.index()).calls += calls;
    }
    end
}

struct Taken {
    end: usize,
    calls: u64,
    cost: usize,
}

/// Compiled once for each kind of check, so that a user with all channels pays for none.
#[inline(never)]
fn run_while<const IS_SHARDED: bool>(
    mut is_allowed: impl FnMut(&[u8], Span) -> bool,
    publisher: Publisher,
    core: &mut Workspace,
    allowance: usize,
    input: &mut [u8],
    mut start: usize,
) -> Taken {
    let (head, kind) = if IS_SHARDED {
        (SPUBLISH_HEAD, Kind::ShardChannel)
    } else {
        (PUBLISH_HEAD, Kind::Channel)
    };
    let (mut calls, mut cost) = (0, 0);
    while let Some([channel, payload]) = resp::parse_publish(head, input, start)
        && channel.len() <= MAX_CHANNEL_BYTES
        && cost < allowance
        && is_allowed(input, channel)
    {
        let mut requests = Requests::new(kind, start, [channel, payload]);
        loop {
            cost += price(core, kind, channel.of(input));
            if cost >= allowance || !requests.extend(input) {
                break;
            }
        }
        (start, calls) = (requests.frames.end, calls + requests.traffic.messages);
        core.batch.publish(publisher, input, requests);
    }
    Taken {
        end: start,
        calls,
        cost,
    }
}

/// What patterns will add to the cost of one message.
#[inline(always)]
fn price(core: &mut Workspace, kind: Kind, channel: &[u8]) -> usize {
    match kind {
        Kind::Channel => core.pattern_meter.price(&core.shard.routes, channel),
        _ => 0,
    }
}

#[inline]
fn publisher(cx: &Context) -> Publisher {
    Publisher {
        client: cx.client,
        is_answered: cx.is_answered(),
    }
}
