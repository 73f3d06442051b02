//! PUBLISH and SPUBLISH: one at a time like any command, and whole pipelines by a short cut.

use super::table::{PUBLISH, SPUBLISH};
use super::{ALLOWANCE, Context, Error, MAX_CHANNEL_BYTES, Workspace};
use crate::access::Channels;
use crate::pipeline::Publisher;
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
    cx.cost += plan(cx.core, publisher, kind, input, request, words);
    Ok(())
}

/// Runs publishes for as long as they come and are allowed, and returns where they end.
/// Nothing but the user's rules may be able to refuse one, and nothing to queue or mute it.
#[inline]
pub fn pipeline(cx: &mut Context, input: &mut [u8], start: usize) -> usize {
    match input.get(start..).unwrap_or_default() {
        [b'*', b'3', _, _, _, b'7', ..] => pipeline_of::<false>(cx, input, start),
        [b'*', b'3', _, _, _, b'8', ..] => pipeline_of::<true>(cx, input, start),
        _ => start,
    }
}

fn pipeline_of<const IS_SHARDED: bool>(cx: &mut Context, input: &mut [u8], start: usize) -> usize {
    let command = if IS_SHARDED { SPUBLISH } else { PUBLISH };
    let Some(user) = cx.session.login.user().filter(|user| user.may_run(command)) else {
        return start;
    };
    let (publisher, core, cost) = (publisher(cx), &mut *cx.core, &mut cx.cost);
    let (end, calls) = match user.channels() {
        Channels::All => run_while::<IS_SHARDED>(|_, _| true, publisher, core, cost, input, start),
        Channels::Only(rules) => {
            run_while::<IS_SHARDED>(rules.checker(), publisher, core, cost, input, start)
        }
    };
    if calls > 0 {
        cx.session.set_last_command(command.name);
        cx.count_calls(command, calls);
    }
    end
}

/// Compiled once for each kind of check, so that a user with all channels pays for none.
#[inline(never)]
fn run_while<const IS_SHARDED: bool>(
    mut is_allowed: impl FnMut(&[u8], Span) -> bool,
    publisher: Publisher,
    core: &mut Workspace,
    cost: &mut usize,
    input: &mut [u8],
    mut start: usize,
) -> (usize, u64) {
    let (head, kind) = if IS_SHARDED {
        (SPUBLISH_HEAD, Kind::ShardChannel)
    } else {
        (PUBLISH_HEAD, Kind::Channel)
    };
    let mut calls = 0;
    while let Some([channel, payload]) = resp::parse_publish(head, input, start)
        && channel.len() <= MAX_CHANNEL_BYTES
        && *cost < ALLOWANCE
        && is_allowed(input, channel)
    {
        let request = Span::new(start, payload.end + 2);
        *cost += plan(core, publisher, kind, input, request, [channel, payload]);
        (start, calls) = (request.end, calls + 1);
    }
    (start, calls)
}

/// Returns what patterns will add to the cost.
#[inline(always)]
fn plan(
    core: &mut Workspace,
    publisher: Publisher,
    kind: Kind,
    input: &mut [u8],
    request: Span,
    words: [Span; 2],
) -> usize {
    core.batch.publish(publisher, kind, input, request, words);
    match kind {
        Kind::Channel => core
            .pattern_meter
            .price(&core.shard.routes, words[0].of(input)),
        _ => 0,
    }
}

#[inline]
fn publisher(cx: &Context) -> Publisher {
    Publisher {
        client: cx.client,
        is_answered: cx.is_answered(),
        is_subscribed: !cx.session.subscriptions.is_empty(),
    }
}
